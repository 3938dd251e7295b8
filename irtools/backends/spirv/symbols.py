"""Declares a unit's types, constants and global variables."""

import re
from collections.abc import Sequence
from itertools import batched

from irtools.backends.spirv import binary
from irtools.backends.spirv.assembler import Assembler
from irtools.backends.spirv.binary import encode_instruction, encode_string
from irtools.backends.spirv.grammar import (
    OPCODES,
    BuiltIn,
    Capability,
    Decoration,
    LinkageType,
    StorageClass,
)
from irtools.backends.spirv.limits import MAX_STRUCT_MEMBER_COUNT
from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.cfg import traverse_postorder
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.model import GlobalValue, GlobalVariable, Module, get_referenced_globals
from irtools.ir.types import (
    I1,
    I8,
    I32,
    I64,
    VOID,
    ArrayType,
    FloatType,
    IntType,
    PointerType,
    StructType,
    Type,
    VectorType,
    get_array_type,
    get_bit_width,
    get_struct_type,
    get_vector_type,
)
from irtools.ir.values import (
    ConstantExpr,
    ConstantFP,
    ConstantInt,
    Value,
    get_constant_elements,
    get_int_constant,
    get_null_value,
    is_null_or_undef,
)
from irtools.passes.device import CONSTANT, FLAT, GLOBAL, LOCAL, PRIVATE, SPIR_SPACES
lazy from irtools.ir.demangling import format_symbol

DIM_1D, DIM_BUFFER = 0, 5

_STORAGE_CLASSES = {
    SPIR_SPACES[PRIVATE]: StorageClass.Function,
    SPIR_SPACES[GLOBAL]: StorageClass.CrossWorkgroup,
    SPIR_SPACES[CONSTANT]: StorageClass.UniformConstant,
    SPIR_SPACES[LOCAL]: StorageClass.Workgroup,
    SPIR_SPACES[FLAT]: StorageClass.Generic,
}
_INT_CAPABILITIES = {8: Capability.Int8, 16: Capability.Int16, 64: Capability.Int64}
_DIM_CAPABILITIES = {DIM_1D: Capability.Sampled1D, DIM_BUFFER: Capability.SampledBuffer}
_ACCESS_READ_WRITE = 2
_IMAGE_TYPE_PATTERN = re.compile(r'target\("spirv\.Image", void, (.*)\)')
# A longer array constant is split into rows, since an instruction has at most 65535 words.
_MAX_ROW_LENGTH = 1 << 15


def get_image_operands(type: Type) -> list[int]:
    """Return Dim, Depth, Arrayed, MS, Sampled, Image Format and Access Qualifier of `type`."""
    match = _IMAGE_TYPE_PATTERN.fullmatch(type.text)
    if not match:
        message = t"type `{type.text}` in {FUNCTION} is not supported on {TARGET}"
        raise Error("unsupported", message, search_pattern=type.text)
    return list(map(int, match[1].split(", ")))


class SymbolTable:
    """Maps types, constants and symbols to ids.

    Every pointer value has the pointee type `i8`, so that units cannot disagree on a pointee type.
    """

    def __init__(self, module: Module) -> None:
        self.assembler = Assembler()
        self._type_ids: dict[Type, int] = {}
        self._input_ids: dict[BuiltIn, int] = {}
        self.ids: dict[Value, int] = {}
        for symbol in module.symbols.values():
            identity = () if symbol.is_internal else ("symbol", symbol.name)
            self.ids[symbol] = self.assembler.allocate_id(*identity)
        variables: list[GlobalValue] = [*module.variables]
        for variable in traverse_postorder(variables, get_referenced_globals, _reject_cycle):
            assert isinstance(variable, GlobalVariable)
            self._declare_variable(variable)

    def get_type_id(self, type: Type) -> int:
        if type not in self._type_ids:
            self._type_ids[type] = self._declare_type(type)
        return self._type_ids[type]

    def get_pointer_type_id(self, address_space: int, pointee_type_id: int) -> int:
        storage_class = _STORAGE_CLASSES[address_space]
        if storage_class == StorageClass.Generic:
            self.assembler.capabilities.add(Capability.GenericPointer)
        return self.assembler.intern("TypePointer", storage_class.value, pointee_type_id)

    def _declare_type(self, type: Type) -> int:
        intern, capabilities = self.assembler.intern, self.assembler.capabilities
        if type is VOID or type is I1:
            return intern("TypeVoid" if type is VOID else "TypeBool")
        if isinstance(type, IntType):
            if type.bits in _INT_CAPABILITIES:
                capabilities.add(_INT_CAPABILITIES[type.bits])
            return intern("TypeInt", type.bits, 0)
        if isinstance(type, FloatType):
            if type.bits == 64:
                capabilities.add(Capability.Float64)
            return intern("TypeFloat", type.bits)
        if isinstance(type, PointerType):
            return self.get_pointer_type_id(type.address_space, self.get_type_id(I8))
        if isinstance(type, VectorType):
            if type.count > 4:
                capabilities.add(Capability.Vector16)
            return intern("TypeVector", self.get_type_id(type.element), type.count)
        if isinstance(type, ArrayType):
            element_type_id = self.get_type_id(type.element)
            return intern("TypeArray", element_type_id, self.get_i32_id(max(type.count, 1)))
        if isinstance(type, StructType):
            return intern("TypeStruct", *map(self.get_type_id, type.fields))
        capabilities.add(Capability.ImageBasic)
        if type.text == 'target("spirv.Sampler")':
            return intern("TypeSampler")
        operands = get_image_operands(type)
        dimensionality, access_qualifier = operands[0], operands[-1]
        if dimensionality in _DIM_CAPABILITIES:
            capabilities.add(_DIM_CAPABILITIES[dimensionality])
        if access_qualifier == _ACCESS_READ_WRITE:
            capabilities.add(Capability.ImageReadWrite)
        return intern("TypeImage", self.get_type_id(VOID), *operands)

    def get_i32_id(self, value: int) -> int:
        return self.get_constant_id(get_int_constant(I32, value))

    def get_constant_id(self, value: Value) -> int:
        if value not in self.ids:
            self.ids[value] = self._declare_constant(value)
        return self.ids[value]

    def _declare_constant(self, value: Value) -> int:
        intern, type_id = self.assembler.intern, self.get_type_id(value.type)
        if value.type is I1:
            return intern("ConstantTrue" if value.ref == "true" else "ConstantFalse", type_id)
        if isinstance(value, ConstantInt | ConstantFP):
            bits = value.value if isinstance(value, ConstantInt) else value.bits
            if get_bit_width(value.type) == 64:
                return intern("Constant", type_id, bits & 0xFFFFFFFF, bits >> 32)
            return intern("Constant", type_id, bits & 0xFFFFFFFF)
        if isinstance(value, ConstantExpr):
            return self._declare_address(value)
        return intern("ConstantNull", type_id)

    def _declare_address(self, value: ConstantExpr) -> int:
        """Declare an initializer's address as a pointer: Intel's runtime miscompiles an integer."""
        address, intern = get_base_and_offset(value), self.assembler.intern
        assert address
        type_id = self.get_type_id(address.symbol.type)
        pointer_id = intern("SpecConstantOp", type_id, OPCODES["Bitcast"], self.ids[address.symbol])
        if address.offset:
            offset_id = self.get_constant_id(get_int_constant(I64, address.offset))
            pointer_id = intern(
                "SpecConstantOp", type_id, OPCODES["PtrAccessChain"], pointer_id, offset_id
            )
        if value.type is not address.symbol.type:
            generic_type_id = self.get_type_id(value.type)
            pointer_id = intern(
                "SpecConstantOp", generic_type_id, OPCODES["PtrCastToGeneric"], pointer_id
            )
        return pointer_id

    def _declare_composite(self, element_type: Type, elements: Sequence[Value]) -> tuple[Type, int]:
        """Declare `elements` as an array, and return its type and id.

        If pointers and integers are mixed, the composite is a struct of the same layout.
        """
        has_addresses = any(isinstance(value, ConstantExpr) for value in elements)
        row_length = MAX_STRUCT_MEMBER_COUNT if has_addresses else _MAX_ROW_LENGTH
        if len(elements) > row_length:
            padding = [get_null_value(element_type)] * (-len(elements) % row_length)
            rows = batched([*elements, *padding], row_length, strict=True)
            constituents = [self._declare_composite(element_type, row) for row in rows]
        else:
            constituents = [(value.type, self.get_constant_id(value)) for value in elements]
        types, ids = zip(*constituents, strict=True)
        type: Type
        if len(set(types)) == 1:
            type = get_array_type(types[0], len(types))
        else:
            type = get_struct_type(types, False, "")
        name = "SpecConstantComposite" if has_addresses else "ConstantComposite"
        return type, self.assembler.intern(name, self.get_type_id(type), *ids)

    def _declare_variable(self, variable: GlobalVariable) -> None:
        assembler, variable_id, array_type = self.assembler, self.ids[variable], variable.value_type
        assert isinstance(array_type, ArrayType)
        type: Type = array_type
        initializer_ids = []
        if variable.initializer and not is_null_or_undef(variable.initializer):
            elements = get_constant_elements(variable.initializer)
            if get_referenced_globals(variable):
                elements = list(map(_restore_pointer_type, elements))
            type, composite_id = self._declare_composite(array_type.element, elements)
            initializer_ids = [composite_id]
        elif variable.is_defined and variable.address_space != SPIR_SPACES[LOCAL]:
            initializer_ids = [self.get_constant_id(get_null_value(array_type))]
        words = encode_instruction(
            "Variable",
            self.get_pointer_type_id(variable.address_space, self.get_type_id(type)),
            variable_id,
            _STORAGE_CLASSES[variable.address_space],
            *initializer_ids,
        )
        assembler.add_instruction(binary.GLOBAL_DECLARATIONS, words, is_linked=variable.is_defined)
        assembler.variable_ids.append(variable_id)
        if not variable.is_internal:
            assembler.set_linkage(variable_id, variable.name, is_defined=variable.is_defined)
        if variable.is_defined:
            assembler.add_debug_name(variable_id, variable.name)
            assembler.add_decoration(variable_id, Decoration.Alignment, variable.align or 1)
            if variable.is_constant:
                assembler.add_decoration(variable_id, Decoration.Constant)

    def get_input_variable(self, built_in: BuiltIn) -> tuple[Type, int]:
        """Return the value type and the id of the Input variable for `built_in`."""
        type = I32 if built_in == BuiltIn.WorkDim else get_vector_type(I64, 3)
        if built_in not in self._input_ids:
            self._input_ids[built_in] = self._declare_input_variable(built_in, type)
        return type, self._input_ids[built_in]

    def _declare_input_variable(self, built_in: BuiltIn, type: Type) -> int:
        assembler = self.assembler
        type_id = assembler.intern("TypePointer", StorageClass.Input.value, self.get_type_id(type))
        variable_id = assembler.allocate_id("input", built_in.value)
        words = encode_instruction("Variable", type_id, variable_id, StorageClass.Input)
        assembler.add_instruction(binary.GLOBAL_DECLARATIONS, words, variable_id)
        assembler.input_ids.append(variable_id)
        name_words = encode_string(f"__spirv_BuiltIn{built_in.name}")
        for operands in (
            (Decoration.BuiltIn, built_in),
            (Decoration.Constant,),
            (Decoration.LinkageAttributes, *name_words, LinkageType.Import),
        ):
            assembler.add_decoration(variable_id, *operands, owner_id=variable_id)
        return variable_id


def _restore_pointer_type(word: Value) -> Value:
    """Undo the `ptrtoint` of an address in a flattened variable."""
    if not isinstance(word, ConstantExpr):
        return word
    pointer = word.operands[0]
    return ConstantExpr("bitcast", pointer.type, [pointer])


def _reject_cycle(symbol: GlobalValue) -> None:
    message = (
        f"`{format_symbol(symbol.name)}` is in the `constant` address space and points to itself, "
        "which no SPIR-V initializer can express"
    )
    help_text = "store indices, or define the data in a C or C++ file"
    raise Error("unsupported", message, search_pattern=symbol.ref, help=help_text)
