"""Converts IR from any front end to the target-neutral form that the other passes read."""

from dataclasses import dataclass
from functools import partial

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.builder import Builder, rewrite_all
from irtools.ir.cfg import sort_blocks_in_rpo
from irtools.ir.data_layout import get_alignment, get_alloc_size
from irtools.ir.demangling import format_symbol
from irtools.ir.layout_specification import DataLayout
from irtools.ir.model import KERNEL_CONVENTION, Function, Instruction, Module, Parameter
from irtools.ir.retype import remap_types
from irtools.ir.types import PTR, VOID, PointerType, Type, get_pointer_type, map_type
from irtools.ir.values import ConstantExpr, InlineAsm, Value
from irtools.passes import Pass
from irtools.passes.analysis.inlined_defaults import find_optimised_functions
from irtools.passes.check_symbols import check_symbols
from irtools.passes.convert_layout import FOREIGN_LAYOUT_ATTRIBUTE, convert_layout, get_input_layout
from irtools.passes.device import CONSTANT, FLAT, GLOBAL, LOCAL
from irtools.passes.float_environment import flush_denormals, lower_constrained_intrinsics
from irtools.passes.kernel_metadata import (
    WORK_GROUP_SIZE_METADATA,
    normalise_work_group_size,
    restore_local_address_space,
)
from irtools.passes.linkage import normalise_function_linkage, normalise_variable_linkage
from irtools.passes.unfold_constants import UnfoldConstants
from irtools.passes.variable_aliases import export_alias_targets
from irtools.passes.virtual_calls import has_implicit_global_space, inline_object_users

NEUTRAL_NAME_PREFIX = "irtools:"  # prefixes the name of a module in the neutral form
OPTIMISED_ATTRIBUTE = '"irtools-optimised"'

_SPIR_SPACE_MAP = {0: FLAT, 1: GLOBAL, 2: CONSTANT, 3: LOCAL, 4: FLAT, 5: GLOBAL, 6: GLOBAL}
_NVPTX_SPACE_MAP = {0: FLAT, 1: GLOBAL, 3: LOCAL, 4: FLAT, 5: FLAT}
_CPU_TRIPLE_PREFIXES = ("x86_64-", "aarch64-", "arm64-")
_SPACE_MAPS_BY_TRIPLE = {
    "spir64": _SPIR_SPACE_MAP,
    "spirv64": _SPIR_SPACE_MAP,
    "nvptx64": _NVPTX_SPACE_MAP,
    **dict.fromkeys(_CPU_TRIPLE_PREFIXES, _SPIR_SPACE_MAP),
}


@dataclass(frozen=True)
class Normalise(Pass):
    """Convert address spaces, calling conventions, linkage and attributes to the neutral form.

    Private and generic pointers both become flat. Inferred attributes are dropped, since they may
    depend on a slot's default body or on another target. A `byval` struct becomes an ordinary
    pointer that the callee copies from, with an attribute so that signatures can still be compared.

    Requires: a little-endian SPIR, SPIR-V, NVPTX, x86-64 or AArch64 module with 64-bit pointers.
    Guarantees: the neutral data layout and address spaces, and blocks in reverse postorder.
    """

    name = "normalise"
    check: bool = True  # False for a host whose text is preserved rather than translated

    def applies(self, module: Module) -> bool:
        return not module.name.startswith(NEUTRAL_NAME_PREFIX)

    def apply(self, module: Module) -> None:
        space_map = _get_address_space_map(module.triple)
        layout = get_input_layout(module)
        for name in ("llvm.used", "llvm.compiler.used", "llvm.global.annotations"):
            module.symbols.pop(name, None)
        if self.check:
            check_symbols(module)
        optimised_functions = find_optimised_functions(module)
        module.name = NEUTRAL_NAME_PREFIX
        convert_layout(module)
        if self.check:
            export_alias_targets(module)
        if module.origin.has_address_spaces:
            if has_implicit_global_space(module):  # a vtable may have to be in constant memory
                space_map = space_map | {GLOBAL: FLAT}
            remap_pointer = partial(_remap_address_space, space_map=space_map, layout=layout)
            remap_types(module, lambda type: map_type(type, remap_pointer))
            _flatten_global_variables(module)
        if module.is_opencl and module.triple.startswith(_CPU_TRIPLE_PREFIXES) and self.check:
            restore_local_address_space(module)
        for variable in module.variables:
            normalise_variable_linkage(variable)
        if self.check:
            lower_constrained_intrinsics(module)
        for function in module.functions:
            _normalise_function(module, function, is_optimised=function in optimised_functions)
        UnfoldConstants().apply(module)
        rewrite_all(module, partial(_normalise_instruction, check=self.check))
        inline_object_users(module)


def _get_address_space_map(triple: str) -> dict[int, int]:
    for prefix, space_map in _SPACE_MAPS_BY_TRIPLE.items():
        if (triple or "spir64").startswith(prefix) and not triple.endswith("x32"):
            return space_map
    raise Error(
        "unsupported",
        f"the module was compiled for {triple}, which is not a supported target triple",
        help="compile it for spir64, nvptx64, x86_64 or aarch64: pointers must have 64 bits",
        search_pattern="target triple",
    )


def _remap_address_space(type: Type, space_map: dict[int, int], layout: DataLayout) -> Type:
    if not isinstance(type, PointerType):
        return type
    if type.address_space not in space_map:
        raise Error(
            "address-space",
            t"{FUNCTION} uses the unknown address space {type.address_space}",
            search_pattern=type.text,
        )
    if layout_entry := layout.unsupported_spaces.get(type.address_space):
        message = (
            t"{FUNCTION} uses `{type}`, which is not 64 bits in the data layout (`{layout_entry}`)"
        )
        raise Error(
            "address-space",
            message,
            search_pattern=type.text,
            help="compile it with 64-bit pointers",
        )
    return get_pointer_type(space_map[type.address_space])


def _flatten_global_variables(module: Module) -> None:
    """Move variables from the global to the flat address space; pointer lowering assigns theirs."""
    flattened_variables = {
        variable for variable in module.variables if variable.address_space == GLOBAL
    }
    for variable in flattened_variables:
        variable.address_space = FLAT

    def cast_to_global(value: Value) -> Value:
        if value in flattened_variables:
            return ConstantExpr("addrspacecast", get_pointer_type(GLOBAL), [value])
        return value

    if flattened_variables:
        module.map_operands(cast_to_global)


def _normalise_function(module: Module, function: Function, *, is_optimised: bool) -> None:
    if function.is_defined:
        normalise_work_group_size(function)
        flush_denormals(module, function)
    input_attributes = function.attributes
    is_kernel = function.is_kernel
    function.calling_convention = KERNEL_CONVENTION if is_kernel else ""
    function.attributes = ()
    if not function.name.startswith("llvm."):
        # Any function may contain a barrier, until the optimiser proves otherwise.
        function.attributes = ("convergent", "nounwind")
    if function.is_defined:
        sort_blocks_in_rpo(function)
        if is_optimised:
            function.attributes += (OPTIMISED_ATTRIBUTE,)
        if "null_pointer_is_valid" in input_attributes:
            function.attributes += ("null_pointer_is_valid",)
        if "alwaysinline" in input_attributes:
            function.attributes += ("alwaysinline",)
        elif (
            "noinline" in input_attributes and "optnone" not in input_attributes
        ):  # clang -O0 adds both to every function
            function.attributes += ("noinline",)
    normalise_function_linkage(function)
    if not is_kernel:  # the library file may still make it a kernel
        function.metadata = {
            kind: node
            for kind, node in function.metadata.items()
            if kind == WORK_GROUP_SIZE_METADATA
        }
    for parameter in function.parameters:
        _normalise_parameter(module, function, parameter)


def _normalise_parameter(module: Module, function: Function, parameter: Parameter) -> None:
    preserved_prefixes = (
        ("noalias", "dereferenceable(", FOREIGN_LAYOUT_ATTRIBUTE) if function.is_defined else ()
    )
    parameter.attributes = tuple(
        attribute for attribute in parameter.attributes if attribute.startswith(preserved_prefixes)
    )
    if not parameter.pointee_attribute or function.is_kernel:
        if not function.is_defined:
            parameter.align = 0
        return
    size = get_alloc_size(parameter.pointee)
    align = parameter.align or get_alignment(parameter.pointee)
    if parameter.pointee_attribute == "byval" and function.is_defined:
        builder = Builder(module)
        local_copy = builder.alloca(parameter.pointee, align)
        function.replace_all_uses({parameter: builder.addrspacecast(local_copy, parameter.type)})
        builder.memcpy(local_copy, parameter, size, align)
        builder.prepend_to(function)
    role = "result" if parameter.pointee_attribute == "sret" else "struct"
    parameter.attributes = (f'"irtools-{role}"="{size}"',)
    parameter.pointee_attribute, parameter.pointee, parameter.align = "", VOID, 0


def _normalise_instruction(
    instruction: Instruction, builder: Builder, *, check: bool
) -> Value | None:
    opcode = instruction.opcode
    if opcode in ("addrspacecast", "bitcast"):
        source = instruction.operands[0]
        return source if source.type is instruction.type else None
    if opcode != "call":
        return None
    callee = instruction.callee
    if check and (construct := instruction.detail.unsupported):
        message = t"a call with {construct} in {FUNCTION} is not supported on {TARGET}"
        raise Error("unsupported", message, search_pattern=construct.split("`")[1])
    if not callee:  # clang puts the entries of a vtable in the global address space
        instruction.operands[0] = builder.cast("addrspacecast", instruction.operands[0], PTR)
    is_inline_asm = isinstance(instruction.operands[0], InlineAsm)
    if is_inline_asm and not builder.module.triple.startswith("nvptx"):
        raise Error(
            "unsupported",
            t"inline assembly other than PTX in {FUNCTION} is not supported on {TARGET}",
            search_pattern=" asm ",
        )
    if instruction.detail.predicate == "byval":
        raise Error(
            "unsupported",
            t"{FUNCTION} passes a struct to a variadic function, "
            t"which is not supported on {TARGET}",
            search_pattern="...) @",
        )
    if callee and callee.signature is not instruction.detail.pointee:
        raise Error(
            "link-signature",
            t"{FUNCTION} calls `{format_symbol(callee.name)}` as `{instruction.detail.pointee}`, "
            t"but its type is `{callee.signature}`",
            help="declare it with its full prototype",
            search_pattern=callee.ref,
        )
    return None
