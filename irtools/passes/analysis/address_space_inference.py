"""Infers the address spaces of flat pointers, for each specialisation of a function."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from irtools.ir.cfg import traverse_postorder
from irtools.ir.model import Function, GlobalVariable, Instruction, Module, Parameter
from irtools.ir.types import PTR, PointerType
from irtools.ir.values import Value, is_null_or_undef
from irtools.passes.device import FLAT, GLOBAL, LOCAL, PRIVATE

InferredSpace = int | None  # None is the lattice's bottom: only null or undef so far


class Specialisation(NamedTuple):
    """A function and the address spaces of its flat parameters."""

    function: Function
    spaces: tuple[int, ...]
    is_external: bool = False  # called from another unit, which expects a generic result


@dataclass
class InferenceResult:
    spaces: dict[Value, InferredSpace] = field(default_factory=dict)
    callees: dict[Instruction, Specialisation] = field(default_factory=dict)
    return_space: InferredSpace = None


def join_spaces(left: InferredSpace, right: InferredSpace) -> InferredSpace:
    """Return the least upper bound of `left` and `right`. `FLAT` is the lattice's top."""
    if left is None:
        return right
    if right is None or left == right:
        return left
    return FLAT


def get_flat_parameters(function: Function) -> list[Parameter]:
    return [parameter for parameter in function.parameters if parameter.type is PTR]


def get_entry_specialisation(function: Function) -> Specialisation:
    """Return the specialisation that external callers of a kernel or exported function use."""
    argument_space = GLOBAL if function.is_kernel else FLAT
    spaces = tuple(
        PRIVATE if p.pointee_attribute else argument_space for p in get_flat_parameters(function)
    )
    return Specialisation(function, spaces, function.return_type is PTR)


class AddressSpaceInference:
    """A context-sensitive dataflow analysis. The module's call graph must be acyclic."""

    def __init__(
        self,
        module: Module,
        variable_spaces: dict[GlobalVariable, int],
        *,
        has_local_null: bool = True,
    ) -> None:
        self.module = module
        self.variable_spaces = (
            variable_spaces  # a flat variable that is absent here remains generic
        )
        self.has_local_null = has_local_null
        self.results: dict[Specialisation, InferenceResult] = {}

    def get_space(self, result: InferenceResult, pointer: Value) -> InferredSpace:
        if pointer.type is not PTR:
            assert isinstance(pointer.type, PointerType)
            space = pointer.type.address_space
            return FLAT if space == LOCAL and not self.has_local_null else space
        if isinstance(pointer, GlobalVariable):
            return self.variable_spaces.get(pointer, FLAT)
        return result.spaces.get(pointer)

    def find_reachable(self, entries: list[Specialisation]) -> list[Specialisation]:
        return traverse_postorder(
            entries, lambda specialisation: self.analyse_function(specialisation).callees.values()
        )

    def analyse_function(self, specialisation: Specialisation) -> InferenceResult:
        if specialisation in self.results:
            return self.results[specialisation]
        function = specialisation.function
        result = self.results[specialisation] = InferenceResult(
            dict(zip(get_flat_parameters(function), specialisation.spaces, strict=True))
        )
        pointer_instructions = [
            i for i in function.instructions() if i.type is PTR or i.opcode in ("call", "ret")
        ]
        users: dict[Value, list[Instruction]] = {}
        for instruction in pointer_instructions:
            for operand in instruction.operands:
                if operand.type is PTR:
                    users.setdefault(operand, []).append(instruction)
        worklist, queued = deque(pointer_instructions), set(pointer_instructions)
        while worklist:
            instruction = worklist.popleft()
            queued.discard(instruction)
            previous_space = result.spaces.get(instruction)
            space = join_spaces(previous_space, self._apply_transfer_function(result, instruction))
            if instruction.type is PTR and space != previous_space:
                result.spaces[instruction] = space
                unqueued_users = [
                    u for u in dict.fromkeys(users.get(instruction, ())) if u not in queued
                ]
                worklist += unqueued_users
                queued.update(unqueued_users)
        if specialisation.is_external:
            result.return_space = FLAT
        return result

    def _apply_transfer_function(
        self, result: InferenceResult, instruction: Instruction
    ) -> InferredSpace:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "alloca":
            return PRIVATE
        if opcode in ("getelementptr", "addrspacecast", "freeze"):
            return FLAT if is_null_or_undef(operands[0]) else self.get_space(result, operands[0])
        if opcode in ("phi", "select"):
            space = None
            sources = operands[::2] if opcode == "phi" else operands[1:]
            for source in sources:
                space = join_spaces(space, self.get_space(result, source))
            return space
        if opcode == "ret":
            if operands and operands[0].type is PTR:
                result.return_space = join_spaces(
                    result.return_space, self.get_space(result, operands[0])
                )
            return None
        callee = instruction.callee
        if not callee or not callee.is_defined:
            return FLAT
        argument_spaces = [
            self.get_space(result, a) for a in instruction.arguments if a.type is PTR
        ]
        spaces = tuple(PRIVATE if space is None else space for space in argument_spaces)
        result.callees[instruction] = specialisation = Specialisation(callee, spaces)
        return_space = self.analyse_function(specialisation).return_space
        return FLAT if callee.linkage == "weak" else return_space
