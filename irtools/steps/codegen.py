"""The steps that lower and compile units for one target."""

import re
from collections.abc import Sequence
from typing import ClassVar

from irtools.backends import create_backend
from irtools.backends.options import TargetOptions
from irtools.backends.unit import Unit, UnitHeader
from irtools.diagnostics import TARGET, Error
from irtools.steps.base import Input, Step, Unsigned
from irtools.support.hashing import hash_bytes
from irtools.support.records import decode_record
lazy from irtools.backends.emit import build_unit, emit_unit
lazy from irtools.backends.link import check_symbols
lazy from irtools.backends.selection import select_units
lazy from irtools.ir.model import Module
lazy from irtools.ir.text.parser import parse_module
lazy from irtools.ir.text.printer import print_module
lazy from irtools.ir.types import DOUBLE
lazy from irtools.passes import run_passes
lazy from irtools.passes.doubles import RemoveDoubles
lazy from irtools.passes.legalise.type_lowering import collect_types
lazy from irtools.passes.pointers import LowerPointers as LowerPointersPass
lazy from irtools.passes.printf.fix import FixPrintf
lazy from irtools.passes.user_pass import run_user_pass
lazy from irtools.steps import neutral_form
lazy from irtools.steps.optimiser import optimise_module
lazy from irtools.steps.user_modules import ModuleSource, import_from_sources
lazy from irtools.toolchain import llvm

_OVERRIDABLE_DEFINITION = re.compile(rb"(?:define|=) (?:weak|common|linkonce)")


class UnitStep(Step, frozen=True):
    """A step of `UNIT_PIPELINE`, which transforms one unit for one target."""

    output_suffix: ClassVar[str] = ".ll"
    options: TargetOptions

    def run(self, *, unit: Input) -> bytes:
        raise NotImplementedError


class LowerPrintf(UnitStep, frozen=True):
    """Lower printf to the target's ABI, and remove doubles if the target has none."""

    kind = "printf"
    builder_name = "IRFixPrintf"

    def run(self, *, unit: Input) -> bytes:
        data = neutral_form.ensure_legalised(unit.read_bytes())
        module, device = parse_module(data.decode()), create_backend(self.options).get_device()
        if run_passes(module, RemoveDoubles(device), FixPrintf(device)):
            return neutral_form.print_and_verify(module)
        return data


def _has_user_doubles(module: Module) -> bool:
    """The only doubles that LowerPrintf leaves are arguments of the C library's printf."""
    printf = module.get_function("printf")
    if printf and printf.is_variadic:
        return False
    return any(DOUBLE in collect_types(function) for function in module.functions)


class LowerPointers(UnitStep, frozen=True):
    kind = "pointers"
    builder_name = "IRLowerPointers"

    def run(self, *, unit: Input) -> bytes:
        backend = create_backend(self.options)
        module = parse_module(neutral_form.ensure_legalised(unit.read_bytes()).decode())
        help_text = "run IRLowerPointers once, as the last builder before IREmit"
        neutral_form.check_pointers_not_lowered(module, help_text)
        device = backend.get_device()
        if device.fp64 is not True and _has_user_doubles(module):
            run_passes(module, RemoveDoubles(device))  # a builder chain may omit IRFixPrintf
        run_passes(module, LowerPointersPass(device))
        module.triple, module.data_layout = backend.get_target_machine().triple, ""
        return neutral_form.print_and_verify(module)


class EmitUnit(UnitStep, frozen=True):
    kind = "emit"
    builder_name = "IREmit"
    output_suffix = ".unit"

    def run(self, *, unit: Input) -> bytes:
        backend, data = create_backend(self.options), unit.read_bytes()
        module = parse_module(data.decode()) if neutral_form.is_unit(data) else Module()
        if module.data_layout or module.triple != backend.get_target_machine().triple:
            message = t"the module's pointers have not been lowered for {TARGET}"
            raise Error(
                "unsupported", message, help="run IRLowerPointers first, for the same target"
            )
        return emit_unit(module, backend, hash_bytes(data)).to_bytes()


class RunUserPass(Step, frozen=True):
    """Run a pass from a user's file, and legalise its result."""

    kind = "pass"
    builder_name = "IRPass"
    name: str
    options: TargetOptions
    module_names: list[str]  # the path of each of `modules`, relative to its import root
    module_paths: Unsigned[list[str]]
    package_digests: dict[str, str]  # of the installed packages that the pass imports

    def run(self, *, unit: Input, pass_file: Input, modules: Sequence[Input]) -> bytes:
        module, device = (
            parse_module(unit.read_bytes().decode()),
            create_backend(self.options).get_device(),
        )
        sources = {
            name: ModuleSource(path, source.read_bytes())
            for name, path, source in zip(
                self.module_names, self.module_paths.value, modules, strict=True
            )
        }
        with import_from_sources(sources, self.package_digests, pass_file.location):
            has_run = run_user_pass(
                pass_file.read_bytes(), pass_file.location, self.name, module, device
            )
        if not has_run:
            return unit.read_bytes()
        try:
            llvm.verify_ir(print_module(module))
        except RuntimeError as error:
            message, notes = (
                f"the pass `{self.name}` produced invalid IR",
                str(error).splitlines()[:5],
            )
            raise Error("pass", message, file=pass_file.location, notes=notes) from None
        return neutral_form.finalise_unit(module, module.name.partition("unit:")[2])


class EmitSupportUnit(Step, frozen=True):
    """Compile the unit that defines what the other units require of the back end."""

    kind = "support"
    builder_name = "IRLink"
    options: TargetOptions
    library_name: str

    def run(self, *, required_symbols: Input, runtime_inputs: Sequence[Input] = ()) -> bytes:
        symbols = required_symbols.decode(decode_record, list[str])
        contents = [runtime_input.read_bytes() for runtime_input in runtime_inputs]
        unit = create_backend(self.options).emit_support_unit(symbols, self.library_name, contents)
        unit.header.backend = self.options.backend
        return unit.to_bytes()


def _link_modules(texts: Sequence[bytes]) -> str:
    """Link the units' IR, with the definitions that a link of their machine code would select."""

    def print_part(part: Module, header: UnitHeader) -> Unit:
        return Unit(header, print_module(part).encode())

    units = select_units([build_unit(parse_module(text.decode()), print_part) for text in texts])
    check_symbols(units)
    selected_texts = []
    for unit in units:
        text = unit.code.decode()
        if aliases := unit.header.aliases:
            module = parse_module(text)
            for variable in module.variables:
                variable.name = aliases.get(variable.name, variable.name)
            text = print_module(module)
        selected_texts.append(text)
    return llvm.link_ir(selected_texts)


class CombineModules(Step, frozen=True):
    """Link the units' lowered IR, for `emit: [ll]`."""

    kind = "combine"
    builder_name = "IRLink"
    is_cacheable = False

    def run(self, *, modules: Sequence[Input]) -> bytes:
        texts = [module.read_bytes() for module in modules]
        if any(map(_OVERRIDABLE_DEFINITION.search, texts)):
            linked_text = _link_modules(texts)
        else:
            linked_text = llvm.link_ir([text.decode() for text in texts])
        return linked_text.partition("\n")[2].encode()  # without the ModuleID comment


class LinkWholeProgram(Step, frozen=True):
    """Link all neutral units into one, and optimise across their boundaries."""

    kind = "program"
    builder_name = "IRLink"
    opt: int

    def run(self, *, units: Sequence[Input]) -> bytes:
        module = parse_module(_link_modules([unit.read_bytes() for unit in units]))
        if kernels := set(module.kernels):
            for symbol in module.symbols.values():
                if symbol.is_defined and symbol not in kernels:
                    symbol.linkage = "internal"
        return neutral_form.finalise_unit(optimise_module(module, self.opt), "@program")
