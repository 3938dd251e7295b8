"""Encodes instructions and the fixed parts of a module as SPIR-V words."""

from array import array
from collections.abc import Iterable

from irtools.backends.spirv.grammar import OPCODES
from irtools.diagnostics import FUNCTION, Error

# The sections of the logical layout (section 2.4 of the specification) that a link merges.
EXT_INST_IMPORTS = 0
EXECUTION_MODES = 1
DEBUG_NAMES = 2
EXPORT_ANNOTATIONS = 3  # LinkageAttributes, which only a module without kernels keeps
ANNOTATIONS = 4
GLOBAL_DECLARATIONS = 5  # types, constants and global variables
DISCARDED = 6  # not a section: marks the words that a link omits

FUNCTION_CONTROL_MASKS = {"alwaysinline": 1, "noinline": 2}

_MAGIC_NUMBER = 0x07230203
_ADDRESSING_MODEL_PHYSICAL_64 = 2
_MEMORY_MODEL_OPENCL = 2
_EXECUTION_MODEL_KERNEL = 6
_SOURCE_LANGUAGE_OPENCL_C = 3
_SOURCE_VERSION_1_2 = 102000
_MAX_WORD_COUNT = 0xFFFF

type Words = list[int]


def encode_instruction(name: str, *operands: int) -> Words:
    word_count = len(operands) + 1
    if word_count > _MAX_WORD_COUNT:
        raise Error(
            "limit",
            t"{FUNCTION} needs an Op{name} of {word_count} words, "
            t"and SPIR-V allows {_MAX_WORD_COUNT}",
        )
    return [word_count << 16 | OPCODES[name], *operands]


def encode_string(text: str) -> Words:
    data = text.encode(errors="surrogateescape")
    return array("I", data + bytes(4 - len(data) % 4)).tolist()


def encode_header_and_capabilities(
    version: str, id_bound: int, capabilities: Iterable[int]
) -> Words:
    major, minor = map(int, version.split("."))
    words = [_MAGIC_NUMBER, major << 16 | minor << 8, 0, id_bound, 0]
    for capability in sorted(capabilities):
        words += encode_instruction("Capability", capability)
    return words


def encode_memory_model_and_entry_points(
    version: str, entry_points: Iterable[tuple[int, str]], input_ids: Words, variable_ids: Words
) -> Words:
    """Encode OpMemoryModel, and an OpEntryPoint for each function id and name in `entry_points`."""
    # From version 1.4 the interface lists every global variable, and before it only the inputs.
    interface_ids = input_ids + variable_ids if version >= "1.4" else input_ids
    words = encode_instruction("MemoryModel", _ADDRESSING_MODEL_PHYSICAL_64, _MEMORY_MODEL_OPENCL)
    for function_id, name in entry_points:
        words += encode_instruction(
            "EntryPoint", _EXECUTION_MODEL_KERNEL, function_id, *encode_string(name), *interface_ids
        )
    return words


SOURCE_INSTRUCTION = encode_instruction("Source", _SOURCE_LANGUAGE_OPENCL_C, _SOURCE_VERSION_1_2)
