"""Marks a module's entry points."""

from dataclasses import dataclass

from irtools.diagnostics import FUNCTION, Error, suggest_close_match
from irtools.ir.builder import Builder, replace_parameter
from irtools.ir.cfg import get_callees, traverse_postorder
from irtools.ir.data_layout import get_alignment, get_alloc_size
from irtools.ir.mangling import get_base_name
from irtools.ir.model import (
    KERNEL_CONVENTION,
    Function,
    GlobalValue,
    GlobalVariable,
    Module,
    Parameter,
    get_referenced_globals,
)
from irtools.ir.types import (
    I8,
    PTR,
    VOID,
    ArrayType,
    StructType,
    Type,
    get_array_type,
    get_int_type,
)
from irtools.ir.values import Value
from irtools.passes import Pass
from irtools.passes.analysis.signatures import get_abi_attributes, get_byval_size
from irtools.passes.convert_layout import FOREIGN_LAYOUT_ATTRIBUTE
from irtools.passes.device import LOCAL
from irtools.passes.local_initializers import initialise_local_variables


@dataclass(frozen=True)
class MarkKernels(Pass):
    """Make the functions named in `kernels` kernels, and give them those symbol names.

    Requires: each name matches one definition, which returns void and is not variadic.
    Guarantees: no kernel is called, kernels take aggregates `byval`, and every other function that
    references a local-memory variable is `alwaysinline`.
    """

    name = "kernels"
    kernels: tuple[str, ...] = ()

    def apply(self, module: Module) -> None:
        for name in self.kernels:
            function = find_definition(module, name, "kernel")
            if not function.is_kernel and function.name != name:
                module.rename(function, name)
            function.calling_convention, function.linkage = KERNEL_CONVENTION, "external"
        calls_by_callee = module.build_call_map()
        for kernel in module.kernels:
            has_struct_return = any(
                get_abi_attributes(p) and get_byval_size(p) is None for p in kernel.parameters
            )
            if kernel.return_type is not VOID or has_struct_return or kernel.is_variadic:
                raise Error(
                    "kernel",
                    t"kernel {FUNCTION} must return void and take a fixed number of arguments",
                    function=kernel.name,
                )
            if kernel in calls_by_callee:
                body = module.add(kernel.clone(kernel.name + ".body"))
                for call in calls_by_callee[kernel]:
                    call.operands[0] = body
            _pass_structs_by_value(module, kernel)
        initialise_local_variables(module)
        _inline_users_of_local_memory(module)


def find_definition(module: Module, name: str, error_code: str) -> Function:
    """Return the one definition whose symbol name or base name is `name`."""
    base_names = {function: get_base_name(function.name) for function in module.definitions}
    matches = [
        function for function, base_name in base_names.items() if name in (base_name, function.name)
    ]
    if not matches:
        help_text = suggest_close_match(name, base_names.values())
        raise Error(error_code, f"the host defines no function `{name}`", help=help_text)
    if len(matches) > 1:
        mangled_names = ", ".join(f"`{function.name}`" for function in matches)
        raise Error(
            error_code,
            f"the host defines several functions named `{name}`",
            function=matches[1].name,
            help=f"select one by its mangled name: {mangled_names}",
        )
    return matches[0]


def _make_byval_parameter(name: str, size: int, alignment: int) -> Parameter:
    element_type: Type = I8
    if alignment <= 8 and size % alignment == 0:
        element_type = get_int_type(8 * alignment)
    parameter = Parameter(PTR, name)
    parameter.pointee_attribute = "byval"
    parameter.pointee = get_array_type(element_type, size // get_alloc_size(element_type))
    parameter.align = alignment
    return parameter


def _pass_structs_by_value(module: Module, kernel: Function) -> None:
    for index, parameter in enumerate(kernel.parameters):
        value_type = parameter.pointee if parameter.pointee_attribute else parameter.type
        if FOREIGN_LAYOUT_ATTRIBUTE in parameter.attributes:
            raise Error(
                "kernel",
                t"kernel {FUNCTION} takes a `{value_type}`, "
                t"whose size or offsets depend on the data layout",
                function=kernel.name,
                help="pass it `byval`, or through a pointer",
            )
        if (size := get_byval_size(parameter)) is None:
            size = get_alloc_size(value_type)
        if not (
            parameter.pointee_attribute
            or get_abi_attributes(parameter)
            or isinstance(value_type, StructType | ArrayType)
        ):
            continue

        def convert_parameter(
            builder: Builder, replacement: Parameter, original: Parameter = parameter
        ) -> Value:
            return replacement if original.type is PTR else builder.load(original.type, replacement)

        alignment = parameter.align or get_alignment(value_type)
        byval_parameter = _make_byval_parameter(parameter.name, size, alignment)
        replace_parameter(module, kernel, index, byval_parameter, convert_parameter)


def _inline_users_of_local_memory(module: Module) -> None:
    """Mark non-kernel users `alwaysinline`, since OpenCL allows local variables only in kernels."""
    local_memory_users: set[GlobalValue] = {v for v in module.variables if v.address_space == LOCAL}
    if not local_memory_users:
        return

    def has_local_reference(symbol: GlobalValue) -> bool:
        return not local_memory_users.isdisjoint(get_referenced_globals(symbol))

    # An initializer may contain the address of a local-memory variable.
    variables: list[GlobalValue] = [*module.variables]
    for symbol in traverse_postorder(variables, get_referenced_globals):
        if isinstance(symbol, GlobalVariable) and has_local_reference(symbol):
            local_memory_users.add(symbol)
    for function in traverse_postorder(module.definitions, get_callees):
        if not function.is_kernel and has_local_reference(function):
            local_memory_users.add(function)
            mark_always_inline(function)


def mark_always_inline(function: Function) -> None:
    other_attributes = [a for a in function.attributes if a not in ("noinline", "alwaysinline")]
    function.attributes = (*other_attributes, "alwaysinline")
