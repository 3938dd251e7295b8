"""Relaxes floating-point semantics for targets that enable fast math."""

from irtools.ir.builder import Builder, rewrite_all
from irtools.ir.model import Instruction, Module
from irtools.ir.types import FLOAT
from irtools.ir.values import Value
from irtools.passes import Pass
from irtools.passes.builtins.primitives import (
    NATIVE_MATH_FUNCTIONS,
    call_primitive,
    get_primitive_name,
)

# `nnan` and `ninf` are omitted, so that tests for NaN and infinity remain valid.
_FAST_MATH_FLAGS = ("reassoc", "nsz", "arcp", "contract", "afn")


class FastMath(Pass):
    """Allow reassociation and contraction, and use the device's native float functions.

    Requires: math functions are calls to primitives.
    Guarantees: `fadd`, `fsub`, `fmul` and `fdiv` have fast-math flags, and each float call to one
    of `NATIVE_MATH_FUNCTIONS` calls the `native_` primitive.
    """

    name = "fast-math"

    def apply(self, module: Module) -> None:
        rewrite_all(module, _apply_fast_math)


def _apply_fast_math(instruction: Instruction, builder: Builder) -> Value | None:
    if instruction.opcode in ("fadd", "fsub", "fmul", "fdiv"):
        instruction.detail = instruction.detail._replace(flags=_FAST_MATH_FLAGS)
    primitive_name = get_primitive_name(instruction.callee)
    if primitive_name in NATIVE_MATH_FUNCTIONS and instruction.type is FLOAT:
        return call_primitive(builder, "native_" + primitive_name, FLOAT, instruction.arguments)
    return None
