"""Translates IR that assumes a floating-point environment into IR for the default environment."""

import re
from functools import partial

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.builder import Builder, RewriteRule, rewrite, rewrite_calls
from irtools.ir.model import (
    BINARY_OPCODES,
    CAST_OPCODES,
    Function,
    Instruction,
    InstructionProperties,
    Module,
)
from irtools.ir.text.allowlist import DENORMAL_ATTRIBUTES
from irtools.ir.types import (
    DOUBLE,
    FLOAT,
    I1,
    METADATA,
    Type,
    VectorType,
    get_scalar_type,
    with_scalar_type,
)
from irtools.ir.values import ConstantAggregate, Value, get_float_constant

CONSTRAINED_INTRINSIC_PREFIX = "llvm.experimental.constrained."
_MIN_NORMAL: dict[Type, float] = {FLOAT: 2.0**-126, DOUBLE: 2.0**-1022}
_FLUSHING_MODES = ("preserve-sign", "positive-zero")
_ARITHMETIC_OPCODES = frozenset("fadd fsub fmul fdiv frem fcmp fpext fptrunc".split())
# Intrinsics that only move or inspect bits are not floating-point operations.
_BITWISE_INTRINSIC = re.compile(r"llvm\.(fabs|copysign|is\.fpclass|masked|vector\.(?!reduce)|nvvm)")


def lower_constrained_intrinsics(module: Module) -> None:
    """Replace constrained floating-point intrinsics with the unconstrained operations.

    This is exact, because devices round to nearest and have no exception flags.
    """

    def select_rule(function: Function) -> RewriteRule | None:
        if not function.name.startswith(CONSTRAINED_INTRINSIC_PREFIX):
            return None
        return partial(
            _lower_constrained_call, function.name.removeprefix(CONSTRAINED_INTRINSIC_PREFIX)
        )

    rewrite_calls(module, select_rule)


def _lower_constrained_call(name: str, call: Instruction, builder: Builder) -> Value:
    operation = name.partition(".")[0]
    operands = [argument for argument in call.arguments if argument.type is not METADATA]
    options = [argument.ref[2:-1] for argument in call.arguments if argument.type is METADATA]
    for option in options:
        if option.startswith("round.") and option not in ("round.dynamic", "round.tonearest"):
            message = (
                t"the rounding mode `{option}` in {FUNCTION} is not supported on {TARGET}: "
                t"devices round to nearest"
            )
            raise Error("unsupported", message, search_pattern=option)
    if operation in ("fcmp", "fcmps"):
        return builder.emit(
            "fcmp", call.type, operands, InstructionProperties(predicate=options[0])
        )
    if operation in BINARY_OPCODES or operation in CAST_OPCODES:
        return builder.emit(operation, call.type, operands)
    return builder.call_named(f"llvm.{name}", call.type, operands)


def flush_denormals(module: Module, function: Function) -> None:
    """Apply the `denormal-fp-math` attributes of `function` to its operations.

    Approximate operations are exempt, and so is OpenCL C, where flushing is optional.
    """
    float_mode, default_mode = map(function.get_attribute, DENORMAL_ATTRIBUTES)
    if not (float_mode or default_mode) or module.is_opencl:
        return
    modes: dict[Type, str] = {FLOAT: float_mode or default_mode, DOUBLE: default_mode}

    def flush_if_enabled(builder: Builder, value: Value, *, is_input: bool) -> Value:
        # The attribute is `output,input`, or one mode for both.
        mode = modes.get(get_scalar_type(value.type), "").split(",")[-1 if is_input else 0]
        return _flush_value(builder, value, mode) if mode in _FLUSHING_MODES else value

    def flush_operation(instruction: Instruction, builder: Builder) -> Value | None:
        if not _is_exact_operation(instruction):
            return None
        operands = [
            flush_if_enabled(builder, operand, is_input=True) for operand in instruction.operands
        ]
        result = builder.emit(instruction.opcode, instruction.type, operands, instruction.detail)
        return flush_if_enabled(builder, result, is_input=False)

    rewrite(module, function, flush_operation)


def _is_exact_operation(instruction: Instruction) -> bool:
    if "fast" in instruction.detail.flags or "afn" in instruction.detail.flags:
        return False
    if callee := instruction.callee:
        return callee.name.startswith("llvm.") and not _BITWISE_INTRINSIC.match(callee.name)
    return instruction.opcode in _ARITHMETIC_OPCODES


def _flush_value(builder: Builder, value: Value, mode: str) -> Value:
    type, element = value.type, get_scalar_type(value.type)

    def make_constant(number: float) -> Value:
        constant = get_float_constant(element, number)
        if isinstance(type, VectorType):
            return ConstantAggregate(type, [constant] * type.count)
        return constant

    def emit_comparison(predicate: str, number: float) -> Value:
        operands = value, make_constant(number)
        return builder.emit(
            "fcmp", with_scalar_type(type, I1), operands, InstructionProperties(predicate=predicate)
        )

    min_normal = _MIN_NORMAL[element]
    is_zero_or_denormal = builder.binary(
        "and", emit_comparison("olt", min_normal), emit_comparison("ogt", -min_normal)
    )
    if mode == "preserve-sign":
        return builder.select(
            is_zero_or_denormal, builder.binary("fmul", value, make_constant(0)), value
        )
    is_denormal = builder.binary("and", is_zero_or_denormal, emit_comparison("one", 0))
    return builder.select(is_denormal, make_constant(0), value)
