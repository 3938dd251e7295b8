"""Lowers division and float conversion of integers wider than 64 bits to simpler operations."""

from irtools.ir.builder import Builder
from irtools.ir.model import Instruction
from irtools.ir.term import Term
from irtools.ir.types import DOUBLE, FLOAT, HALF, I32, I64, IntType, Type
from irtools.ir.values import Value
from irtools.passes.builtins.integers import count_leading_zeros, emit_abs
from irtools.passes.builtins.primitives import call_math_builtin

_DIVISION_TEMPLATE = """define internal {type} @helper({type} %dividend, {type} %divisor) nounwind {{
entry:
  br label %step
step:
  %count = phi i32 [ 0, %entry ], [ %next, %step ]
  %bits = phi {type} [ %dividend, %entry ], [ %quotient, %step ]
  %rest = phi {type} [ 0, %entry ], [ %remainder, %step ]
  %top = lshr {type} %bits, {last}
  %doubled = shl {type} %rest, 1
  %trial = or {type} %doubled, %top
  %carried = icmp slt {type} %rest, 0
  %enough = icmp uge {type} %trial, %divisor
  %fits = or i1 %carried, %enough
  %reduced = sub {type} %trial, %divisor
  %remainder = select i1 %fits, {type} %reduced, {type} %trial
  %digit = zext i1 %fits to {type}
  %shifted = shl {type} %bits, 1
  %quotient = or {type} %shifted, %digit
  %next = add i32 %count, 1
  %finished = icmp eq i32 %count, {last}
  br i1 %finished, label %done, label %step
done:
  ret {type} %quotient
}}"""


def is_wide(type: Type) -> bool:
    return isinstance(type, IntType) and type.bits > 64


def _emit_division(dividend: Term, divisor: Term) -> Term:
    helper_ir = _DIVISION_TEMPLATE.format(type=dividend.type, last=dividend.bits - 1)
    arguments = [emit_abs(dividend).value, emit_abs(divisor).value]
    call = dividend.builder.call_helper(f"divide.{dividend.type}", helper_ir, arguments)
    quotient = dividend.coerce(call)
    if dividend.is_signed:
        return ((dividend ^ divisor) < 0).select(-quotient, quotient)
    return quotient


def _convert_to_float(value: Term, type: Type) -> Term:
    """Convert the top 64 bits of `value`. A sticky bit for the rest preserves the rounding."""
    magnitude = emit_abs(value).unsigned
    exponent = ((value.bits - 64) - count_leading_zeros(magnitude).to(I32)).signed.max(0)
    shift = exponent.unsigned.to(value.type)
    top_bits = (magnitude >> shift).to(I64)
    sticky_bit = (magnitude >> shift << shift).not_equals(magnitude).to(I64)
    significand = (top_bits | sticky_bit).to(DOUBLE if type is DOUBLE else FLOAT)
    result = call_math_builtin("ldexp", significand, exponent).to(type)
    return (value < 0).select(-result, result) if value.is_signed else result


def _convert_from_float(value: Term, type: Type) -> Term:
    if value.type is HALF:
        value = value.to(FLOAT)
    magnitude = call_math_builtin("fabs", value)
    exponent = call_math_builtin("ilogb", call_math_builtin("fmax", magnitude, 2.0**62))
    shift = exponent.min(1024) - 62
    significand = call_math_builtin("ldexp", magnitude, -shift).to(I64, False)
    result = significand.to(type) << shift.unsigned.to(type)
    return (value < 0).select(-result, result)


def lower_wide(instruction: Instruction, builder: Builder) -> Value | None:
    opcode, type = instruction.opcode, instruction.type
    is_signed = opcode.startswith("s")
    operands = [Term(builder, operand, is_signed) for operand in instruction.operands]
    if opcode in ("udiv", "sdiv", "urem", "srem") and is_wide(type):
        dividend, divisor = operands
        quotient = _emit_division(dividend, divisor)
        if opcode.endswith("div"):
            return quotient.value
        return (dividend - quotient * divisor).value
    if opcode in ("uitofp", "sitofp") and is_wide(operands[0].type):
        return _convert_to_float(operands[0], type).value
    if opcode in ("fptoui", "fptosi") and is_wide(type):
        return _convert_from_float(operands[0], type).value
    return None
