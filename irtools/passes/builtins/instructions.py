"""Expansion of the instructions that no back end translates directly."""

from irtools.ir.builder import Builder, rewrite
from irtools.ir.model import Instruction, Module
from irtools.ir.term import Term
from irtools.ir.values import ConstantInt, Value
from irtools.passes.builtins import atomics
from irtools.passes.builtins.primitives import call_math_builtin

_DIVISION_OPCODES = ("udiv", "sdiv", "urem", "srem")


def expand_instructions(module: Module, *, is_optimised: bool) -> None:
    """Expand atomics and `frem`. In unoptimised OpenCL C, also guard integer divisions."""
    opcodes = {"frem"}
    if module.is_opencl and not is_optimised:
        opcodes.update(_DIVISION_OPCODES)

    def expand_instruction(instruction: Instruction, builder: Builder) -> Value | None:
        if instruction.detail.ordering:
            return atomics.lower_atomic_instruction(instruction, builder)
        if instruction.opcode not in opcodes:
            return None
        divisor = instruction.operands[1]
        if isinstance(divisor, ConstantInt) and divisor.signed_value not in (0, -1):
            return None
        lanes = [
            _emit_division(instruction.opcode, Term(builder, x), Term(builder, y)).value
            for x, y in zip(*map(builder.extract_elements, instruction.operands), strict=True)
        ]
        return builder.build_aggregate(instruction.type, lanes)

    for function in module.definitions:
        if any(i.detail.ordering or i.opcode in opcodes for i in function.instructions()):
            rewrite(module, function, expand_instruction)


def _emit_division(opcode: str, dividend: Term, divisor: Term) -> Term:
    """Emit `opcode` without undefined behaviour.

    In OpenCL C, `x / 0` and `INT_MIN / -1` yield unspecified values, but in IR they are undefined.
    """
    if opcode == "frem":
        return call_math_builtin("fmod", dividend, divisor)
    is_undefined = divisor.equals(0)
    if opcode in ("sdiv", "srem"):
        is_undefined |= divisor.equals(-1) & dividend.equals(dividend.signed.min_value)
    safe_divisor = is_undefined.select(1, divisor)
    return dividend.coerce(dividend.builder.binary(opcode, dividend.value, safe_divisor.value))
