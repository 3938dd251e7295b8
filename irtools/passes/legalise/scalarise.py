"""Splits vectors, structs and arrays into scalars."""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from operator import or_

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.data_layout import get_alignment, get_common_alignment, get_element_offset
from irtools.ir.model import Function, Instruction
from irtools.ir.term import Term
from irtools.ir.types import (
    COMPOSITE_TYPES,
    DOUBLE,
    FLOAT,
    HALF,
    I8,
    I16,
    I32,
    I64,
    ArrayType,
    StructType,
    Type,
    VectorType,
    get_bit_width,
    get_element_types,
    get_int_type,
    get_scalar_type,
)
from irtools.ir.values import ConstantInt, Value, get_constant_elements, get_null_value
from irtools.passes.builtins.primitives import get_primitive_name
from irtools.passes.legalise.type_lowering import Parts, TypeLowering

MAX_SCALAR_COUNT = 1 << 16


def is_opencl_vector(type: Type) -> bool:
    return (
        isinstance(type, VectorType)
        and type.count in (2, 3, 4, 8, 16)
        and type.element in (I8, I16, I32, I64, HALF, FLOAT, DOUBLE)
    )


@cache
def _count_scalars(type: Type) -> int:
    if isinstance(type, ArrayType | VectorType):
        return type.count * _count_scalars(type.element)
    return sum(map(_count_scalars, type.fields)) if isinstance(type, StructType) else 1


@cache
def _get_leaf_types(type: Type) -> tuple[Type, ...] | None:
    if not isinstance(type, COMPOSITE_TYPES):
        return None
    if (scalar_count := _count_scalars(type)) > MAX_SCALAR_COUNT:
        raise Error(
            "limit",
            t"an aggregate or vector value in {FUNCTION} has {scalar_count} scalars, "
            t"which exceeds the limit of {MAX_SCALAR_COUNT}",
            search_pattern=f"load {type}|store {type}",
            help="keep the value in memory: pass it by pointer, and copy it with `memcpy`",
        )
    leaf_types: list[Type] = []
    for element_type in get_element_types(type):
        element_leaves = _get_leaf_types(element_type)
        leaf_types += (element_type,) if element_leaves is None else element_leaves
    return tuple(leaf_types)


def _split_memory_access(type: Type, offset: int) -> Iterator[tuple[int, Type]]:
    """Yield the offset and type of each access that loads or stores a `type` at `offset`.

    A vector whose elements are not 8, 16, 32 or 64 bits wide is bit-packed, so it is one access.
    """
    if not isinstance(type, COMPOSITE_TYPES) or (
        isinstance(type, VectorType) and get_bit_width(type.element) not in (8, 16, 32, 64)
    ):
        yield offset, type
        return
    for index, element_type in enumerate(get_element_types(type)):
        yield from _split_memory_access(element_type, offset + get_element_offset(type, index))


class SplitComposites(TypeLowering):
    """Keeps vectors only in externally visible signatures. Drivers vectorise across work-items."""

    def get_part_types(self, type: Type) -> Sequence[Type] | None:
        return _get_leaf_types(type)

    def lower_constant(self, value: Value) -> Parts:
        elements = get_constant_elements(value)
        return [part for element in elements for part in self.get_parts(element)]

    def get_abi_type(self, function: Function, type: Type) -> Type | None:
        if is_opencl_vector(type):
            is_exported = not function.is_internal and get_scalar_type(type) not in (HALF, DOUBLE)
            if function.is_kernel or is_exported or get_primitive_name(function):
                return type
        return super().get_abi_type(function, type)

    def unpack_abi_value(self, abi_value: Value, type: Type) -> Parts:
        return self.builder.extract_elements(abi_value)

    def pack_abi_value(self, parts: Parts, abi_type: Type) -> Value:
        return self.builder.build_aggregate(abi_type, parts)

    def lower_operation(self, instruction: Instruction) -> Parts:
        opcode, type = instruction.opcode, instruction.type
        operands = [self.get_parts(operand) for operand in instruction.operands]
        if opcode in ("load", "store"):
            return self._lower_memory_access(instruction)
        if opcode == "bitcast":
            return self._bitcast_elements(operands[0], self.get_lowered_types(type))
        if opcode in ("extractvalue", "insertvalue"):
            member_type, start = instruction.operands[0].type, 0
            for member_index in instruction.detail.indices:
                element_types = get_element_types(member_type)
                start += sum(map(_count_scalars, element_types[:member_index]))
                member_type = element_types[member_index]
            aggregate, end = operands[0], start + _count_scalars(member_type)
            if opcode == "extractvalue":
                return aggregate[start:end]
            return aggregate[:start] + operands[1] + aggregate[end:]
        if opcode == "shufflevector":
            lanes = operands[0] + operands[1]
            return [
                lanes[i.value] if isinstance(i, ConstantInt) else get_null_value(lanes[0].type)
                for i in operands[2]
            ]
        if opcode == "insertelement":
            lanes, [element], [index] = operands
            return [self._select_lane(index, i, element, lane) for i, lane in enumerate(lanes)]
        if opcode == "extractelement":
            lanes, [index] = operands
            element = lanes[0]
            for lane_index in range(1, len(lanes)):
                element = self._select_lane(index, lane_index, lanes[lane_index], element)
            return [element]
        # The remaining opcodes are element-wise. A getelementptr's scalar operands are splatted.
        lane_count = len(self.get_lowered_types(type))
        splatted_operands = [parts * (lane_count // len(parts)) for parts in operands]
        return [
            self.builder.emit(opcode, get_scalar_type(type), lane_operands, instruction.detail)
            for lane_operands in zip(*splatted_operands, strict=True)
        ]

    def _select_lane(
        self, index: Value, lane_index: int, true_value: Value, false_value: Value
    ) -> Value:
        """Return `true_value` if `index` equals `lane_index`, and otherwise `false_value`."""
        if isinstance(index, ConstantInt):
            return true_value if index.value == lane_index else false_value
        is_selected = Term(self.builder, index).to(I64).equals(lane_index)
        return self.builder.select(is_selected.value, true_value, false_value)

    def _bitcast_elements(self, lanes: Parts, types: Sequence[Type]) -> Parts:
        """Reinterpret the concatenated bits of `lanes` as elements of `types`."""
        builder = self.builder
        source_width, result_width = get_bit_width(lanes[0].type), get_bit_width(types[0])
        if source_width == result_width:
            return [builder.bitcast(lane, types[0]) for lane in lanes]
        # Without `freeze`, one poison lane would poison the others in the same result element.
        lane_bits = [Term(builder, builder.emit("freeze", v.type, [v])).as_bits for v in lanes]
        result = []
        for low_bit in range(0, result_width * len(types), result_width):
            high_bit = low_bit + result_width - 1
            bit_fields = []
            for index in range(low_bit // source_width, high_bit // source_width + 1):
                bit_offset = index * source_width - low_bit
                bit_field = (lane_bits[index] >> max(-bit_offset, 0)).to(result_width)
                bit_fields.append(bit_field << max(bit_offset, 0))
            result.append(reduce(or_, bit_fields).bitcast(types[0]).value)
        return result

    def _lower_memory_access(self, instruction: Instruction) -> Parts:
        builder, pointer, detail = self.builder, instruction.operands[-1], instruction.detail
        is_load = instruction.opcode == "load"
        value_type = instruction.type if is_load else instruction.operands[0].type
        stored_parts = iter(() if is_load else self.get_parts(instruction.operands[0]))
        loaded_parts: Parts = []
        for offset, type in _split_memory_access(value_type, 0):
            address = builder.byte_gep(pointer, offset)
            align = get_common_alignment(detail.align or get_alignment(value_type), offset)
            lane_types = self.get_part_types(type)
            access_type = get_int_type(get_bit_width(type)) if lane_types else type
            if is_load:
                value = builder.load(access_type, address, align, detail.flags)
                loaded_parts += (
                    self._bitcast_elements([value], lane_types) if lane_types else [value]
                )
                continue
            if lane_types:
                lanes = [next(stored_parts) for _ in lane_types]
                value = self._bitcast_elements(lanes, [access_type])[0]
            else:
                value = next(stored_parts)
            builder.store(value, address, align, detail.flags)
        return loaded_parts
