"""A builtin call site, and adapters that turn a scalar formula into its expansion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.builder import Builder
from irtools.ir.data_layout import get_alloc_size
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, Instruction
from irtools.ir.term import Term
from irtools.ir.types import I1, StructType, Type, VectorType, get_scalar_type
from irtools.ir.values import ConstantInt, Value


@dataclass
class BuiltinCall:
    builder: Builder
    instruction: Instruction
    callee: Function
    signedness: Sequence[bool]  # per argument; an argument without an entry is signed

    @property
    def arguments(self) -> list[Value]:
        return self.instruction.arguments

    @property
    def result_type(self) -> Type:
        return self.instruction.type

    def extract_lanes(self, argument_index: int) -> list[Term]:
        is_signed = argument_index >= len(self.signedness) or self.signedness[argument_index]
        values = self.builder.extract_elements(self.arguments[argument_index])
        return [Term(self.builder, value, is_signed) for value in values]

    def get_scalar_argument(self, argument_index: int) -> Term:
        return self.extract_lanes(argument_index)[0]

    def get_constant_argument(self, argument_index: int) -> int:
        value = self.arguments[argument_index]
        if not isinstance(value, ConstantInt):
            raise self.make_unsupported_error(f"argument {argument_index + 1} is not a constant")
        return value.value

    def zip_lanes(self, argument_count: int) -> list[tuple[Term, ...]]:
        """Return the first `argument_count` arguments as one tuple per lane. Splat scalars."""
        arguments = [self.extract_lanes(index) for index in range(argument_count)]
        lane_count = max(map(len, arguments))
        splatted = [lanes * (lane_count // len(lanes)) for lanes in arguments]
        return list(zip(*splatted, strict=True))

    def build_result(self, lanes: Sequence[Term], type: Type | None = None) -> Value:
        """Build a value of `type` (default: the result type) from `lanes`.

        As in OpenCL, an `i1` is zero-extended in a scalar and sign-extended in a vector.
        """
        type = type or self.result_type
        scalar_type, is_vector = get_scalar_type(type), isinstance(type, VectorType)
        values = []
        for lane in lanes:
            if lane.type is I1:
                lane = (lane.signed if is_vector else lane).to(scalar_type)
            values.append(lane.value)
        return self.builder.build_aggregate(type, values)

    def store_lanes(self, lanes: Sequence[Term], pointer: Value) -> Value:
        """Store `lanes` consecutively at `pointer`, and return the last store."""
        for index, lane in enumerate(lanes):
            address = self.builder.byte_gep(pointer, index * get_alloc_size(lane.type))
            store = self.builder.store(lane.value, address)
        return store

    def make_unsupported_error(self, reason: str) -> Error:
        symbol = format_symbol(self.callee.name)
        message = t"call to `{symbol}` in {FUNCTION} is not supported, because {reason}"
        return Error("unsupported", message, search_pattern=self.callee.ref)


Expansion = Callable[[BuiltinCall], Value]
Formula = Callable[..., Term]
PairFormula = Callable[..., tuple[Term, Term]]


def map_lanes(formula: Formula, argument_count: int | None = None) -> Expansion:
    """Apply `formula` to each lane of the first `argument_count` arguments (default: all)."""

    def expand_call(call: BuiltinCall) -> Value:
        lanes = call.zip_lanes(argument_count or len(call.arguments))
        return call.build_result([formula(*operands) for operands in lanes])

    return expand_call


def map_lanes_with_output(formula: PairFormula) -> Expansion:
    """Apply `formula` to each lane, and store its second result through the last argument."""

    def expand_call(call: BuiltinCall) -> Value:
        lanes = call.zip_lanes(len(call.arguments) - 1)
        results, outputs = zip(*[formula(*operands) for operands in lanes], strict=True)
        call.store_lanes(outputs, call.arguments[-1])
        return call.build_result(results)

    return expand_call


def map_lanes_to_struct(formula: PairFormula) -> Expansion:
    """Apply `formula` to each lane, and return its two results as the fields of a struct."""

    def expand_call(call: BuiltinCall) -> Value:
        assert isinstance(call.result_type, StructType)
        lanes = call.zip_lanes(len(call.arguments))
        results = zip(*[formula(*operands) for operands in lanes], strict=True)
        fields = [
            call.build_result(field_lanes, field_type)
            for field_lanes, field_type in zip(results, call.result_type.fields, strict=True)
        ]
        return call.builder.build_aggregate(call.result_type, fields)

    return expand_call
