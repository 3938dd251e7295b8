"""Links SPIR-V units: merges the ids that have equal keys, and renumbers all ids with NumPy."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from irtools.backends.inlining import get_inlining_offsets
from irtools.backends.spirv import binary
from irtools.backends.spirv.details import SpirvDetails
from irtools.backends.spirv.grammar import Capability
from irtools.backends.spirv.prologues import insert_relocator_calls
from irtools.backends.unit import Unit
from irtools.diagnostics import Error
lazy from irtools.backends.spirv.assembler import compute_id_key
lazy from irtools.ir.cfg import traverse_postorder

_MAX_ID_BOUND, _MAX_GLOBAL_VARIABLE_COUNT = 4_194_303, 65_535
_FUNCTION_CONTROL_INDEX = 3  # among the words of an OpFunction
_ARRAY_DTYPES: tuple[type[np.generic], ...] = (
    np.uint32,  # the words before the functions
    np.bool_,  # their id mask
    np.uint32,  # the words of the function definitions
    np.bool_,  # their id mask
    np.uint64,  # keys
    np.uint32,  # owner ids
    np.uint8,  # sections
)


def _get_sizes(unit: Unit) -> tuple[int, int, int, int]:
    details = unit.get_details(SpirvDetails)
    return details.id_count, details.global_word_count, details.function_start, details.word_count


def _split_unit_code(unit: Unit) -> tuple[memoryview, ...]:
    """Return the arrays in `unit.code`, in the order of `_ARRAY_DTYPES`."""
    id_count, global_word_count, function_start, word_count = _get_sizes(unit)
    keys_offset, owners_offset, sections_offset, mask_offset, end_offset = accumulate(
        (4 * word_count, 8 * id_count, 4 * global_word_count, global_word_count, word_count)
    )
    code = memoryview(unit.code)
    return (
        code[: 4 * global_word_count],
        code[mask_offset : mask_offset + global_word_count],
        code[4 * function_start : keys_offset],
        code[mask_offset + function_start : end_offset],
        code[keys_offset:owners_offset],
        code[owners_offset:sections_offset],
        code[sections_offset:mask_offset],
    )


def _sort_pointees_first(units: Sequence[Unit]) -> list[Unit]:
    """Sort `units` topologically, since an initializer cannot refer to a later variable."""
    unit_indices = {name: index for index, unit in enumerate(units) for name in unit.header.exports}
    indices = traverse_postorder(
        range(len(units)),
        lambda index: [unit_indices[name] for name in units[index].header.pointees],
    )
    return [units[index] for index in indices]


def _check_limits(id_bound: int, variable_count: int) -> None:
    for subject, count, limit in (
        ("an id bound of {}", id_bound, _MAX_ID_BOUND),
        ("{} global variables", variable_count, _MAX_GLOBAL_VARIABLE_COUNT),
    ):
        if count > limit:
            message = f"the linked module has {subject.format(count)}, and SPIR-V allows {limit}"
            raise Error("limit", message, help="split the library into several smaller ones")


def link_units(units: Sequence[Unit], version: str) -> bytes:
    if any(unit.header.pointees for unit in units):
        units = _sort_pointees_first(units)
    unit_arrays = map(_split_unit_code, units)
    global_words, global_mask, function_words, function_mask, keys, owner_ids, sections = (
        np.frombuffer(bytearray().join(buffers), dtype)
        for buffers, dtype in zip(zip(*unit_arrays, strict=True), _ARRAY_DTYPES, strict=True)
    )
    unit_sizes = np.array([_get_sizes(unit) for unit in units], np.intp)
    id_counts, global_word_counts, function_starts, word_counts = unit_sizes.T
    id_bases = (np.cumsum(id_counts) - id_counts).astype(np.uint32)

    aliases = {alias: aliasee for unit in units for alias, aliasee in unit.header.aliases.items()}
    for alias, aliasee in aliases.items():
        keys[keys == compute_id_key("symbol", alias)] = compute_id_key("symbol", aliasee)

    # The lowest id with a key is the canonical id of that key. Number the canonical ids densely.
    canonical_ids = np.arange(len(keys), dtype=np.uint32)
    keyed_ids = np.flatnonzero(keys)
    sorted_ids = keyed_ids[np.argsort(keys[keyed_ids])]
    group_starts = np.flatnonzero(np.diff(keys[sorted_ids], prepend=np.uint64(0)))
    group_sizes = np.diff(group_starts, append=len(sorted_ids))
    canonical_ids[sorted_ids] = np.repeat(
        np.minimum.reduceat(sorted_ids, group_starts), group_sizes
    )
    is_canonical = canonical_ids == np.arange(len(keys), dtype=np.uint32)
    linked_ids = np.cumsum(is_canonical, dtype=np.uint32)[canonical_ids]

    global_id_bases = np.repeat(id_bases, global_word_counts)
    sections[~is_canonical[owner_ids + global_id_bases]] = binary.DISCARDED
    for words, mask, word_id_bases in (
        (global_words, global_mask, global_id_bases),
        (function_words, function_mask, np.repeat(id_bases, word_counts - function_starts)),
    ):
        id_indices = np.flatnonzero(mask)
        words[id_indices] = linked_ids[words[id_indices] + word_id_bases[id_indices]]

    function_bases = np.cumsum(word_counts - function_starts) - (word_counts - function_starts)
    for index, offsets in get_inlining_offsets(units).items():
        control_indices = (
            np.array(offsets, np.intp) + function_bases[index] + _FUNCTION_CONTROL_INDEX
        )
        function_words[control_indices] = binary.FUNCTION_CONTROL_MASKS["alwaysinline"]

    def collect_linked_ids(get_ids: Callable[[SpirvDetails], list[int]]) -> list[int]:
        ids = [
            id_base + local_id
            for unit, id_base in zip(units, id_bases.tolist(), strict=True)
            for local_id in get_ids(unit.get_details(SpirvDetails))
        ]
        return list(dict.fromkeys(linked_ids[ids].tolist()))

    input_ids = collect_linked_ids(lambda details: details.input_ids)
    variable_ids = collect_linked_ids(lambda details: details.variable_ids)
    entry_points = [
        (int(linked_ids[id_base + function_id]), name)
        for unit, id_base in zip(units, id_bases.tolist(), strict=True)
        for function_id, name in unit.get_details(SpirvDetails).entry_points
    ]
    capabilities = {Capability[name] for unit in units for name in unit.header.requirements}
    id_bound = int(is_canonical.sum()) + 1
    function_words, id_bound = insert_relocator_calls(units, function_words, linked_ids, id_bound)
    _check_limits(id_bound, len(variable_ids) + len(input_ids))
    logical_layout = [
        binary.encode_header_and_capabilities(version, id_bound, capabilities),
        global_words[sections == binary.EXT_INST_IMPORTS],
        binary.encode_memory_model_and_entry_points(version, entry_points, input_ids, variable_ids),
        global_words[sections == binary.EXECUTION_MODES],
        binary.SOURCE_INSTRUCTION,
        global_words[sections == binary.DEBUG_NAMES],
        [] if entry_points else global_words[sections == binary.EXPORT_ANNOTATIONS],
        global_words[sections == binary.ANNOTATIONS],
        global_words[sections == binary.GLOBAL_DECLARATIONS],
        function_words,
    ]
    return b"".join([np.asarray(section, np.uint32).data for section in logical_layout])
