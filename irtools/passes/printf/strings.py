"""Creates and reads string literals, and finds the literals that a pointer may point to."""

from functools import cached_property

from irtools.ir.data_layout import SymbolAddress, get_base_and_offset, serialise_constant
from irtools.ir.model import Function, GlobalVariable, Instruction, Module, Parameter
from irtools.ir.types import PointerType
from irtools.ir.values import Value, get_string_constant, is_null_or_undef
from irtools.passes.device import FLAT


def add_string_literal(module: Module, text: bytes, space: int = FLAT) -> GlobalVariable:
    data = get_string_constant(text + b"\0")
    variable = module.add(GlobalVariable("format", data.type, data))
    variable.is_constant, variable.address_space, variable.align = True, space, 1
    return variable


def _serialise_variable(address: SymbolAddress) -> tuple[bytearray, dict[int, Value]] | None:
    """Return the bytes and relocations of the constant variable that `address` points into."""
    variable = address.symbol
    if isinstance(variable, GlobalVariable) and variable.is_constant and variable.initializer:
        # Another unit may override a weak definition.
        return None if "weak" in variable.linkage else serialise_constant(variable.initializer)
    return None


def get_string_at(address: SymbolAddress | None) -> bytes | None:
    """Return the constant null-terminated string at `address`, or None if there is none."""
    if not address or address.offset < 0:
        return None
    image = _serialise_variable(address)
    if not image:
        return None
    data, _ = image
    end = data.find(0, address.offset)
    return bytes(data[address.offset : end]) if end >= 0 else None


class StringPointsToAnalysis:
    """Traces pointers back through selects, phis, calls and constant tables."""

    def __init__(self, module: Module) -> None:
        self.module = module

    @cached_property
    def arguments_by_parameter(self) -> dict[Value, list[Value]]:
        return {
            parameter: [call.arguments[index] for call in calls]
            for function, calls in self.module.build_call_map().items()
            if function.is_internal
            for index, parameter in enumerate(function.parameters)
        }

    def find_literals(self, pointer: Value) -> dict[SymbolAddress, bytes] | None:
        """Return each literal that `pointer` may point to, or None if it may point elsewhere."""
        addresses = self._trace_addresses(pointer, needs_offsets=True, visiting=set())
        texts = {address: get_string_at(address) for address in addresses or ()}
        strings = {address: text for address, text in texts.items() if text is not None}
        return strings if strings and len(strings) == len(texts) else None

    def _trace_addresses(
        self, start: Value, *, needs_offsets: bool, visiting: set[Value]
    ) -> list[SymbolAddress] | None:
        """Return the addresses that `start` may hold, or None if they are unknown.

        Unless `needs_offsets` is set, only the symbols of the result are meaningful.
        """
        addresses, worklist, visited = [], [start], {start}
        for value in worklist:  # the loop appends to the list
            if address := get_base_and_offset(value):
                addresses.append(address)
                continue
            if is_null_or_undef(value):
                continue
            sources = self._get_sources(value, needs_offsets=needs_offsets, visiting=visiting)
            if sources is None:
                return None
            worklist += [source for source in dict.fromkeys(sources) if source not in visited]
            visited.update(sources)
        return addresses

    def _get_sources(
        self, value: Value, *, needs_offsets: bool, visiting: set[Value]
    ) -> list[Value] | None:
        if isinstance(value, Parameter):
            return self.arguments_by_parameter.get(value)
        if not isinstance(value, Instruction):
            return None
        opcode, operands = value.opcode, value.operands
        if opcode in ("select", "phi"):
            return operands[1:] if opcode == "select" else operands[::2]
        if opcode in ("addrspacecast", "freeze") or (
            opcode == "getelementptr" and not needs_offsets
        ):
            return operands[:1]
        if isinstance(callee := value.callee, Function) and callee.is_internal:
            return [i.operands[0] for i in callee.instructions() if i.opcode == "ret"]
        if opcode == "load" and isinstance(value.type, PointerType) and value not in visiting:
            tables = self._trace_addresses(
                operands[0], needs_offsets=False, visiting=visiting | {value}
            )
            images = [_serialise_variable(table) for table in tables or ()]
            if images and all(images):
                return [entry for image in images if image for entry in image[1].values()]
        return None
