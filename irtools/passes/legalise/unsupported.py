"""Rejects constructs that no lowering can make legal."""

from typing import NamedTuple

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.cfg import get_callees, traverse_postorder
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, GlobalVariable, Instruction, Module, get_referenced_globals
from irtools.ir.types import DOUBLE, FLOAT, HALF, FloatType, Type, get_scalar_type
from irtools.ir.values import InlineAsm, is_null_or_undef
from irtools.passes.device import LOCAL
from irtools.passes.local_initializers import has_local_initializer, make_uninitialised_error

_FUNCTION_POINTER_HELP = (
    "call the function directly, and select between functions with a `switch` or a template"
)
_DYNAMIC_STACK_HELP = "declare the array with a constant size, and do not call `alloca`"
_DYNAMIC_ALLOCA_PATTERN = "@llvm.stacksave.p0|" + "|".join(
    f"alloca {type}, i" for type in ("i8", "i16", "i32", "i64", "float", "double", "ptr")
)


class _RuntimeFeature(NamedTuple):
    """A feature that devices lack, and the space-separated `symbols` that implement it."""

    description: str
    symbols: str
    help_text: str


_RUNTIME_FEATURES = (
    _RuntimeFeature(
        "heap allocation",
        "malloc calloc realloc free aligned_alloc _Znwm _Znam _ZdlPv _ZdlPvm _ZdaPv _ZdaPvm",
        "use a fixed-size array, or pass a buffer to the kernel",
    ),
    _RuntimeFeature(
        "throwing an exception",
        "__cxa_throw __cxa_allocate_exception __cxa_rethrow _CxxThrowException",
        "return an error code instead of throwing",
    ),
    _RuntimeFeature(
        "an assertion",
        "__assert_fail",
        "remove the `assert`, or compile with `NDEBUG` defined",
    ),
    _RuntimeFeature(
        "program termination",
        "abort exit llvm.trap llvm.debugtrap",
        "return an error code, or write one to a buffer",
    ),
    _RuntimeFeature("a sanitizer check", "llvm.ubsantrap", "compile without `-fsanitize`"),
    _RuntimeFeature(
        "a variable-length array",
        "llvm.stacksave.p0 llvm.stackrestore.p0",
        _DYNAMIC_STACK_HELP,
    ),
)
_FEATURES_BY_SYMBOL = {
    symbol: feature for feature in _RUNTIME_FEATURES for symbol in feature.symbols.split()
}


def make_unsupported_error(
    function: Function, construct: str, *, search_pattern: str, help_text: str
) -> Error:
    """Return the error for `construct`, a singular noun phrase, in `function`."""
    return Error(
        "unsupported",
        t"{construct} in {FUNCTION} is not supported on {TARGET}",
        function=function.name,
        search_pattern=search_pattern,
        help=help_text,
    )


def make_variable_error(variable: GlobalVariable, construct: str, *, help_text: str) -> Error:
    """Return the error for `construct`, a singular noun phrase that precedes `variable`'s name."""
    return Error(
        "unsupported",
        t"{construct} `{format_symbol(variable.name)}` is not supported on {TARGET}",
        search_pattern=variable.ref,
        help=help_text,
    )


def make_call_error(function: Function, call: Instruction) -> Error:
    """Return the error for a `call` of an intrinsic, inline assembly or a function pointer."""
    if callee := call.callee:
        return make_unsupported_error(
            function,
            f"the intrinsic `{callee.name}`",
            search_pattern=callee.ref,
            help_text="replace the builtin that compiles to this intrinsic with portable code",
        )
    if isinstance(call.operands[0], InlineAsm):
        return make_unsupported_error(
            function,
            "inline assembly with an operand or result of an illegal type",
            search_pattern=" asm ",
            help_text="use at most one output, and only `float`, pointers and integers "
            "of 8, 16, 32 or 64 bits",
        )
    return make_unsupported_error(
        function,
        "an indirect call",
        search_pattern=_make_call_pattern(call.type, "%"),
        help_text=_FUNCTION_POINTER_HELP,
    )


def _make_call_pattern(return_type: Type, callee_prefix: str) -> str:
    """Return a search pattern for calls, with the keywords that clang commonly adds."""
    return "|".join(
        f"call {convention}{attribute}{return_type} {callee_prefix}"
        for convention in ("", "spir_func ", "fastcc ")
        for attribute in ("", "noundef ")
    )


def check_float_types(function: Function, types: set[Type]) -> None:
    for type in map(get_scalar_type, types):
        if isinstance(type, FloatType) and type not in (HALF, FLOAT, DOUBLE):
            if type.bits == 16:
                type_name, replacement = type.text, "float"
            else:
                type_name, replacement = "long double", "double"
            raise make_unsupported_error(
                function,
                f"the type `{type_name}`",
                search_pattern=type.text,
                help_text=f"use `{replacement}` instead",
            )


def check_supported(module: Module) -> None:
    """Reject unsupported variables, dynamic allocas, function pointers, callees and recursion."""
    for variable in module.variables:
        _check_variable(variable)
    for function in module.definitions:
        for block in function.blocks:
            for instruction in block.instructions:
                if instruction.opcode == "alloca" and (
                    instruction.operands or block is not function.blocks[0]
                ):
                    raise make_unsupported_error(
                        function,
                        "a variable-length array or dynamic `alloca`",
                        search_pattern=_DYNAMIC_ALLOCA_PATTERN,
                        help_text=_DYNAMIC_STACK_HELP,
                    )
                _check_function_operands(function, instruction)
    traverse_postorder(module.definitions, get_callees, _reject_recursion)


def _reject_recursion(function: Function) -> None:
    # The call may be found in another function of the cycle, so `FUNCTION` is not used.
    raise Error(
        "unsupported",
        t"a recursive call to `{format_symbol(function.name)}` is not supported on {TARGET}",
        function=function.name,
        search_pattern=_make_call_pattern(function.return_type, f"{function.ref}("),
        help="rewrite the recursion as a loop, with a fixed-size stack if it needs one",
    )


def _check_variable(variable: GlobalVariable) -> None:
    if variable.linkage == "appending":
        if variable.initializer and not is_null_or_undef(variable.initializer):
            raise _make_constructor_list_error(variable)
    elif any(qualifier.startswith("thread_local") for qualifier in variable.qualifiers):
        raise make_variable_error(
            variable,
            "the thread-local variable",
            help_text="declare it inside the kernel, and pass its address to the functions that use it",
        )
    elif variable.address_space == LOCAL and not variable.is_defined:
        raise make_variable_error(
            variable,
            "local memory of unknown size in the external variable",
            help_text="define it with a constant size, or give the kernel a `local` pointer parameter",
        )
    elif has_local_initializer(variable):
        raise make_uninitialised_error(variable)
    else:
        _check_initializer(variable)


def _make_constructor_list_error(variable: GlobalVariable) -> Error:
    """Return the error for a non-empty `llvm.global_ctors` or `llvm.global_dtors`."""
    construct = "the global constructor or destructor"
    for symbol in get_referenced_globals(variable):
        if isinstance(symbol, Function):
            construct += f" `{format_symbol(symbol.name)}`"
            break
    return make_variable_error(
        variable,
        f"{construct} in",
        help_text="a device runs no start-up or exit code: call the function from a kernel instead",
    )


def _check_initializer(variable: GlobalVariable) -> None:
    symbols = list(get_referenced_globals(variable))
    for symbol in symbols:
        if isinstance(symbol, Function):
            raise make_variable_error(
                variable,
                f"a function pointer to `{format_symbol(symbol.name)}` in the initializer of",
                help_text=_FUNCTION_POINTER_HELP,
            )
    for symbol in symbols:
        if symbol.linkage == "extern_weak":
            raise make_variable_error(
                variable,
                f"the address of the weak declaration `{format_symbol(symbol.name)}`, "
                "which may be null, in the initializer of",
                help_text="take the address in a function",
            )


def _check_function_operands(function: Function, instruction: Instruction) -> None:
    """Verify that `instruction` uses a function only as the callee of a supported direct call."""
    operands = instruction.operands
    if instruction.opcode == "call":
        callee, operands = operands[0], operands[1:]
        if not isinstance(callee, Function | InlineAsm):
            raise make_call_error(function, instruction)
        if isinstance(callee, Function) and not callee.is_defined:
            if feature := _FEATURES_BY_SYMBOL.get(callee.name):
                raise make_unsupported_error(
                    function,
                    f"{feature.description} (a call to `{format_symbol(callee.name)}`)",
                    search_pattern=callee.ref,
                    help_text=feature.help_text,
                )
            if callee.name.startswith("llvm."):
                raise make_call_error(function, instruction)
    for operand in operands:
        if type(operand) is Function:
            raise make_unsupported_error(
                function,
                f"taking the address of the function `{format_symbol(operand.name)}`",
                search_pattern=operand.ref,
                help_text=_FUNCTION_POINTER_HELP,
            )
