"""Formats IR types and constants as OpenCL C."""

import math
import re

from irtools.backends.samplers import ADDRESSING_MODES, decode_sampler
from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.types import (
    DOUBLE,
    FLOAT,
    I1,
    I8,
    I16,
    I32,
    I64,
    VOID,
    ArrayType,
    PointerType,
    Type,
    VectorType,
)
from irtools.ir.values import ConstantFP, ConstantInt, Value
from irtools.passes.device import CONSTANT, FLAT, GLOBAL, LOCAL, PRIVATE, SPIR_SPACES

_GENERIC_SPACE = SPIR_SPACES[FLAT]
ADDRESS_SPACE_QUALIFIERS = {
    SPIR_SPACES[GLOBAL]: "__global",
    SPIR_SPACES[PRIVATE]: "__private",
    SPIR_SPACES[LOCAL]: "__local",
    SPIR_SPACES[CONSTANT]: "__constant",
}
# OpenCL C 1.2 has no generic pointers. They are emulated by a ulong whose top three bits tag the
# address space. Global memory has tag 0, so global and generic pointers have the same representation.
ADDRESS_SPACE_TAGS = {space: tag << 61 for tag, space in enumerate(ADDRESS_SPACE_QUALIFIERS)}
_SCALAR_TYPE_NAMES = {
    VOID: "void",
    I1: "bool",
    I8: "uchar",
    I16: "ushort",
    I32: "uint",
    I64: "ulong",
    FLOAT: "float",
    DOUBLE: "double",
}
_IMAGE_TYPE = re.compile(r'target\("spirv\.Image", \w+, (\d), (\d), (\d), 0, \d, \d, ([01])\)')
_IMAGE_DIMENSIONS = {"0": "1d", "1": "2d", "2": "3d", "5": "1d_buffer"}
_SAMPLER_TYPE = 'target("spirv.Sampler")'


def is_generic_pointer(type: Type) -> bool:
    return isinstance(type, PointerType) and type.address_space == _GENERIC_SPACE


def format_type(type: Type) -> str:
    """Return the C type. Integers are unsigned so that arithmetic wraps, and pointees are bytes."""
    if type in _SCALAR_TYPE_NAMES:
        return _SCALAR_TYPE_NAMES[type]
    if isinstance(type, PointerType):
        if type.address_space == _GENERIC_SPACE:
            return "ulong"
        return f"{ADDRESS_SPACE_QUALIFIERS[type.address_space]} uchar *"
    if isinstance(type, VectorType):
        return f"{_SCALAR_TYPE_NAMES[type.element]}{type.count}"
    if type.text == _SAMPLER_TYPE:
        return "sampler_t"
    if match := _IMAGE_TYPE.fullmatch(type.text):
        dim, depth, arrayed, access = match.groups()
        access_qualifier = "__write_only" if access == "1" else "__read_only"
        name = f"image{_IMAGE_DIMENSIONS[dim]}"
        if arrayed != "0":
            name += "_array"
        if depth != "0":
            name += "_depth"
        return f"{access_qualifier} {name}_t"
    message = t"type `{type}` in {FUNCTION} is not supported on {TARGET} (OpenCL C 1.2)"
    raise Error("unsupported", message, search_pattern=type.text)


def format_signed_type(type: Type) -> str:
    return format_type(type).removeprefix("u")


def format_declaration(type: Type, name: str) -> str:
    type_name = format_type(type)
    return type_name + name if type_name.endswith("*") else f"{type_name} {name}"


def format_array_declaration(qualifier: str, name: str, type: Type, alignment: int) -> str:
    assert isinstance(type, ArrayType)
    attribute = f"__attribute__((aligned({alignment})))"
    return f"{qualifier}{format_type(type.element)} {name}[{type.count}] {attribute}"


def is_finite(value: Value) -> bool:
    return not isinstance(value, ConstantFP) or math.isfinite(value.value)


def format_literal(value: Value) -> str:
    type = value.type
    if isinstance(value, ConstantInt):
        if type is I1:
            return value.ref
        return f"{value.value}UL" if type is I64 else f"{value.value}U"
    if not isinstance(value, ConstantFP):
        return f"(({format_type(type)})0)"
    if not is_finite(value):
        return f"as_float({value.bits:#x}U)" if type is FLOAT else f"as_double({value.bits:#x}UL)"
    # 9 significant digits round-trip every float, and `repr` round-trips every double.
    text = f"{value.value:.9g}" if type is FLOAT else repr(value.value)
    if "." not in text and "e" not in text:
        text += ".0"
    if type is FLOAT:
        text += "f"
    return f"({text})" if text[0] == "-" else text


def format_sampler_literal(value: Value) -> str:
    """Return the sampler as `CLK_*` macros, because their values are implementation-defined."""
    addressing_mode, is_normalized, is_linear = decode_sampler(value)
    return (
        f"CLK_ADDRESS_{ADDRESSING_MODES[addressing_mode]}"
        f" | CLK_NORMALIZED_COORDS_{'TRUE' if is_normalized else 'FALSE'}"
        f" | CLK_FILTER_{'LINEAR' if is_linear else 'NEAREST'}"
    )


def format_string_literal(data: bytes) -> str:
    """Quote `data`. Use octal escapes, which end after three digits, and escape `?` for trigraphs."""
    characters = {byte: chr(byte) for byte in range(32, 127) if byte not in b'"\\?'}
    characters |= {ord("\n"): "\\n", ord("\t"): "\\t"}
    return '"' + "".join([characters.get(byte) or f"\\{byte:03o}" for byte in data]) + '"'
