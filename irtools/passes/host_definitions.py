"""Resolves a fragment's weak symbols and inline variables for splicing, which has no link step."""

from irtools.ir.data_layout import serialise_constant
from irtools.ir.model import Function, GlobalValue, GlobalVariable, Module, get_referenced_globals
from irtools.passes.linkage import OVERRIDABLE_LINKAGES


def describe_definitions(host: Module) -> dict[str, str]:
    """Map each definition that a fragment may share to its initializer in hexadecimal.

    The string is empty unless the symbol is a mutable inline variable that holds no address.
    """
    return {
        symbol.name: _get_initializer_hex(symbol)
        for symbol in host.symbols.values()
        if symbol.is_defined and not symbol.is_internal and symbol.linkage != "available_externally"
    }


def _get_initializer_hex(symbol: GlobalValue) -> str:
    if not isinstance(symbol, GlobalVariable) or not symbol.linkage.endswith("_odr"):
        return ""
    if symbol.is_constant or get_referenced_globals(symbol):
        return ""
    assert symbol.initializer
    return serialise_constant(symbol.initializer)[0].hex()


def import_host_definitions(module: Module, definitions: dict[str, str]) -> None:
    """Drop the definitions that the host overrides, and internalise the other overridable ones."""
    for symbol in module.symbols.values():
        if symbol.linkage not in OVERRIDABLE_LINKAGES:
            continue
        host_initializer = definitions.get(symbol.name)
        is_identical = bool(host_initializer) and host_initializer == _get_initializer_hex(symbol)
        if host_initializer is None or not (symbol.linkage == "weak" or is_identical):
            symbol.linkage = "internal"
        elif isinstance(symbol, Function):
            symbol.drop_body()
        elif isinstance(symbol, GlobalVariable):
            symbol.initializer, symbol.linkage = None, "external"
