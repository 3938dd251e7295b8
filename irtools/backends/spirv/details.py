"""The metadata with which the linker merges SPIR-V units without decoding their instructions."""

from typing import Literal

from msgspec import Struct

# The entry points of a module are its kernels or, if it has none, its exported functions.
type EntryPointKind = Literal["kernels", "exports"]


class SpirvDetails(Struct):
    id_count: int
    global_word_count: int  # of the sections before the functions
    function_start: int  # word offset of the first function definition
    word_count: int
    entry_points: list[tuple[int, str]]
    input_ids: list[int]
    variable_ids: list[int]
    # Word offsets from `function_start` at which the linker may insert calls.
    prologue_offsets: dict[EntryPointKind, list[int]]
    relocator: tuple[int, int] | None = None  # the ids of its return type and of the function
