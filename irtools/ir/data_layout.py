"""Sizes, alignments and offsets.

These are those of the neutral data layout: little-endian, with 64-bit pointers and natural
alignment. `Normalise` converts every input to it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.layout_specification import parse_data_layout
from irtools.ir.layout_specification import round_up as round_up
from irtools.ir.model import GlobalValue, Instruction
from irtools.ir.types import COMPOSITE_TYPES, I8, StructType, Type, get_bit_width, get_element_type
from irtools.ir.values import (
    ConstantDataArray,
    ConstantExpr,
    ConstantFP,
    ConstantInt,
    Value,
    get_constant_elements,
    is_null_or_undef,
    unquote_bytes,
)

NEUTRAL_DATA_LAYOUT = (
    "e-i64:64-i128:128-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512"
    "-v1024:1024-n8:16:32:64"
)
NEUTRAL_LAYOUT = parse_data_layout(NEUTRAL_DATA_LAYOUT)
get_alignment = NEUTRAL_LAYOUT.get_alignment
get_alloc_size = NEUTRAL_LAYOUT.get_size
get_store_size = NEUTRAL_LAYOUT.get_store_size
_ADDRESS_CAST_OPCODES = ("addrspacecast", "bitcast", "ptrtoint", "inttoptr")


def get_common_alignment(align: int, offset: int) -> int:
    return min(align, offset & -offset) if offset else align


def get_element_offset(type: Type, index: int) -> int:
    if isinstance(type, StructType):
        return NEUTRAL_LAYOUT.get_offsets(type)[index]
    return index * get_alloc_size(get_element_type(type, 0))


def decompose_gep(pointee: Type, indices: Sequence[Value]) -> list[int | tuple[Value, Type]]:
    """Decompose a getelementptr into byte offsets and (variable index, element type) pairs."""
    terms: list[int | tuple[Value, Type]] = []
    offset = 0
    for depth, index in enumerate(indices):
        if depth and isinstance(pointee, StructType):
            assert isinstance(index, ConstantInt)
            offset += get_element_offset(pointee, index.value)
            pointee = pointee.fields[index.value]
            continue
        if depth:
            pointee = get_element_type(pointee, 0)
        if isinstance(index, ConstantInt):
            offset += index.signed_value * get_alloc_size(pointee)
        else:
            terms += [offset, (index, pointee)]
            offset = 0
    return [term for term in (*terms, offset) if term != 0]


class SymbolAddress(NamedTuple):
    symbol: GlobalValue
    offset: int


def get_base_and_offset(value: Value) -> SymbolAddress | None:
    """Resolve `value` through casts and constant offsets to a symbol and a byte offset."""
    offset = 0
    while isinstance(value, ConstantExpr | Instruction):
        if value.opcode in ("getelementptr", "add"):
            if value.opcode == "add":
                pointee: Type = I8
            elif isinstance(value, ConstantExpr):
                pointee = value.pointee
            else:
                pointee = value.detail.pointee
            match decompose_gep(pointee, value.operands[1:]):
                case []:
                    pass
                case [int(byte_offset)]:
                    offset += byte_offset
                case _:
                    return None
        elif value.opcode not in _ADDRESS_CAST_OPCODES or get_bit_width(value.type) != 64:
            return None
        value = value.operands[0]
    return SymbolAddress(value, offset) if isinstance(value, GlobalValue) else None


def _iterate_leaves(constant: Value, offset: int) -> Iterator[tuple[int, Value]]:
    if is_null_or_undef(constant):
        return
    if isinstance(constant.type, COMPOSITE_TYPES) and not _is_string_constant(constant):
        for index, element in enumerate(get_constant_elements(constant)):
            yield from _iterate_leaves(element, offset + get_element_offset(constant.type, index))
    else:
        yield offset, constant


def _is_string_constant(constant: Value) -> bool:
    return isinstance(constant, ConstantDataArray) and constant.ref[0] == "c"


def serialise_constant(constant: Value) -> tuple[bytearray, dict[int, Value]]:
    """Return the bytes of `constant`, and the symbol addresses in it keyed by byte offset."""
    image, addresses = bytearray(get_alloc_size(constant.type)), {}
    for offset, leaf in _iterate_leaves(constant, 0):
        if isinstance(leaf, ConstantExpr) and leaf.opcode == "inttoptr":
            leaf = leaf.operands[0]
        if isinstance(leaf, ConstantInt | ConstantFP):
            bits = leaf.value if isinstance(leaf, ConstantInt) else leaf.bits
            data = bits.to_bytes(get_store_size(leaf.type), "little")
        elif _is_string_constant(leaf):
            data = unquote_bytes(leaf.ref[1:])
        elif get_base_and_offset(leaf):
            addresses[offset] = leaf
            continue
        else:
            text = repr(leaf)
            raise Error(
                "unsupported", t"the constant `{text}` in {FUNCTION} is not supported on {TARGET}"
            )
        image[offset : offset + len(data)] = data
    return image, addresses
