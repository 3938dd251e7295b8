"""The steps from a library's modules to its neutral units, which targets share."""

from collections.abc import Sequence

from msgspec import Struct

from irtools.backends.options import FrontendOptions
from irtools.diagnostics import Error, suggest_close_match
from irtools.steps.base import Input, Step
from irtools.steps.records import SharedSymbols, SlotRecord, SlotSelection, SlotTable
from irtools.support.identifiers import get_slot_key
from irtools.support.records import decode_record, encode_record
lazy from irtools.ir.model import Module
lazy from irtools.ir.text.parser import parse_module
lazy from irtools.ir.text.printer import print_module
lazy from irtools.passes import linkage, run_passes, slots
lazy from irtools.passes.join import Join
lazy from irtools.passes.kernels import MarkKernels
lazy from irtools.passes.splice import CheckSlotCalls, Splice
lazy from irtools.passes.variable_aliases import collect_variable_aliases
lazy from irtools.steps import neutral_form
lazy from irtools.steps.optimiser import optimise_module
lazy from irtools.steps.reading import read_module


class Reduction(Struct):
    function: str
    item_size: int
    template_index: int | None


class AddReductions(Step, frozen=True):
    """Add a kernel to the host for each join function."""

    kind = "join"
    builder_name = "IRJoin"
    reductions: list[Reduction]

    def run(self, *, host: Input, templates: Sequence[Input]) -> bytes:
        module = neutral_form.load_module(host.read_bytes())
        for reduction in self.reductions:
            template_text = ""
            if reduction.template_index is not None:
                template = templates[reduction.template_index]
                with template.attribute_errors():
                    template_text = print_module(neutral_form.load_module(template.read_bytes()))
            run_passes(module, Join(reduction.function, reduction.item_size, template_text))
        return neutral_form.print_and_verify(module)


class CollectSharedSymbols(Step, frozen=True):
    """Record what the host and the libraries define that affects the other units."""

    kind = "symbols"
    builder_name = "IRSplice"

    def run(self, *, modules: Sequence[Input]) -> bytes:
        parsed_modules = []
        for module in modules:
            with module.attribute_errors():
                parsed_modules.append(read_module(module.read_bytes()))
        overrides = neutral_form.find_overridden_builtins(parsed_modules)
        interposable_symbols = tuple(linkage.find_interposable_symbols(parsed_modules))
        overrides.variable_aliases = dict(collect_variable_aliases(parsed_modules))
        return encode_record(SharedSymbols(overrides, interposable_symbols))


class PrepareHost(Step, frozen=True):
    """Optimise the host with all its slots still overridable, and write the slot table."""

    kind = "slots"
    builder_name = "IRSplice"
    slot_pattern: str
    kernels: list[str]
    is_only_unit: bool
    options: FrontendOptions

    def run(self, *, host: Input, symbols: Input) -> tuple[bytes, bytes]:
        shared = symbols.decode(decode_record, SharedSymbols)
        module = neutral_form.load_module(host.read_bytes(), shared.interposable_symbols)
        neutral_form.evaluate_constructors(module, shared.overrides, self.slot_pattern)
        run_passes(module, MarkKernels(tuple(self.kernels)))
        original_slots = slots.find_slots(module.functions, self.slot_pattern)
        optimised_ids = slots.find_optimised_slots(module, original_slots)
        if self.is_only_unit and module.kernels:
            _internalise_definitions(module)
        linkage.export_inline_variables(module)
        run_passes(module, slots.ProtectSlots(self.slot_pattern, shared.interposable_symbols))
        neutral_form.expand_builtins(module, shared.overrides, self.options)
        module = optimise_module(module, self.options.opt)
        run_passes(module, slots.SpecialiseSlots(self.slot_pattern))
        records = {}
        for id, slot in original_slots.items():
            stub = slots.make_slot_stub(module.get_function(slot.name) or slot)
            records[id] = SlotRecord(slot.name, stub, slot.is_defined, id in optimised_ids)
        table = SlotTable(records, shared.overrides)
        return neutral_form.print_and_verify(module), encode_record(table)


def _internalise_definitions(module: Module) -> None:
    """No other unit can call this module's functions, or override its variables."""
    for function in module.definitions:
        if not function.is_kernel:
            function.linkage = "internal"
    for variable in module.variables:
        if variable.linkage in linkage.OVERRIDABLE_LINKAGES:
            variable.linkage = "external" if variable.is_exported else "internal"


class NeutralUnitStep(Step, frozen=True):
    """A step that writes an optimised, legal unit for no particular target."""

    kind = "splice"
    builder_name = "IRSplice"


class FinaliseHost(NeutralUnitStep, frozen=True):
    """Replace the default bodies of the filled slots by imports."""

    slot_pattern: str
    filled_ids: list[str]

    def run(self, *, host: Input) -> bytes:
        module = parse_module(host.read_bytes().decode())
        filled_keys = tuple(map(get_slot_key, self.filled_ids))
        run_passes(module, slots.ImportSlots(self.slot_pattern, filled_keys))
        return neutral_form.finalise_unit(module, "@host")


class PrepareLibrary(NeutralUnitStep, frozen=True):
    unit_name: str
    options: FrontendOptions

    def run(self, *, library: Input, symbols: Input) -> bytes:
        shared = symbols.decode(decode_record, SharedSymbols)
        return neutral_form.make_library_unit(
            library.read_bytes(), self.unit_name, shared, self.options
        )


class SpliceFragment(NeutralUnitStep, frozen=True):
    """Make a unit that defines the fragment's slot."""

    slot_pattern: str
    entry: str
    options: FrontendOptions

    def run(self, *, fragment: Input, slot: Input) -> bytes:
        selection = slot.decode(decode_record, SlotSelection)
        if not (record := selection.record):
            raise self._make_missing_slot_error(selection)
        host_slot = slots.Slot(record.stub, record.has_default, record.is_optimised)
        with slot.attribute_errors():
            host_slot.check_not_optimised("")
        module = neutral_form.load_module(fragment.read_bytes())
        neutral_form.evaluate_constructors(module, selection.overrides)
        slot_location = slot.location._replace(symbol=record.symbol)
        run_passes(module, Splice(host_slot, self.slot_pattern, self.entry, slot_location))
        neutral_form.expand_builtins(module, selection.overrides, self.options)
        module = optimise_module(module, self.options.opt)
        run_passes(module, CheckSlotCalls(self.slot_pattern))
        return neutral_form.finalise_unit(module, selection.id)

    def _make_missing_slot_error(self, selection: SlotSelection) -> Error:
        message = f"the host has no slot `{self.slot_pattern.replace('{id}', selection.id)}`"
        if selection.available_ids:
            help_text = suggest_close_match(selection.id, selection.available_ids)
        else:
            help_text = f"no function of the host matches `{self.slot_pattern}`: set `slots`"
        return Error("no-slot", message, help=help_text)
