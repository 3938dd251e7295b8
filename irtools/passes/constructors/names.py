"""Identifies, for diagnostics, the variable that an initialiser function constructs."""

from collections.abc import Sequence

from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, GlobalVariable, get_referenced_globals
from irtools.passes.constructors.guards import GUARD_PREFIX

_VARIABLE_INITIALISER_PREFIXES = ("__cxx_global_var_init", "??__E")
_FILE_INITIALISER_PREFIXES = ("_GLOBAL__sub_I", "_GLOBAL__I")
_MAX_REPORTED_NAMES = 3


def describe_initialiser(call_stack: Sequence[Function]) -> tuple[str, str]:
    """Return a diagnostic's subject and search pattern for the initialiser in `call_stack`."""
    root = call_stack[0]
    initialiser = next(
        (f for f in call_stack if f.name.startswith(_VARIABLE_INITIALISER_PREFIXES)), None
    )
    if initialiser:
        variables = _find_destinations(initialiser)[-1:]
    elif root.name.startswith(_FILE_INITIALISER_PREFIXES):
        variables = _find_destinations(root)
    else:
        return f"the constructor function `{format_symbol(root.name)}`", ""
    if not variables:
        return "the initialiser of a global variable", ""
    names = list(dict.fromkeys(f"`{format_symbol(variable.name)}`" for variable in variables))
    if len(names) > _MAX_REPORTED_NAMES:
        names[_MAX_REPORTED_NAMES:] = ["another global"]
    return f"the initialiser of {' or '.join(names)}", variables[0].ref


def _find_destinations(function: Function) -> list[GlobalVariable]:
    """Return the variables that `function` stores to or passes as `this`, else all it uses."""
    pointers = [
        instruction.operands[1]
        for instruction in function.instructions()
        if instruction.opcode in ("store", "call") and len(instruction.operands) > 1
    ]
    destinations = [address.symbol for address in map(get_base_and_offset, pointers) if address]
    for symbols in (destinations, get_referenced_globals(function)):
        if variables := [
            symbol
            for symbol in symbols
            if isinstance(symbol, GlobalVariable)
            and symbol.is_defined
            and not symbol.is_constant
            and not symbol.name.startswith(GUARD_PREFIX)
        ]:
            return variables
    return []
