"""The fragment's side of splicing: makes a unit that defines the slot."""

from dataclasses import dataclass

from irtools.diagnostics import FUNCTION, Error, Text
from irtools.ir.builder import Builder
from irtools.ir.demangling import format_symbol
from irtools.ir.mangling import get_base_name
from irtools.ir.model import Function, Instruction, Module, Parameter
from irtools.ir.types import PTR, PointerType, Type
from irtools.ir.values import Value, get_null_value
from irtools.passes import Pass
from irtools.passes.analysis.address_space_inference import (
    AddressSpaceInference,
    get_entry_specialisation,
)
from irtools.passes.analysis.signatures import format_parameter, format_signature, format_type
from irtools.passes.device import FLAT
from irtools.passes.kernels import mark_always_inline
from irtools.passes.linkage import internalise_fragment
from irtools.passes.overrides import bind_intrinsics
from irtools.passes.slots import Slot, cast_arguments, find_slots


@dataclass(frozen=True)
class Splice(Pass):
    """Define the slot as a call to the fragment's entry function, and internalise the rest.

    Requires: one definition is named like the slot or `entry`, or is the only exported one. It has
    the slot's return type, and its parameters match the slot's by type and order or by name.
    Guarantees: the module defines the slot with the host's signature, and has no kernels.
    """

    name = "splice"
    slot: Slot
    slots: str
    entry: str = ""
    slot_location: object = ""  # the slot's source location, for diagnostics

    def apply(self, module: Module) -> None:
        slot = self.slot.parse_stub()
        function = self._find_entry_function(module, slot.name)
        bind_intrinsics(module)
        bindings = _bind_parameters(function, slot, self.slot_location)
        internalise_fragment(module)
        for symbol in (function, module.symbols.get(slot.name)):
            if symbol and symbol.is_defined:
                symbol.linkage = "internal"
        for kernel in module.kernels:
            kernel.calling_convention, kernel.metadata, kernel.linkage = "", {}, "internal"
        if conflicting_symbol := module.symbols.get(slot.name):
            module.rename(conflicting_symbol, slot.name + ".fragment")
        self._specialise_other_slots(module, slot)
        mark_always_inline(function)
        builder = Builder(module)
        arguments: list[Value] = []
        for slot_parameter, parameter in zip(bindings, function.parameters, strict=True):
            if slot_parameter:
                arguments.append(_convert_value(builder, slot_parameter, parameter.type))
            else:
                arguments.append(get_null_value(parameter.type))
        builder.ret(_convert_value(builder, builder.call(function, arguments), slot.return_type))
        slot.blocks, slot.attributes = [builder.take_block()], ("convergent", "nounwind")
        module.add(slot)
        module.remove_dead_globals()

    def _find_entry_function(self, module: Module, slot_symbol: str) -> Function:
        candidates = [function for function in module.definitions if not function.is_internal]
        if strong_definitions := [f for f in candidates if f.linkage != "weak"]:
            candidates = strong_definitions
        for base_name in (get_base_name(slot_symbol), get_base_name(self.entry)):
            if matches := [f for f in module.definitions if get_base_name(f.name) == base_name]:
                candidates = matches
                break
        if len(candidates) == 1:
            return candidates[0]
        slot_name = format_symbol(slot_symbol)
        if not candidates:
            raise Error("no-entry", f"the fragment has no function to fill slot `{slot_name}`")
        names = ", ".join(f"`{format_symbol(function.name)}`" for function in candidates)
        message = f"the fragment has several functions that could fill slot `{slot_name}`: {names}"
        raise Error("no-entry", message)

    def _specialise_other_slots(self, module: Module, slot: Function) -> None:
        """Give declared slots with the parameter types of `slot` its address spaces too.

        The linker verifies that the host passes them the same address spaces.
        """
        parameter_types = _format_parameter_types(slot)
        matching_slots = {
            other_slot
            for other_slot in find_slots(module.declarations, self.slots).values()
            if _format_parameter_types(other_slot) == parameter_types
        }
        for other_slot in matching_slots:
            other_slot.parameters = [parameter.copy() for parameter in slot.parameters]
        cast_arguments(module, matching_slots)


@dataclass(frozen=True)
class CheckSlotCalls(Pass):
    """Reject a call that passes another slot a pointer that may be in the wrong address space.

    Requires: `Splice` has run, and the call graph is acyclic.
    Guarantees: the module is unchanged, and the operand of every reachable cast to a specific
    address space has an inferred address space.
    """

    name = "check-slot-calls"
    slots: str

    def applies(self, module: Module) -> bool:
        return bool(find_slots(module.declarations, self.slots))

    def apply(self, module: Module) -> None:
        inference = AddressSpaceInference(module, {})
        entries = [get_entry_specialisation(f) for f in module.definitions if f.is_exported]
        for specialisation in inference.find_reachable(entries):
            result = inference.results[specialisation]
            for cast in specialisation.function.instructions():
                is_narrowing = cast.opcode == "addrspacecast" and cast.type is not PTR
                if is_narrowing and inference.get_space(result, cast.operands[0]) == FLAT:
                    raise Error(
                        "address-space",
                        t"{FUNCTION} passes another slot a pointer that is not known to be in "
                        t"the address space of the slot's parameter",
                        function=specialisation.function.name,
                        help="pass a pointer in the address space that the host passes to the slot",
                    )


def _format_parameter_types(function: Function) -> list[str]:
    return [format_parameter(parameter) for parameter in function.parameters]


def _convert_value(builder: Builder, value: Value, target_type: Type) -> Value:
    if value.type is target_type:
        return value
    if isinstance(target_type, PointerType):
        return builder.addrspacecast(builder.addrspacecast(value, PTR), target_type)
    # The types are structs that differ only in name, so reinterpret the value through memory.
    temporary = builder.alloca(target_type)
    builder.store(value, temporary)
    return builder.load(target_type, temporary)


def _bind_parameters(
    function: Function, slot: Function, slot_location: object
) -> list[Parameter | None]:
    """Return the `slot` parameter bound to each `function` parameter, or None for an unused one."""

    def make_signature_error(reason: str, help_text: str = "") -> Error:
        slot_note: Text = f"slot      {format_signature(slot)}"
        if slot_location != "":
            slot_note = t"{slot_note}  {slot_location}"
        return Error(
            "slot-signature",
            t"{FUNCTION} does not match slot `{format_symbol(slot.name)}`: {reason}",
            notes=(slot_note, f"fragment  {format_signature(function)}"),
            help=help_text,
            function=function.name,
        )

    if format_type(function.return_type) != format_type(slot.return_type):
        raise make_signature_error("the return types differ", "use the slot's return type")
    slot_parameters = {parameter.name: parameter for parameter in slot.parameters if parameter.name}
    if _format_parameter_types(function) == _format_parameter_types(slot):
        common_names = [p.name for p in function.parameters if p.name in slot_parameters]
        if common_names != [name for name in slot_parameters if name in common_names]:
            raise make_signature_error(
                "the same parameter names appear in a different order",
                "declare the parameters in the slot's order",
            )
        return list(slot.parameters)
    users = function.build_use_map()
    bindings: list[Parameter | None] = []
    for index, parameter in enumerate(function.parameters):
        slot_parameter = slot_parameters.get(parameter.name)
        if slot_parameter and format_parameter(slot_parameter) == format_parameter(parameter):
            bindings.append(slot_parameter)
        elif all(_is_dead_store(user, users) for user in users.get(parameter, ())):
            bindings.append(None)
        elif parameter.name:
            declaration = f"{format_parameter(parameter)} {parameter.name}"
            raise make_signature_error(f"the slot has no parameter `{declaration}`")
        else:
            raise make_signature_error(f"the types differ, and parameter {index + 1} has no name")
    return bindings


def _get_store_destination(instruction: Instruction) -> Value | None:
    """Return the destination pointer of a `store` or an `llvm.memcpy` call, otherwise None."""
    if instruction.opcode == "store":
        return instruction.operands[1]
    callee = instruction.callee
    return instruction.operands[1] if callee and callee.name.startswith("llvm.memcpy") else None


def _is_dead_store(instruction: Instruction, users: dict[Value, list[Instruction]]) -> bool:
    """Return whether `instruction` only writes to an alloca that is never read, as at -O0."""
    destination = _get_store_destination(instruction)
    if not isinstance(destination, Instruction) or destination.opcode != "alloca":
        return False
    return all(
        _get_store_destination(user) is destination and user.operands.count(destination) == 1
        for user in users[destination]
    )
