"""Bounds the depth of the expressions that LLVM's ScalarEvolution builds.

llvmlite enables LLVM's assertions, and one walks the whole expression at each query. NVPTX's
reassociation and strength reduction query every instruction, so a long chain costs quadratic time.
"""

from irtools.ir.cfg import traverse_postorder
from irtools.ir.model import Function, Instruction, Module
from irtools.ir.types import IntType, PointerType
from irtools.ir.values import Value
from irtools.passes import Pass

MIN_INSTRUCTION_COUNT = 1000
MAX_DEPTH = 32


class LimitExpressionDepth(Pass):
    """Split long integer expressions in large functions with `freeze`, which emits no code.

    Requires: no optimisation that removes `freeze` runs before code generation.
    Guarantees: in a function of at least `MIN_INSTRUCTION_COUNT` instructions, an integer result
    at depth `MAX_DEPTH` or more is frozen, unless it is a phi.
    """

    name = "expression-depth"

    def apply(self, module: Module) -> None:
        for function in module.definitions:
            if sum(len(block.instructions) for block in function.blocks) >= MIN_INSTRUCTION_COUNT:
                _insert_freezes(function)


def _insert_freezes(function: Function) -> None:
    depths: dict[Value, int] = {}
    freezes: dict[Value, Instruction] = {}
    for block in reversed(traverse_postorder(function.blocks[:1], lambda block: block.successors)):
        instructions = []
        for instruction in block.instructions:
            instructions.append(instruction)
            if instruction.opcode == "load" or not isinstance(
                instruction.type, IntType | PointerType
            ):
                continue
            depth = 1 + max((depths.get(operand, 0) for operand in instruction.operands), default=0)
            if (
                depth >= MAX_DEPTH
                and instruction.opcode != "phi"
                and isinstance(instruction.type, IntType)
            ):
                freezes[instruction] = Instruction("freeze", instruction.type, [])
                instructions.append(freezes[instruction])
            else:
                depths[instruction] = depth
        block.instructions = instructions
    function.replace_all_uses(freezes)
    for original, freeze in freezes.items():
        freeze.operands = [original]
