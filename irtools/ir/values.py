"""The `Value` base class and the constants, which are immutable."""

import re
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache

from irtools.ir.types import (
    DOUBLE,
    HALF,
    I1,
    I8,
    VOID,
    FloatType,
    IntType,
    PointerType,
    StructType,
    Type,
    VectorType,
    get_array_type,
    get_element_types,
)

_UNQUOTED_NAME = re.compile(r"[-a-zA-Z$._][-a-zA-Z$._0-9]*")
_ESCAPE_SEQUENCE = re.compile(rb"\\(\\|[0-9A-Fa-f]{2})")
_ESCAPED_BYTES = [chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in range(256)]
_PACK_FORMATS = {16: "<e", 32: "<f", 64: "<d"}


def quote_bytes(data: bytes) -> str:
    return '"' + "".join([_ESCAPED_BYTES[byte] for byte in data]) + '"'


def unquote_bytes(text: str) -> bytes:
    return _ESCAPE_SEQUENCE.sub(
        lambda match: b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)]),
        text[1:-1].encode(errors="surrogateescape"),
    )


def escape_name(name: str) -> str:
    """Return `name` as it appears in IR after `@` or `%`, quoted if necessary."""
    if _UNQUOTED_NAME.fullmatch(name):
        return name
    return quote_bytes(name.encode(errors="surrogateescape"))


def unescape_name(text: str) -> str:
    return unquote_bytes(text).decode(errors="surrogateescape") if text[0] == '"' else text


class Value:
    """An operand of an instruction or a constant. `ref` is its text in an operand list."""

    __slots__ = ("ref", "type")
    type: Type
    ref: str

    def __repr__(self) -> str:
        return f"{self.type.text} {getattr(self, 'ref', '%?')}"


class KeywordConstant(Value):
    """A constant that is represented by its text alone: null, poison, zeroinitializer, metadata."""

    __slots__ = ()

    def __init__(self, type: Type, text: str) -> None:
        self.type, self.ref = type, text


class InlineAsm(KeywordConstant):
    """Inline assembly, as the callee of a call."""

    __slots__ = ()


class ConstantInt(Value):
    __slots__ = ("value",)

    def __init__(self, type: IntType, value: int) -> None:
        self.type = type
        self.value = value % (1 << type.bits)
        if type is I1:
            self.ref = "true" if self.value else "false"
        else:
            self.ref = str(self.signed_value)

    @property
    def signed_value(self) -> int:
        assert isinstance(self.type, IntType)
        return self.value - (self.value >> (self.type.bits - 1) << self.type.bits)


class ConstantFP(Value):
    """A half, float or double, stored as its bit pattern to preserve NaN payloads."""

    __slots__ = ("bits",)

    def __init__(self, type: FloatType, bits: int, text: str = "") -> None:
        self.type, self.bits = type, bits
        self.ref = text or self._format_hexadecimal()

    @property
    def value(self) -> float:
        assert isinstance(self.type, FloatType)
        data = self.bits.to_bytes(self.type.bits // 8, "little")
        return float(struct.unpack(_PACK_FORMATS[self.type.bits], data)[0])

    def _format_hexadecimal(self) -> str:
        if self.type is HALF:
            return f"0xH{self.bits:04X}"
        if self.type is DOUBLE:
            return f"0x{self.bits:016X}"
        # LLVM writes a float as the double of the same value.
        if self.bits >> 23 & 0xFF == 0xFF:
            return f"0x{self.bits >> 31 << 63 | 0x7FF << 52 | (self.bits & 0x7FFFFF) << 29:016X}"
        return "0x" + struct.pack(">d", self.value).hex().upper()


class ConstantAggregate(Value):
    __slots__ = ("elements",)

    def __init__(self, type: Type, elements: Sequence[Value]) -> None:
        self.type, self.elements = type, elements

    @property
    def ref(self) -> str:  # type: ignore[override]
        element_list = ", ".join(
            [f"{element.type.text} {element.ref}" for element in self.elements]
        )
        if isinstance(self.type, StructType):
            return f"<{{ {element_list} }}>" if self.type.is_packed else f"{{ {element_list} }}"
        return f"<{element_list}>" if isinstance(self.type, VectorType) else f"[{element_list}]"


class ConstantDataArray(KeywordConstant):
    """An array of numbers, stored as text because most steps never access its elements."""

    __slots__ = ()

    @property
    def elements(self) -> Sequence[Value]:
        element_type = get_element_types(self.type)[0]
        if self.ref[0] == "c":
            return [get_int_constant(I8, byte) for byte in unquote_bytes(self.ref[1:])]
        prefix_length = len(element_type.text) + 1
        return [
            parse_scalar_constant(element_type, item[prefix_length:])
            for item in self.ref[1:-1].split(", ")
        ]


class ConstantExpr(Value):
    """A constant expression: a cast, a getelementptr, or an integer or vector operation."""

    __slots__ = ("opcode", "operands", "pointee")

    def __init__(
        self, opcode: str, type: Type, operands: Sequence[Value], pointee: Type = VOID
    ) -> None:
        self.opcode, self.type, self.operands, self.pointee = opcode, type, operands, pointee

    @property
    def ref(self) -> str:  # type: ignore[override]
        operand_list = ", ".join(map(repr, self.operands))
        if self.opcode == "getelementptr":
            return f"getelementptr ({self.pointee}, {operand_list})"
        cast_suffix = f" to {self.type}" if len(self.operands) == 1 else ""
        return f"{self.opcode} ({operand_list}{cast_suffix})"


@lru_cache(maxsize=1 << 14)
def get_int_constant(type: Type, value: int) -> ConstantInt:
    assert isinstance(type, IntType)
    return ConstantInt(type, value)


def get_float_constant(type: Type, value: float) -> ConstantFP:
    """Return the constant of `type` that is nearest to `value`."""
    assert isinstance(type, FloatType)
    try:
        data = struct.pack(_PACK_FORMATS[type.bits], value)
    except OverflowError:
        data = struct.pack(_PACK_FORMATS[type.bits], value * float("inf"))
    return ConstantFP(type, int.from_bytes(data, "little"))


def get_number_constant(type: Type, value: float) -> Value:
    if isinstance(type, FloatType):
        return get_float_constant(type, value)
    return get_int_constant(type, int(value))


@lru_cache(maxsize=1 << 14)
def parse_scalar_constant(type: Type, text: str) -> Value:
    """Parse the single token `text` as a constant of `type`."""
    if text in ("poison", "undef", "null", "zeroinitializer", "none"):
        return KeywordConstant(type, text)
    if isinstance(type, IntType):
        return ConstantInt(type, int(text == "true") if type is I1 else int(text))
    if not isinstance(type, FloatType) or text[:3] in ("0xK", "0xL", "0xM", "0xR"):
        return KeywordConstant(type, text)
    if text.startswith("0xH"):
        return ConstantFP(type, int(text[3:], 16), text)
    if not text.startswith("0x"):
        return ConstantFP(type, get_float_constant(type, float(text)).bits, text)
    bits = int(text, 16)
    if type is DOUBLE:
        return ConstantFP(type, bits, text)
    if bits >> 52 & 0x7FF == 0x7FF:
        return ConstantFP(type, bits >> 63 << 31 | 0xFF << 23 | bits >> 29 & 0x7FFFFF, text)
    return ConstantFP(type, get_float_constant(type, ConstantFP(DOUBLE, bits).value).bits, text)


def get_null_value(type: Type) -> Value:
    if isinstance(type, IntType | FloatType):
        return get_number_constant(type, 0)
    return parse_scalar_constant(
        type, "null" if isinstance(type, PointerType) else "zeroinitializer"
    )


def get_poison_value(type: Type) -> Value:
    return parse_scalar_constant(type, "poison")


def is_undefined(value: Value) -> bool:
    return type(value) is KeywordConstant and value.ref in ("poison", "undef")


def is_null_or_undef(value: Value) -> bool:
    """Return whether `value` is a keyword constant that may be stored as zero bytes."""
    return type(value) is KeywordConstant and value.ref in (
        "poison",
        "undef",
        "null",
        "zeroinitializer",
    )


def get_string_constant(data: bytes) -> ConstantDataArray:
    return ConstantDataArray(get_array_type(I8, len(data)), "c" + quote_bytes(data))


def get_constant_elements(constant: Value) -> Sequence[Value]:
    """Return the elements of the composite `constant`. Those of `undef` or `poison` are zero."""
    if isinstance(constant, ConstantAggregate | ConstantDataArray):
        return constant.elements
    return [get_null_value(type) for type in get_element_types(constant.type)]


def map_constant(value: Value, transform: Callable[[Value], Value]) -> Value:
    """Rebuild `value` bottom-up, applying `transform` to each nested constant and to the result."""
    if isinstance(value, ConstantAggregate):
        value = ConstantAggregate(
            value.type, [map_constant(element, transform) for element in value.elements]
        )
    elif isinstance(value, ConstantExpr):
        operands = [map_constant(operand, transform) for operand in value.operands]
        value = ConstantExpr(value.opcode, value.type, operands, value.pointee)
    return transform(value)
