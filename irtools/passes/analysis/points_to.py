"""Finds the variables that a module may write, by an inclusion-based points-to analysis.

The analysis is flow-, field- and context-insensitive. It tracks pointers through integers too.
"""

from collections import defaultdict
from collections.abc import Hashable

from irtools.ir.cfg import traverse_postorder
from irtools.ir.model import (
    Function,
    GlobalValue,
    GlobalVariable,
    Instruction,
    Module,
    Parameter,
    get_referenced_globals,
)
from irtools.ir.values import ConstantAggregate, ConstantExpr, Value

# One abstract object represents all memory that belongs to other units or to the application.
_EXTERNAL_OBJECT = "external"
_READ_ONLY_CALLEE_PREFIXES = (
    "llvm.lifetime.",
    "llvm.invariant.",
    "llvm.assume",
    "builtin.print",
    "printf",
)


def _get_content_node(memory_object: Hashable) -> Hashable:
    return ("content", memory_object)


_ESCAPED_NODE = _get_content_node(_EXTERNAL_OBJECT)
_WRITTEN_NODE = "written"


class _ConstraintSolver:
    """A constraint graph. Each node has a points-to set, and an object's content is also a node."""

    def __init__(self) -> None:
        self.points_to_sets: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self.copy_edges: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self.loads: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self.stores: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self.worklist: dict[Hashable, set[Hashable]] = {}

    def add_targets(self, node: Hashable, objects: set[Hashable]) -> None:
        if new_objects := objects - self.points_to_sets[node]:
            self.points_to_sets[node] |= new_objects
            self.worklist.setdefault(node, set()).update(new_objects)

    def add_copy(self, source: Hashable, destination: Hashable) -> None:
        if destination not in self.copy_edges[source]:
            self.copy_edges[source].add(destination)
            self.add_targets(destination, self.points_to_sets[source])

    def add_store(self, value: Hashable, pointer: Hashable) -> None:
        self.stores[pointer].append(value)
        self.add_copy(pointer, _WRITTEN_NODE)

    def solve(self) -> None:
        while self.worklist:
            node, objects = self.worklist.popitem()
            for content in map(_get_content_node, objects):
                for result in self.loads.get(node, ()):
                    self.add_copy(content, result)
                for value in self.stores.get(node, ()):
                    self.add_copy(value, content)
            for destination in self.copy_edges.get(node, ()):
                self.add_targets(destination, objects)

    def add_function(self, function: Function, *, has_unknown_callers: bool) -> None:
        if has_unknown_callers:
            self.add_copy(("result", function), _ESCAPED_NODE)
            for parameter in function.parameters:
                self.add_copy(_ESCAPED_NODE, parameter)
        for instruction in function.instructions():
            operands = list(map(self.get_node, instruction.operands))
            match instruction.opcode:
                case "alloca":
                    self.add_targets(instruction, {instruction})
                case "load":
                    self.loads[operands[0]].append(instruction)
                case "store":
                    self.add_store(*operands)
                case "atomicrmw" | "cmpxchg":
                    self.loads[operands[0]].append(instruction)
                    self.add_store(operands[-1], operands[0])
                case "call":
                    self.add_call(instruction, operands[1:])
                case "ret" if operands:
                    self.add_copy(operands[0], ("result", function))
                case "va_arg":
                    self.add_copy(_ESCAPED_NODE, instruction)
                case "icmp" | "fcmp" | "br" | "switch" | "sitofp" | "uitofp":
                    pass
                case opcode:
                    # A GEP has the provenance of its base pointer, regardless of its indices.
                    sources = operands[:1] if opcode == "getelementptr" else operands
                    for source in sources:
                        self.add_copy(source, instruction)

    def add_call(self, call: Instruction, arguments: list[Hashable]) -> None:
        callee = call.callee
        callee_name = callee.name if callee else ""
        if callee and callee.is_defined and callee.linkage != "weak" and not callee.is_variadic:
            self.add_copy(("result", callee), call)
            for argument, parameter in zip(arguments, callee.parameters, strict=True):
                self.add_copy(argument, parameter)
        elif callee_name.startswith(("llvm.memcpy", "llvm.memmove")):
            self.loads[arguments[1]].append(call)
            self.add_store(call, arguments[0])
        elif callee_name.startswith("llvm.memset"):
            self.add_copy(arguments[0], _WRITTEN_NODE)
        elif not callee_name.startswith(_READ_ONLY_CALLEE_PREFIXES):
            has_pointer = any("ptr" in value.type.text for value in (call, *call.arguments))
            is_arithmetic = callee_name.startswith(("llvm.", "builtin.")) and not has_pointer
            for argument in arguments:
                self.add_copy(argument, call if is_arithmetic else _ESCAPED_NODE)
            if not is_arithmetic:
                self.add_copy(_ESCAPED_NODE, call)

    def get_node(self, value: Value) -> Hashable:
        if isinstance(value, Instruction | Parameter):
            return value
        if isinstance(value, GlobalVariable):
            self.add_targets(value, {value})
        elif isinstance(value, ConstantAggregate | ConstantExpr):
            operands = value.elements if isinstance(value, ConstantAggregate) else value.operands
            for operand in operands:
                self.add_copy(self.get_node(operand), value)
        else:
            return None
        return value


def _find_address_taken_symbols(symbols: list[GlobalValue]) -> set[Value]:
    """Return the globals in the initializers of `symbols`, and the functions used as values."""
    address_taken: set[Value] = set()
    for symbol in symbols:
        if isinstance(symbol, GlobalVariable):
            address_taken.update(get_referenced_globals(symbol))
        elif isinstance(symbol, Function):
            for instruction in symbol.instructions():
                operands = instruction.operands
                if instruction.opcode == "call":
                    operands = operands[1:]
                for operand in operands:
                    if isinstance(operand, Function):
                        address_taken.add(operand)
    return address_taken


def find_written_variables(module: Module) -> set[GlobalVariable]:
    """Return the variables that `module` may write, or whose addresses may escape the unit."""
    roots = [s for s in module.symbols.values() if not s.is_internal and s.linkage != "appending"]
    live_symbols: list[GlobalValue] = traverse_postorder(roots, get_referenced_globals)
    address_taken = _find_address_taken_symbols(live_symbols)
    solver = _ConstraintSolver()
    solver.add_targets(_ESCAPED_NODE, {_EXTERNAL_OBJECT})
    solver.loads[_ESCAPED_NODE].append(_ESCAPED_NODE)
    solver.add_store(_ESCAPED_NODE, _ESCAPED_NODE)
    for symbol in live_symbols:
        if isinstance(symbol, Function):
            has_unknown_callers = (
                not symbol.is_internal or symbol.is_variadic or symbol in address_taken
            )
            solver.add_function(symbol, has_unknown_callers=has_unknown_callers)
        elif isinstance(symbol, GlobalVariable):
            if symbol.initializer:
                solver.add_copy(solver.get_node(symbol.initializer), _get_content_node(symbol))
            # Every unit that uses an inline variable defines it, so its points-to set is known.
            if not symbol.is_internal and not symbol.linkage.endswith("_odr"):
                solver.add_copy(_get_content_node(symbol), _ESCAPED_NODE)
                solver.add_copy(_ESCAPED_NODE, _get_content_node(symbol))
    solver.solve()
    return {
        target
        for target in solver.points_to_sets[_WRITTEN_NODE]
        if isinstance(target, GlobalVariable)
    }
