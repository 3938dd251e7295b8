"""`long double` in the interpreter, as exactly rounded fractions. `<random>` computes with it.

Only finite scalars outside memory are supported, and zero has no sign.
"""

import decimal
import math
from collections.abc import Callable
from fractions import Fraction

from irtools.ir.types import FLOAT_TYPES, FloatType, Type
from irtools.passes.constructors.memory import EvaluationError

LONG_DOUBLE_TYPES = (FLOAT_TYPES["x86_fp80"], FLOAT_TYPES["fp128"])
_EXPONENT_BIAS = 16383
_DECIMAL_CONTEXT = decimal.Context(prec=80)
_MATH_FUNCTIONS = {
    "log": _DECIMAL_CONTEXT.ln,
    "log10": _DECIMAL_CONTEXT.log10,
    "exp": _DECIMAL_CONTEXT.exp,
    "sqrt": _DECIMAL_CONTEXT.sqrt,
}


def _make_range_error() -> EvaluationError:
    return EvaluationError("computes a `long double` that is not a finite, normal number")


def parse_constant(text: str) -> Fraction:
    """Return the value of a `0xK` or `0xL` constant. A `0xL` constant has its low 64 bits first."""
    if text[2] == "K":
        sign_and_exponent, significand, fraction_bits = int(text[3:7], 16), int(text[7:], 16), 63
    else:
        sign_and_exponent = int(text[19:23], 16)
        significand, fraction_bits = int(text[23:] + text[3:19], 16), 112
        if sign_and_exponent & 0x7FFF:
            significand |= 1 << fraction_bits  # the implicit integer bit
    exponent = sign_and_exponent & 0x7FFF
    if exponent == 0x7FFF or (not exponent and (sign_and_exponent or significand)):
        raise _make_range_error()
    magnitude = significand * Fraction(2) ** (exponent - _EXPONENT_BIAS - fraction_bits)
    return -magnitude if sign_and_exponent >> 15 else magnitude


def round_fraction(number: Fraction | float, type: FloatType) -> Fraction:
    """Return `number` rounded to the precision of `type`, with ties to even."""
    if isinstance(number, float) and not math.isfinite(number):
        raise _make_range_error()
    value = Fraction(number)
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    if abs(value) < Fraction(2) ** exponent:
        exponent -= 1
    if abs(exponent) >= (_EXPONENT_BIAS if type in LONG_DOUBLE_TYPES else 1023):
        raise _make_range_error()
    ulp = Fraction(2) ** (exponent - type.fraction_bits)
    return round(value / ulp) * ulp


def get_math_function(name: str, type: Type) -> Callable[[Fraction], Fraction]:
    assert isinstance(type, FloatType)
    if name not in _MATH_FUNCTIONS:
        raise EvaluationError(f"calls `{name}` on a `long double`, which is not supported")

    def evaluate_function(argument: Fraction) -> Fraction:
        try:
            result = _MATH_FUNCTIONS[name](
                _DECIMAL_CONTEXT.divide(argument.numerator, argument.denominator)
            )
            return round_fraction(Fraction(result), type)
        except ArithmeticError:
            raise _make_range_error() from None

    return evaluate_function
