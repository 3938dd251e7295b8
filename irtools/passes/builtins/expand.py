"""The pass that expands every supported builtin."""

from collections.abc import Sequence
from dataclasses import dataclass

from irtools.ir.builder import Builder, RewriteRule, rewrite_calls
from irtools.ir.mangling import get_global_scope_name, get_parameter_signedness
from irtools.ir.model import Function, Instruction, Module
from irtools.ir.values import Value
from irtools.passes import Pass
from irtools.passes.builtins import intrinsics, libc, opencl, work_items
from irtools.passes.builtins.calls import BuiltinCall, Expansion
from irtools.passes.builtins.instructions import expand_instructions
from irtools.passes.builtins.primitives import WORK_ITEM_FUNCTIONS


@dataclass(frozen=True)
class ExpandBuiltins(Pass):
    """Expand builtin calls, atomics and `frem` to core instructions and primitives.

    Requires: `overridden` lists the builtin names that the host or a library defines.
    Guarantees: no atomic instruction, `frem` or direct call to a supported builtin remains, except
    calls to defined or `overridden` functions. With `intrinsics_only`, the only calls expanded are
    those to `llvm.*` intrinsics.
    """

    name = "builtins"
    overridden: tuple[str, ...] = ()
    intrinsics_only: bool = False

    def apply(self, module: Module) -> None:
        work_items.lower_builtin_variables(module)
        expand_instructions(module, is_optimised=self.intrinsics_only)
        rewrite_calls(module, self._find_rewrite_rule)

    def _find_rewrite_rule(self, function: Function) -> RewriteRule | None:
        if function.is_defined or function.name in self.overridden:
            return None
        if self.intrinsics_only and not function.name.startswith("llvm."):
            return None
        expansion = find_expansion(function)
        if not expansion:
            return None
        signedness: Sequence[bool] = ()
        if get_global_scope_name(function.name):
            signedness = get_parameter_signedness(function.name)

        def expand_call(instruction: Instruction, builder: Builder) -> Value:
            call = BuiltinCall(builder, instruction, function, signedness)
            try:
                result = expansion(call)
            except TypeError, ValueError, OverflowError, LookupError, AssertionError:
                result = None
            # The expansion fails for an unrelated function that merely has a builtin's name.
            if result is None or result.type is not instruction.type:
                raise call.make_unsupported_error(
                    f"its signature `{function.signature}` matches no builtin of that name"
                )
            return result

        return expand_call


def find_expansion(function: Function) -> Expansion | None:
    name = function.name
    if name.startswith("llvm."):
        return intrinsics.find_expansion(name)
    if name in WORK_ITEM_FUNCTIONS or name == opencl.SAMPLER_INITIALIZER:
        return opencl.find_expansion(name, function)
    if base_name := get_global_scope_name(name):
        return opencl.find_expansion(base_name.removeprefix("__spirv_ocl_"), function)
    return libc.find_expansion(function)
