"""The records that front-end steps pass to each other as JSON."""

from msgspec import Struct

from irtools.support.identifiers import get_slot_key


class Overrides(Struct):
    """What the host and the libraries define that changes how every unit is compiled."""

    builtins: tuple[str, ...] = ()
    printf_space: int | None = None  # of the format parameter, if they define printf
    variable_aliases: dict[str, tuple[str, int]] = {}  # each alias's target and byte offset


class SharedSymbols(Struct):
    overrides: Overrides
    interposable_symbols: tuple[str, ...] = ()  # kept apart, so that no fragment depends on them


class SlotRecord(Struct):
    symbol: str
    stub: str
    has_default: bool
    is_optimised: bool


class SlotTable(Struct):
    slots: dict[str, SlotRecord]  # by slot key
    overrides: Overrides


class SlotSelection(Struct):
    """All that one fragment's unit depends on in the host."""

    id: str
    record: SlotRecord | None
    overrides: Overrides
    available_ids: list[str]  # only if `record` is None, for the diagnostic


def select_slot(table: SlotTable, id: str) -> SlotSelection:
    record = table.slots.get(get_slot_key(id))
    return SlotSelection(id, record, table.overrides, [] if record else sorted(table.slots))
