"""Converts irreducible cycles to natural loops.

OpenCL leaves irreducible control flow implementation-defined, and PoCL crashes on some of it.
"""

from collections.abc import Iterator

from irtools.ir.cfg import get_predecessors, sort_blocks_in_rpo, traverse_postorder
from irtools.ir.model import Block, Function, Instruction
from irtools.ir.types import I32, VOID
from irtools.ir.values import Value, get_int_constant, get_null_value

Edges = dict[Block, list[Block]]


def _find_cycles(
    region: list[Block], successors: Edges, predecessors: Edges
) -> Iterator[list[Block]]:
    """Yield the strongly connected components of `region` that have more than one block."""
    unassigned = set(region)
    postorder = traverse_postorder(
        region, lambda block: [s for s in successors[block] if s in unassigned]
    )
    for root in reversed(postorder):
        if root in unassigned:
            component = traverse_postorder(
                [root], lambda block: [p for p in predecessors[block] if p in unassigned]
            )
            unassigned.difference_update(component)
            if len(component) > 1:
                yield component


def make_reducible(function: Function) -> None:
    sort_blocks_in_rpo(function)
    if len(function.blocks) < 3:
        return
    successors: Edges = {block: block.successors for block in function.blocks}
    predecessors = get_predecessors(function)
    regions, irreducible_entries = [function.blocks], []
    for region in regions:  # a worklist: a cycle without its entries may contain nested cycles
        for cycle in _find_cycles(region, successors, predecessors):
            members = set(cycle)
            entries = [block for block in cycle if not members.issuperset(predecessors[block])]
            members.difference_update(entries)
            regions.append([block for block in cycle if block in members])
            if len(entries) > 1:
                irreducible_entries.append(entries)
    for entries in irreducible_entries:
        _insert_header(function, entries, predecessors)
    if irreducible_entries:
        sort_blocks_in_rpo(function)


def _insert_header(function: Function, entries: list[Block], predecessors: Edges) -> None:
    """Redirect every edge into `entries` to a new header, which switches on the entry's index.

    No entry dominates another, so their phis can move to the header.
    """
    header, entry_index = Block(), Instruction("phi", I32, [])
    edge_blocks: dict[tuple[Block, Block], Block] = {}
    for index, entry in enumerate(entries):
        for predecessor in predecessors[entry]:
            edge_block = edge_blocks[predecessor, entry] = Block()
            edge_block.instructions = [Instruction("br", VOID, [header])]
            terminator = predecessor.instructions[-1]
            terminator.operands = [
                edge_block if operand is entry else operand for operand in terminator.operands
            ]
            entry_index.operands += [get_int_constant(I32, index), edge_block]
    for entry in entries:
        phis = list(entry.phis)
        del entry.instructions[: len(phis)]
        header.instructions += phis
        for phi in phis:
            incoming_values = {edge_blocks[block, entry]: value for value, block in phi.incoming}
            phi.operands = []
            for edge_block in edge_blocks.values():
                value = incoming_values.get(edge_block, get_null_value(phi.type))
                phi.operands += [value, edge_block]
    switch_operands: list[Value] = [entry_index, entries[0]]
    for index, entry in enumerate(entries[1:], start=1):
        switch_operands += [get_int_constant(I32, index), entry]
    header.instructions += [entry_index, Instruction("switch", VOID, switch_operands)]
    function.blocks += [*edge_blocks.values(), header]
