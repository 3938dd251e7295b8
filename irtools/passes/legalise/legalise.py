"""Runs the legalisation lowerings in dependency order."""

from irtools.ir.builder import Builder, rewrite
from irtools.ir.model import KERNEL_CONVENTION, Function, Instruction, Module
from irtools.ir.values import Value
from irtools.passes import Pass
from irtools.passes.analysis.signatures import SIGNATURE_ATTRIBUTE, format_link_signature
from irtools.passes.builtins.expand import ExpandBuiltins
from irtools.passes.builtins.primitives import get_primitive_name
from irtools.passes.legalise.fix_irreducible import make_reducible
from irtools.passes.legalise.integers import SplitIntegers
from irtools.passes.legalise.memory import lower_memory
from irtools.passes.legalise.scalarise import SplitComposites
from irtools.passes.legalise.scalars import lower_scalar
from irtools.passes.legalise.soft_floats import SoftenHalves
from irtools.passes.legalise.storage import flatten_allocas, flatten_variables
from irtools.passes.legalise.type_lowering import collect_types
from irtools.passes.legalise.unsupported import check_float_types, check_supported
from irtools.passes.legalise.wide import is_wide, lower_wide
from irtools.passes.unfold_constants import UnfoldConstants

_PRESERVED_ATTRIBUTES = (
    "convergent",
    "nounwind",
    "noinline",
    "alwaysinline",
    f'"{SIGNATURE_ATTRIBUTE}"',
)


class Legalise(Pass):
    """Lower a module to aligned operations on i1, i8, i16, i32, i64, float, double and pointers.

    It is target-independent, so targets share its result.

    Requires: the optimiser, which creates illegal constructs itself, has already run.
    Guarantees: vectors remain only at ABI boundaries; variables and allocas are flat arrays; control
    flow is reducible; there is no recursion, function pointer or dynamic alloca.
    """

    name = "legalise"

    def apply(self, module: Module) -> None:
        for function in module.functions:
            _strip_inferred_attributes(function)
        UnfoldConstants().apply(module)
        ExpandBuiltins(intrinsics_only=True).apply(module)
        function_types = {function: collect_types(function) for function in module.functions}
        for function in module.definitions:
            check_float_types(function, function_types[function])
        SplitComposites(module).run(function_types)
        for function in module.definitions:
            if any(map(is_wide, function_types[function])):
                rewrite(module, function, lower_wide)
            flatten_allocas(function)
            rewrite(module, function, _lower_scalar_or_memory)
        function_types = {function: collect_types(function) for function in module.functions}
        SoftenHalves(module).run(function_types)
        SplitIntegers(module).run(function_types)
        flatten_variables(module)
        module.structs = {}
        module.remove_dead_globals()
        for function in module.definitions:
            make_reducible(function)
        check_supported(module)


def _lower_scalar_or_memory(instruction: Instruction, builder: Builder) -> Value | None:
    return lower_scalar(instruction, builder) or lower_memory(instruction, builder)


def _strip_inferred_attributes(function: Function) -> None:
    """Remove the attributes that the optimiser inferred, since lowering may invalidate them."""
    if get_primitive_name(function) or function.name.startswith("llvm."):
        return
    if not function.is_internal and not function.get_attribute(SIGNATURE_ATTRIBUTE):
        function.set_attribute(SIGNATURE_ATTRIBUTE, format_link_signature(function))
    function.attributes = tuple(
        attribute
        for attribute in function.attributes
        if attribute.startswith(_PRESERVED_ATTRIBUTES)
    )
    function.calling_convention = KERNEL_CONVENTION if function.is_kernel else ""
    for parameter in function.parameters:
        parameter.attributes = tuple(
            attribute for attribute in parameter.attributes if attribute == "noalias"
        )
