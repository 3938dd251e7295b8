"""Preserves the semantics of `freeze` in output formats that have no such instruction."""

from irtools.ir.builder import Builder, rewrite
from irtools.ir.model import CAST_OPCODES, Instruction, Module
from irtools.ir.term import Term
from irtools.ir.types import get_address_space, get_bit_width
from irtools.ir.values import ConstantInt, Value
from irtools.passes import Pass
from irtools.passes.builtins.floats import convert_to_int_saturating
from irtools.passes.device import FLAT, PRIVATE, SPIR_SPACES

_SHIFT_OPCODES = ("shl", "lshr", "ashr")
_FLOAT_TO_INT_OPCODES = ("fptosi", "fptoui")
_RELEVANT_OPCODES = frozenset(("freeze", *_SHIFT_OPCODES, *_FLOAT_TO_INT_OPCODES))
_COPY_OPCODES = frozenset(("freeze", "phi", "select", *CAST_OPCODES))
_UNINITIALISED_SPACES = (SPIR_SPACES[PRIVATE], SPIR_SPACES[FLAT])


class RemovePoison(Pass):
    """Remove the sources of poison and undef, so that `freeze` can be emitted as a copy.

    A driver inlines across units and optimises again, so the source of a frozen value can be in
    any unit. The emitters drop poison-generating flags. This pass masks shift amounts, saturates
    float-to-integer conversions, and makes frozen loads of private memory volatile, so that the
    driver cannot fold them to undef.

    Requires: pointers are lowered to SPIR's address spaces.
    Guarantees: no scalar shift or float-to-integer conversion yields poison.
    """

    name = "remove-poison"

    def apply(self, module: Module) -> None:
        for function in module.definitions:
            candidates = [i for i in function.instructions() if i.opcode in _RELEVANT_OPCODES]
            _mark_frozen_loads([i for i in candidates if i.opcode == "freeze"])
            if any(i.opcode in _FLOAT_TO_INT_OPCODES or _can_overshift(i) for i in candidates):
                rewrite(module, function, _remove_poison_result)


def _mark_frozen_loads(freezes: list[Instruction]) -> None:
    """Make the loads of private or generic memory that reach `freezes` volatile.

    LLVM hoists a `freeze` through arithmetic, so only copies lie between it and a load.
    """
    worklist, visited = list(freezes), set(freezes)
    for instruction in worklist:  # the loop appends to the list
        if instruction.opcode == "load":
            if get_address_space(instruction.operands[0].type) in _UNINITIALISED_SPACES:
                instruction.detail = instruction.detail._replace(flags=("volatile",))
        elif instruction.opcode in _COPY_OPCODES:
            for operand in instruction.operands:
                if isinstance(operand, Instruction) and operand not in visited:
                    visited.add(operand)
                    worklist.append(operand)


def _can_overshift(instruction: Instruction) -> bool:
    if instruction.opcode not in _SHIFT_OPCODES:
        return False
    amount = instruction.operands[1]
    if isinstance(amount, Instruction) and amount.opcode == "and":
        amount = amount.operands[1]
    return not isinstance(amount, ConstantInt) or amount.value >= get_bit_width(amount.type)


def _remove_poison_result(instruction: Instruction, builder: Builder) -> Value | None:
    if instruction.opcode in _FLOAT_TO_INT_OPCODES:
        # Use selects, because Intel does not vectorise a kernel that calls convert_int_sat.
        source = Term(builder, instruction.operands[0])
        return convert_to_int_saturating(
            source, instruction.type, signed=instruction.opcode == "fptosi"
        ).value
    if _can_overshift(instruction):
        amount = Term(builder, instruction.operands[1])
        instruction.operands[1] = (amount & amount.bits - 1).value
    return None
