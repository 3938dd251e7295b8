"""Modules, functions, blocks and instructions.

The model represents what determines a program's semantics. It omits the names of temporaries, debug
information and instruction metadata. A call takes its calling convention and ABI attributes from
its callee, so the two cannot mismatch.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from irtools.ir.types import (
    LABEL,
    PTR,
    VOID,
    FunctionType,
    StructType,
    Type,
    get_address_space,
    get_function_type,
    get_pointer_type,
)
from irtools.ir.values import ConstantAggregate, ConstantExpr, Value, escape_name, map_constant

CAST_OPCODES = frozenset(
    "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint ptrtoaddr inttoptr "
    "bitcast addrspacecast".split()
)
BINARY_OPCODES = frozenset(
    "add sub mul udiv sdiv urem srem shl lshr ashr and or xor fadd fsub fmul fdiv frem".split()
)
KERNEL_CONVENTION = "spir_kernel"


class InstructionProperties(NamedTuple):
    """The properties of an instruction other than its opcode, type and operands."""

    flags: tuple[str, ...] = ()
    predicate: str = ""  # of a comparison, or the operation of an atomicrmw
    pointee: Type = VOID  # of an alloca or getelementptr; a call's function type
    align: int = 0
    indices: tuple[int, ...] = ()
    ordering: str = ""
    scope: str = ""  # the syncscope name of an atomic or a fence; empty for the system scope
    unsupported: str = ""  # describes a construct of a call that is not in the allowlist


NO_PROPERTIES = InstructionProperties()


class Instruction(Value):
    """Operands are in textual order: a call's callee is first; a phi's are value-block pairs."""

    __slots__ = ("detail", "opcode", "operands")

    def __init__(
        self,
        opcode: str,
        type: Type,
        operands: list[Value],
        detail: InstructionProperties = NO_PROPERTIES,
    ) -> None:
        self.opcode = opcode
        self.type = type
        self.operands = operands
        self.detail = detail

    @property
    def callee(self) -> Function | None:
        """The called function, or None if this is not a direct call."""
        if self.opcode == "call" and isinstance(target := self.operands[0], Function):
            return target
        return None

    @property
    def arguments(self) -> list[Value]:
        return self.operands[1:]

    @property
    def incoming(self) -> Iterator[tuple[Value, Block]]:
        for value, block in zip(self.operands[::2], self.operands[1::2], strict=True):
            assert isinstance(block, Block)
            yield value, block


class Block(Value):
    __slots__ = ("instructions",)

    def __init__(self) -> None:
        self.type = LABEL
        self.instructions: list[Instruction] = []

    @property
    def successors(self) -> list[Block]:
        return [target for target in self.instructions[-1].operands if isinstance(target, Block)]

    @property
    def phis(self) -> Iterator[Instruction]:
        for instruction in self.instructions:
            if instruction.opcode != "phi":
                break
            yield instruction


class Parameter(Value):
    __slots__ = ("align", "attributes", "name", "pointee", "pointee_attribute")

    def __init__(self, type: Type, name: str = "") -> None:
        self.type = type
        self.name = name
        self.attributes: tuple[str, ...] = ()
        self.pointee_attribute = ""  # byval, sret or byref, whose type argument is `pointee`
        self.pointee: Type = VOID
        self.align = 0

    def copy(self, type: Type | None = None) -> Parameter:
        clone = Parameter(type or self.type, self.name)
        clone.attributes, clone.align = self.attributes, self.align
        clone.pointee_attribute, clone.pointee = self.pointee_attribute, self.pointee
        return clone


class GlobalValue(Value):
    __slots__ = ("_name", "linkage")

    def __init__(self, name: str, linkage: str) -> None:
        self.type = PTR
        self.name = name
        self.linkage = linkage

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        self.ref = "@" + escape_name(name)

    @property
    def is_defined(self) -> bool:
        raise NotImplementedError

    @property
    def is_exported(self) -> bool:
        """Whether this is a definition that other modules link to."""
        return self.linkage in ("external", "weak", "common") and self.is_defined

    @property
    def is_internal(self) -> bool:
        return self.linkage in ("internal", "private")


class GlobalVariable(GlobalValue):
    __slots__ = ("align", "initializer", "is_constant", "qualifiers", "value_type")

    def __init__(
        self, name: str, value_type: Type, initializer: Value | None, linkage: str = "internal"
    ) -> None:
        super().__init__(name, linkage)
        self.value_type = value_type
        self.initializer = initializer
        self.is_constant = False
        self.align = 0
        self.qualifiers: tuple[str, ...] = ()  # for example unnamed_addr or thread_local

    @property
    def is_defined(self) -> bool:
        return self.initializer is not None

    @property
    def address_space(self) -> int:
        return get_address_space(self.type)

    @address_space.setter
    def address_space(self, space: int) -> None:
        self.type = get_pointer_type(space)


class Function(GlobalValue):
    __slots__ = (
        "_blocks",
        "attributes",
        "calling_convention",
        "is_variadic",
        "metadata",
        "parameters",
        "read_body",
        "return_type",
    )

    def __init__(
        self, name: str, return_type: Type, parameters: list[Parameter], linkage: str = "external"
    ) -> None:
        super().__init__(name, linkage)
        self.return_type = return_type
        self.parameters = parameters
        self.is_variadic = False
        self.calling_convention = ""
        self.attributes: tuple[str, ...] = ()
        self.metadata: dict[str, str] = {}
        self._blocks: list[Block] = []
        self.read_body: Callable[[], list[Block]] | None = None

    @property
    def blocks(self) -> list[Block]:
        """The body, which is parsed on first access."""
        if self.read_body:
            self.blocks = self.read_body()
        return self._blocks

    @blocks.setter
    def blocks(self, blocks: list[Block]) -> None:
        self._blocks, self.read_body = blocks, None

    @property
    def is_defined(self) -> bool:
        return bool(self.read_body or self._blocks)

    @property
    def is_kernel(self) -> bool:
        return self.calling_convention in (KERNEL_CONVENTION, "ptx_kernel")

    @property
    def signature(self) -> FunctionType:
        return get_function_type(
            self.return_type, tuple([p.type for p in self.parameters]), self.is_variadic
        )

    def instructions(self) -> list[Instruction]:
        return [instruction for block in self.blocks for instruction in block.instructions]

    def build_use_map(self) -> dict[Value, list[Instruction]]:
        """Map each operand to its users, once per use. The map is valid until the body changes."""
        users: dict[Value, list[Instruction]] = {}
        for instruction in self.instructions():
            for operand in instruction.operands:
                users.setdefault(operand, []).append(instruction)
        return users

    def replace_all_uses(self, replacements: Mapping[Value, Value]) -> None:
        """Apply all `replacements` in one traversal. A replacement may itself be replaced."""
        if not replacements:
            return
        for instruction in self.instructions():
            operands = instruction.operands
            for index, operand in enumerate(operands):
                while operand in replacements:
                    operands[index] = operand = replacements[operand]

    def clone(self, name: str) -> Function:
        """Return a copy with internal linkage that belongs to no module."""
        clone = Function(name, self.return_type, [p.copy() for p in self.parameters], "internal")
        clone.is_variadic, clone.attributes = self.is_variadic, self.attributes
        value_map: dict[Value, Value] = dict(zip(self.parameters, clone.parameters, strict=True))
        for block in self.blocks:
            value_map[block] = cloned_block = Block()
            clone.blocks.append(cloned_block)
            for original in block.instructions:
                copy = Instruction(
                    original.opcode, original.type, original.operands, original.detail
                )
                value_map[original] = copy
                cloned_block.instructions.append(copy)
        for instruction in clone.instructions():
            instruction.operands = [value_map.get(value, value) for value in instruction.operands]
        return clone

    def drop_body(self) -> None:
        self.blocks, self.linkage, self.metadata = [], "external", {}

    def get_attribute(self, key: str) -> str:
        """Return the value of the string attribute `key`, or an empty string if it is absent."""
        prefix = f'"{key}"="'
        return next((a[len(prefix) : -1] for a in self.attributes if a.startswith(prefix)), "")

    def set_attribute(self, key: str, value: str) -> None:
        prefix = f'"{key}"='
        other_attributes = [a for a in self.attributes if not a.startswith(prefix)]
        self.attributes = (*other_attributes, f'{prefix}"{value}"')


class Origin(NamedTuple):
    """Evidence in an input's text about the compiler and the passes that produced it."""

    producer: str = ""  # clang, rustc, `rustc -O0`, or empty if unknown
    has_optimiser_marks: bool = False  # attributes or tail calls that only passes add
    has_inlined_names: bool = False  # values or blocks that the inliner named
    has_address_spaces: bool = True


class Module:
    def __init__(self) -> None:
        self.name = ""
        self.triple = ""
        self.data_layout = ""
        self.is_opencl = False  # compiled from OpenCL C or C++ for OpenCL
        self.origin = Origin()
        # For each symbol, a description of a construct that is not in the allowlist.
        self.unsupported: dict[GlobalValue, str] = {}
        # Each alias's linkage and target. A function alias is also a copy in `symbols`.
        self.aliases: dict[str, tuple[str, Value]] = {}
        self.structs: dict[str, Type] = {}
        self.symbols: dict[str, GlobalValue] = {}
        self._suffixes: dict[str, int] = {}

    @property
    def functions(self) -> list[Function]:
        return [symbol for symbol in self.symbols.values() if isinstance(symbol, Function)]

    @property
    def definitions(self) -> list[Function]:
        return [function for function in self.functions if function.is_defined]

    @property
    def declarations(self) -> list[Function]:
        return [function for function in self.functions if not function.is_defined]

    @property
    def kernels(self) -> list[Function]:
        return [function for function in self.definitions if function.is_kernel]

    @property
    def variables(self) -> list[GlobalVariable]:
        return [symbol for symbol in self.symbols.values() if isinstance(symbol, GlobalVariable)]

    def get_function(self, name: str) -> Function | None:
        symbol = self.symbols.get(name)
        return symbol if isinstance(symbol, Function) else None

    def add[G: GlobalValue](self, symbol: G) -> G:
        """Add `symbol`, appending a numeric suffix to its name if that is already in use."""
        base_name = symbol.name
        while symbol.name in self.symbols:
            self._suffixes[base_name] = suffix = self._suffixes.get(base_name, 0) + 1
            symbol.name = f"{base_name}.{suffix}"
        self.symbols[symbol.name] = symbol
        return symbol

    def remove(self, symbol: GlobalValue) -> None:
        del self.symbols[symbol.name]

    def rename(self, symbol: GlobalValue, name: str) -> None:
        self.remove(symbol)
        symbol.name = name
        self.add(symbol)

    def declare_function(
        self,
        name: str,
        return_type: Type,
        parameter_types: Iterable[Type],
        attributes: tuple[str, ...] = (),
    ) -> Function:
        function = self.get_function(name)
        if function is None:
            parameters = [Parameter(type) for type in parameter_types]
            function = self.add(Function(name, return_type, parameters))
            function.attributes = attributes
        return function

    def build_call_map(self) -> dict[Function, list[Instruction]]:
        """Map each function to its direct call sites."""
        call_sites: dict[Function, list[Instruction]] = {}
        for function in self.definitions:
            for instruction in function.instructions():
                if callee := instruction.callee:
                    call_sites.setdefault(callee, []).append(instruction)
        return call_sites

    def map_operands(self, transform: Callable[[Value], Value]) -> None:
        """Apply `transform` to every operand and initializer, and to their nested constants."""
        for variable in self.variables:
            if variable.initializer:
                variable.initializer = map_constant(variable.initializer, transform)
        for function in self.definitions:
            for instruction in function.instructions():
                instruction.operands = [
                    map_constant(operand, transform) for operand in instruction.operands
                ]

    def remove_dead_globals(self) -> None:
        """Remove the symbols that are unreachable from every non-internal definition."""
        worklist: list[GlobalValue] = [
            symbol
            for symbol in self.symbols.values()
            if symbol.is_defined and not symbol.is_internal
        ]
        live_symbols = set(worklist)
        while worklist:
            for symbol in get_referenced_globals(worklist.pop()):
                if symbol not in live_symbols:
                    live_symbols.add(symbol)
                    worklist.append(symbol)
        self.symbols = {
            name: symbol for name, symbol in self.symbols.items() if symbol in live_symbols
        }

    def print_struct_definitions(self) -> Iterator[str]:
        for name, type in self.structs.items():
            yield f"{name} = type {type.body if isinstance(type, StructType) else 'opaque'}"


_GLOBAL_REFERENCE_CLASSES = (Function, GlobalVariable, ConstantAggregate, ConstantExpr)


def get_referenced_globals(symbol: GlobalValue) -> list[GlobalValue]:
    """Return the globals that the body or initializer of `symbol` uses, in order of first use."""
    if isinstance(symbol, Function):
        operands = [
            operand
            for instruction in symbol.instructions()
            for operand in instruction.operands
            if type(operand) in _GLOBAL_REFERENCE_CLASSES
        ]
    else:
        assert isinstance(symbol, GlobalVariable)
        operands = [symbol.initializer] if symbol.initializer else []
    referenced_globals: dict[GlobalValue, None] = {}
    for operand in operands:  # a worklist: nested constants are appended
        if isinstance(operand, GlobalValue):
            referenced_globals[operand] = None
        elif isinstance(operand, ConstantAggregate):
            operands += operand.elements
        elif isinstance(operand, ConstantExpr):
            operands += operand.operands
    return list(referenced_globals)
