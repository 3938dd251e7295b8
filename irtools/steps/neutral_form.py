"""The stages by which a user's module becomes a neutral unit. Several steps share them."""

from collections.abc import Iterable, Sequence

from irtools.backends.options import FrontendOptions
from irtools.backends.unit import is_fragment_name
from irtools.diagnostics import Error
from irtools.ir.data_layout import NEUTRAL_DATA_LAYOUT
from irtools.ir.model import Module
from irtools.ir.text.printer import print_module
from irtools.ir.types import get_address_space
from irtools.passes import linkage, run_passes
from irtools.passes.builtins import expand
from irtools.passes.constructors.evaluate import EvaluateConstructors
from irtools.passes.device import CONSTANT, FLAT
from irtools.passes.fast_math import FastMath
from irtools.passes.kernels import MarkKernels
from irtools.passes.normalise import NEUTRAL_NAME_PREFIX, Normalise
from irtools.passes.overrides import (
    bind_intrinsics,
    protect_user_functions,
    rename_reserved_symbols,
)
from irtools.passes.printf.gather import GatherPrintf
from irtools.passes.variable_aliases import import_variable_aliases
from irtools.passes.variadics import LowerVariadics
from irtools.steps.optimiser import NEUTRAL_TRIPLE, legalise_module, optimise_module
from irtools.steps.reading import read_module
from irtools.steps.records import Overrides, SharedSymbols
from irtools.support.hashing import hash_bytes
from irtools.toolchain import llvm

_UNIT_PREFIX = f'source_filename = "{NEUTRAL_NAME_PREFIX}unit:'.encode()


def check_pointers_not_lowered(module: Module, help_text: str) -> None:
    if module.name.startswith(NEUTRAL_NAME_PREFIX) and module.data_layout != NEUTRAL_DATA_LAYOUT:
        raise Error(
            "unsupported", "the module's pointers have already been lowered", help=help_text
        )


def load_module(data: bytes, interposable_symbols: Iterable[str] = ()) -> Module:
    """Read a user's module, and convert it to the neutral form."""
    module = read_module(data)
    check_pointers_not_lowered(module, "give irtools the files that this was built from")
    linkage.export_interposable_symbols(module, interposable_symbols)
    run_passes(module, Normalise())
    return module


def print_and_verify(module: Module) -> bytes:
    text = print_module(module)
    llvm.verify_ir(text)
    return text.encode()


def find_overridden_builtins(modules: Sequence[Module]) -> Overrides:
    """Find the builtins that `modules`, which are not yet normalised, define for themselves."""
    names, printf_space = [], None
    for function in [f for module in modules for f in module.definitions if f.is_exported]:
        if function.name == "printf" and function.parameters:
            is_constant = get_address_space(function.parameters[0].type) == CONSTANT
            printf_space = CONSTANT if is_constant else FLAT
        elif function.name in ("puts", "putchar") or expand.find_expansion(function):
            names.append(function.name)
    return Overrides(tuple(sorted(names)), printf_space)


def evaluate_constructors(module: Module, overrides: Overrides, slot_pattern: str = "") -> None:
    """Constructors call a user's definitions of C functions, as all other code does."""
    bind_intrinsics(module, overrides.builtins)
    run_passes(module, EvaluateConstructors(overrides.builtins, slot_pattern))


def expand_builtins(module: Module, overrides: Overrides, options: FrontendOptions) -> None:
    """Lower what the optimiser must not see: printf, builtins and variadic calls."""
    import_variable_aliases(module, overrides.variable_aliases)
    bind_intrinsics(module, overrides.builtins)
    gather_printf = GatherPrintf(overrides.builtins, overrides.printf_space)
    run_passes(module, gather_printf, expand.ExpandBuiltins(overrides.builtins))
    if options.fast_math:
        run_passes(module, FastMath())
    module.remove_dead_globals()
    protect_user_functions(module)
    run_passes(module, LowerVariadics())


def finalise_unit(module: Module, name: str) -> bytes:
    """Legalise an optimised module, and print it as the unit `name`."""
    linkage.lower_weak_references(module)
    legalise_module(module)
    rename_reserved_symbols(module)
    linkage.separate_overridable_symbols(module, is_fragment=is_fragment_name(name))
    module.name, module.triple = f"{NEUTRAL_NAME_PREFIX}unit:{name}", NEUTRAL_TRIPLE
    return print_and_verify(module)


def make_library_unit(
    data: bytes, name: str, symbols: SharedSymbols, options: FrontendOptions
) -> bytes:
    module = load_module(data, symbols.interposable_symbols)
    evaluate_constructors(module, symbols.overrides)
    run_passes(module, MarkKernels())
    linkage.export_inline_variables(module)
    expand_builtins(module, symbols.overrides, options)
    return finalise_unit(optimise_module(module, options.opt), name)


def is_unit(data: bytes) -> bool:
    return data.startswith(_UNIT_PREFIX)


def ensure_legalised(data: bytes) -> bytes:
    """Make any module a unit. A builder chain need not start with IRSplice."""
    if is_unit(data):
        return data
    name = "@" + hash_bytes(data)[:16]
    return make_library_unit(data, name, SharedSymbols(Overrides()), FrontendOptions(opt=0))
