"""Appends the instructions of one function."""

from irtools.backends.spirv.binary import Words, encode_instruction
from irtools.backends.spirv.symbols import SymbolTable
from irtools.ir.types import Type
from irtools.ir.values import Value


class InstructionBuilder:
    def __init__(self, symbols: SymbolTable, version: str) -> None:
        self.symbols, self.assembler, self.version = symbols, symbols.assembler, version
        self.ids: dict[Value, int] = {}
        self.instructions: list[Words] = []

    def get_id(self, value: Value) -> int:
        return self.ids.get(value) or self.symbols.get_constant_id(value)

    def emit_void(self, name: str, *operands: int) -> int:
        """Append an instruction that has no result id, and return 0."""
        self.instructions.append(encode_instruction(name, *operands))
        return 0

    def emit_value(self, name: str, type: Type | int, *operands: int) -> int:
        """Append an instruction, and return its result id. `type` is an IR type or a type id."""
        result_id = self.assembler.allocate_id()
        type_id = type if isinstance(type, int) else self.symbols.get_type_id(type)
        self.emit_void(name, type_id, result_id, *operands)
        return result_id
