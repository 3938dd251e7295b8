"""Lets the optimiser resolve virtual calls on objects whose dynamic type is known."""

from irtools.ir.model import Function, GlobalVariable, Module, get_referenced_globals
from irtools.ir.types import PointerType, get_pointer_type
from irtools.ir.values import ConstantExpr, InlineAsm, Value, get_null_value, map_constant
from irtools.passes.device import GLOBAL

_VTABLE_PREFIXES = ("_ZTV", "_ZTC", "??_7")  # Itanium, its construction vtables, and Microsoft


def _find_vtables(module: Module) -> list[GlobalVariable]:
    return [v for v in module.variables if v.name.startswith(_VTABLE_PREFIXES) and v.initializer]


def has_implicit_global_space(module: Module) -> bool:
    """Return whether the global address space comes from clang's vtables, not from a signature."""
    if module.is_opencl or not any(
        vtable.address_space == GLOBAL for vtable in _find_vtables(module)
    ):
        return False
    return not any(
        get_pointer_type(GLOBAL) in (function.return_type, *function.signature.parameters)
        for function in module.functions
        if function.linkage == "external"
    )


def _has_indirect_call(module: Module) -> bool:
    return any(
        instruction.opcode == "call" and type(instruction.operands[0]) not in (Function, InlineAsm)
        for function in module.definitions
        for instruction in function.instructions()
    )


def inline_object_users(module: Module) -> None:
    """Inline the functions that take pointers, so that each vtable store reaches its loads."""
    if not _find_vtables(module) or not _has_indirect_call(module):
        return
    for function in module.definitions:
        has_pointer_parameter = any(isinstance(p.type, PointerType) for p in function.parameters)
        if has_pointer_parameter and not {"noinline", "alwaysinline"} & set(function.attributes):
            function.attributes += ("alwaysinline",)


def clear_vtables(module: Module) -> None:
    """Remove the functions from the vtables of a module whose calls have all been resolved.

    An object in memory still holds a vtable's address. No other unit can call through it, because
    a unit with an indirect call is rejected.
    """
    vtables = [
        vtable
        for vtable in _find_vtables(module)
        if any(isinstance(symbol, Function) for symbol in get_referenced_globals(vtable))
    ]
    if vtables and not _has_indirect_call(module):
        for vtable in vtables:
            assert vtable.initializer
            vtable.initializer = map_constant(vtable.initializer, _clear_function)


def _clear_function(value: Value) -> Value:
    is_null_cast = isinstance(value, ConstantExpr) and value.ref.startswith(
        "addrspacecast (ptr null"
    )
    return get_null_value(value.type) if isinstance(value, Function) or is_null_cast else value
