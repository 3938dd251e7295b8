"""Initialises local memory at the start of each kernel, since devices ignore its initializers."""

from irtools.diagnostics import Error
from irtools.ir.builder import Builder
from irtools.ir.cfg import traverse_postorder
from irtools.ir.data_layout import get_alloc_size
from irtools.ir.demangling import format_symbol
from irtools.ir.model import GlobalValue, GlobalVariable, Module, get_referenced_globals
from irtools.ir.types import I32, I64, PTR, VOID
from irtools.ir.values import get_int_constant, get_null_value, get_poison_value, is_undefined
from irtools.passes.builtins.primitives import call_primitive
from irtools.passes.device import LOCAL

_WORK_GROUP_COPY_SYMBOL = "_Z21async_work_group_copyPU3AS3hPU3AS4Khm9ocl_event"
_LOCAL_FENCE = 1


def has_local_initializer(symbol: GlobalValue) -> bool:
    if (
        not isinstance(symbol, GlobalVariable)
        or symbol.address_space != LOCAL
        or not symbol.initializer
    ):
        return False
    return not is_undefined(symbol.initializer)


def initialise_local_variables(module: Module) -> None:
    """Make each work-group copy the initial values from constants, then wait at a barrier."""
    variables = list(filter(has_local_initializer, module.variables))
    if not variables:
        return
    exported_functions = [f for f in module.definitions if not f.is_internal and not f.is_kernel]
    for function in exported_functions:
        for symbol in filter(
            has_local_initializer,
            traverse_postorder(get_referenced_globals(function), get_referenced_globals),
        ):
            raise make_uninitialised_error(symbol, function.name)
    sources: dict[GlobalValue, GlobalVariable] = {}
    for variable in variables:
        source = GlobalVariable(
            variable.name + ".initial", variable.value_type, variable.initializer
        )
        source.is_constant, source.align = True, variable.align
        sources[variable] = module.add(source)
        variable.initializer, variable.is_constant = get_poison_value(variable.value_type), False
    for kernel in module.kernels:
        builder = Builder(module)
        for symbol in traverse_postorder(get_referenced_globals(kernel), get_referenced_globals):
            if symbol in sources:
                size = get_int_constant(I64, get_alloc_size(sources[symbol].value_type))
                builder.call_named(
                    _WORK_GROUP_COPY_SYMBOL,
                    PTR,
                    [symbol, sources[symbol], size, get_null_value(PTR)],
                )
        if builder.instructions:
            call_primitive(builder, "barrier", VOID, [get_int_constant(I32, _LOCAL_FENCE)])
            builder.prepend_to(kernel)


def make_uninitialised_error(variable: GlobalValue, function_name: str = "") -> Error:
    return Error(
        "unsupported",
        f"the local variable `{format_symbol(variable.name)}` has an initializer, "
        "but is used by code that kernels in other files can call",
        function=function_name,
        search_pattern=variable.ref,
        help="use it only in kernels and their internal functions, or make its initializer `undef`",
    )
