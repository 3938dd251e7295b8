"""Lowers i1 arithmetic, non-i32 switches, and casts between pointers and non-i64 integers."""

from irtools.ir.builder import Builder
from irtools.ir.model import BINARY_OPCODES, Instruction
from irtools.ir.term import Term
from irtools.ir.types import I1, I8, I32, I64, VOID, get_bit_width
from irtools.ir.values import ConstantInt, Value, get_int_constant, get_null_value, is_undefined

_PROMOTED_OPCODES = BINARY_OPCODES - {"and", "or", "xor"} | {"icmp", "uitofp", "sitofp", "store"}


def _lower_switch(instruction: Instruction, builder: Builder) -> Value:
    """Convert a switch to i32, so that back ends and the linker handle only one case width."""
    condition, default_block, *cases = instruction.operands
    selector = Term(builder, condition)
    if selector.bits < 32:
        i32_selector = selector.to(I32)
        cases[::2] = [builder.int_cast(case, I32) for case in cases[::2]]
    else:
        i32_selector = Term(builder, get_int_constant(I32, -1))
        for case_index, case in enumerate(cases[::2]):
            i32_selector = selector.equals(selector.coerce(case)).select(case_index, i32_selector)
            cases[2 * case_index] = get_int_constant(I32, case_index)
    return builder.emit("switch", VOID, [i32_selector.value, default_block, *cases])


def _promote_i1(instruction: Instruction, builder: Builder) -> Value:
    """Perform on i8 an operation that SPIR-V does not define on booleans."""
    opcode, detail = instruction.opcode, instruction.detail
    is_signed = opcode in ("sitofp", "sdiv", "srem", "ashr") or detail.predicate.startswith("s")
    operands = [
        builder.int_cast(operand, I8, signed=is_signed) if operand.type is I1 else operand
        for operand in instruction.operands
    ]
    has_promoted_result = instruction.type is I1 and opcode != "icmp"
    if opcode not in ("load", "store"):
        detail = detail._replace(flags=())
    if opcode == "trunc":
        result = operands[0]
    else:
        result = builder.emit(
            opcode, I8 if has_promoted_result else instruction.type, operands, detail
        )
    return (Term(builder, result) & 1).not_equals(0).value if has_promoted_result else result


def lower_scalar(instruction: Instruction, builder: Builder) -> Value | None:
    opcode, type, operands = instruction.opcode, instruction.type, instruction.operands
    for operand_index, operand in enumerate(operands):
        # Drivers optimise again, and would not see the `freeze` that made undef or poison safe.
        if operand.__class__ is not Instruction and is_undefined(operand):
            operands[operand_index] = get_null_value(operand.type)
    if opcode == "switch":
        return None if operands[0].type is I32 else _lower_switch(instruction, builder)
    if opcode in _PROMOTED_OPCODES:
        return _promote_i1(instruction, builder) if operands[0].type is I1 else None
    if type is I1 and opcode in ("trunc", "load", "fptoui", "fptosi"):
        return _promote_i1(instruction, builder)
    if opcode == "ptrtoaddr" or (opcode == "ptrtoint" and type is not I64):
        return builder.int_cast(builder.bitcast(operands[0], I64), type)
    if opcode == "inttoptr" and get_bit_width(operands[0].type) != 64:
        return builder.bitcast(builder.int_cast(operands[0], I64), type)
    if opcode == "bitcast" and operands[0].type is type:
        return operands[0]
    if opcode == "freeze" and isinstance(operands[0], ConstantInt):
        return operands[0]
    return None
