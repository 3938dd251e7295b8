"""Evaluates `llvm.global_ctors`, and rejects `llvm.global_dtors`."""

import hashlib
from collections import defaultdict
from functools import cache

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.builder import Builder, RewriteRule, rewrite_calls
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, GlobalVariable, Instruction, Module, get_referenced_globals
from irtools.ir.text.printer import print_module
from irtools.ir.types import get_struct_type
from irtools.ir.values import (
    ConstantAggregate,
    ConstantInt,
    Value,
    get_constant_elements,
    get_null_value,
    get_string_constant,
)
from irtools.passes.constructors.guards import GUARD_PREFIX, is_guarded_by
from irtools.passes.constructors.initializers import (
    AddressDependenceError,
    evaluate_functions,
    store_initializers,
)
from irtools.passes.constructors.interpreter import Program
from irtools.passes.constructors.memory import EvaluationError
from irtools.passes.constructors.names import describe_initialiser

_ODR_LINKAGES = ("linkonce_odr", "weak_odr")
_EVALUATION_HELP = (
    "a device runs no start-up code: initialise the variable from constants and from functions "
    "that are defined in this file or its headers, or compute it in a kernel"
)


def _remove_table(module: Module, name: str) -> list[Function]:
    """Remove the constructor or destructor table `name`, and return its functions by priority."""
    table = module.symbols.pop(name, None)
    if not isinstance(table, GlobalVariable) or not table.initializer:
        return []
    entries = []
    for entry in get_constant_elements(table.initializer):
        priority, pointer, *_ = get_constant_elements(entry)
        if (address := get_base_and_offset(pointer)) and isinstance(address.symbol, Function):
            assert isinstance(priority, ConstantInt)
            entries.append((priority.value, address.symbol))
    return [function for _, function in sorted(entries, key=lambda entry: entry[0])]


def check_destructors(module: Module) -> None:
    for function in _remove_table(module, "llvm.global_dtors"):
        if not function.name.startswith("_GLOBAL__D"):  # C++ objects, as with `__cxa_atexit`
            raise Error(
                "unsupported",
                t"{FUNCTION} is a destructor function, which is not supported because a device "
                t"program never exits",
                function=function.name,
                help="remove `__attribute__((destructor))`",
            )


def remove_destructor_registrations(module: Module) -> None:
    """Remove the calls to `__cxa_atexit` of static locals: a device program never exits."""

    def remove_call(call: Instruction, builder: Builder) -> Value:
        return get_null_value(call.type)

    def select_rule(callee: Function) -> RewriteRule | None:
        return remove_call if callee.name == "__cxa_atexit" and not callee.is_defined else None

    rewrite_calls(module, select_rule)


def evaluate_constructors(program: Program) -> None:
    module = program.module
    constructors = _remove_table(module, "llvm.global_ctors")
    # For each ODR variable, the other initialisers that write it: guard names, or the module text.
    writers: defaultdict[GlobalVariable, set[str]] = defaultdict(set)
    get_module_text = cache(lambda: print_module(module))

    def check_access(constructor: Function, variable: GlobalVariable, is_write: bool) -> None:
        if any(qualifier.startswith("thread_local") for qualifier in variable.qualifiers):
            raise EvaluationError(
                f"accesses the thread-local variable `{format_symbol(variable.name)}`"
            )
        if is_write and variable.linkage in _ODR_LINKAGES:
            guard = _find_constructor_guard(constructor)
            if not guard or not is_guarded_by(variable, guard):
                writers[variable].add(guard.name if guard else get_module_text())

    try:
        evaluation = evaluate_functions(program, constructors, check_access)
    except AddressDependenceError as error:
        raise Error(
            "unsupported",
            t"the initial value of `{format_symbol(error.variable_name)}` {error.cause}, "
            t"which is not known at build time",
            search_pattern="@" + error.variable_name,
            help=_EVALUATION_HELP,
        ) from None
    except EvaluationError as error:
        subject, search_pattern = describe_initialiser(error.call_stack)
        raise Error(
            "unsupported",
            t"{subject} cannot be evaluated at build time: it {error.cause}",
            function="" if search_pattern else error.call_stack[0].name,
            search_pattern=search_pattern,
            help=_EVALUATION_HELP,
        ) from None
    store_initializers(module, evaluation)
    for variable, writer_ids in writers.items():
        _mark_modified(variable, writer_ids)
    for variable in evaluation.images:
        if variable.name.startswith(GUARD_PREFIX) and variable not in writers:
            variable.linkage = "internal"  # every unit has run its own copy of the initialiser
    for constructor in constructors:
        # The constructor has run, so it must not count as an entry point that writes the variables.
        constructor.calling_convention, constructor.linkage = "", "internal"


def _find_constructor_guard(constructor: Function) -> GlobalVariable | None:
    """Return the guard of the inline variable or template static that `constructor` initialises."""
    if constructor.name.startswith("__cxx_global_var_init"):
        for symbol in get_referenced_globals(constructor):
            if isinstance(symbol, GlobalVariable) and symbol.name.startswith(GUARD_PREFIX):
                return symbol
    return None


def _mark_modified(variable: GlobalVariable, writer_ids: set[str]) -> None:
    """Mark `variable` so that the linker prefers it, and rejects a differently modified definition.

    Two units that each increment a counter produce equal bytes, so a digest of `writer_ids` is
    appended to the initializer.
    """
    assert variable.initializer
    digest = hashlib.sha256(repr(sorted(writer_ids)).encode()).digest()
    fields = [variable.initializer, get_string_constant(digest[:16])]
    variable.value_type = get_struct_type(tuple(field.type for field in fields), True, "")
    variable.initializer = ConstantAggregate(variable.value_type, fields)
    variable.is_constant = False
    variable.qualifiers = tuple(dict.fromkeys((*variable.qualifiers, "externally_initialized")))
