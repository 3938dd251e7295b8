"""Rewrites legalised IR so that LLVM 12 and later parse it, with typed pointers if required."""

from functools import cache

from irtools.ir.builder import Builder, rewrite
from irtools.ir.model import Function, GlobalVariable, Instruction, Module, get_referenced_globals
from irtools.ir.types import I8, PointerType, Type, get_address_space, map_type
from irtools.ir.values import ConstantExpr, KeywordConstant, Value, map_constant

_PORTABLE_FLAGS = ("inbounds", "volatile")
_PORTABLE_ATTRIBUTES = ("convergent", "nounwind", "noinline", "alwaysinline")


def drop_newer_syntax(module: Module) -> None:
    for function in module.functions:
        function.attributes = tuple(a for a in function.attributes if a in _PORTABLE_ATTRIBUTES)
        for instruction in function.instructions():
            flags = tuple(flag for flag in instruction.detail.flags if flag in _PORTABLE_FLAGS)
            instruction.detail = instruction.detail._replace(flags=flags)


@cache
def _intern_pointer_type(text: str, space: int) -> PointerType:
    return PointerType(text, space)


def _get_pointer_to(pointee: Type, space: int) -> PointerType:
    qualifier = f" addrspace({space})" if space else ""
    return _intern_pointer_type(f"{pointee}{qualifier}*", space)


def _convert_scalar_type(type: Type) -> Type:
    return _get_pointer_to(I8, type.address_space) if isinstance(type, PointerType) else type


def _convert_type(type: Type) -> Type:
    return map_type(type, _convert_scalar_type)


def convert_to_typed_pointers(
    module: Module, external_signatures: dict[Function, tuple[str, list[str]]]
) -> None:
    """Convert every pointer to `i8*`, and insert a bitcast at each use that needs another type.

    `external_signatures` maps each function that is declared outside `module` to the text of its
    return type and its parameter types.
    """
    for variable in module.variables:
        variable.type = _get_pointer_to(variable.value_type, variable.address_space)
    for variable in module.variables:
        if variable.initializer and get_referenced_globals(variable):
            variable.initializer = map_constant(variable.initializer, _convert_constant)
    for function in module.functions:
        function.return_type = _convert_type(function.return_type)
        for parameter in function.parameters:
            parameter.type = _convert_type(parameter.type)
        for instruction in function.instructions():
            instruction.type = _convert_type(instruction.type)
            instruction.operands = list(map(_convert_constant, instruction.operands))
    for function, (return_type, parameter_types) in external_signatures.items():
        function.return_type = _override_pointer_type(function.return_type, return_type)
        for parameter, text in zip(function.parameters, parameter_types, strict=False):
            parameter.type = _override_pointer_type(parameter.type, text)
    for function in module.definitions:
        rewrite(module, function, _cast_operands)


def _override_pointer_type(type: Type, text: str) -> Type:
    return _intern_pointer_type(text, type.address_space) if isinstance(type, PointerType) else type


def _convert_constant(value: Value) -> Value:
    if isinstance(value, GlobalVariable):
        return ConstantExpr("bitcast", _convert_type(value.type), [value])
    if isinstance(value, ConstantExpr):
        return ConstantExpr(value.opcode, _convert_type(value.type), value.operands, value.pointee)
    if type(value) is KeywordConstant:
        return KeywordConstant(_convert_type(value.type), value.ref)
    return value


def _cast_operands(instruction: Instruction, builder: Builder) -> Value | None:
    operands, result_type = instruction.operands, instruction.type

    def cast_pointer_operand(index: int, pointee: Type) -> Type:
        type = _get_pointer_to(pointee, get_address_space(operands[index].type))
        operands[index] = builder.cast("bitcast", operands[index], type)
        return type

    if instruction.opcode == "alloca":
        result_type = _get_pointer_to(instruction.detail.pointee, 0)
    elif instruction.opcode == "getelementptr":
        result_type = cast_pointer_operand(0, instruction.detail.pointee)
    elif instruction.opcode == "load":
        cast_pointer_operand(0, instruction.type)
    elif instruction.opcode == "store":
        cast_pointer_operand(1, operands[0].type)
    elif instruction.opcode in ("atomicrmw", "cmpxchg"):
        cast_pointer_operand(0, operands[1].type)
    elif callee := instruction.callee:
        result_type = callee.return_type
        for index, parameter in enumerate(callee.parameters, 1):
            operands[index] = builder.cast("bitcast", operands[index], parameter.type)
    if result_type is instruction.type:
        return None
    result = builder.emit(instruction.opcode, result_type, operands, instruction.detail)
    return builder.cast("bitcast", result, instruction.type)
