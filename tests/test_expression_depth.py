"""Long chains of integer arithmetic are split for LLVM's code generator, and keep their values."""

import numpy as np

from irtools.ir.text.parser import parse_module
from irtools.ir.text.printer import print_module
from irtools.passes.expression_depth import MAX_DEPTH, LimitExpressionDepth
from irtools.toolchain import llvm


def make_chain(length):
    lines = []
    for index in range(length):
        opcode = "add" if index % 2 else "mul"
        lines.append(f"  %v{index + 1} = {opcode} i32 %v{index}, {2 * index + 3}")
    prologue = ["define void @run(ptr %io) {", "  %v0 = load i32, ptr %io, align 4"]
    epilogue = [f"  store i32 %v{length}, ptr %io, align 4", "  ret void", "}", ""]
    return parse_module("\n".join(prologue + lines + epilogue))


def test_a_long_chain_is_split_and_keeps_its_value(project):
    module = make_chain(2000)
    LimitExpressionDepth().apply(module)
    opcodes = " ".join(instruction.opcode for instruction in module.functions[0].instructions())
    assert (
        max(part.count("mul") + part.count("add") for part in opcodes.split("freeze")) == MAX_DEPTH
    )
    project.write(
        {
            "chain.o": llvm.emit_code(
                print_module(module), llvm.TargetMachineConfig(llvm.get_host_triple())
            )
        }
    )
    expected = 7
    for index in range(0, 2000, 2):
        expected = (expected * (2 * index + 3) + 2 * index + 5) % 2**32
    outcome = project.run_native(["chain.o"], [("run", [np.uint32([7])], (1,), None)])
    assert outcome.arguments[0][0][0] == expected


def test_a_small_function_is_unchanged():
    module = make_chain(200)
    original_text = print_module(module)
    LimitExpressionDepth().apply(module)
    assert print_module(module) == original_text
