"""Reads one module of a host: its slots, and the symbols that a fragment may reference."""

import re
from typing import NamedTuple

from irtools import passes
from irtools.diagnostics import Error
from irtools.inplace import aliases
from irtools.inplace.regions import SYMBOL_PREFIX
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, GlobalVariable, Module
from irtools.ir.text import function_scanner
from irtools.ir.text.function_scanner import FunctionSpan
from irtools.ir.types import PointerType, get_pointer_type
from irtools.passes import slots
from irtools.passes.device import FLAT, PRIVATE, SPIR_SPACES
from irtools.passes.host_definitions import describe_definitions
from irtools.passes.normalise import Normalise
from irtools.passes.printf.gather import is_printf
lazy from irtools.steps import reading
lazy from irtools.steps.neutral_form import find_overridden_builtins
lazy from irtools.toolchain import llvm

_SPACES_BY_SPIR_NUMBER = {number: space for space, number in SPIR_SPACES.items()}
_FIRST_OPAQUE_POINTER_VERSION = 15


class HostFormat(NamedTuple):
    architecture: str  # spir, nvptx or cpu
    is_sycl: bool
    has_typed_pointers: bool


class HostSymbol(NamedTuple):
    """A function or variable of the host, with its types as they appear in the host's text."""

    stub: str  # empty for a variable
    address_space: int
    type_text: str  # a function's return type, or a variable's value type
    parameter_types: tuple[str, ...]
    is_variadic: bool = False


class HostSlot(NamedTuple):
    symbol: str
    record: slots.Slot


class Section(NamedTuple):
    host_format: HostFormat
    slots: dict[str, HostSlot]  # by slot id
    symbols: dict[str, HostSymbol]
    printf_symbol: str
    overridden_builtins: tuple[str, ...]
    host_definitions: dict[str, str]
    reserved_names: tuple[str, ...]  # generated symbols whose region markers were removed

    def select_slot(self, slot_id: str) -> Section:
        return self._replace(slots={slot_id: self.slots[slot_id]})


def _detect_typed_pointers(text: str) -> bool:
    """Decide by the pointer types in `text` or, if it has none, by the version of clang."""
    has_typed_pointers = function_scanner.has_typed_pointers(text)
    if has_typed_pointers is not None:
        return has_typed_pointers
    match = re.search(r'!"[^"]*clang version (\d+)', text)
    return match is not None and int(match[1]) < _FIRST_OPAQUE_POINTER_VERSION


def _restore_private_pointers(module: Module, signature_spaces: dict[str, list[int]]) -> None:
    """Retype SPIR's private pointers, which normalisation made flat, to match the host's text."""
    for function in module.functions:
        *parameter_spaces, return_space = signature_spaces[function.name]
        for parameter, space in zip(function.parameters, parameter_spaces, strict=True):
            if space == 0:
                parameter.type = get_pointer_type(PRIVATE)
        if return_space == 0:
            function.return_type = get_pointer_type(PRIVATE)


def _get_signature_spaces(function: Function) -> list[int]:
    """Return the address space of each parameter, then of the result, or -1 for a non-pointer."""
    types = (*function.signature.parameters, function.return_type)
    return [type.address_space if isinstance(type, PointerType) else -1 for type in types]


def read_section(text: str, section_name: str, slot_pattern: str) -> Section:
    slot_aliases = [
        alias.span
        for alias in aliases.find_function_aliases(text)
        if slots.get_slot_id(alias.span.name, slot_pattern) is not None
    ]
    text = aliases.replace_with_stubs(text, slot_aliases)
    module = reading.read_module(text.encode(errors="surrogateescape"))
    overridden_builtins = find_overridden_builtins([module]).builtins
    host_definitions = describe_definitions(module)
    architecture = next(
        (name for name in ("spir", "nvptx") if module.triple.startswith(name)), "cpu"
    )
    signature_spaces = {
        function.name: _get_signature_spaces(function) for function in module.functions
    }
    variable_spaces = {variable.name: variable.address_space for variable in module.variables}
    passes.run_passes(module, Normalise(check=False))
    module.symbols = {
        name: symbol
        for name, symbol in module.symbols.items()
        if name in signature_spaces or name in variable_spaces
    }
    if architecture == "spir":
        _restore_private_pointers(module, signature_spaces)
    slot_functions = slots.find_slots(module.functions, slot_pattern)
    optimised_slot_ids = slots.find_optimised_slots(module, slot_functions)
    spans: dict[str, FunctionSpan] = {
        span.name: span for span in function_scanner.scan_functions(text)
    }
    symbols = {}
    for name, type_text in function_scanner.scan_variable_types(text).items():
        if isinstance(module.symbols.get(name), GlobalVariable):
            space = variable_spaces[name]
            if architecture == "spir":
                space = _SPACES_BY_SPIR_NUMBER.get(space, FLAT)
            symbols[name] = HostSymbol("", space, type_text, ())
    for function in module.functions:
        if span := spans.get(function.name):
            types = tuple(span.parameter_types)
            symbols[function.name] = HostSymbol(
                slots.make_slot_stub(function), 0, span.return_type, types, function.is_variadic
            )
    host_slots = {}
    for slot_id, function in slot_functions.items():
        if function.name not in spans:
            message = (
                f"slot `{format_symbol(function.name)}` is not a `define`, `declare` or alias "
                "that starts a line"
            )
            raise Error("unsupported", message, help="reformat the host with `opt -S`")
        record = slots.Slot(
            symbols[function.name].stub, function.is_defined, slot_id in optimised_slot_ids
        )
        host_slots[slot_id] = HostSlot(function.name, record)
    references = function_scanner.find_references(text) if SYMBOL_PREFIX in text else set()
    return Section(
        HostFormat(architecture, section_name.startswith("sycl"), _detect_typed_pointers(text)),
        host_slots,
        symbols,
        next((f.name for f in module.functions if is_printf(f) and f.is_variadic), "printf"),
        overridden_builtins,
        host_definitions,
        tuple(sorted(name for name in references if name.startswith(SYMBOL_PREFIX))),
    )


def verify_section(text: str) -> None:
    llvm.verify_ir(reading.decode_ir_text(text.encode(errors="surrogateescape")))
