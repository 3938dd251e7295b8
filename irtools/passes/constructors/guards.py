"""Guard variables of the Itanium C++ ABI, and the branches that test them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from irtools.ir.cfg import traverse_postorder
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.model import Block, Function, GlobalVariable, Instruction
from irtools.ir.values import ConstantInt, Value

GUARD_PREFIX = "_ZGV"
STATIC_LOCAL_GUARD_PREFIX = "_ZGVZ"
_GUARD_FUNCTIONS = ("__cxa_guard_acquire", "__cxa_guard_release")


def get_guarded_name(guard: GlobalVariable) -> str:
    return "_Z" + guard.name.removeprefix(GUARD_PREFIX)


def is_guarded_by(variable: GlobalVariable, guard: GlobalVariable) -> bool:
    """Return whether `variable` is `guard`, the guarded variable, or a temporary bound to it."""
    encoding = guard.name.removeprefix(GUARD_PREFIX)
    name = variable.name.partition(".")[0]  # an optimiser splits `x` into `x.0` and `x.1`
    if variable is guard or name == "_Z" + encoding or name.startswith("_ZGR" + encoding):
        return True
    return f"{len(name)}{name}" == encoding  # a name at global scope is not mangled


def get_accessed_guard(instruction: Instruction) -> GlobalVariable | None:
    """Return the guard that a load, a store, or a `__cxa_guard_*` call accesses."""
    is_guard_call = instruction.callee and instruction.callee.name in _GUARD_FUNCTIONS
    if is_guard_call or instruction.opcode in ("load", "store"):
        address = get_base_and_offset(instruction.operands[-1])
        symbol = address.symbol if address else None
        if isinstance(symbol, GlobalVariable) and symbol.name.startswith(GUARD_PREFIX):
            return symbol
    return None


class GuardTest(NamedTuple):
    """`block` ends in a branch on `source`: a load of `guard`, or a `__cxa_guard_acquire`."""

    function: Function
    guard: GlobalVariable
    source: Instruction
    block: Block
    uninitialised_successor: Block
    initialised_successor: Block

    def find_region(self) -> list[Block]:
        """Return the blocks that run only if `guard` tested as clear, in reverse postorder."""

        def get_bypass_successors(block: Block) -> Sequence[Block]:
            return [self.initialised_successor] if block is self.block else block.successors

        def get_region_successors(block: Block) -> list[Block]:
            return [successor for successor in block.successors if successor not in outside_blocks]

        entry = self.uninitialised_successor
        outside_blocks = set(traverse_postorder(self.function.blocks[:1], get_bypass_successors))
        if entry in outside_blocks:
            return []
        return traverse_postorder([entry], get_region_successors)[::-1]


def find_guard_tests(function: Function) -> Iterator[GuardTest]:
    for block in function.blocks:
        branch = block.instructions[-1]
        if branch.opcode != "br" or len(branch.operands) == 1:
            continue
        source, is_negated = _strip_zero_tests(branch.operands[0])
        if isinstance(source, Instruction) and (guard := get_accessed_guard(source)):
            nonzero_target, zero_target = block.successors
            if is_negated:
                nonzero_target, zero_target = zero_target, nonzero_target
            if source.opcode == "load":
                yield GuardTest(function, guard, source, block, zero_target, nonzero_target)
            else:
                yield GuardTest(function, guard, source, block, nonzero_target, zero_target)


def _strip_zero_tests(condition: Value) -> tuple[Value, bool]:
    """Return the flag that `condition` tests, and whether a zero flag makes `condition` true."""
    is_negated = False
    while isinstance(condition, Instruction):
        last_operand = condition.operands[-1] if condition.operands else None
        operation = condition.detail.predicate or condition.opcode
        key = (operation, last_operand.value if isinstance(last_operand, ConstantInt) else None)
        if key not in (("eq", 0), ("ne", 0), ("and", 1), ("trunc", None), ("zext", None)):
            break
        is_negated ^= operation == "eq"
        condition = condition.operands[0]
    return condition, is_negated
