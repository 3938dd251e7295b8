"""The link-time half of `passes.workarounds.id_readers`."""

from collections.abc import Sequence

from irtools.backends.unit import Unit


def get_inlining_offsets(units: Sequence[Unit]) -> dict[int, list[int]]:
    """Return, by unit index, the `caller_offsets` of each unit that imports an id reader."""
    worklist = [name for unit in units for name in unit.header.id_readers]
    if not worklist:
        return {}
    callers: dict[str, list[str]] = {}
    for unit in units:
        for caller, callees in unit.header.calls.items():
            for callee in callees:
                callers.setdefault(callee, []).append(caller)
    id_readers = set(worklist)
    for name in worklist:
        worklist += [caller for caller in callers.get(name, ()) if caller not in id_readers]
        id_readers.update(callers.get(name, ()))
    return {
        index: unit.header.caller_offsets
        for index, unit in enumerate(units)
        if not id_readers.isdisjoint(unit.header.imports)
    }
