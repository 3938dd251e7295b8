"""Checks the symbols that a target's units import and export, and links the units."""

import graphlib
from collections.abc import Sequence

from irtools.backends import create_backend
from irtools.backends.local_memory import check_local_memory
from irtools.backends.options import TargetOptions
from irtools.backends.selection import select_units
from irtools.backends.unit import (
    DATA_SIGNATURE_PREFIX,
    Unit,
    get_input_index,
    make_symbol_error,
    report_malformed_unit,
)
from irtools.diagnostics import FUNCTION, TARGET, Error, InputLocation


def link_units(units: Sequence[Unit], options: TargetOptions) -> bytes:
    for index, unit in enumerate(units):
        if unit.header.backend != options.backend:
            message = t"the file is not a unit that IREmit wrote for {TARGET}"
            help_text = "give IREmit and IRLink the same target"
            raise Error("unsupported", message, file=InputLocation(index), help=help_text)
    help_text = (
        "use less local memory, or raise `local_memory` in the target if its devices have more"
    )
    with report_malformed_unit():
        units = select_units(units)
        check_symbols(units)
        check_local_memory(units, options.local_memory, help_text)
        return create_backend(options).link_units(units)


def check_symbols(units: Sequence[Unit]) -> None:
    """Verify that each import has one definition of the same signature, and no call is recursive."""
    defining_indices: dict[str, int] = {}
    for index, unit in enumerate(units):
        for symbol in unit.header.exports:
            if (first_index := defining_indices.setdefault(symbol, index)) != index:
                raise make_symbol_error(
                    "duplicate",
                    "is defined twice",
                    symbol,
                    get_input_index(units, index),
                    other_input_index=get_input_index(units, first_index),
                )
    for index, unit in enumerate(units):
        for symbol, signature in unit.header.imports.items():
            if symbol not in defining_indices:
                predicate = t"is used in {FUNCTION}, but is not defined"
                raise make_symbol_error(
                    "undefined", predicate, symbol, get_input_index(units, index)
                )
            defined_signature = units[defining_indices[symbol]].header.exports[symbol]
            if defined_signature != signature:
                definition = InputLocation(get_input_index(units, defining_indices[symbol]), symbol)
                raise make_symbol_error(
                    "link-signature",
                    t"is used in {FUNCTION} with a signature that differs from its definition",
                    symbol,
                    get_input_index(units, index),
                    f"used as     {signature}",
                    t"defined as  {defined_signature}  in {definition}",
                )
    _check_no_recursion(units, defining_indices)


def _check_no_recursion(units: Sequence[Unit], defining_indices: dict[str, int]) -> None:
    calls = {
        symbol: callees
        for unit in units
        for symbol, callees in unit.header.calls.items()
        if not unit.header.exports[symbol].startswith(DATA_SIGNATURE_PREFIX)
    }
    call_graph = {
        symbol: [callee for callee in callees if callee in calls]
        for symbol, callees in calls.items()
    }
    try:
        graphlib.TopologicalSorter(call_graph).prepare()
    except graphlib.CycleError as error:
        symbol = error.args[1][0]
        predicate = t"is recursive through another file, which is not supported on {TARGET}"
        input_index = get_input_index(units, defining_indices[symbol])
        raise make_symbol_error(
            "unsupported", predicate, symbol, input_index, help="replace the recursion by a loop"
        ) from None
