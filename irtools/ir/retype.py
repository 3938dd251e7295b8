"""Remaps types throughout a module."""

from collections.abc import Callable
from functools import cache

from irtools.ir.model import Module
from irtools.ir.types import (
    ArrayType,
    FunctionType,
    StructType,
    Type,
    get_array_type,
    get_function_type,
    get_struct_type,
)
from irtools.ir.values import (
    ConstantAggregate,
    ConstantDataArray,
    ConstantExpr,
    KeywordConstant,
    Value,
)


def remap_types(module: Module, transform: Callable[[Type], Type]) -> None:
    """Apply `transform` to every type in `module`. It must preserve sizes and numeric types."""
    transform = cache(transform)

    def remap_constant(value: Value) -> Value:
        if isinstance(value, ConstantAggregate):
            return ConstantAggregate(transform(value.type), value.elements)
        if isinstance(value, ConstantExpr):
            type, operand = transform(value.type), value.operands[0]
            if value.opcode in ("addrspacecast", "bitcast") and operand.type is type:
                return operand
            return ConstantExpr(value.opcode, type, value.operands, transform(value.pointee))
        if isinstance(value, KeywordConstant) and not isinstance(value, ConstantDataArray):
            return value.__class__(transform(value.type), value.ref)
        return value

    for variable in module.variables:
        variable.type = transform(variable.type)
        variable.value_type = transform(variable.value_type)
    for function in module.functions:
        instructions = function.instructions()
        function.return_type = transform(function.return_type)
        for parameter in function.parameters:
            parameter.type = transform(parameter.type)
            parameter.pointee = transform(parameter.pointee)
        for instruction in instructions:
            instruction.type = transform(instruction.type)
            pointee = transform(instruction.detail.pointee)
            if pointee is not instruction.detail.pointee:
                instruction.detail = instruction.detail._replace(pointee=pointee)
    module.map_operands(remap_constant)


def to_literal_type(type: Type) -> Type:
    """Replace identified structs in `type` by literal structs, which are valid in any module."""
    if isinstance(type, StructType):
        return get_struct_type(tuple(map(to_literal_type, type.fields)), type.is_packed, "")
    if isinstance(type, ArrayType):
        return get_array_type(to_literal_type(type.element), type.count)
    if isinstance(type, FunctionType):
        parameters = tuple(map(to_literal_type, type.parameters))
        return get_function_type(to_literal_type(type.return_type), parameters, type.is_variadic)
    return type


def strip_struct_names(module: Module) -> None:
    remap_types(module, to_literal_type)
    module.structs = {}
