"""Prevents PoCL from executing a kernel's divergent loops in lockstep."""

from irtools.ir.builder import Builder
from irtools.ir.model import Block, Function, Instruction, Module
from irtools.ir.term import Term
from irtools.ir.types import I32, I64, VOID
from irtools.ir.values import get_int_constant
from irtools.passes import Pass
from irtools.passes.builtins.primitives import call_primitive


class GuardKernels(Pass):
    """Guard each kernel's body with a test of the global id that is always true.

    PoCL 7.1 treats every loop counter as uniform, even after a loop with a divergent exit. It then
    executes later loops in lockstep, with one work-item's trip count. It does not do so under a
    branch on the id. OpenCL's limit on global offsets means that no id is the maximum `size_t`.

    Requires: kernels are marked.
    Guarantees: each kernel's entry block has only the original entry's allocas and the guard.
    """

    name = "guard-kernels"

    def apply(self, module: Module) -> None:
        for kernel in module.kernels:
            _insert_guard(module, kernel)


def _insert_guard(module: Module, kernel: Function) -> None:
    builder, body_block, exit_block = Builder(module), kernel.blocks[0], Block()
    builder.allocas = [i for i in body_block.instructions if i.opcode == "alloca"]
    body_block.instructions = [i for i in body_block.instructions if i.opcode != "alloca"]
    dimension = get_int_constant(I32, 0)
    global_id = Term(builder, call_primitive(builder, "get_global_id", I64, [dimension]))
    builder.emit("br", VOID, [(global_id < -1).value, body_block, exit_block])
    exit_block.instructions = [Instruction("ret", VOID, [])]
    kernel.blocks = [builder.take_block(), *kernel.blocks, exit_block]
