"""The link-time half of `relocations`: calls every unit's relocator from every entry point."""

from collections.abc import Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from irtools.backends.spirv.binary import encode_instruction
from irtools.backends.spirv.details import EntryPointKind, SpirvDetails
from irtools.backends.unit import Unit


def insert_relocator_calls(
    units: Sequence[Unit],
    function_words: NDArray[np.uint32],
    linked_ids: NDArray[np.uint32],
    id_bound: int,
) -> tuple[NDArray[np.uint32], int]:
    """Return `function_words` with the calls inserted, and the module's new id bound.

    `linked_ids` maps the concatenated ids of `units` to those of the linked module.
    """
    unit_details = [unit.get_details(SpirvDetails) for unit in units]
    if not any(details.relocator for details in unit_details):
        return function_words, id_bound
    has_kernels = any(details.entry_points for details in unit_details)
    kind: EntryPointKind = "kernels" if has_kernels else "exports"
    relocators, prologue_offsets, id_base, word_base = [], [], 0, 0
    for details in unit_details:
        if details.relocator:
            relocators.append([int(linked_ids[id_base + id]) for id in details.relocator])
        prologue_offsets += [word_base + offset for offset in details.prologue_offsets[kind]]
        id_base += details.id_count
        word_base += details.word_count - details.function_start
    result_ids, offsets, words = count(id_bound), [], []
    for offset in prologue_offsets:
        for void_type_id, relocator_id in relocators:
            call = encode_instruction("FunctionCall", void_type_id, next(result_ids), relocator_id)
            offsets += [offset] * len(call)
            words += call
    return np.insert(function_words, np.array(offsets, np.intp), words), next(result_ids)
