"""Converts constant expressions to instructions, so that later passes need not handle them."""

from irtools.ir.builder import Builder
from irtools.ir.data_layout import get_alloc_size, get_base_and_offset
from irtools.ir.model import (
    Block,
    Function,
    GlobalValue,
    GlobalVariable,
    InstructionProperties,
    Module,
)
from irtools.ir.values import ConstantAggregate, ConstantExpr, Value
from irtools.passes import Pass

_NESTED_CONSTANT_TYPES = (ConstantExpr, ConstantAggregate)


class UnfoldConstants(Pass):
    """Compute each constant expression before its user, or at the end of a phi's predecessor.

    Requires: nothing.
    Guarantees: no instruction operand is a constant expression, or a constant aggregate that
    contains one or references a global. Initializers are unchanged.
    """

    name = "unfold-constants"

    def apply(self, module: Module) -> None:
        for function in module.definitions:
            if any(
                type(o) in _NESTED_CONSTANT_TYPES
                for i in function.instructions()
                for o in i.operands
            ):
                _unfold_function(Builder(module), function)


def _unfold_function(builder: Builder, function: Function) -> None:
    for block in function.blocks:
        for phi in list(block.phis):
            # A predecessor may occur more than once, and must have the same value each time.
            unfolded_values: dict[Block, Value] = {}
            for index, (value, predecessor) in enumerate(phi.incoming):
                if predecessor not in unfolded_values:
                    unfolded_values[predecessor] = _unfold_constant(builder, value)
                    predecessor.instructions[-1:-1] = builder.take_block().instructions
                phi.operands[2 * index] = unfolded_values[predecessor]
    for block in function.blocks:
        for instruction in block.instructions:
            instruction.operands = [
                _unfold_constant(builder, value) for value in instruction.operands
            ]
            builder.instructions.append(instruction)
        block.instructions = builder.take_block().instructions


def _has_global_or_expression(value: Value) -> bool:
    if isinstance(value, ConstantAggregate):
        return any(map(_has_global_or_expression, value.elements))
    return isinstance(value, GlobalValue | ConstantExpr)


def _is_in_bounds(value: Value) -> bool:
    address = get_base_and_offset(value)
    if address and isinstance(address.symbol, GlobalVariable):
        return 0 <= address.offset <= get_alloc_size(address.symbol.value_type)
    return False


def _unfold_constant(builder: Builder, value: Value) -> Value:
    if isinstance(value, ConstantAggregate) and _has_global_or_expression(value):
        return builder.build_aggregate(
            value.type, [_unfold_constant(builder, element) for element in value.elements]
        )
    if not isinstance(value, ConstantExpr):
        return value
    flags = ("inbounds",) if value.opcode == "getelementptr" and _is_in_bounds(value) else ()
    operands = [_unfold_constant(builder, operand) for operand in value.operands]
    return builder.emit(
        value.opcode, value.type, operands, InstructionProperties(flags, pointee=value.pointee)
    )
