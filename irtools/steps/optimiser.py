"""Runs LLVM's optimiser on a module, and legalises the result."""

from irtools import passes
from irtools.ir.data_layout import NEUTRAL_DATA_LAYOUT
from irtools.ir.model import Module
from irtools.ir.text.parser import parse_module
from irtools.ir.text.printer import print_module
from irtools.passes.legalise.legalise import Legalise
from irtools.passes.printf.resolve import ResolvePrintf
from irtools.passes.unfold_constants import UnfoldConstants
from irtools.passes.virtual_calls import clear_vtables
from irtools.toolchain import llvm

NEUTRAL_TRIPLE = "spir64-unknown-unknown"


def optimise_module(module: Module, level: int) -> Module:
    for function in module.definitions:
        function.attributes += ('"no-builtins"',)  # keeps loops from becoming libc calls
    original_triple = module.triple
    module.triple, module.data_layout = NEUTRAL_TRIPLE, NEUTRAL_DATA_LAYOUT
    result = parse_module(llvm.optimise_ir(print_module(module), level))
    result.triple = original_triple
    clear_vtables(result)
    passes.run_passes(result, UnfoldConstants())
    return result


def legalise_module(module: Module) -> None:
    long_bits = 32 if "windows" in module.triple else 64
    passes.run_passes(module, ResolvePrintf(long_bits), Legalise())
