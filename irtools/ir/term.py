"""Arithmetic on scalar values with Python's operators, for writing expansions as formulas."""

from typing import NoReturn

from irtools.ir.builder import Builder
from irtools.ir.types import FloatType, Type, get_bit_width, get_int_type
from irtools.ir.values import Value, get_number_constant


class Term:
    """A scalar value with a signedness, which IR types lack. Python numbers adopt its type."""

    def __init__(self, builder: Builder, value: Value, signed: bool = False) -> None:
        self.builder, self.value, self.is_signed = builder, value, signed
        self.type = value.type

    @property
    def bits(self) -> int:
        return get_bit_width(self.type)

    @property
    def is_float(self) -> bool:
        return isinstance(self.type, FloatType)

    @property
    def signed(self) -> Term:
        return Term(self.builder, self.value, True)

    @property
    def unsigned(self) -> Term:
        return Term(self.builder, self.value, False)

    @property
    def min_value(self) -> int:
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def max_value(self) -> int:
        magnitude_bits = self.bits - 1 if self.is_signed else self.bits
        return (1 << magnitude_bits) - 1

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a Term has no truth value, because it is computed when the kernel runs; use "
            "`condition.select(a, b)` for `if`, `&`, `|` and `~` for `and`, `or` and `not`, "
            "and `a.min(b)` and `a.max(b)` for `min` and `max`"
        )

    def coerce(self, other: Operand | Value) -> Term:
        if isinstance(other, Term):
            return other
        value = other if isinstance(other, Value) else get_number_constant(self.type, other)
        return Term(self.builder, value, self.is_signed)

    def _emit_binary(
        self, unsigned_opcode: str, signed_opcode: str, float_opcode: str, other: Operand
    ) -> Term:
        if self.is_float:
            opcode = float_opcode
        else:
            opcode = signed_opcode if self.is_signed else unsigned_opcode
        return self.coerce(self.builder.binary(opcode, self.value, self.coerce(other).value))

    def __add__(self, other: Operand) -> Term:
        return self._emit_binary("add", "add", "fadd", other)

    def __sub__(self, other: Operand) -> Term:
        return self._emit_binary("sub", "sub", "fsub", other)

    def __rsub__(self, other: float) -> Term:
        return self.coerce(other) - self

    def __mul__(self, other: Operand) -> Term:
        return self._emit_binary("mul", "mul", "fmul", other)

    def __truediv__(self, other: Operand) -> Term:
        return self._emit_binary("udiv", "sdiv", "fdiv", other)

    def __mod__(self, other: Operand) -> Term:
        return self._emit_binary("urem", "srem", "frem", other)

    def __and__(self, other: Operand) -> Term:
        return self._emit_binary("and", "and", "", other)

    def __or__(self, other: Operand) -> Term:
        return self._emit_binary("or", "or", "", other)

    def __xor__(self, other: Operand) -> Term:
        return self._emit_binary("xor", "xor", "", other)

    def _emit_shift(self, unsigned_opcode: str, signed_opcode: str, amount: Operand) -> Term:
        is_zero = not isinstance(amount, Term) and amount == 0
        return self if is_zero else self._emit_binary(unsigned_opcode, signed_opcode, "", amount)

    def __lshift__(self, other: Operand) -> Term:
        return self._emit_shift("shl", "shl", other)

    def __rshift__(self, other: Operand) -> Term:
        return self._emit_shift("lshr", "ashr", other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __neg__(self) -> Term:
        if self.is_float:
            return self.coerce(self.builder.emit("fneg", self.type, (self.value,)))
        return 0 - self

    def compare(self, predicate: str, other: Operand) -> Term:
        value = self.builder.compare(predicate, self.value, self.coerce(other).value)
        return Term(self.builder, value)

    def _compare_order(self, relation: str, other: Operand) -> Term:
        if self.is_float:
            return self.compare("o" + relation, other)
        return self.compare(("s" if self.is_signed else "u") + relation, other)

    def __lt__(self, other: Operand) -> Term:
        return self._compare_order("lt", other)

    def __le__(self, other: Operand) -> Term:
        return self._compare_order("le", other)

    def __gt__(self, other: Operand) -> Term:
        return self._compare_order("gt", other)

    def __ge__(self, other: Operand) -> Term:
        return self._compare_order("ge", other)

    def __eq__(self, other: object) -> Term:  # type: ignore[override]
        return self.equals(other) if isinstance(other, Term | int | float) else NotImplemented

    def __ne__(self, other: object) -> Term:  # type: ignore[override]
        return self.not_equals(other) if isinstance(other, Term | int | float) else NotImplemented

    __hash__ = object.__hash__

    def equals(self, other: Operand) -> Term:
        return self.compare("oeq" if self.is_float else "eq", other)

    def not_equals(self, other: Operand) -> Term:
        return self.compare("une" if self.is_float else "ne", other)

    def select(self, true_value: Operand, false_value: Operand) -> Term:
        """Select between two operands with this condition. At least one must be a `Term`."""
        typed_operand = true_value if isinstance(true_value, Term) else false_value
        assert isinstance(typed_operand, Term)
        values = typed_operand.coerce(true_value).value, typed_operand.coerce(false_value).value
        return typed_operand.coerce(self.builder.select(self.value, *values))

    def min(self, other: Operand) -> Term:
        return (self < other).select(self, other)

    def max(self, other: Operand) -> Term:
        return (self > other).select(self, other)

    def to(self, type: Type | int, signed: bool | None = None) -> Term:
        """Convert to `type` with C semantics. An `int` denotes the integer type of that width."""
        type = get_int_type(type) if isinstance(type, int) else type
        signed = self.is_signed if signed is None else signed
        if self.is_float and isinstance(type, FloatType):
            value = self.builder.cast(
                "fpext" if type.bits > self.bits else "fptrunc", self.value, type
            )
        elif self.is_float:
            value = self.builder.cast("fptosi" if signed else "fptoui", self.value, type)
        elif isinstance(type, FloatType):
            value = self.builder.cast("sitofp" if self.is_signed else "uitofp", self.value, type)
        else:
            value = self.builder.int_cast(self.value, type, signed=self.is_signed)
        return Term(self.builder, value, signed)

    def bitcast(self, type: Type) -> Term:
        return Term(self.builder, self.builder.bitcast(self.value, type))

    @property
    def as_bits(self) -> Term:
        """This value reinterpreted as an unsigned integer of the same width."""
        return self.bitcast(get_int_type(self.bits))


Operand = Term | float
