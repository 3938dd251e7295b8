"""Emulates `half` arithmetic, and `double` arithmetic on devices without fp64, with `float`."""

import math
from collections.abc import Iterable, Sequence

from irtools.ir.cfg import traverse_postorder
from irtools.ir.model import Function, Instruction, Module
from irtools.ir.term import Term
from irtools.ir.types import (
    DOUBLE,
    FLOAT,
    HALF,
    I16,
    I64,
    FloatType,
    Type,
    VectorType,
    with_scalar_type,
)
from irtools.ir.values import ConstantFP, ConstantInt, Value, get_float_constant, get_int_constant
from irtools.passes.builtins.floats import (
    compare_bits,
    convert_to_int_saturating,
    narrow_bits,
    widen_bits,
)
from irtools.passes.builtins.primitives import call_primitive, get_primitive_name
from irtools.passes.legalise.type_lowering import Parts, TypeLowering

_NO_BITS = ConstantInt(I64, 0)  # compared by identity
_FLT_MIN, _FLT_MAX, _LARGEST_BELOW_ONE = 2.0**-126, 2.0**128 - 2.0**104, 1 - 2.0**-24
_SIGN_OPERATIONS = ("fneg", "fabs", "copysign")


class _SoftFloat(TypeLowering):
    """Emulates `emulated_type`. Memory and signatures keep its bit pattern, as a `storage_type`."""

    emulated_type: FloatType
    part_types: tuple[Type, ...]
    storage_type: Type

    def lower_arithmetic(self, instruction: Instruction) -> Parts:
        raise NotImplementedError

    def get_part_types(self, type: Type) -> Sequence[Type] | None:
        if isinstance(type, VectorType) and type.element is self.emulated_type:
            # After scalarisation, only a kernel parameter can be a vector.
            return (with_scalar_type(type, self.storage_type),)
        return self.part_types if type is self.emulated_type else None

    def get_abi_type(self, function: Function, type: Type) -> Type | None:
        return with_scalar_type(type, self.storage_type)

    def lower_operation(self, instruction: Instruction) -> Parts:
        builder, opcode, detail = self.builder, instruction.opcode, instruction.detail
        operands = instruction.operands
        if opcode == "extractelement":
            lane = builder.emit(
                opcode, self.storage_type, [self.get_first_part(operands[0]), operands[1]]
            )
            return self.unpack_abi_value(lane, self.emulated_type)
        if opcode not in ("load", "store", "bitcast"):
            return self.lower_arithmetic(instruction)
        if instruction.type is self.emulated_type:
            is_load = opcode == "load"
            bits = (
                builder.emit(opcode, self.storage_type, operands, detail)
                if is_load
                else operands[0]
            )
            return self.unpack_abi_value(bits, self.emulated_type)
        bits = self.pack_abi_value(self.get_parts(operands[0]), self.storage_type)
        if opcode == "bitcast":
            return [bits]
        return [builder.emit(opcode, instruction.type, [bits, operands[1]], detail)]

    def emit_float_operation(self, instruction: Instruction, operands: Parts) -> Value:
        """Emit `instruction` on `operands`, with `float` in place of the emulated type."""
        type = FLOAT if instruction.type is self.emulated_type else instruction.type
        if instruction.opcode in ("fpext", "fptrunc") and operands[0].type is type:
            return operands[0]
        if name := get_primitive_name(instruction.callee):
            return call_primitive(self.builder, name, type, operands[1:])
        return self.builder.emit(instruction.opcode, type, operands, instruction.detail)


class SoftenHalves(_SoftFloat):
    """Emulates `half` exactly: `float` has enough precision that double rounding is harmless."""

    emulated_type = HALF
    part_types = (I16,)
    storage_type = I16

    def lower_constant(self, value: Value) -> Parts:
        return [get_int_constant(I16, value.bits if isinstance(value, ConstantFP) else 0)]

    def lower_arithmetic(self, instruction: Instruction) -> Parts:
        operands = [self.get_first_part(operand) for operand in instruction.operands]
        terms = [Term(self.builder, operand) for operand in operands]
        if instruction.opcode == "fneg":
            return [(terms[0] ^ 0x8000).value]
        if instruction.operands[0].type is HALF:
            operands = [widen_bits(term, HALF, FLOAT).bitcast(FLOAT).value for term in terms]
        if instruction.opcode == "fptrunc":
            result = operands[0]
        else:
            result = self.emit_float_operation(instruction, operands)
        if instruction.type is not HALF:
            return [result]
        assert isinstance(result.type, FloatType)
        return [narrow_bits(Term(self.builder, result).as_bits, result.type, HALF).value]


def _get_operation(instruction: Instruction) -> str:
    return get_primitive_name(instruction.callee) or instruction.opcode


def _demote_constant(value: float) -> ConstantFP:
    """Round `value` to float, mapping DBL_MAX, DBL_MIN and 1 - ulp to the same limits of float."""
    magnitude = abs(value)
    rounded = get_float_constant(FLOAT, magnitude).value
    if rounded == 1 and magnitude < 1:
        rounded = _LARGEST_BELOW_ONE
    elif rounded != magnitude:
        rounded = {0: _FLT_MIN, math.inf: _FLT_MAX}.get(rounded, rounded)
    return get_float_constant(FLOAT, math.copysign(rounded, value))


def _is_limit(value: Value) -> bool:
    """Return whether rounding the other operand to float could change a comparison with `value`."""
    if not isinstance(value, ConstantFP):
        return False
    return abs(_demote_constant(value.value).value) in (0, _FLT_MIN, _FLT_MAX, math.inf)


class DoubleOrigins:
    """Data-flow analysis of which doubles may be arithmetic results, and which copied bits."""

    def __init__(self, module: Module) -> None:
        self.copies: dict[Value, list[Value]] = {}
        self.arithmetic_results: list[Value] = []
        self.bit_sources: list[Value] = []
        for function in module.definitions:
            self.bit_sources += [p for p in function.parameters if p.type is DOUBLE]
            for instruction in function.instructions():
                if instruction.type is DOUBLE:
                    self._classify_instruction(instruction)

    def _classify_instruction(self, instruction: Instruction) -> None:
        operation, operands = _get_operation(instruction), instruction.operands
        if operation in ("phi", "select", "freeze", *_SIGN_OPERATIONS):
            sources = operands[:-1] if operation == "copysign" else operands
            for source in sources:
                if isinstance(source, ConstantFP):
                    if _demote_constant(source.value).value != source.value:
                        self.bit_sources.append(instruction)
                elif source.type is DOUBLE:
                    self.add_copy(source, instruction)
        elif operation in ("load", "bitcast", "call", "extractelement"):
            self.bit_sources.append(instruction)
        else:
            self.arithmetic_results.append(instruction)

    def add_copy(self, source: Value, copy: Value) -> None:
        self.copies.setdefault(source, []).append(copy)

    def find_copies(self, sources: Iterable[Value]) -> set[Value]:
        """Return `sources` and their transitive copies."""
        return set(traverse_postorder(sources, lambda value: self.copies.get(value, ())))


class DemoteDoubles(_SoftFloat):
    """Represents a double as a float for arithmetic, and as its 64 bits for copies.

    Unions and the x86-64 ABI pass other data as doubles, so a copy must keep every bit. The result
    of arithmetic has `_NO_BITS`, and its float is widened only where its bits are read. That is
    also correct for a copy of +0.0. Dead code elimination removes whichever part is unused.
    """

    emulated_type = DOUBLE
    part_types = (FLOAT, I64)
    storage_type = I64

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        origins = DoubleOrigins(module)
        self.computed_values = origins.find_copies(origins.arithmetic_results)
        self.copied_values = origins.find_copies(origins.bit_sources)
        self.optional_bits: set[Value] = set()  # bit parts that may be `_NO_BITS` at run time

    def get_parts(self, value: Value) -> Parts:
        parts = super().get_parts(value)
        if value in self.computed_values:
            if value not in self.copied_values:
                return [parts[0], _NO_BITS]
            self.optional_bits.add(parts[1])
        return parts

    def lower_constant(self, value: Value) -> Parts:
        if not isinstance(value, ConstantFP):
            value = get_float_constant(DOUBLE, 0)
        return [_demote_constant(value.value), get_int_constant(I64, value.bits)]

    def unpack_abi_value(self, abi_value: Value, type: Type) -> Parts:
        if type is not DOUBLE:
            return [abi_value]
        return [
            narrow_bits(Term(self.builder, abi_value), DOUBLE, FLOAT).bitcast(FLOAT).value,
            abi_value,
        ]

    def pack_abi_value(self, parts: Parts, abi_type: Type) -> Value:
        float_value, bits = (Term(self.builder, part) for part in parts)
        if bits.value in self.optional_bits:
            return bits.equals(0).select(bits.coerce(get_double_bits(float_value)), bits).value
        return get_double_bits(float_value) if bits.value is _NO_BITS else bits.value

    def lower_call(self, function: Function, call: Instruction) -> Parts:
        if get_primitive_name(call.callee):
            return self.lower_arithmetic(call)
        return super().lower_call(function, call)

    def lower_arithmetic(self, instruction: Instruction) -> Parts:
        operation, type = _get_operation(instruction), instruction.type
        operands = [self.get_first_part(operand) for operand in instruction.operands]
        if operation in ("fptosi", "fptoui"):
            # Rounding to float can move a value such as INT_MAX out of the result's range.
            float_value = Term(self.builder, operands[0])
            return [
                convert_to_int_saturating(float_value, type, signed=operation == "fptosi").value
            ]
        result = self.emit_float_operation(instruction, operands)
        if operation == "fcmp":
            return [self._compare_with_limit(instruction, result)]
        if operation in _SIGN_OPERATIONS:
            source = instruction.operands[0] if operation == "fneg" else instruction.arguments[0]
            return [result, self._copy_sign(source, Term(self.builder, result))]
        return [result, _NO_BITS] if type is DOUBLE else [result]

    def _copy_sign(self, source: Value, result: Term) -> Value:
        """Return the bits of `source` with the sign of `result`.

        LLVM folds integer masks into sign operations, so the other bits must be preserved.
        """
        bits = Term(self.builder, self.get_parts(source)[1])
        result_bits = (bits & ((1 << 63) - 1)) | ((result.as_bits >> 31).to(I64) << 63)
        if source in self.computed_values:
            return bits.equals(0).select(bits, result_bits).value
        return result_bits.value

    def _compare_with_limit(self, comparison: Instruction, float_result: Value) -> Value:
        """Compare copied bits exactly with a limit. LLVM folds integer tests into such an `fcmp`."""
        left, right = comparison.operands
        variable, limit = (right, left) if _is_limit(left) else (left, right)
        if not _is_limit(limit) or (bits := self.get_parts(variable)[1]) is _NO_BITS:
            return float_result
        left_bits, right_bits = (Term(self.builder, self.get_parts(v)[1]) for v in (left, right))
        exact_result = compare_bits(comparison.detail.predicate, left_bits, right_bits, DOUBLE)
        has_no_bits = Term(self.builder, bits).equals(0)
        return self.builder.select(has_no_bits.value, float_result, exact_result.value)


def get_double_bits(float_value: Term) -> Value:
    return widen_bits(float_value.as_bits, FLOAT, DOUBLE).value
