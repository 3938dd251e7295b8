"""Utilities for control-flow graphs and call graphs."""

from collections.abc import Callable, Iterable

from irtools.ir.model import Block, Function, Instruction
from irtools.ir.values import Value

_SIDE_EFFECT_OPCODES = frozenset(
    "store call br switch ret unreachable atomicrmw cmpxchg fence va_arg".split()
)


def traverse_postorder[T](
    roots: Iterable[T],
    get_successors: Callable[[T], Iterable[T]],
    on_cycle: Callable[[T], None] | None = None,
) -> list[T]:
    """Return the nodes reachable from `roots` in postorder.

    `on_cycle` receives the target of each back edge. The traversal is iterative because a graph's
    depth can exceed Python's recursion limit.
    """
    postorder: list[T] = []
    is_finished: dict[T, bool] = {}
    stack: list[tuple[T | None, Iterable[T]]] = [(None, iter(roots))]
    while stack:
        node, remaining_successors = stack[-1]
        for successor in remaining_successors:
            if successor not in is_finished:
                is_finished[successor] = False
                stack.append((successor, iter(get_successors(successor))))
                break
            if on_cycle and not is_finished[successor]:
                on_cycle(successor)
        else:
            stack.pop()
            if node is not None:
                is_finished[node] = True
                postorder.append(node)
    return postorder


def sort_blocks_in_rpo(function: Function) -> None:
    """Sort the blocks in reverse postorder, so dominators come first; remove unreachable blocks."""
    if len(function.blocks) == 1:
        return
    sorted_blocks = traverse_postorder(
        function.blocks[:1], lambda block: reversed(block.successors)
    )
    sorted_blocks.reverse()
    if len(sorted_blocks) < len(function.blocks):
        reachable_blocks = set(sorted_blocks)
        for block in sorted_blocks:
            for phi in block.phis:
                phi.operands = [
                    operand
                    for pair in phi.incoming
                    if pair[1] in reachable_blocks
                    for operand in pair
                ]
    function.blocks = sorted_blocks


def get_predecessors(function: Function) -> dict[Block, list[Block]]:
    """Map each block to its distinct predecessors, in block order."""
    predecessors: dict[Block, list[Block]] = {block: [] for block in function.blocks}
    for block in function.blocks:
        for successor in dict.fromkeys(block.successors):
            predecessors[successor].append(block)
    return predecessors


def replace_phi_predecessor(block: Block, old_predecessor: Block, new_predecessor: Block) -> None:
    """Merge the phi entries of `old_predecessor` into one for `new_predecessor`."""
    for phi in block.phis:
        incoming = list(phi.incoming)
        value = next(value for value, predecessor in incoming if predecessor is old_predecessor)
        phi.operands = [
            operand for pair in incoming if pair[1] is not old_predecessor for operand in pair
        ]
        phi.operands += [value, new_predecessor]


def get_callees(function: Function) -> list[Function]:
    return list(dict.fromkeys(filter(None, [i.callee for i in function.instructions()])))


def has_side_effect(instruction: Instruction) -> bool:
    if callee := instruction.callee:
        return callee.is_defined or "memory(none)" not in callee.attributes
    return instruction.opcode in _SIDE_EFFECT_OPCODES or "volatile" in instruction.detail.flags


def remove_dead_code(function: Function) -> None:
    worklist = [
        instruction for instruction in function.instructions() if has_side_effect(instruction)
    ]
    live_values: set[Value] = set(worklist)
    for instruction in worklist:  # live operands are appended during the iteration
        for operand in instruction.operands:
            if type(operand) is Instruction and operand not in live_values:
                live_values.add(operand)
                worklist.append(operand)
    for block in function.blocks:
        block.instructions = [i for i in block.instructions if i in live_values]
