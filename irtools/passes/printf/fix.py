"""Lowers each `print` primitive to the target's printf ABI."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from irtools.ir.builder import REMOVED, Builder, RewriteRule, rewrite_calls
from irtools.ir.data_layout import get_alloc_size, get_base_and_offset, round_up
from irtools.ir.model import Function, Instruction, Module, Parameter
from irtools.ir.term import Term
from irtools.ir.types import DOUBLE, FLOAT, I32, I64, PTR, get_array_type, get_pointer_type
from irtools.ir.values import Value, get_null_value
from irtools.passes import Pass
from irtools.passes.builtins.primitives import get_primitive_name
from irtools.passes.device import CONSTANT, FLAT, Device
from irtools.passes.legalise.soft_floats import get_double_bits
from irtools.passes.printf.formats import Conversion, FormatSegment, parse_format, serialise_format
from irtools.passes.printf.strings import add_string_literal, get_string_at


@dataclass(frozen=True)
class FixPrintf(Pass):
    """Lower `print` primitives to calls of the target's printf.

    OpenCL takes the format in the constant address space. CUDA takes the arguments in a buffer.

    Requires: `resolve-printf` has run, so each format is a string literal.
    Guarantees: no `print` primitive remains, and no call exceeds `device.max_printf_arguments`.
    """

    name = "printf"
    device: Device

    def applies(self, module: Module) -> bool:
        return any(get_primitive_name(function) == "print" for function in module.declarations)

    def apply(self, module: Module) -> None:
        def select_rule(function: Function) -> RewriteRule | None:
            return self._lower_print if get_primitive_name(function) == "print" else None

        rewrite_calls(module, select_rule)
        module.remove_dead_globals()

    def _lower_print(self, call: Instruction, builder: Builder) -> Value:
        format = get_string_at(get_base_and_offset(call.arguments[0]))
        assert format is not None
        max_arguments = self.device.max_printf_arguments
        for segments, values in _split_print(
            parse_format(format), call.arguments[1:], max_arguments
        ):
            self._emit_print(builder, segments, values)
        return REMOVED

    def _emit_print(
        self, builder: Builder, segments: list[FormatSegment], values: list[Value]
    ) -> None:
        if self.device.printf_abi == "opencl":
            _emit_printf(builder, serialise_format(segments), values, CONSTANT)
            return
        # The host's C library formats the values, and its `long` may have 32 bits.
        format = serialise_format(
            [
                segment._replace(length="ll")
                if isinstance(segment, Conversion) and segment.length
                else segment
                for segment in segments
            ]
        )
        if self.device.printf_abi == "libc":
            doubles = [builder.cast("fpext", v, DOUBLE) if v.type is FLOAT else v for v in values]
            _emit_printf(builder, format, doubles, FLAT)
        else:
            _emit_vprintf(builder, format, values)


def _split_print(
    segments: list[FormatSegment], values: list[Value], max_arguments: int | None
) -> Iterator[tuple[list[FormatSegment], list[Value]]]:
    """Split one print into calls of at most `max_arguments` values each."""
    batch_size = max_arguments or len(values) + 1
    conversion_indices = [
        i for i, segment in enumerate(segments) if isinstance(segment, Conversion)
    ]
    boundaries = [0, *conversion_indices[batch_size::batch_size], len(segments)]
    for batch_index, (start, end) in enumerate(itertools.pairwise(boundaries)):
        yield segments[start:end], values[batch_index * batch_size :][:batch_size]


def _emit_printf(builder: Builder, format: bytes, values: list[Value], space: int) -> None:
    module = builder.module
    printf = module.get_function("printf")
    if printf is None:
        printf = module.add(Function("printf", I32, [Parameter(get_pointer_type(space))]))
        printf.is_variadic = True
    builder.call(printf, [add_string_literal(module, format, space), *values])


def _emit_vprintf(builder: Builder, format: bytes, values: list[Value]) -> None:
    buffer = builder.alloca(get_array_type(I64, len(values))) if values else get_null_value(PTR)
    offset = 0
    for value in values:
        argument = get_double_bits(Term(builder, value)) if value.type is FLOAT else value
        offset = round_up(offset, get_alloc_size(argument.type))
        builder.store(argument, builder.byte_gep(buffer, offset))
        offset += get_alloc_size(argument.type)
    builder.call_named("vprintf", I32, [add_string_literal(builder.module, format), buffer])
