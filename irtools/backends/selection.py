"""Selects one definition of each overridable symbol from the members of a link's units."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from irtools.backends.unit import (
    MemberDescription,
    Unit,
    UnitHeader,
    get_inline_name,
    is_fragment_name,
    make_symbol_error,
)
from irtools.diagnostics import FUNCTION

# The lowest rank is selected, and then the first in link order. A strong definition overrides all.
_BINDING_RANKS = {"modified": 0, "common": 1, "weak": 2, "present": 2, "absent": 3}


class Selection(NamedTuple):
    """The members that a link selects from one unit."""

    member_indices: list[int]
    aliases: dict[str, str]  # the symbol that each imported inline variable resolves to


class _Candidate(NamedTuple):
    input_index: int
    member_index: int
    description: MemberDescription


def select_units(units: Sequence[Unit]) -> Sequence[Unit]:
    """Return `units` and their selected members, each with `input_index` set in its header."""
    if not any(unit.members for unit in units):
        return units
    selections = select_members(units)
    return [
        replace(part, header=replace(part.header, input_index=input_index), members=())
        for input_index, (unit, selection) in enumerate(zip(units, selections, strict=True))
        for part in apply_selection(unit, selection)
    ]


def get_public_exports(units: Sequence[Unit]) -> dict[str, str]:
    """Return the signatures of the symbols that a library without kernels exports."""
    return {
        name: signature
        for unit in units
        if not (unit.header.member and unit.header.member.binding == "absent")
        for name, signature in unit.header.exports.items()
        if ".irtools." not in name
    }


def apply_selection(unit: Unit, selection: Selection) -> list[Unit]:
    parts = [*[unit.members[index] for index in selection.member_indices], unit]
    aliases = selection.aliases
    if not aliases:
        return parts
    return [replace(part, header=_rename_imports(part.header, aliases)) for part in parts]


def _rename_imports(header: UnitHeader, aliases: dict[str, str]) -> UnitHeader:
    return replace(
        header,
        aliases=aliases,
        imports={aliases.get(name, name): signature for name, signature in header.imports.items()},
        calls={
            caller: [aliases.get(name, name) for name in names]
            for caller, names in header.calls.items()
        },
        pointees=[aliases.get(name, name) for name in header.pointees],
    )


def select_members(units: Sequence[Unit]) -> list[Selection]:
    link_order = sorted(range(len(units)), key=lambda i: _get_link_rank(units[i].header.name))
    candidates_by_symbol: dict[str, list[_Candidate]] = {}
    inline_candidates: dict[tuple[str, str], list[_Candidate]] = {}  # by symbol and digest
    for input_index in link_order:
        for member_index, member in enumerate(units[input_index].members):
            description = member.header.member
            if description is None:
                raise ValueError(f"member {member_index} has no description")
            symbol, candidate = (
                description.symbol,
                _Candidate(input_index, member_index, description),
            )
            if description.binding == "inline":
                key = symbol, description.digest or ""
                inline_candidates.setdefault(key, []).append(candidate)
            else:
                candidates_by_symbol.setdefault(symbol, []).append(candidate)
    exports = {symbol for unit in units for symbol in unit.header.exports}
    defined_symbols = exports | {
        symbol
        for symbol, candidates in candidates_by_symbol.items()
        if any(candidate.description.binding != "absent" for candidate in candidates)
    }
    prevailing_candidates = {
        symbol: _select_definition(units, candidates, defined_symbols)
        for symbol, candidates in candidates_by_symbol.items()
        if symbol not in exports
    }
    export_digests = {
        symbol: digest
        for unit in units
        for symbol, digest in unit.header.definition_digests.items()
    }
    selections = [Selection([], {}) for _ in units]
    selected_candidates = list(prevailing_candidates.values())
    for (symbol, digest), candidates in inline_candidates.items():
        binding, prevailing_digest = None, export_digests.get(symbol)
        if symbol in prevailing_candidates:
            description = prevailing_candidates[symbol].description
            binding = description.binding
            prevailing_digest = description.digest or prevailing_digest
        if binding == "modified" or (prevailing_digest == digest and binding != "absent"):
            for candidate in candidates:
                selections[candidate.input_index].aliases[get_inline_name(symbol, digest)] = symbol
        else:
            selected_candidates.append(_prefer_mutable(candidates))
    for candidate in sorted(selected_candidates, key=lambda candidate: candidate.member_index):
        selections[candidate.input_index].member_indices.append(candidate.member_index)
    return selections


def _get_link_rank(unit_name: str) -> int:
    """Order the host first and fragments last; a builder chain may list units in any order."""
    if unit_name == "@host":
        return 0
    return 2 if is_fragment_name(unit_name) else 1


def _prefer_mutable(candidates: list[_Candidate]) -> _Candidate:
    """Select a mutable one of identical `candidates`, if any, since its unit may write to it."""
    return min(candidates, key=lambda candidate: candidate.description.is_constant)


def _select_definition(
    units: Sequence[Unit], candidates: list[_Candidate], defined_symbols: set[str]
) -> _Candidate:
    candidates = [
        candidate
        for candidate in candidates
        if candidate.description.condition is None
        or candidate.description.condition in defined_symbols
    ]
    best_candidate = min(
        candidates, key=lambda candidate: _BINDING_RANKS[candidate.description.binding]
    )
    symbol, binding = best_candidate.description.symbol, best_candidate.description.binding
    equal_rank_candidates = [c for c in candidates if c.description.binding == binding]
    if binding == "absent":
        weak_importers = {candidate.input_index for candidate in equal_rank_candidates}
        for input_index, unit in enumerate(units):
            if symbol in unit.header.imports and input_index not in weak_importers:
                raise make_symbol_error(
                    "undefined", t"is used in {FUNCTION}, but is not defined", symbol, input_index
                )
        return best_candidate
    if binding == "common":
        return _merge_common_symbols(equal_rank_candidates)
    identical_candidates = [
        c
        for c in equal_rank_candidates
        if c.description.digest == best_candidate.description.digest
    ]
    if binding == "modified" and len(identical_candidates) < len(equal_rank_candidates):
        conflicting_candidate = next(
            c for c in equal_rank_candidates if c not in identical_candidates
        )
        raise make_symbol_error(
            "unsupported",
            "is modified by global constructors in two files",
            symbol,
            conflicting_candidate.input_index,
            other_input_index=best_candidate.input_index,
            help="move those constructors into one file",
        )
    return _prefer_mutable(identical_candidates)


def _merge_common_symbols(candidates: list[_Candidate]) -> _Candidate:
    largest_candidate = max(candidates, key=lambda c: (c.description.size, c.description.alignment))
    most_aligned_candidate = max(candidates, key=lambda candidate: candidate.description.alignment)
    alignment = most_aligned_candidate.description.alignment
    if alignment > largest_candidate.description.alignment:
        raise make_symbol_error(
            "link-signature",
            f"needs an alignment of {alignment}, which its largest definition does not have",
            most_aligned_candidate.description.symbol,
            most_aligned_candidate.input_index,
            other_input_index=largest_candidate.input_index,
            help="give every definition the same alignment",
        )
    return largest_candidate
