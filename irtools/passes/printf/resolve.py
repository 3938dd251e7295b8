"""Checks printf calls against their formats, and lowers them to conversions all devices have."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import NamedTuple

from irtools.diagnostics import FUNCTION, TARGET, Error, Text
from irtools.ir.builder import Builder, rewrite
from irtools.ir.cfg import remove_dead_code
from irtools.ir.data_layout import SymbolAddress
from irtools.ir.model import Block, Function, Instruction, Module, Parameter
from irtools.ir.term import Term
from irtools.ir.types import (
    DOUBLE,
    I1,
    I32,
    I64,
    VOID,
    FloatType,
    IntType,
    PointerType,
    Type,
    VectorType,
    get_bit_width,
    get_element_types,
    get_scalar_type,
)
from irtools.ir.values import ConstantInt, Value, get_null_value
from irtools.passes import Pass
from irtools.passes.builtins.primitives import call_primitive, get_primitive_name
from irtools.passes.printf.formats import Conversion, FormatSegment, parse_format, serialise_format
from irtools.passes.printf.strings import StringPointsToAnalysis, add_string_literal

MAX_ALTERNATIVES = 256
_LENGTH_BITS = {"hh": 8, "h": 16, "hl": 32, "": 32}


def _make_printf_error(message: Text, help: str = "") -> Error:
    return Error("printf", message, help=help, search_pattern="@printf|@puts|@putchar|_printf")


@dataclass(frozen=True)
class ResolvePrintf(Pass):
    """Lower `printf` primitives to `print` primitives with a literal format and scalar arguments.

    Vectors are printed element by element, and `%s` arguments are folded into the format. If a
    format or string may be one of several literals, a pointer comparison guards a call for each.

    Requires: `gather-printf` has run, and formats and strings are traceable to literals.
    Guarantees: no `printf` primitive remains, and each printed value is an i32, i64 or double.
    """

    name = "resolve-printf"
    long_bits: int = 64

    def applies(self, module: Module) -> bool:
        return any(get_primitive_name(function) == "printf" for function in module.declarations)

    def apply(self, module: Module) -> None:
        points_to = StringPointsToAnalysis(module)
        points_to.arguments_by_parameter  # noqa: B018 - cache it before any function body changes
        for function in module.definitions:
            users = function.build_use_map()

            def resolve_call(
                call: Instruction, builder: Builder, users: dict[Value, list[Instruction]] = users
            ) -> Value | None:
                if get_primitive_name(call.callee) != "printf":
                    return None
                if call in users:
                    raise _make_printf_error(
                        t"{FUNCTION} uses printf's result, which differs between devices",
                        "discard the result",
                    )
                _CallResolver(builder, points_to, self.long_bits).resolve_arguments(call.arguments)
                return get_null_value(I32)

            if rewrite(module, function, resolve_call):
                remove_dead_code(function)


@dataclass
class _LiteralSet:
    """A pointer, and the string literals that it may point to."""

    pointer: Value
    literals: dict[SymbolAddress, bytes]


class _Alternative(NamedTuple):
    """One form of a segment of a format, and the run-time conditions that select it."""

    segments: list[FormatSegment]
    conditions: list[Term]


@dataclass
class _CallResolver:
    builder: Builder
    points_to: StringPointsToAnalysis
    long_bits: int

    def find_literal_set(self, pointer: Value, role: str) -> _LiteralSet:
        literals = self.points_to.find_literals(pointer)
        if not literals:
            raise _make_printf_error(
                t"{FUNCTION} passes printf {role} that is not a literal, or a choice of literals"
            )
        return _LiteralSet(pointer, literals)

    def emit_conditions(self, literal_set: _LiteralSet, address: SymbolAddress) -> list[Term]:
        """Return the conditions under which the pointer of `literal_set` equals `address`."""
        if len(literal_set.literals) == 1:
            return []
        literal = self.builder.addrspacecast(
            self.builder.byte_gep(address.symbol, address.offset), literal_set.pointer.type
        )
        return [Term(self.builder, self.builder.compare("eq", literal_set.pointer, literal))]

    def resolve_arguments(self, arguments: list[Value]) -> None:
        formats = self.find_literal_set(arguments[0], "a format")
        for address, format in formats.literals.items():
            values: list[Value] = []
            remaining_arguments = iter(arguments[1:])
            alternatives = [
                self.resolve_segment(segment, remaining_arguments, values)
                for segment in parse_format(format)
            ]
            if excess_count := len(list(remaining_arguments)):
                noun = "argument" if excess_count == 1 else "arguments"
                raise _make_printf_error(
                    t"{FUNCTION} passes printf {excess_count} more {noun} than its format takes"
                )
            if math.prod(map(len, alternatives)) > MAX_ALTERNATIVES:
                raise _make_printf_error(
                    t"a printf call in {FUNCTION} has more than {MAX_ALTERNATIVES} combinations of "
                    t"strings and padded pointers",
                    "split the call",
                )
            format_conditions = self.emit_conditions(formats, address)
            for combination in itertools.product(*alternatives):
                conditions = list(format_conditions)
                segments: list[FormatSegment] = []
                for alternative in combination:
                    conditions += alternative.conditions
                    segments += alternative.segments
                self.emit_print(serialise_format(segments), values, conditions)

    def resolve_segment(
        self, segment: FormatSegment, remaining_arguments: Iterator[Value], values: list[Value]
    ) -> list[_Alternative]:
        """Return the alternatives for `segment`, and append the values it prints to `values`."""
        if isinstance(segment, bytes):
            return [_Alternative([segment], [])]
        if segment.width == "*":
            width = _consume_asterisk_argument(remaining_arguments)
            flags = segment.flags + "-" if width < 0 else segment.flags
            segment = segment._replace(width=str(abs(width)) if width else "", flags=flags)
        if segment.precision == "*":
            precision = _consume_asterisk_argument(remaining_arguments)
            segment = segment._replace(precision=str(precision) if precision >= 0 else None)
        argument = next(remaining_arguments, None)
        if argument is None:
            raise _make_printf_error(t"{FUNCTION} passes printf no argument for `{segment}`")
        if not self.accepts_type(segment, argument.type):
            raise _make_printf_error(
                t"{FUNCTION} passes printf `{argument.type}` for `{segment}`",
                self.suggest_conversion(segment, argument.type),
            )
        if segment.specifier == "s":
            literal_set = self.find_literal_set(argument, "a string")
            return [
                _Alternative(
                    [_format_string(text, segment)], self.emit_conditions(literal_set, address)
                )
                for address, text in literal_set.literals.items()
            ]
        if segment.specifier == "p":
            address_bits = Term(self.builder, argument).bitcast(I64)
            values.append(address_bits.value)
            return _format_pointer(address_bits, segment)
        result: list[FormatSegment] = []
        for element in self.builder.extract_elements(argument):
            value, conversion = _promote_argument(Term(self.builder, element), segment)
            values.append(value.value)
            result += [b",", conversion]
        return [_Alternative(result[1:], [])]

    def accepts_type(self, conversion: Conversion, type: Type) -> bool:
        specifier, length, element = conversion.specifier, conversion.length, get_scalar_type(type)
        vector_size = len(get_element_types(type)) if isinstance(type, VectorType) else 0
        if conversion.vector_size != vector_size:
            return False
        if specifier in "spc":
            return not length and (
                type is I32 if specifier == "c" else isinstance(type, PointerType)
            )
        bits = self.long_bits if length == "l" else _LENGTH_BITS.get(length, 64)
        if conversion.vector_size:
            type_class = IntType if specifier in "diouxX" else FloatType
            return isinstance(element, type_class) and (
                not length or get_bit_width(element) == bits
            )
        if specifier in "diouxX":
            return isinstance(type, IntType) and type.bits == max(bits, 32)
        return isinstance(type, FloatType) and length in ("", "l")

    def suggest_conversion(self, conversion: Conversion, type: Type) -> str:
        """Return help text that names the closest conversion that accepts `type`."""
        for specifier, length in itertools.product(conversion.specifier + "dfp", ("", "l", "ll")):
            candidate = conversion._replace(length=length, specifier=specifier)
            if self.accepts_type(candidate, type):
                return f"write `{candidate}`, or cast the argument"
        return "cast the argument"

    def emit_print(self, format: bytes, values: list[Value], conditions: list[Term]) -> None:
        module = self.builder.module
        if not format:
            return
        if not conditions:
            call_primitive(
                self.builder, "print", VOID, [add_string_literal(module, format), *values]
            )
            return
        parameters = [Parameter(type) for type in (I1, *[value.type for value in values])]
        guarded_print = module.add(Function("print.if", VOID, parameters, "internal"))
        builder, exit_block = Builder(module), Block()
        call_primitive(
            builder, "print", VOID, [add_string_literal(module, format), *parameters[1:]]
        )
        builder.emit("br", VOID, [exit_block])
        print_block = builder.take_block()
        builder.emit("br", VOID, [parameters[0], print_block, exit_block])
        exit_block.instructions = [Instruction("ret", VOID, [])]
        guarded_print.blocks = [builder.take_block(), print_block, exit_block]
        self.builder.call(guarded_print, [reduce(and_, conditions).value, *values])


def _consume_asterisk_argument(remaining_arguments: Iterator[Value]) -> int:
    value = next(remaining_arguments, None)
    if not isinstance(value, ConstantInt) or abs(value.signed_value) > 9999:
        raise _make_printf_error(
            t"{FUNCTION} passes printf a `*` width or precision that is not a constant below 10000"
        )
    return value.signed_value


def _promote_argument(value: Term, conversion: Conversion) -> tuple[Term, Conversion]:
    scalar_conversion = conversion._replace(vector_size=0, length="")
    if value.is_float:
        return value.to(DOUBLE), scalar_conversion
    if value.bits == 64:
        return value, scalar_conversion._replace(length="l")
    truncated = value.to(
        min(_LENGTH_BITS.get(conversion.length, 32), value.bits), conversion.specifier in "di"
    )
    return truncated.to(I32), scalar_conversion


def _format_pointer(address: Term, conversion: Conversion) -> list[_Alternative]:
    """Lower `%p` to `0x` and hexadecimal digits, with the flags that glibc applies to it."""
    flags, width = conversion.flags, int(conversion.width or 0)
    sign = b""
    if "+" in flags:
        sign = b"+"
    elif " " in flags:
        sign = b" "
    digit_count = max(int(conversion.precision or 0), 1)
    digits = Conversion("", "", str(digit_count) if digit_count > 1 else None, 0, "l", "x")
    prefix = sign + b"0x"
    digits_width = width - len(prefix)
    if digits_width <= digit_count:
        return [_Alternative([prefix, digits], [])]
    if "-" in flags or ("0" in flags and conversion.precision is None):
        padded = digits._replace(flags="-" if "-" in flags else "0", width=str(digits_width))
        return [_Alternative([prefix, padded], [])]
    if sign == b"+":
        raise _make_printf_error(
            t"the printf conversion `{conversion}` in {FUNCTION} is not supported on {TARGET}",
            "remove the `+`",
        )
    # The `#` flag puts the padding before `0x`, but omits `0x` from zero.
    non_null = digits._replace(flags="#", width=str(width - len(sign)))
    return [
        _Alternative([sign, non_null], [address.not_equals(0)]),
        _Alternative([prefix.rjust(width - digit_count), digits], [address.equals(0)]),
    ]


def _format_string(text: bytes, conversion: Conversion) -> bytes:
    width = int(conversion.width or 0)
    if conversion.precision is not None:
        text = text[: int(conversion.precision or 0)]
    return text.ljust(width) if "-" in conversion.flags else text.rjust(width)
