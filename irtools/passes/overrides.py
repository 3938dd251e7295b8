"""Lets a user's definitions override C library functions, and avoids back-end name conflicts."""

import re
from collections.abc import Collection
from functools import partial

from irtools.ir.builder import Builder, rewrite
from irtools.ir.cfg import get_callees, traverse_postorder
from irtools.ir.model import Function, Instruction, Module
from irtools.ir.types import DOUBLE, FLOAT, I8, I32, I64, PTR, Type
from irtools.ir.values import Value
from irtools.passes.builtins import libc
from irtools.passes.builtins.primitives import get_primitive_name

_C_NAMES_BY_INTRINSIC = {"minnum": "fmin", "maxnum": "fmax"}
_MEMORY_FUNCTIONS = ("memcpy", "memmove", "memset")
# The symbols that the CUDA back end, libdevice and the driver define.
_RESERVED_NAME = re.compile(r"vprintf|__nv_\w+|__nvvm_\w+|__internal_\w+")


def bind_intrinsics(module: Module, overridden: Collection[str] = ()) -> None:
    """Replace intrinsics with calls of the user's C functions, as a native code generator would.

    Those are the functions in `overridden`, and the ones that `module` exports. Each may be
    implemented with the corresponding intrinsic, so it and its transitive callees are exempt.
    """
    names = {
        *overridden,
        *[
            function.name
            for function in module.definitions
            if function.is_exported and libc.find_expansion(function)
        ],
    }
    if not names:
        return
    exempt_callers = {
        function.name: set(traverse_postorder([function], get_callees))
        for function in module.definitions
        if function.name in names
    }
    for function in module.definitions:
        bound_names = {name for name in names if function not in exempt_callers.get(name, ())}
        rewrite(module, function, partial(_call_user_function, bound_names))


def _call_user_function(names: set[str], call: Instruction, builder: Builder) -> Value | None:
    if call.opcode == "frem":
        name, arguments = "fmod", call.operands
    elif call.callee and call.callee.name.startswith("llvm."):
        name, arguments = call.callee.name.split(".")[1], call.arguments
    else:
        return None
    return_type: Type = call.type
    if name in _MEMORY_FUNCTIONS:
        return_type, arguments = PTR, arguments[:3]
        if name not in names or arguments[2].type is not I64:
            return None
        if not all(argument.type in (PTR, I8) for argument in arguments[:2]):
            return None
        if name == "memset":
            arguments[1] = builder.int_cast(arguments[1], I32)
    elif arguments and arguments[0].type in (FLOAT, DOUBLE) and return_type in (FLOAT, DOUBLE, I64):
        name = _C_NAMES_BY_INTRINSIC.get(name, name)
        if arguments[0].type is FLOAT:
            name += "f"
    else:
        return None
    existing_symbol = builder.module.symbols.get(name)
    if name not in names or (
        existing_symbol and not _is_compatible(existing_symbol, return_type, arguments)
    ):
        return None
    return builder.call_named(name, return_type, arguments, ("convergent", "nounwind"))


def _is_compatible(symbol: Value, return_type: Type, arguments: list[Value]) -> bool:
    return (
        isinstance(symbol, Function)
        and symbol.return_type is return_type
        and symbol.signature.parameters == tuple(argument.type for argument in arguments)
    )


def protect_user_functions(module: Module) -> None:
    """Prevent the optimiser from inlining weak functions or treating declarations as builtins."""
    for function in module.functions:
        if function.linkage == "weak":
            function.attributes = tuple(a for a in function.attributes if a != "alwaysinline")
        elif not (
            function.is_defined or function.name.startswith("llvm.") or get_primitive_name(function)
        ):
            function.attributes += ("nobuiltin",)


def rename_reserved_symbols(module: Module) -> None:
    """Rename the user's symbols that lowering would confuse with a back end's symbols."""
    for symbol in list(module.symbols.values()):
        is_kernel = isinstance(symbol, Function) and symbol.is_kernel
        if _RESERVED_NAME.fullmatch(symbol.name) and not is_kernel:
            module.rename(symbol, symbol.name + ".irtools.user")
