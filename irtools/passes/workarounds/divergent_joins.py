"""Prevents Intel's CPU vectoriser from treating a phi after a divergent branch as uniform.

Its divergence analysis misses the join of a divergent branch if both arms contain further control
flow. A phi there whose incoming values are all uniform, such as two constants, is then classified
as uniform, and its users read the first work-item's value. The driver also creates such joins and
phis itself, by inlining, promoting memory to registers and unswitching loops.

A phi with a divergent operand is always classified correctly. So this pass combines the values
that may be merged with a zero that depends on the work-item id. That data dependence survives the
driver's changes to the control flow graph.
"""

import zlib
from dataclasses import dataclass

from irtools.ir.builder import Builder
from irtools.ir.cfg import get_predecessors, has_side_effect, sort_blocks_in_rpo
from irtools.ir.model import Block, Function, Instruction, Module
from irtools.ir.term import Term
from irtools.ir.types import (
    I1,
    I8,
    I16,
    I32,
    I64,
    FloatType,
    IntType,
    PointerType,
    Type,
    get_address_space,
)
from irtools.ir.values import ConstantInt, Value, get_int_constant, is_undefined
from irtools.passes import Pass
from irtools.passes.builtins.primitives import call_primitive, get_primitive_name
from irtools.passes.device import FLAT, PRIVATE, SPIR_SPACES

# A set of possible sources of divergence is a bit mask. Bits 0 to 2 are the work-item ids.
_CALLER_BRANCH = 1 << 3
_FIRST_FREE_BIT = 4
_ALL_SOURCES = -1
_PROMOTABLE_SPACES = (SPIR_SPACES[PRIVATE], SPIR_SPACES[FLAT])
# The driver moves an operation below a phi if all incoming values have it, so they alternate.
_IDENTITY_OPCODES = ("xor", "add", "or")
_IDENTITY_STRIDES = (I8, I16, I32)


class MarkDivergentJoins(Pass):
    """Make values that may be merged after a divergent branch depend on the work-item id.

    Requires: legal IR with SPIR address spaces, and no later optimisation.
    Guarantees: all values are unchanged, and each scalar that the driver could misclassify as
    uniform at a join has a data dependence on the work-item id.
    """

    name = "mark-divergent-joins"

    def apply(self, module: Module) -> None:
        for function in module.definitions:
            if operands := _JoinAnalysis(function).find_unsafe_operands():
                _make_divergent(module, function, operands)


@dataclass(frozen=True)
class _Operand:
    user: Instruction
    index: int


def _is_inlinable_call(instruction: Instruction) -> bool:
    callee = instruction.callee
    return callee is not None and not callee.is_variadic and not get_primitive_name(callee)


def _is_stack_address(pointer: Value) -> bool:
    while isinstance(pointer, Instruction) and pointer.opcode in ("getelementptr", "addrspacecast"):
        pointer = pointer.operands[0]
    return isinstance(pointer, Instruction) and pointer.opcode == "alloca"


class _JoinAnalysis:
    """Finds the operands that may be uniform although a branch that selects them is divergent.

    A unit is compiled without its callers, so whether a parameter is divergent is unknown. Each
    value has the set of sources that it depends on. It is safe to merge if that set includes the
    sources of all earlier branch conditions: it is then divergent whenever one of them is.
    """

    def __init__(self, function: Function) -> None:
        sort_blocks_in_rpo(function)
        self.function = function
        self.block_indices = {block: index for index, block in enumerate(function.blocks)}
        self.predecessors = get_predecessors(function)
        # The earliest block that the driver could hoist each value to.
        self.definition_indices: dict[Value, int] = {}
        self.sources: dict[Value, int] = {}
        # A mask of block indices: the loop headers at which unswitching would change the value.
        self.unswitch_headers: dict[Value, int] = {}
        self.entry_stores: set[tuple[Value, Type]] = set()
        self.branch_sources = 0
        self.next_bit = _FIRST_FREE_BIT
        self.unsafe_operands: list[_Operand] = []
        if not function.is_kernel:
            self.sources = {parameter: self._allocate_source() for parameter in function.parameters}

    def find_unsafe_operands(self) -> list[_Operand]:
        has_nested_branches = self._count_branches() >= 3
        return_count = sum(b.instructions[-1].opcode == "ret" for b in self.function.blocks)
        header_phis = []
        for block, block_index in self.block_indices.items():
            for instruction in block.instructions:
                self.definition_indices[instruction] = block_index
                opcode, operands = instruction.opcode, instruction.operands
                if opcode in ("br", "switch"):
                    if has_nested_branches:
                        self.branch_sources |= self.sources.get(operands[0], 0)
                elif opcode == "store":
                    self._visit_store(instruction, block)
                elif opcode == "ret":
                    if operands and return_count > 1:
                        self._require_sources(instruction, 0, self.branch_sources)
                elif opcode != "phi":
                    self._visit_value(instruction, block_index)
                elif any(self.block_indices[b] >= block_index for _, b in instruction.incoming):
                    header_phis.append(instruction)
                    self._visit_header_phi(instruction, block_index)
                else:
                    self._visit_join_phi(instruction, block)
        for phi in header_phis:
            self._check_recurrence(phi)
        return self.unsafe_operands

    def _count_branches(self) -> int:
        """Estimate the branch count in the driver. A missed join needs 1, plus 1 in each arm."""
        branch_count = 0
        for block, index in self.block_indices.items():
            successors = set(block.successors)
            branch_count += max(len(successors) - 1, 0)
            if any(self.block_indices[successor] <= index for successor in successors):
                branch_count += 1
            branch_count += 2 * sum(map(_is_inlinable_call, block.instructions))
        return branch_count

    def _allocate_source(self) -> int:
        self.next_bit += 1
        return 1 << (self.next_bit - 1)

    def _require_sources(self, user: Instruction, index: int, required_sources: int) -> int:
        """Record an operand that lacks a `required` source. Return its sources after the pass."""
        value = user.operands[index]
        sources = self.sources.get(value, 0)
        if required_sources & ~sources and isinstance(
            value.type, IntType | FloatType | PointerType
        ):
            self.unsafe_operands.append(_Operand(user, index))
            return _ALL_SOURCES
        return sources

    def _visit_value(self, instruction: Instruction, block_index: int) -> None:
        opcode, operands = instruction.opcode, instruction.operands
        sources = headers = 0
        for operand in operands:
            sources |= self.sources.get(operand, 0)
            headers |= self.unswitch_headers.get(operand, 0)
        if not has_side_effect(instruction):
            self.definition_indices[instruction] = max(
                [self.definition_indices.get(operand, 0) for operand in operands], default=0
            )
        if opcode == "select":
            headers |= self._get_unswitch_headers(operands[0], block_index)
        elif _is_inlinable_call(instruction):
            sources, headers = self._allocate_source(), (2 << block_index) - 1
        elif opcode == "load" and get_address_space(operands[0].type) in _PROMOTABLE_SPACES:
            sources = self._allocate_source()
        elif get_primitive_name(instruction.callee) in ("get_global_id", "get_local_id"):
            dimension = operands[1]
            if isinstance(dimension, ConstantInt) and dimension.value < 3:
                sources = 1 << dimension.value
            else:
                sources = self._allocate_source()
        elif opcode in ("atomicrmw", "cmpxchg") or (
            instruction.callee and "memory(none)" not in instruction.callee.attributes
        ):
            sources = self._allocate_source()
        self.sources[instruction], self.unswitch_headers[instruction] = sources, headers

    def _get_unswitch_headers(self, condition: Value, block_index: int) -> int:
        """Return the mask of the blocks after the definition of `condition`, to `block_index`."""
        if not self.sources.get(condition, 0):
            return 0
        first_index = self.definition_indices.get(condition, 0) + 1
        return ((2 << block_index) - 1) >> first_index << first_index

    def _get_simple_condition(self, join: Block) -> Value | None:
        """Return the condition of a branch to `join` whose arms have at most one block each.

        The driver always finds such a join, unless it inlines a call in an arm.
        """
        predecessors = self.predecessors[join]
        if len(predecessors) != 2:
            return None
        arms = [
            block
            for block in predecessors
            if len(block.successors) == 1 and len(self.predecessors[block]) == 1
        ]
        branches = {
            self.predecessors[block][0] if block in arms else block for block in predecessors
        }
        if len(branches) > 1 or any(
            _is_inlinable_call(i) for arm in arms for i in arm.instructions
        ):
            return None
        return branches.pop().instructions[-1].operands[0]

    def _is_only_arm(self, block: Block) -> bool:
        """Return whether `block` is the entire body of an `if` without an `else`."""
        predecessors, successors = self.predecessors[block], block.successors
        return (
            len(predecessors) == len(successors) == 1
            and successors[0] in predecessors[0].successors
        )

    def _visit_store(self, store: Instruction, block: Block) -> None:
        """Check the value of `store`, which the driver may promote to a phi after inlining."""
        pointer = store.operands[1]
        if not self.function.is_kernel and not _is_stack_address(pointer):
            location = pointer, store.operands[0].type
            if block is self.function.blocks[0]:
                self.entry_stores.add(location)
            elif location in self.entry_stores and self._is_only_arm(block):
                return  # the value is merged with a divergent one
            self._require_sources(store, 0, _CALLER_BRANCH)
        elif get_address_space(pointer.type) in _PROMOTABLE_SPACES:
            self._require_sources(store, 0, self.branch_sources)

    def _visit_join_phi(self, phi: Instruction, join: Block) -> None:
        common_sources, combined_sources, headers = _ALL_SOURCES, 0, 0
        required_sources = self.branch_sources if len(phi.operands) > 2 else 0
        if (condition := self._get_simple_condition(join)) is not None:
            required_sources, combined_sources = 0, self.sources.get(condition, 0)
            headers = self._get_unswitch_headers(condition, self.block_indices[join])
        for index in range(0, len(phi.operands), 2):
            sources = self._require_sources(phi, index, required_sources)
            common_sources, combined_sources = common_sources & sources, combined_sources | sources
            headers |= self.unswitch_headers.get(phi.operands[index], 0)
        self.sources[phi] = (
            common_sources
            if common_sources == combined_sources
            else common_sources | self._allocate_source()
        )
        self.unswitch_headers[phi] = headers

    def _visit_header_phi(self, phi: Instruction, header_index: int) -> None:
        """Compute the sources of `phi`. A constant-step counter has those of its initial value."""
        entry_indices = self._get_entry_indices(phi, header_index)
        required_sources = self.branch_sources if len(entry_indices) > 1 else 0
        sources = _ALL_SOURCES
        for index in entry_indices:
            sources &= self._require_sources(phi, index, required_sources)
        is_counter = len(phi.operands) == 4 and any(
            isinstance(value, Instruction)
            and value.opcode == "add"
            and value.operands[0] is phi
            and isinstance(value.operands[1], ConstantInt)
            for value, _ in phi.incoming
        )
        self.sources[phi] = sources if is_counter else sources | self._allocate_source()

    def _get_entry_indices(self, phi: Instruction, header_index: int) -> list[int]:
        return [
            2 * incoming_index
            for incoming_index, (_, block) in enumerate(phi.incoming)
            if self.block_indices[block] < header_index
        ]

    def _check_recurrence(self, phi: Instruction) -> None:
        """Record the operands of the loop header `phi` that are unsafe after unswitching.

        Unswitching clones a loop, and merges the clones' results at a new join. A marked initial
        value keeps the recurrence divergent in each clone. Multiple back edges also form a join.
        """
        header_index = self.definition_indices[phi]
        entry_indices = self._get_entry_indices(phi, header_index)
        latch_indices = [i for i in range(0, len(phi.operands), 2) if i not in entry_indices]
        if len(latch_indices) > 1:
            for index in latch_indices:
                self._require_sources(phi, index, self.branch_sources)
        if any(
            self.unswitch_headers.get(value, 0) >> header_index & 1 for value, _ in phi.incoming
        ):
            for index in entry_indices:
                self._require_sources(phi, index, _CALLER_BRANCH)


def _make_divergent(module: Module, function: Function, operands: list[_Operand]) -> None:
    # `seed` differs between functions, since the driver merges their values after inlining.
    seed = zlib.crc32(function.name.encode())
    entry_builder = Builder(module)
    zero = _build_divergent_zero(entry_builder, seed)
    builders: dict[Instruction, Builder] = {}
    marked_values: dict[tuple[Instruction, Value], Value] = {}
    for operand in dict.fromkeys(operands):
        user, value = operand.user, operand.user.operands[operand.index]
        if is_undefined(value):
            continue
        insertion_point = user
        if user.opcode == "phi":
            predecessor = user.operands[operand.index + 1]
            assert isinstance(predecessor, Block)
            insertion_point = predecessor.instructions[-1]
        if (insertion_point, value) not in marked_values:
            builder = builders.setdefault(insertion_point, Builder(module))
            marked_values[insertion_point, value] = _build_identity(
                builder, value, zero, seed + len(marked_values)
            )
        user.operands[operand.index] = marked_values[insertion_point, value]
    for block in function.blocks:
        instructions = []
        for instruction in block.instructions:
            if instruction in builders:
                instructions += builders[instruction].instructions
            instructions.append(instruction)
        block.instructions = instructions
    entry_builder.prepend_to(function)


def _build_divergent_zero(builder: Builder, seed: int) -> Value:
    """Return an i32 zero that depends on the work-item id.

    The driver vectorises along dimension 0 if the kernel reads a local id; with a global id it may
    choose another. `get_work_dim()` is at most 3, and is not known until the kernel is launched.
    """
    local_id = Term(
        builder, call_primitive(builder, "get_local_id", I64, [get_int_constant(I32, 0)])
    )
    work_dim = Term(builder, call_primitive(builder, "get_work_dim", I32, []))
    return (local_id.to(I32) & (work_dim >> (2 + seed // 3 % 16))).value


def _build_identity(builder: Builder, value: Value, zero: Value, seed: int) -> Value:
    """Return the bits of `value`, computed from `zero`."""
    if isinstance(value.type, PointerType):
        return builder.gep(value, _IDENTITY_STRIDES[seed % 3], builder.int_cast(zero, I64))
    if value.type is I1:
        return builder.emit(
            "xor", I1, (value, builder.compare("ne", zero, get_int_constant(I32, 0)))
        )
    bits = Term(builder, value).as_bits.value if isinstance(value.type, FloatType) else value
    operands = (bits, builder.int_cast(zero, bits.type))
    identity = builder.emit(_IDENTITY_OPCODES[seed % 3], bits.type, operands)
    return builder.cast("bitcast", identity, value.type)
