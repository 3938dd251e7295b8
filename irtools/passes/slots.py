"""The host's side of splicing: finds the slots, records them, and turns filled ones into imports."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.builder import Builder, RewriteRule, replace_parameter, rewrite_calls
from irtools.ir.cfg import get_callees, traverse_postorder
from irtools.ir.demangling import format_symbol
from irtools.ir.mangling import get_base_name
from irtools.ir.model import Function, Instruction, Module, Parameter
from irtools.ir.retype import to_literal_type
from irtools.ir.text.parser import parse_module
from irtools.ir.text.printer import print_module
from irtools.ir.types import PTR, VOID, get_pointer_type
from irtools.ir.values import Value
from irtools.passes import Pass
from irtools.passes.analysis.address_space_inference import (
    AddressSpaceInference,
    InferredSpace,
    get_entry_specialisation,
    join_spaces,
)
from irtools.passes.analysis.signatures import get_abi_attributes
from irtools.passes.builtins.primitives import PRIMITIVE_PREFIX
from irtools.passes.device import FLAT, GLOBAL
from irtools.passes.normalise import OPTIMISED_ATTRIBUTE
from irtools.support.identifiers import get_slot_key

_OVERRIDABLE_ATTRIBUTE = '"irtools-overridable"'  # marks a slot that the user declared weak


class Slot(NamedTuple):
    """The properties of the host that a fragment's unit depends on."""

    stub: str  # the slot as IR, with the address spaces that the host passes
    has_default: bool
    is_optimised: bool  # whether an optimiser may have relied on the default body

    def parse_stub(self) -> Function:
        return parse_module(self.stub).functions[0]

    def check_not_optimised(self, host: str) -> None:
        if self.is_optimised:
            message = (
                t"the host was optimised with the default body of slot {FUNCTION}, "
                t"so a fragment might have no effect"
            )
            raise Error("optimised-host", message, file=host, function=self.parse_stub().name)


def get_slot_id(symbol: str, pattern: str) -> str | None:
    prefix, placeholder, suffix = pattern.partition("{id}")
    match = re.fullmatch(f"{re.escape(prefix)}(.+){re.escape(suffix)}", get_base_name(symbol))
    return get_slot_key(match[1]) if match and placeholder else None


def find_slots(functions: Iterable[Function], pattern: str) -> dict[str, Function]:
    slots: dict[str, Function] = {}
    for function in functions:
        if function.is_kernel or function.name.startswith(("llvm.", PRIMITIVE_PREFIX)):
            continue
        slot_id = get_slot_id(function.name, pattern)
        if slot_id is not None and slots.setdefault(slot_id, function) is not function:
            message = (
                f"`{format_symbol(slots[slot_id].name)}` and `{format_symbol(function.name)}` "
                f"are both slot `{slot_id}`"
            )
            raise Error("ambiguous-slot", message, search_pattern=function.ref)
    return slots


def make_slot_stub(slot: Function) -> str:
    parameters = [Parameter(to_literal_type(p.type), p.name) for p in slot.parameters]
    for stub_parameter, slot_parameter in zip(parameters, slot.parameters, strict=True):
        stub_parameter.attributes = get_abi_attributes(slot_parameter)
    module = Module()
    builder = Builder(module)
    builder.emit("unreachable", VOID, ())
    stub = module.add(Function(slot.name, to_literal_type(slot.return_type), parameters))
    stub.blocks = [builder.take_block()]
    return print_module(module)


def find_optimised_slots(module: Module, slots: dict[str, Function]) -> set[str]:
    """Return the ids of the slots whose default bodies an optimiser may have relied on."""
    if set(module.definitions) <= set(slots.values()):
        return set()
    return {slot_id for slot_id, slot in slots.items() if OPTIMISED_ATTRIBUTE in slot.attributes}


@dataclass(frozen=True)
class ProtectSlots(Pass):
    """Make the slots weak, so that the optimiser infers nothing from their default bodies.

    Requires: kernels are marked, and no two functions have the same slot id.
    Guarantees: slot definitions are weak, and slots have no inferred attributes. If there is a
    kernel, every other transitive caller of a slot is internal, unless it is in `contested`.
    """

    name = "protect-slots"
    slots: str
    contested: tuple[str, ...] = ()  # the weak symbols that a library may also define

    def apply(self, module: Module) -> None:
        slots = set(find_slots(module.functions, self.slots).values())
        for slot in slots:
            slot.attributes = ("convergent", "nounwind")
            if slot.linkage == "weak" and slot.name in self.contested:
                slot.attributes += (_OVERRIDABLE_ATTRIBUTE,)
            if slot.is_defined:
                slot.linkage = "weak"
            for parameter in slot.parameters:
                parameter.attributes, parameter.align = get_abi_attributes(parameter), 0
        if not module.kernels:
            return
        # A fragment that called one of the slots' callers would be recursive. Internalising them
        # lets the inference determine which address spaces reach the slots.
        callers = set(slots)
        for function in traverse_postorder(module.definitions, get_callees):
            if function not in slots and not callers.isdisjoint(get_callees(function)):
                callers.add(function)
                if not function.is_kernel and function.name not in self.contested:
                    function.linkage = "internal"


@dataclass(frozen=True)
class SpecialiseSlots(Pass):
    """Give a slot's flat parameter the address space that the host passes, if that is unique.

    Requires: `ProtectSlots` has run, and the call graph is acyclic.
    Guarantees: every call to a slot passes the address spaces that the slot's parameters declare.
    """

    name = "specialise-slots"
    slots: str

    def applies(self, module: Module) -> bool:
        return bool(module.kernels)

    def apply(self, module: Module) -> None:
        slots = dict.fromkeys(find_slots(module.functions, self.slots).values())
        variable_spaces = {
            v: GLOBAL for v in module.variables if v.address_space == FLAT and not v.is_constant
        }
        inference = AddressSpaceInference(module, variable_spaces)
        entries = [
            get_entry_specialisation(f)
            for f in module.definitions
            if not f.is_internal and f not in slots
        ]
        argument_spaces: dict[Parameter, InferredSpace] = {}
        for specialisation in inference.find_reachable(entries):
            result = inference.results[specialisation]
            for call in specialisation.function.instructions():
                if (callee := call.callee) and callee in slots:
                    for parameter, argument in zip(callee.parameters, call.arguments, strict=True):
                        if parameter.type is PTR:
                            space = inference.get_space(result, argument)
                            previous_space = argument_spaces.get(parameter)
                            argument_spaces[parameter] = join_spaces(previous_space, space)
        for slot in slots:
            for index, parameter in enumerate(slot.parameters):
                if space := argument_spaces.get(parameter):
                    replacement = parameter.copy(get_pointer_type(space))
                    replace_parameter(module, slot, index, replacement, _cast_to_flat)
        cast_arguments(module, set(slots))


def _cast_to_flat(builder: Builder, parameter: Parameter) -> Value:
    return builder.addrspacecast(parameter, PTR)


def cast_arguments(module: Module, functions: set[Function]) -> None:
    """Cast the arguments of each call to `functions` to the parameters' address spaces."""

    def rewrite_call(call: Instruction, builder: Builder) -> Value:
        assert call.callee
        arguments = []
        for argument, parameter in zip(call.arguments, call.callee.parameters, strict=True):
            if argument.type is not parameter.type:
                argument = builder.addrspacecast(argument, parameter.type)
            arguments.append(argument)
        return builder.call(call.callee, arguments)

    rules: dict[Function, RewriteRule] = dict.fromkeys(functions, rewrite_call)
    rewrite_calls(module, rules.get)


@dataclass(frozen=True)
class ImportSlots(Pass):
    """Remove the default bodies of the slots whose ids are in `filled`.

    Requires: every slot is in `filled`, has a default body, or is `extern_weak`.
    Guarantees: filled slots are declarations. Slots are external, except for `extern_weak` slots
    and for weak defaults that a library may override.
    """

    name = "import-slots"
    slots: str
    filled: tuple[str, ...]

    def apply(self, module: Module) -> None:
        filled_ids = set(self.filled)
        for slot_id, slot in find_slots(module.functions, self.slots).items():
            if slot.linkage == "extern_weak":
                continue  # an optional slot
            if slot_id in filled_ids:
                slot.drop_body()
            elif not slot.is_defined:
                message = (
                    f"slot `{format_symbol(slot.name)}` is only declared, and no fragment fills it"
                )
                raise Error("empty-slot", message, search_pattern=slot.ref)
            is_overridable = slot.is_defined and _OVERRIDABLE_ATTRIBUTE in slot.attributes
            slot.linkage = "weak" if is_overridable else "external"
        module.remove_dead_globals()
