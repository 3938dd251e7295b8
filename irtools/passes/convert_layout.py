"""Rewrites a module so that the neutral data layout reproduces its input's sizes and offsets.

A type whose layout differs has a storage type: a packed struct or an array with explicit padding.
Variables, allocas and parameters in memory get the storage type, a getelementptr is split into one
per index, and an aggregate is loaded or stored member by member. SSA values keep their types.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from irtools.diagnostics import Error
from irtools.ir.builder import REMOVED, Builder, rewrite_all
from irtools.ir.data_layout import (
    NEUTRAL_DATA_LAYOUT,
    NEUTRAL_LAYOUT,
    get_alignment,
    get_alloc_size,
    get_common_alignment,
    serialise_constant,
)
from irtools.ir.layout_specification import DataLayout, parse_data_layout, specifies_alignments
from irtools.ir.model import Instruction, InstructionProperties, Module
from irtools.ir.types import (
    I8,
    I64,
    ArrayType,
    StructType,
    Type,
    VectorType,
    get_array_type,
    get_element_type,
    get_element_types,
    get_scalar_type,
    get_struct_type,
    with_scalar_type,
)
from irtools.ir.values import (
    ConstantAggregate,
    ConstantExpr,
    ConstantInt,
    Value,
    get_constant_elements,
    get_int_constant,
    get_null_value,
    get_string_constant,
    is_null_or_undef,
    map_constant,
    parse_scalar_constant,
)

# Marks a parameter whose layout in the input differs from that in a kernel's argument buffer.
FOREIGN_LAYOUT_ATTRIBUTE = '"irtools-foreign-layout"'


def get_input_layout(module: Module) -> DataLayout:
    """Return the data layout of `module`, and reject one that devices cannot reproduce."""
    text = module.data_layout
    layout = parse_data_layout(text)
    causes: dict[str, str] = {}
    for layout_entry in text.split("-"):
        if layout_entry == "E":
            causes[layout_entry] = "is big-endian"
        elif layout_entry.startswith("P") and layout_entry != "P0":
            causes[layout_entry] = "puts functions in an address space other than 0"
    if pointer_entry := layout.unsupported_spaces.get(0):
        causes[pointer_entry] = "has pointers whose size, alignment or index width is not 64 bits"
    for layout_entry, cause in causes.items():
        raise Error(
            "unsupported",
            f"the data layout {cause} (`{layout_entry}`), which is not supported",
            help="compile it for spir64, nvptx64, x86_64 or aarch64",
            search_pattern="target datalayout",
        )
    return layout


def convert_layout(module: Module) -> None:
    if specifies_alignments(module.data_layout):
        _get_converter(parse_data_layout(module.data_layout)).convert_module(module)
    module.data_layout = NEUTRAL_DATA_LAYOUT


class _LayoutConverter:
    def __init__(self, layout: DataLayout) -> None:
        self.layout = layout
        self.get_storage_type = cache(self._compute_storage_type)

    def has_different_layout(self, type: Type) -> bool:
        return self.get_storage_type(type) is not type

    def _compute_storage_type(self, type: Type) -> Type:
        size = self.layout.get_size(type)
        if isinstance(type, ArrayType):
            return get_array_type(self.get_storage_type(type.element), type.count)
        if not isinstance(type, StructType):
            return type if size == get_alloc_size(type) else get_array_type(I8, size)
        if (
            size == get_alloc_size(type)
            and self.layout.get_offsets(type) == NEUTRAL_LAYOUT.get_offsets(type)
            and not any(map(self.has_different_layout, type.fields))
        ):
            return type
        fields = self._add_padding(
            type, [get_null_value(self.get_storage_type(f)) for f in type.fields]
        )
        return get_struct_type(tuple(field.type for field in fields), True, "")

    def _add_padding(self, type: StructType, fields: Sequence[Value]) -> list[Value]:
        offsets = self.layout.get_offsets(type)
        padded_fields = []
        for field, start, end in zip(
            fields, offsets, (*offsets[1:-1], self.layout.get_size(type)), strict=False
        ):
            padded_fields.append(field)
            if padding_size := end - start - get_alloc_size(field.type):
                padded_fields.append(get_null_value(get_array_type(I8, padding_size)))
        return padded_fields

    def convert_module(self, module: Module) -> None:
        for variable in module.variables:
            variable.align = self._get_alignment(variable.value_type, variable.align)
            variable.value_type = self.get_storage_type(variable.value_type)
            if variable.initializer:
                variable.initializer = self._convert_initializer(variable.initializer)
        for function in module.functions:
            for parameter in function.parameters:
                if parameter.pointee_attribute:
                    parameter.align = self._get_alignment(parameter.pointee, parameter.align)
                    parameter.pointee = self.get_storage_type(parameter.pointee)
                elif self.has_different_layout(parameter.type):
                    parameter.attributes += (FOREIGN_LAYOUT_ATTRIBUTE,)
        module.aliases = {
            name: (linkage, map_constant(target, self._convert_expression))
            for name, (linkage, target) in module.aliases.items()
        }
        if any(map(self.has_different_layout, _collect_types(module))):
            module.map_operands(self._convert_expression)
            rewrite_all(module, self._convert_instruction)

    def _get_alignment(self, type: Type, explicit_align: int) -> int:
        """Return `explicit_align`, or the implicit alignment where the neutral one would differ."""
        if explicit_align:
            return explicit_align
        align = self.layout.get_alignment(type)
        is_neutral = align == get_alignment(self.get_storage_type(type))
        return 0 if is_neutral else align

    def _convert_initializer(self, constant: Value) -> Value:
        type, storage_type = constant.type, self.get_storage_type(constant.type)
        if storage_type is type:
            return constant
        if is_null_or_undef(constant):
            return parse_scalar_constant(storage_type, constant.ref)
        if isinstance(type, ArrayType | StructType):
            elements = list(map(self._convert_initializer, get_constant_elements(constant)))
            if isinstance(type, StructType):
                elements = self._add_padding(type, elements)
            return ConstantAggregate(storage_type, elements)
        image, addresses = serialise_constant(constant)
        if addresses:
            message = (
                f"an address in an initializer of type `{type}`, which the data layout pads, "
                "is not supported"
            )
            raise Error("unsupported", message, search_pattern=type.text)
        size = get_alloc_size(storage_type)
        return get_string_constant(bytes(image[:size]).ljust(size, b"\0"))

    def _split_gep(self, pointee: Type, indices: Sequence[Value]) -> Iterator[tuple[Type, Value]]:
        """Yield the element type and the index of each equivalent single-index getelementptr."""
        yield self.get_storage_type(pointee), indices[0]
        for index in indices[1:]:
            if isinstance(pointee, StructType):
                is_splat = isinstance(index.type, VectorType)
                field_index = get_constant_elements(index)[0] if is_splat else index
                assert isinstance(field_index, ConstantInt)
                yield I8, get_int_constant(I64, self.layout.get_offsets(pointee)[field_index.value])
                pointee = pointee.fields[field_index.value]
            else:
                pointee = get_element_type(pointee, 0)
                yield self.get_storage_type(pointee), index

    def _convert_expression(self, value: Value) -> Value:
        if not (isinstance(value, ConstantExpr) and self.has_different_layout(value.pointee)):
            return value
        address, *indices = value.operands
        if not indices:
            return address
        for element, index in self._split_gep(value.pointee, indices):
            address = ConstantExpr(value.opcode, value.type, [address, index], element)
        return address

    def _convert_instruction(self, instruction: Instruction, builder: Builder) -> Value | None:
        opcode, operands, detail = instruction.opcode, instruction.operands, instruction.detail
        if opcode == "alloca":
            instruction.detail = detail._replace(pointee=self.get_storage_type(detail.pointee))
        elif (
            opcode == "getelementptr" and operands[1:] and self.has_different_layout(detail.pointee)
        ):
            address, *indices = operands
            for element, index in self._split_gep(detail.pointee, indices):
                shape = index.type if isinstance(index.type, VectorType) else address.type
                type = with_scalar_type(shape, get_scalar_type(address.type))
                address = builder.emit(
                    opcode, type, [address, index], detail._replace(pointee=element)
                )
            return address
        elif opcode == "load" and self._is_accessed_by_member(instruction.type):
            return self._load(builder, instruction.type, operands[0], detail)
        elif opcode == "store" and self._is_accessed_by_member(operands[0].type):
            self._store(builder, operands[0], operands[1], detail)
            return REMOVED
        return None

    def _is_accessed_by_member(self, type: Type) -> bool:
        return isinstance(type, ArrayType | StructType) and self.has_different_layout(type)

    def _get_member_accesses(
        self, builder: Builder, type: Type, address: Value, detail: InstructionProperties
    ) -> Iterator[tuple[Type, Value, InstructionProperties]]:
        for index, element in enumerate(get_element_types(type)):
            if isinstance(type, StructType):
                offset = self.layout.get_offsets(type)[index]
            else:
                offset = index * self.layout.get_size(element)
            align = get_common_alignment(detail.align, offset)
            yield element, builder.byte_gep(address, offset), detail._replace(align=align)

    def _load(
        self, builder: Builder, type: Type, address: Value, detail: InstructionProperties
    ) -> Value:
        if not self._is_accessed_by_member(type):
            return builder.emit("load", type, [address], detail)
        accesses = self._get_member_accesses(builder, type, address, detail)
        return builder.build_aggregate(type, [self._load(builder, *access) for access in accesses])

    def _store(
        self, builder: Builder, value: Value, address: Value, detail: InstructionProperties
    ) -> None:
        if not self._is_accessed_by_member(value.type):
            builder.store(value, address, detail.align, detail.flags)
            return
        accesses = self._get_member_accesses(builder, value.type, address, detail)
        for index, (type, member_address, member_detail) in enumerate(accesses):
            element = builder.emit(
                "extractvalue", type, [value], InstructionProperties(indices=(index,))
            )
            self._store(builder, element, member_address, member_detail)


_get_converter = cache(_LayoutConverter)


def _collect_types(module: Module) -> set[Type]:
    """Return the types whose layout an instruction or a constant expression depends on."""
    instructions = [i for function in module.definitions for i in function.instructions()]
    types = {instruction.detail.pointee for instruction in instructions}
    types.update([i.type for i in instructions if i.opcode == "load"])
    types.update([i.operands[0].type for i in instructions if i.opcode == "store"])
    constants = [
        operand
        for i in instructions
        for operand in i.operands
        if type(operand) in (ConstantExpr, ConstantAggregate)
    ]
    constants += [variable.initializer for variable in module.variables if variable.initializer]
    for constant in constants:  # the loop appends nested constants
        if isinstance(constant, ConstantAggregate):
            constants += constant.elements
        elif isinstance(constant, ConstantExpr):
            types.add(constant.pointee)
            constants += constant.operands
    return types
