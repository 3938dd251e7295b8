"""Converts the type of every global variable and alloca to a flat array of scalars."""

from functools import cache

from irtools.diagnostics import FUNCTION, Error, Text
from irtools.ir.data_layout import (
    get_alignment,
    get_alloc_size,
    get_base_and_offset,
    serialise_constant,
)
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, GlobalVariable, Module
from irtools.ir.types import FLOAT, I8, I64, ArrayType, StructType, Type, VectorType, get_array_type
from irtools.ir.values import (
    ConstantAggregate,
    ConstantDataArray,
    ConstantExpr,
    ConstantFP,
    ConstantInt,
    Value,
    get_int_constant,
    get_null_value,
    get_string_constant,
    is_null_or_undef,
    parse_scalar_constant,
)
from irtools.passes.legalise.memory import INT_TYPES_BY_SIZE
from irtools.passes.legalise.unsupported import make_variable_error

MAX_VARIABLE_BYTES = 1 << 28


@cache
def _get_uniform_scalar_type(type: Type) -> Type | None:
    """Return the type that all scalars in `type` share, or None if they differ."""
    if isinstance(type, ArrayType | VectorType):
        return _get_uniform_scalar_type(type.element)
    if isinstance(type, StructType):
        field_scalar_types = set(map(_get_uniform_scalar_type, type.fields))
        return field_scalar_types.pop() if len(field_scalar_types) == 1 else None
    return type


def get_flat_type(type: Type, align: int, description: Text = "a variable") -> ArrayType:
    """Return an array of scalars with the size of `type`. `description` is for the size error."""
    size = max(get_alloc_size(type), 1)
    if size > MAX_VARIABLE_BYTES:
        raise Error(
            "limit",
            t"{description} has {size} bytes, which exceeds the limit of {MAX_VARIABLE_BYTES >> 20} MiB",
            search_pattern=type.text,
            help="make the variable smaller, or pass the data to the kernel in a buffer",
        )
    element = _get_uniform_scalar_type(type)
    if (
        element not in (FLOAT, *INT_TYPES_BY_SIZE.values())
        or not element
        or size % get_alloc_size(element)
    ):
        element = next(INT_TYPES_BY_SIZE[n] for n in (8, 4, 2, 1) if size % n == 0 and n <= align)
    return get_array_type(element, size // get_alloc_size(element))


def flatten_allocas(function: Function) -> None:
    for instruction in function.blocks[0].instructions:
        if instruction.opcode != "alloca":
            continue
        type, operands = instruction.detail.pointee, instruction.operands
        if operands and isinstance(operands[0], ConstantInt):
            type = get_array_type(type, operands[0].value)
            instruction.operands = []
        align = instruction.detail.align or get_alignment(type)
        array_type = get_flat_type(type, align, t"a stack variable in {FUNCTION}")
        instruction.detail = instruction.detail._replace(
            pointee=array_type, align=max(align, get_alignment(array_type))
        )


def flatten_variables(module: Module) -> None:
    for variable in module.variables:
        if variable.linkage == "appending":
            continue
        if variable.initializer is None:
            # A declaration's type may be opaque, and its size is not needed.
            variable.value_type = get_array_type(I8, 0)
            continue
        variable.align = variable.align or get_alignment(variable.value_type)
        description = f"the variable `{format_symbol(variable.name)}`"
        array_type = get_flat_type(variable.value_type, variable.align, description)
        if is_null_or_undef(variable.initializer):
            variable.value_type = array_type
            if variable.initializer.ref in ("undef", "poison"):
                variable.initializer = parse_scalar_constant(array_type, "undef")
            else:
                variable.initializer = get_null_value(array_type)
        elif array_type is not variable.value_type or not isinstance(
            variable.initializer, ConstantDataArray
        ):
            _flatten_initializer(variable, variable.initializer, array_type)
        variable.align = max(variable.align, get_alignment(variable.value_type))


def _flatten_initializer(
    variable: GlobalVariable, initializer: Value, array_type: ArrayType
) -> None:
    initializer_bytes, addresses = serialise_constant(initializer)
    if any(offset % 8 for offset in addresses):
        raise make_variable_error(
            variable,
            "a misaligned pointer in the initializer of",
            help_text="put each pointer at an offset that is a multiple of 8: do not pack the struct",
        )
    if addresses:
        array_type = get_array_type(I64, (len(initializer_bytes) + 7) // 8)
    element_size = get_alloc_size(array_type.element)
    elements: list[Value] = []
    for offset in range(0, element_size * array_type.count, element_size):
        bits = int.from_bytes(initializer_bytes[offset : offset + element_size], "little")
        if offset in addresses:
            elements.append(_canonicalise_address(addresses[offset]))
        elif array_type.element is FLOAT:
            elements.append(ConstantFP(FLOAT, bits))
        else:
            elements.append(get_int_constant(array_type.element, bits))
    variable.value_type = array_type
    if array_type.element is I8 and initializer_bytes:
        variable.initializer = get_string_constant(bytes(initializer_bytes))
    else:
        variable.initializer = ConstantAggregate(array_type, elements)


def _canonicalise_address(pointer: Value) -> Value:
    address = get_base_and_offset(pointer)
    assert address
    while pointer.type is I64:
        assert isinstance(pointer, ConstantExpr)
        pointer = pointer.operands[0]
    return make_address_constant(address.symbol, address.offset, pointer.type)


def make_address_constant(symbol: Value, offset: int, pointer_type: Type) -> Value:
    """Return `symbol` + `offset` in an initializer's canonical form: a `pointer_type` cast to i64."""
    address = symbol
    if address.type is not pointer_type:
        address = ConstantExpr("addrspacecast", pointer_type, [address])
    if offset:
        operands = [address, get_int_constant(I64, offset)]
        address = ConstantExpr("getelementptr", pointer_type, operands, I8)
    return ConstantExpr("ptrtoint", I64, [address])
