"""Prevents PoCL from crashing on a stack variable that only an infinite loop uses."""

from dataclasses import dataclass

from irtools.ir.builder import Builder
from irtools.ir.cfg import get_predecessors, traverse_postorder
from irtools.ir.model import Block, Function, Module
from irtools.ir.types import I8
from irtools.ir.values import get_null_value
from irtools.passes import Pass


@dataclass(frozen=True)
class PinAllocas(Pass):
    """Add a volatile store to each alloca of a function that has a loop without an exit.

    PoCL ignores the uses in blocks from which no return is reachable. If an alloca has no other
    store, it dereferences a null pointer while compiling the kernel, even if the loop never runs.
    Unless the module `is_optimised`, the driver may fold the exit of any loop away.

    Requires: legal IR, with all allocas in the entry block.
    Guarantees: in such a function, each alloca has a store in the entry block.
    """

    name = "pin-allocas"
    is_optimised: bool = True

    def apply(self, module: Module) -> None:
        is_affected = _has_infinite_loop if self.is_optimised else _has_loop
        for function in module.definitions:
            entry_block = function.blocks[0]
            has_allocas = any(i.opcode == "alloca" for i in entry_block.instructions)
            if has_allocas and is_affected(function):
                builder = Builder(module)
                for instruction in entry_block.instructions:
                    builder.instructions.append(instruction)
                    if instruction.opcode == "alloca":
                        builder.store(get_null_value(I8), instruction, flags=("volatile",))
                entry_block.instructions = builder.instructions


def _has_loop(function: Function) -> bool:
    loop_headers: list[Block] = []
    traverse_postorder(function.blocks[:1], lambda block: block.successors, loop_headers.append)
    return bool(loop_headers)


def _has_infinite_loop(function: Function) -> bool:
    exit_blocks = [block for block in function.blocks if not block.successors]
    terminating_blocks = traverse_postorder(exit_blocks, get_predecessors(function).__getitem__)
    return len(terminating_blocks) < len(function.blocks)
