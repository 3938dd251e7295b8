"""Canonicalises calls of printf, puts and putchar before the optimiser runs."""

from dataclasses import dataclass
from functools import partial

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.builder import Builder, RewriteRule, rewrite_calls
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.mangling import get_global_scope_name
from irtools.ir.model import Function, Instruction, Module, Parameter
from irtools.ir.types import I32, PTR, get_address_space, get_pointer_type
from irtools.ir.values import Value
from irtools.passes import Pass
from irtools.passes.builtins.primitives import call_primitive
from irtools.passes.printf.strings import add_string_literal, get_string_at

_IMPLICIT_FORMATS = {"puts": b"%s\n", "putchar": b"%c"}


def is_printf(function: Function) -> bool:
    name = get_global_scope_name(function.name) or function.name
    return name in ("printf", "__spirv_ocl_printf")


@dataclass(frozen=True)
class GatherPrintf(Pass):
    """Replace calls of printf, puts and putchar with the `printf` primitive.

    An optimiser derives puts and putchar from printf. If the host or a library defines printf,
    the calls go to that definition instead, with the format in address space `own_printf_space`.

    Requires: a normalised module.
    Guarantees: only the user's definitions of these functions are still called.
    """

    name = "gather-printf"
    overridden: tuple[str, ...] = ()
    own_printf_space: int | None = None

    def applies(self, module: Module) -> bool:
        return any(self._select_rule(function) for function in module.functions)

    def apply(self, module: Module) -> None:
        user_printf = module.get_function("printf")
        if self.own_printf_space is not None and not (user_printf and user_printf.is_exported):
            if user_printf:
                module.rename(user_printf, "_Z6printf")
            format_parameter = Parameter(get_pointer_type(self.own_printf_space))
            module.add(Function("printf", I32, [format_parameter])).is_variadic = True
        rewrite_calls(module, self._select_rule)

    def _select_rule(self, function: Function) -> RewriteRule | None:
        # Microsoft's headers define printf inline, in terms of functions that no device provides.
        if is_printf(function) and not (function.is_exported and self.own_printf_space is not None):
            return partial(self._rewrite_call, format=None)
        if (
            function.name in _IMPLICIT_FORMATS
            and not function.is_defined
            and function.name not in self.overridden
        ):
            return partial(self._rewrite_call, format=_IMPLICIT_FORMATS[function.name])
        return None

    def _rewrite_call(self, call: Instruction, builder: Builder, format: bytes | None) -> Value:
        module, arguments = builder.module, call.arguments
        if format:
            arguments.insert(0, add_string_literal(module, format))
        if not arguments or not arguments[0].type.text.startswith("ptr") or call.type is not I32:
            raise Error(
                "printf",
                t"a printf call in {FUNCTION} does not match C's prototype",
                help="declare it as `int printf(const char *, ...)`",
                search_pattern="printf",
            )
        user_printf = module.get_function("printf")
        if self.own_printf_space is None or user_printf is None:
            return call_primitive(builder, "printf", I32, arguments)
        format_type = user_printf.parameters[0].type
        for index, argument in enumerate(arguments):
            expected_type = format_type if index == 0 else PTR
            if argument.type is expected_type:
                continue
            text = get_string_at(get_base_and_offset(argument))
            if text is not None:
                arguments[index] = add_string_literal(
                    module, text, get_address_space(expected_type)
                )
        arguments[0] = builder.addrspacecast(arguments[0], format_type)
        return builder.call(user_printf, arguments)
