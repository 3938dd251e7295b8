"""Assigns every pointer one of the target's address spaces."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from irtools.diagnostics import FUNCTION, TARGET, Error, Text
from irtools.ir.builder import Builder, rewrite
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.demangling import format_symbol
from irtools.ir.model import (
    Block,
    Function,
    GlobalVariable,
    Instruction,
    Module,
    Parameter,
    get_referenced_globals,
)
from irtools.ir.types import PTR, PointerType, Type, get_address_space, get_pointer_type
from irtools.ir.values import (
    ConstantAggregate,
    ConstantExpr,
    Value,
    get_null_value,
    is_null_or_undef,
)
from irtools.passes import Pass, run_passes
from irtools.passes.analysis.address_space_inference import (
    AddressSpaceInference,
    InferenceResult,
    InferredSpace,
    Specialisation,
    get_entry_specialisation,
    get_flat_parameters,
    join_spaces,
)
from irtools.passes.analysis.signatures import SIGNATURE_ATTRIBUTE
from irtools.passes.builtins.primitives import call_primitive, get_primitive_name
from irtools.passes.device import CONSTANT, FLAT, GLOBAL, PRIVATE, SPACE_NAMES, Device
from irtools.passes.legalise.storage import make_address_constant
from irtools.passes.local_tables import move_local_address_tables
from irtools.passes.read_only import MarkReadOnlyVariables

PRIVATE_CLONE_SUFFIX = ".private"


@dataclass(frozen=True)
class LowerPointers(Pass):
    """Infer address spaces across calls, and clone a function for each specialisation.

    A pointer remains generic if its address space varies, it is stored in memory, or it crosses
    units. Constant variables go to constant memory, unless that needs a generic pointer that
    `device` cannot form. A kernel's flat parameters point to global memory.

    Requires: neutral address spaces, an acyclic call graph, and no constant expression operands.
    Guarantees: every pointer type has the target's address space numbering, and every conversion
    between address spaces is an `addrspacecast` that `device` supports.
    """

    name = "pointers"
    device: Device

    def apply(self, module: Module) -> None:
        if not self.device.has_mutable_globals:
            run_passes(module, MarkReadOnlyVariables())
        if self.device.address_spaces[GLOBAL] != self.device.address_spaces[FLAT]:
            move_local_address_tables(module)
        lowering = _PointerLowering(module, self.device, CONSTANT)
        if not self.device.can_generic_address_constant and lowering.can_constant_address_escape():
            lowering = _PointerLowering(module, self.device, GLOBAL)
        lowering.rewrite_module()
        module.remove_dead_globals()


class _OperandCast(NamedTuple):
    operand_index: int
    actual_space: InferredSpace
    required_space: InferredSpace


def _get_declared_space(value: Value) -> int:
    return get_address_space(value.type)


class _PointerLowering:
    """The analysis results for one choice of `internal_constant_space`, and their application."""

    def __init__(self, module: Module, device: Device, internal_constant_space: int) -> None:
        self.module, self.device = module, device
        external_constant_space = CONSTANT if device.can_generic_address_constant else GLOBAL
        self.variable_spaces: dict[GlobalVariable, int] = {}
        for variable in module.variables:
            if variable.address_space != FLAT:
                continue
            if not variable.is_constant:
                self.variable_spaces[variable] = GLOBAL
            elif variable.is_internal:
                self.variable_spaces[variable] = internal_constant_space
            else:
                self.variable_spaces[variable] = external_constant_space
        self.inference = AddressSpaceInference(
            module, self.variable_spaces, has_local_null=device.has_local_null
        )
        self.entry_names = {
            get_entry_specialisation(f): f.name for f in module.definitions if not f.is_internal
        }
        for entry in list(self.entry_names):
            if device.is_generic_access_slow and entry.spaces and not entry.function.is_kernel:
                private_entry = entry._replace(spaces=(PRIVATE,) * len(entry.spaces))
                self.entry_names[private_entry] = entry.function.name + PRIVATE_CLONE_SUFFIX
        self.specialisations = self.inference.find_reachable(list(self.entry_names))
        self.requirements = {s: _CastRequirements(self, s) for s in self.specialisations}

    def can_constant_address_escape(self) -> bool:
        """Return whether an initializer has an address, or a constant pointer needs a cast."""
        return any(map(get_referenced_globals, self.module.variables)) or any(
            cast.actual_space == CONSTANT and cast.required_space != CONSTANT
            for requirements in self.requirements.values()
            for casts in requirements.casts.values()
            for cast in casts
        )

    def get_target_type(self, space: InferredSpace) -> Type:
        """Return the target's pointer type for the neutral address space `space`."""
        return get_pointer_type(self.device.address_spaces[PRIVATE if space is None else space])

    def rewrite_module(self) -> None:
        # A function's first specialisation reuses its body, and the others get clones.
        first_specialisations = {
            s.function: s for s in reversed([*self.entry_names, *self.specialisations])
        }
        functions: dict[Specialisation, Function] = {}
        for specialisation in self.specialisations:
            function = specialisation.function
            if first_specialisations[function] != specialisation:
                suffix = ".".join(SPACE_NAMES[space] for space in specialisation.spaces) or "inner"
                clone_name = self.entry_names.get(specialisation, f"{function.name}.{suffix}")
                function = self.module.add(function.clone(clone_name))
                function.linkage = "external" if specialisation in self.entry_names else "internal"
            functions[specialisation] = function
        # Map each clone's instructions to the original instructions before any body changes.
        original_instructions = {
            specialisation: dict(
                zip(function.instructions(), specialisation.function.instructions(), strict=True)
            )
            for specialisation, function in functions.items()
        }
        self.retype_variables()
        for declaration in self.module.declarations:
            self.retype_signature(None, declaration)
        for specialisation, function in functions.items():
            self.retype_signature(specialisation, function)
        for specialisation in functions:
            self.lower_body(specialisation, original_instructions[specialisation], functions)

    def retype_variables(self) -> None:
        """Move the variables to their address spaces, and update the addresses in initializers."""
        variables = self.module.variables
        address_initializers = {v: v.initializer for v in variables if get_referenced_globals(v)}
        declared_spaces = {v: v.address_space for v in variables}
        assigned_spaces = declared_spaces | self.variable_spaces
        for variable, space in assigned_spaces.items():
            variable.type = self.get_target_type(space)
        for variable, initializer in address_initializers.items():
            assert isinstance(initializer, ConstantAggregate)
            subject = f"the initializer of `{format_symbol(variable.name)}`"
            elements = list(initializer.elements)
            for index, element in enumerate(elements):
                if isinstance(element, ConstantExpr) and (address := get_base_and_offset(element)):
                    assert isinstance(address.symbol, GlobalVariable)
                    pointer = element.operands[0]
                    if pointer is address.symbol:
                        required_space = declared_spaces[address.symbol]
                    else:
                        required_space = _get_declared_space(pointer)
                    self.check_cast(assigned_spaces[address.symbol], required_space, subject)
                    elements[index] = make_address_constant(
                        address.symbol, address.offset, self.get_target_type(required_space)
                    )
            variable.initializer = ConstantAggregate(initializer.type, elements)

    def retype_signature(self, specialisation: Specialisation | None, function: Function) -> None:
        inferred_spaces: dict[Parameter, int] = {}
        if specialisation:
            flat_parameters = get_flat_parameters(function)
            inferred_spaces = dict(zip(flat_parameters, specialisation.spaces, strict=True))
        for parameter in function.parameters:
            if isinstance(parameter.type, PointerType):
                space = inferred_spaces.get(parameter, parameter.type.address_space)
                parameter.type = self.get_target_type(space)
                if function.is_kernel:
                    parameter.attributes += (f'"irtools-space"="{SPACE_NAMES[space]}"',)
        if isinstance(function.return_type, PointerType):
            return_space: InferredSpace = function.return_type.address_space
            if specialisation and function.return_type is PTR:
                return_space = self.inference.results[specialisation].return_space
            function.return_type = self.get_target_type(return_space)

    def check_cast(self, actual_space: int, required_space: int, subject: Text) -> None:
        """Reject a cast that the target does not support. `subject` starts the error message."""
        if self.get_target_type(actual_space) is self.get_target_type(required_space):
            return
        spaces = (actual_space, required_space)
        if CONSTANT in spaces and not self.device.can_generic_address_constant:
            help_text = (
                "use a global pointer: constant memory has no generic address on this target"
            )
        elif FLAT not in spaces:
            help_text = "pass a pointer in the declared address space, or declare no address space"
        elif required_space == PRIVATE:
            help_text = "pass a private pointer to a slot that the host calls with private pointers"
        else:
            return
        raise Error(
            "address-space",
            t"{subject} uses a {SPACE_NAMES[actual_space]} pointer as a "
            t"{SPACE_NAMES[required_space]} pointer, which is not supported on {TARGET}",
            help=help_text,
        )

    def cast_pointer(
        self,
        builder: Builder,
        pointer: Value,
        actual_space: InferredSpace,
        required_space: InferredSpace,
    ) -> Value:
        required_type = self.get_target_type(required_space)
        if actual_space is None or required_space is None:
            return get_null_value(required_type)
        if self.get_target_type(actual_space) is required_type:
            return pointer
        self.check_cast(actual_space, required_space, t"{FUNCTION}")
        return builder.emit("addrspacecast", required_type, [pointer])

    def lower_body(
        self,
        specialisation: Specialisation,
        original_instructions: dict[Instruction, Instruction],
        functions: dict[Specialisation, Function],
    ) -> None:
        function = functions[specialisation]
        requirements = self.requirements[specialisation]
        callees = self.inference.results[specialisation].callees
        phi_casts: list[tuple[Instruction, _OperandCast]] = []

        def lower_instruction(instruction: Instruction, builder: Builder) -> Value | None:
            original, operands = original_instructions[instruction], instruction.operands
            if original in requirements.result_spaces:
                instruction.type = self.get_target_type(requirements.result_spaces[original])
            for cast in requirements.casts.get(original, ()):
                if instruction.opcode == "phi":
                    phi_casts.append((instruction, cast))
                else:
                    index, actual_space, required_space = cast
                    operands[index] = self.cast_pointer(
                        builder, operands[index], actual_space, required_space
                    )
            if instruction.opcode == "addrspacecast":
                return operands[0]
            callee = instruction.callee
            if callee is None:
                return None
            if primitive_name := get_primitive_name(callee):
                if any(isinstance(argument.type, PointerType) for argument in operands[1:]):
                    return call_primitive(builder, primitive_name, instruction.type, operands[1:])
                return None
            if original in callees:
                operands[0] = specialised_callee = functions[callees[original]]
                if original in requirements.callee_return_spaces:
                    return self.cast_pointer(
                        builder,
                        builder.call(specialised_callee, operands[1:]),
                        requirements.callee_return_spaces[original],
                        requirements.result_spaces[original],
                    )
            elif original in requirements.private_clone_calls:
                clone_name = callee.name + PRIVATE_CLONE_SUFFIX
                argument_types = [argument.type for argument in operands[1:]]
                operands[0] = self.module.declare_function(
                    clone_name, callee.return_type, argument_types, callee.attributes
                )
            return None

        rewrite(self.module, function, lower_instruction)
        try:
            self.insert_phi_casts(phi_casts)
        except Error as error:
            raise error.add_context(function=function.name) from None

    def insert_phi_casts(self, phi_casts: list[tuple[Instruction, _OperandCast]]) -> None:
        """Cast each incoming value at the end of its predecessor, once per phi and predecessor."""
        builder = Builder(self.module)
        cast_values: dict[tuple[Instruction, Block], Value] = {}
        for phi, (index, actual_space, required_space) in phi_casts:
            predecessor = phi.operands[index + 1]
            assert isinstance(predecessor, Block)
            if (phi, predecessor) not in cast_values:
                cast_values[phi, predecessor] = self.cast_pointer(
                    builder, phi.operands[index], actual_space, required_space
                )
                predecessor.instructions[-1:-1] = builder.take_block().instructions
            phi.operands[index] = cast_values[phi, predecessor]


class _CastRequirements:
    """One specialisation's address space for each pointer result, and its operand casts."""

    def __init__(self, lowering: _PointerLowering, specialisation: Specialisation) -> None:
        self.inference, self.device = lowering.inference, lowering.device
        self.function = specialisation.function
        self.inference_result: InferenceResult = self.inference.results[specialisation]
        self.result_spaces: dict[Instruction, InferredSpace] = {}
        self.casts: dict[Instruction, list[_OperandCast]] = {}
        self.private_clone_calls: set[Instruction] = set()
        # Has only the calls whose callee returns a narrower space than was inferred for the call.
        self.callee_return_spaces: dict[Instruction, InferredSpace] = {}
        for instruction in self.function.instructions():
            if isinstance(instruction.type, PointerType):
                self.result_spaces[instruction] = self.get_space(instruction)
            pointer_indices = [
                index
                for index, operand in enumerate(instruction.operands)
                if isinstance(operand.type, PointerType)
                and (index > 0 or instruction.opcode != "call")
            ]
            self.analyse_call(instruction, pointer_indices)
            for index in pointer_indices:
                operand = instruction.operands[index]
                actual_space = self.get_space(operand)
                required_space = self.get_required_space(instruction, index, actual_space)
                if actual_space != required_space or is_null_or_undef(operand):
                    cast = _OperandCast(index, actual_space, required_space)
                    self.casts.setdefault(instruction, []).append(cast)

    def get_space(self, pointer: Value) -> InferredSpace:
        if is_null_or_undef(pointer):
            return None
        if pointer.type is PTR:
            return self.inference.get_space(self.inference_result, pointer)
        return _get_declared_space(pointer)

    def analyse_call(self, instruction: Instruction, pointer_indices: list[int]) -> None:
        callee, callees = instruction.callee, self.inference_result.callees
        if instruction in callees:
            return_space = self.inference.results[callees[instruction]].return_space
            if instruction.type is PTR and return_space != self.get_space(instruction):
                self.callee_return_spaces[instruction] = return_space
        elif (
            callee
            and self.device.is_generic_access_slow
            and callee.get_attribute(SIGNATURE_ATTRIBUTE)
        ):
            pointers = [instruction.operands[index] for index in pointer_indices]
            flat_pointers = [pointer for pointer in pointers if pointer.type is PTR]
            if flat_pointers and all(self.get_space(p) in (PRIVATE, None) for p in flat_pointers):
                self.private_clone_calls.add(instruction)

    def get_required_space(
        self, instruction: Instruction, operand_index: int, actual_space: InferredSpace
    ) -> InferredSpace:
        opcode, operands = instruction.opcode, instruction.operands
        declared_space = _get_declared_space(operands[operand_index])
        if opcode in ("phi", "select", "addrspacecast", "getelementptr", "freeze"):
            return self.get_space(instruction)
        if declared_space != FLAT:
            return declared_space
        if opcode == "ret":
            return self.inference_result.return_space
        if opcode == "icmp":
            return join_spaces(self.get_space(operands[0]), self.get_space(operands[1]))
        if instruction in self.private_clone_calls:
            return PRIVATE
        if opcode == "load" or (opcode == "store" and operand_index == 1):
            return actual_space
        if instruction in self.inference_result.callees or get_primitive_name(instruction.callee):
            return actual_space
        if opcode == "ptrtoint" and self.is_only_subtracted(instruction):
            return actual_space
        return FLAT

    @cached_property
    def users(self) -> dict[Value, list[Instruction]]:
        return self.function.build_use_map()

    def is_only_subtracted(self, ptrtoint: Instruction) -> bool:
        """Return whether `ptrtoint` is used only in differences of pointers in one address space.

        Such a difference needs no generic address.
        """
        space, worklist = self.get_space(ptrtoint.operands[0]), [ptrtoint]
        for instruction in worklist:  # the loop appends to `worklist`
            if (
                instruction.opcode != "ptrtoint"
                or instruction.operands[0].type is not PTR
                or self.get_space(instruction.operands[0]) != space
            ):
                return False
            for user in self.users.get(instruction, ()):
                operands = [o for o in user.operands if isinstance(o, Instruction)]
                if user.opcode != "sub" or len(operands) < 2:
                    return False
                worklist += [operand for operand in operands if operand not in worklist]
        return True
