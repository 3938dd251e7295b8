"""The interpreter's scalar operations and data encodings.

An integer or a pointer is an unsigned `int`, a floating-point number is a `float`, and a vector
or an aggregate is a tuple. Poison is zero.
"""

import ctypes
import ctypes.util
import math
import struct
from collections.abc import Callable
from functools import cache
from typing import cast

from irtools.ir.data_layout import get_element_offset, get_store_size
from irtools.ir.types import (
    COMPOSITE_TYPES,
    DOUBLE,
    FLOAT,
    HALF,
    FloatType,
    Type,
    VectorType,
    get_bit_width,
    get_element_types,
)
from irtools.ir.values import get_float_constant
from irtools.passes.constructors.memory import EvaluationError

type RuntimeValue = int | float | tuple[RuntimeValue, ...]

_FLOAT_FORMATS: dict[Type, str] = {HALF: "<e", FLOAT: "<f", DOUBLE: "<d"}
_INTEGER_FORMATS = {8: "<B", 16: "<H", 32: "<I", 64: "<Q"}


def get_struct_format(type: Type) -> str | None:
    """Return the `struct` format of `type`, or None. Reject a float type that devices lack."""
    if isinstance(type, FloatType):
        if type not in _FLOAT_FORMATS:
            raise EvaluationError(f"stores the type `{type}` in memory, which no device supports")
        return _FLOAT_FORMATS[type]
    return None if isinstance(type, COMPOSITE_TYPES) else _INTEGER_FORMATS.get(get_bit_width(type))


def _is_bit_packed(type: Type) -> bool:
    return isinstance(type, VectorType) and not get_struct_format(type.element)


def encode_value(type: Type, value: RuntimeValue) -> bytes:
    if format := get_struct_format(type):
        return struct.pack(format, value)
    if not isinstance(value, tuple):
        return int(value).to_bytes(get_store_size(type), "little")
    if _is_bit_packed(type):
        lane_bits = get_bit_width(get_element_types(type)[0])
        lanes = cast("tuple[int, ...]", value)
        packed_lanes = sum(lane << index * lane_bits for index, lane in enumerate(lanes))
        return packed_lanes.to_bytes(get_store_size(type), "little")
    data = b""
    for index, field in enumerate(get_element_types(type)):
        data = data.ljust(get_element_offset(type, index), b"\0")
        data += encode_value(field, value[index])
    return data.ljust(get_store_size(type), b"\0")


def decode_value(type: Type, data: bytes) -> RuntimeValue:
    if format := get_struct_format(type):
        scalar: int | float = struct.unpack_from(format, data)[0]
        return scalar
    fields = get_element_types(type)
    if isinstance(type, COMPOSITE_TYPES) and not _is_bit_packed(type):
        members = []
        for index, field in enumerate(fields):
            offset = get_element_offset(type, index)
            members.append(decode_value(field, data[offset : offset + get_store_size(field)]))
        return tuple(members)
    value = int.from_bytes(data, "little") % (1 << get_bit_width(type))
    if fields:
        lane_bits = get_bit_width(fields[0])
        return tuple((value >> i * lane_bits) % (1 << lane_bits) for i in range(len(fields)))
    return value


def replace_member(
    aggregate: RuntimeValue, indices: tuple[int, ...], value: RuntimeValue
) -> RuntimeValue:
    assert isinstance(aggregate, tuple)
    index = indices[0] % len(aggregate)
    if len(indices) > 1:
        value = replace_member(aggregate[index], indices[1:], value)
    return (*aggregate[:index], value, *aggregate[index + 1 :])


def divide_signed(dividend: int, divisor: int) -> int:
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def divide_floats(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def truncate_float(value: float) -> int:
    return int(value) if abs(value) < math.inf else 0


def round_to_half(value: float) -> float:
    return get_float_constant(HALF, value).value


def apply_atomic_operation(
    operation: str, old_value: float, operand: float, bit_width: int
) -> float:
    match operation:
        case "xchg":
            return operand
        case "add" | "fadd":
            return old_value + operand
        case "sub" | "fsub":
            return old_value - operand
    if isinstance(old_value, int) and isinstance(operand, int):
        sign_bit = 1 << bit_width - 1
        match operation:
            case "and":
                return old_value & operand
            case "nand":
                return ~(old_value & operand)
            case "or":
                return old_value | operand
            case "xor":
                return old_value ^ operand
            case "min":
                return min(old_value ^ sign_bit, operand ^ sign_bit) ^ sign_bit
            case "max":
                return max(old_value ^ sign_bit, operand ^ sign_bit) ^ sign_bit
            case "umin":
                return min(old_value, operand)
            case "umax":
                return max(old_value, operand)
    raise EvaluationError(f"uses the atomic operation `{operation}`, which is not supported")


@cache
def _load_libm() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("m"))


def get_math_function(
    name: str, return_type: Type, parameter_types: tuple[Type, ...]
) -> Callable[..., object]:
    """Return the libm function `name`.

    As in LLVM's constant folder, a float result is rounded from the double result. That hides the
    last-bit differences between versions of libm.
    """
    # The results of `fma` and `nextafter` are defined by the floating-point format.
    is_single_precision = return_type is FLOAT and name in ("fma", "nextafter")
    float_ctype = ctypes.c_float if is_single_precision else ctypes.c_double
    return_ctype, *parameter_ctypes = (
        float_ctype if isinstance(type, FloatType) else ctypes.c_int
        for type in (return_type, *parameter_types)
    )
    symbol = name + "f" if is_single_precision else name
    function = ctypes.CFUNCTYPE(return_ctype, *parameter_ctypes)((symbol, _load_libm()))
    if return_type is FLOAT:
        return lambda *arguments: ctypes.c_float(function(*arguments)).value
    if return_type is DOUBLE:
        return function
    return lambda *arguments: function(*arguments) % (1 << 32)
