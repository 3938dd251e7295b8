"""Lowers primitives for the back ends that use LLVM's code generators."""

from collections.abc import Callable

from irtools.ir.builder import Builder, RewriteRule, rewrite_calls
from irtools.ir.data_layout import get_alloc_size
from irtools.ir.model import Function, Instruction, InstructionProperties, Module
from irtools.ir.term import Term
from irtools.ir.types import I1, I32, get_struct_type
from irtools.ir.values import Value, get_int_constant
from irtools.passes.builtins import atomics
from irtools.passes.builtins.fallbacks import FALLBACKS
from irtools.passes.builtins.primitives import get_primitive_name

Lowering = Callable[[Builder, str, Instruction], Value]


def lower_primitives(module: Module, lower: Lowering) -> None:
    def lower_call(call: Instruction, builder: Builder) -> Value:
        return lower(builder, get_primitive_name(call.callee), call)

    if rewrite_calls(module, lambda function: lower_call if get_primitive_name(function) else None):
        module.remove_dead_globals()


def apply_fallbacks(module: Module, is_native: Callable[[Function], bool]) -> None:
    """Expand OpenCL-specific math primitives into C math functions, unless `is_native` holds."""

    def expand_call(call: Instruction, builder: Builder) -> Value:
        terms = [
            Term(builder, argument, signed=argument.type is I32) for argument in call.arguments
        ]
        return FALLBACKS[get_primitive_name(call.callee)](*terms).value

    def get_rule(function: Function) -> RewriteRule | None:
        if get_primitive_name(function) in FALLBACKS and not is_native(function):
            return expand_call
        return None

    if rewrite_calls(module, get_rule):
        module.remove_dead_globals()


def lower_llvm_primitive(
    builder: Builder, name: str, call: Instruction, scope: str = ""
) -> Value | None:
    """Lower primitive `name` to an LLVM instruction or a target-independent intrinsic.

    Return None if LLVM has neither. `scope` is the syncscope of an atomic.
    """
    type, arguments = call.type, call.arguments
    if name == "popcount":
        return builder.call_named(f"llvm.ctpop.{type}", type, arguments)
    if name == "clz":
        return builder.call_named(f"llvm.ctlz.{type}", type, [*arguments, get_int_constant(I1, 0)])
    if operation := atomics.get_atomic_operation(call):
        properties = InstructionProperties(
            align=get_alloc_size(type), ordering="monotonic", scope=scope
        )
        if operation != "cmpxchg":
            return builder.emit(
                "atomicrmw", type, arguments, properties._replace(predicate=operation)
            )
        result_type = get_struct_type((type, I1), False, "")
        properties = properties._replace(ordering="monotonic monotonic")
        value_and_success = builder.emit("cmpxchg", result_type, arguments, properties)
        return builder.emit(
            "extractvalue", type, [value_and_success], InstructionProperties(indices=(0,))
        )
    return None
