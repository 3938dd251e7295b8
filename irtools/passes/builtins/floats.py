"""Floating-point formulas that C, LLVM and OpenCL share.

Targets share the expansions, so a `double` formula must also hold when `fp64: demote` evaluates it
in `float`. Demotion keeps bitwise operations exact, and also comparisons with 0 and infinity.
"""

import math
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

from irtools.ir.term import Term
from irtools.ir.types import DOUBLE, FLOAT, HALF, I32, FloatType, Type
from irtools.passes.builtins.calls import Formula
from irtools.passes.builtins.integers import convert_saturating, count_leading_zeros
from irtools.passes.builtins.primitives import COMMON_MATH_FUNCTIONS, call_math_builtin

ROUNDING_FUNCTIONS = {"rte": "rint", "rtz": "trunc", "rtp": "ceil", "rtn": "floor"}
# Masks for `is_fpclass`, as in LLVM's `FPClassTest`.
FPCLASS_SUBNORMAL, FPCLASS_NORMAL = 0x90, 0x108


class _FloatFormat(NamedTuple):
    fraction_bits: int
    bias: int
    infinity: int  # the bit pattern of positive infinity


def _get_format(type: Type) -> _FloatFormat:
    assert isinstance(type, FloatType)
    exponent_bits = type.bits - type.fraction_bits - 1
    max_exponent = (1 << exponent_bits) - 1
    return _FloatFormat(type.fraction_bits, max_exponent >> 1, max_exponent << type.fraction_bits)


def is_nan(x: Term) -> Term:
    return x.compare("uno", x)


def is_infinite(x: Term) -> Term:
    return call_math_builtin("fabs", x).equals(math.inf)


def is_finite(x: Term) -> Term:
    return call_math_builtin("fabs", x) < math.inf


def has_sign_bit(x: Term) -> Term:
    return x.as_bits.signed < 0


def is_fpclass(x: Term, mask: int) -> Term:
    """Test whether `x` is in a class that `mask` selects, as `llvm.is.fpclass` does."""
    fraction_bits, _, infinity = _get_format(x.type)
    quiet_nan = infinity | (1 << (fraction_bits - 1))
    min_normal, sign_mask = 1 << fraction_bits, 1 << (x.bits - 1)
    # Inclusive ranges of bit patterns. `mask` bits 0 and 1 select NaNs, and bits 2 to 9 the rest.
    nan_ranges = [(infinity + 1, quiet_nan - 1), (quiet_nan, sign_mask - 1)]
    positive_ranges = [
        (0, 0),
        (1, min_normal - 1),
        (min_normal, infinity - 1),
        (infinity, infinity),
    ]
    negative_ranges = [(low | sign_mask, high | sign_mask) for low, high in positive_ranges[::-1]]
    bits = x.as_bits
    conditions = []
    for bit_index, (low, high) in enumerate(negative_ranges + positive_ranges, start=2):
        if mask & (1 << bit_index):
            conditions.append(bits - low <= high - low)
    for bit_index, (low, high) in enumerate(nan_ranges):
        if mask & (1 << bit_index):
            conditions.append((bits & (sign_mask - 1)) - low <= high - low)
    return reduce(or_, conditions) if conditions else bits.not_equals(bits)


def is_normal(x: Term) -> Term:
    return is_fpclass(x, FPCLASS_NORMAL)


def _get_magnitude_bits(x: Term) -> Term:
    return x.as_bits & ((1 << (x.bits - 1)) - 1)


def _count_subnormal_shift(magnitude: Term, fraction_bits: int) -> Term:
    """Return the left shift that normalises a subnormal `magnitude`, or 0 for a larger one."""
    exponent_bits = magnitude.bits - 1 - fraction_bits
    return (count_leading_zeros(magnitude) - exponent_bits).signed.max(0).unsigned


def frexp(x: Term) -> tuple[Term, Term]:
    fraction_bits, bias, infinity = _get_format(x.type)
    magnitude = _get_magnitude_bits(x)
    shift = _count_subnormal_shift(magnitude, fraction_bits)
    normalised = magnitude << shift
    exponent = ((normalised >> fraction_bits) - shift).signed.to(I32) - (bias - 1)
    fraction = normalised & ((1 << fraction_bits) - 1)
    mantissa = fraction | ((bias - 1) << fraction_bits) | (x.as_bits ^ magnitude)
    has_exponent = magnitude - 1 < infinity - 1
    return has_exponent.select(mantissa.bitcast(x.type), x), has_exponent.select(exponent, 0)


def ilogb(x: Term, *, zero_result: int, nan_result: int) -> Term:
    """Emit `ilogb` inline, because the source's headers choose FP_ILOGB0 and FP_ILOGBNAN."""
    magnitude, infinity = _get_magnitude_bits(x), _get_format(x.type).infinity
    exponent = magnitude.equals(0).select(zero_result, frexp(x)[1] - 1)
    exponent = magnitude.equals(infinity).select(exponent.max_value, exponent)
    return (magnitude > infinity).select(nan_result, exponent)


def ldexp(x: Term, exponent: Term) -> Term:
    # Drivers add `exponent` without an overflow check. Every type's exponent range fits in i16.
    clamped_exponent = convert_saturating(exponent.signed, 16, signed=True)
    return call_math_builtin("ldexp", x, clamped_exponent.to(I32))


def powi(x: Term, exponent: Term) -> Term:
    i32_exponent = exponent.to(I32)
    power = call_math_builtin("pown", x, i32_exponent)
    if exponent.bits <= 32:
        return power
    magnitude = call_math_builtin("pow", call_math_builtin("fabs", x), exponent.to(x.type))
    is_odd = (exponent & 1).equals(1)
    large_power = is_odd.select(call_math_builtin("copysign", magnitude, x), magnitude)
    return i32_exponent.to(exponent.type).equals(exponent).select(power, large_power)


def fma(a: Term, b: Term, c: Term) -> Term:
    if a.type is not HALF:
        return call_math_builtin("fma", a, b, c)
    # The product is exact in `float`. Rounding the sum to odd avoids a double-rounding error.
    product, addend = a.to(FLOAT) * b.to(FLOAT), c.to(FLOAT)
    total = product + addend
    rounded_addend = total - product
    error = (product - (total - rounded_addend)) + (addend - rounded_addend)
    truncated = total.as_bits - (has_sign_bit(error) ^ has_sign_bit(total)).to(I32)
    return error.compare("one", 0).select((truncated | 1).bitcast(FLOAT), total).to(HALF)


def nextafter(x: Term, y: Term) -> Term:
    if x.type is not HALF:
        return call_math_builtin("nextafter", x, y)
    adjacent = ((x < y) ^ has_sign_bit(x)).select(x.as_bits + 1, x.as_bits - 1)
    adjacent = x.equals(0).select((y.as_bits & 0x8000) | 1, adjacent).bitcast(HALF)
    return x.compare("uno", y).select(math.nan, x.equals(y).select(y, adjacent))


def modf(x: Term) -> tuple[Term, Term]:
    integral_part = call_math_builtin("trunc", x)
    fractional_part = is_infinite(integral_part).select(0, x - integral_part)
    return call_math_builtin("copysign", fractional_part, x), integral_part


def fract(x: Term) -> tuple[Term, Term]:
    floor = call_math_builtin("floor", x)
    max_fraction = 1 - 2.0 ** -(_get_format(x.type).fraction_bits + 1)
    fractional_part = call_math_builtin("fmin", x - floor, max_fraction)
    special_result = is_infinite(floor).select(call_math_builtin("copysign", x.coerce(0), x), x)
    return (is_finite(floor) & x.not_equals(0)).select(fractional_part, special_result), floor


def sincos(x: Term) -> tuple[Term, Term]:
    return call_math_builtin("sin", x), call_math_builtin("cos", x)


def call_pi_function(name: str, x: Term) -> Term:
    """Call `sinpi`, `cospi` or `tanpi`, and correct the sign of a zero result for PoCL."""
    result = call_math_builtin(name, x)
    zero = x.coerce(0) if name == "cospi" else call_math_builtin("copysign", x.coerce(0), x)
    if name == "tanpi":
        zero = call_math_builtin("trunc", x * 0.5).equals(x * 0.5).select(zero, -zero)
    return result.equals(0).select(zero, result)


def remquo(x: Term, y: Term) -> tuple[Term, Term]:
    divisor = call_math_builtin("fabs", y)
    dividend = call_math_builtin("fmod", call_math_builtin("fabs", x), divisor * 128)
    float_quotient = call_math_builtin(
        "rint", dividend / divisor - call_math_builtin("remainder", dividend, divisor) / divisor
    )
    quotient = convert_to_int_saturating(float_quotient, I32, signed=True) & 127
    remainder = call_math_builtin("remainder", x, y)
    is_negative = has_sign_bit(x) ^ has_sign_bit(y)
    return remainder, is_negative.select(-quotient, quotient)


def lgamma_r(x: Term) -> tuple[Term, Term]:
    is_negative = x < 0
    is_negative &= call_math_builtin("fmod", call_math_builtin("floor", x), 2).not_equals(0)
    is_negative |= x.equals(0) & has_sign_bit(x)
    return call_math_builtin("lgamma", x), is_negative.signed.to(I32) | 1


def ieee_min_max(a: Term, b: Term, *, is_max: bool, propagates_nan: bool) -> Term:
    """Emit IEEE 754-2019's minimum or maximum, in which -0.0 is less than +0.0."""
    zero_bits = a.as_bits & b.as_bits if is_max else a.as_bits | b.as_bits
    signed_zero = zero_bits.bitcast(a.type)
    result = (a.equals(0) & b.equals(0)).select(
        signed_zero, call_math_builtin("fmax" if is_max else "fmin", a, b)
    )
    return a.compare("uno", b).select(math.nan, result) if propagates_nan else result


def convert_to_int_saturating(x: Term, type: Type, *, signed: bool) -> Term:
    """Convert `x` to the integer `type`, clamping it to that type's range. Convert NaN to 0."""
    converted = x.to(type, signed)
    value_bits = converted.bits - 1 if signed else converted.bits
    upper_bound = 2.0**value_bits if value_bits < 1024 else math.inf
    lower_bound = -upper_bound if signed else 0
    clamped = (x >= upper_bound).select(converted.max_value, converted)
    clamped = (x <= lower_bound).select(converted.min_value, clamped)
    return is_nan(x).select(0, clamped)


def convert_to_float(x: Term, type: Type, rounding_mode: str) -> Term:
    """Convert `x` to the floating-point `type`. `rounding_mode` is an OpenCL suffix, like `rtz`."""
    nearest = x.to(type)
    if rounding_mode == "rte" or (x.is_float and x.bits <= nearest.bits):
        return nearest
    if x.is_float:
        is_negative = has_sign_bit(x)
        exact = _get_magnitude_bits(x)
        rounded = is_nan(x).select(exact, _get_magnitude_bits(nearest.to(x.type)))
        has_larger_magnitude, has_smaller_magnitude = rounded > exact, rounded < exact
    else:
        exact = x.to(2 * max(x.bits, 32)).signed
        rounded = convert_to_int_saturating(nearest, exact.type, signed=True)
        is_negative = exact < 0
        has_larger_magnitude = is_negative.select(rounded < exact, rounded > exact)
        has_smaller_magnitude = is_negative.select(rounded > exact, rounded < exact)
    if type is DOUBLE:  # after demotion, `nextafter` yields the adjacent `float`
        toward_zero = has_larger_magnitude.select(nextafter(nearest, nearest.coerce(0)), nearest)
        away_from_zero = has_smaller_magnitude.select(nextafter(nearest, nearest * 2), nearest)
    else:
        toward_zero = (nearest.as_bits - has_larger_magnitude.to(nearest.bits)).bitcast(type)
        away_from_zero = (nearest.as_bits + has_smaller_magnitude.to(nearest.bits)).bitcast(type)
    if rounding_mode == "rtz":
        return toward_zero
    if rounding_mode == "rtn":
        return is_negative.select(away_from_zero, toward_zero)
    return is_negative.select(toward_zero, away_from_zero)


def compare_bits(predicate: str, left: Term, right: Term, type: FloatType) -> Term:
    """Emulate `fcmp` with integer arithmetic. `left` and `right` are bit patterns of `type`."""
    if predicate in ("true", "false"):
        return left.compare("eq" if predicate == "true" else "ne", left)
    left_magnitude, right_magnitude = _get_magnitude_bits(left), _get_magnitude_bits(right)
    is_unordered = left_magnitude.max(right_magnitude) > _get_format(type).infinity
    if predicate in ("ord", "uno"):
        return is_unordered if predicate == "uno" else ~is_unordered
    left = has_sign_bit(left).select(-left_magnitude, left_magnitude)
    right = has_sign_bit(right).select(-right_magnitude, right_magnitude)
    relation = predicate[1:]
    result = left.compare(relation if relation in ("eq", "ne") else "s" + relation, right)
    return result | is_unordered if predicate[0] == "u" else result & ~is_unordered


def widen_bits(bits: Term, source_type: FloatType, result_type: FloatType) -> Term:
    """Emulate `fpext` on the bit pattern `bits` with integer arithmetic."""
    source, result = _get_format(source_type), _get_format(result_type)
    extended = bits.unsigned.to(result_type.bits)
    magnitude = extended & ((1 << (source_type.bits - 1)) - 1)
    shift = _count_subnormal_shift(magnitude, source.fraction_bits)
    aligned = magnitude << shift << (result.fraction_bits - source.fraction_bits)
    rebiased = aligned + (((result.bias - source.bias) - shift) << result.fraction_bits)
    result_magnitude = (magnitude >= source.infinity).select(aligned | result.infinity, rebiased)
    sign = extended >> (source_type.bits - 1) << (result_type.bits - 1)
    return magnitude.equals(0).select(0, result_magnitude) | sign


def narrow_bits(bits: Term, source_type: FloatType, result_type: FloatType) -> Term:
    """Emulate `fptrunc` (ties to even) on the bit pattern `bits` with integer arithmetic."""
    source, result = _get_format(source_type), _get_format(result_type)
    bits = bits.unsigned
    magnitude = bits & ((1 << (source_type.bits - 1)) - 1)
    exponent = ((magnitude >> source.fraction_bits) - (source.bias - result.bias)).signed
    implicit_bit = 1 << source.fraction_bits
    mantissa = (magnitude & (implicit_bit - 1)) | implicit_bit
    shift = (1 - exponent).max(0) + (source.fraction_bits - result.fraction_bits)
    shift = shift.min(source.fraction_bits + 2).unsigned
    half_ulp = bits.coerce(1) << (shift - 1)
    rounded = (mantissa + (half_ulp - 1) + ((mantissa >> shift) & 1)) >> shift
    exponent_field = ((exponent.max(1) - 1) << result.fraction_bits).unsigned
    clamped = (exponent_field + rounded).min(result.infinity)
    quiet_nan = result.infinity | (1 << (result.fraction_bits - 1))
    result_magnitude = (magnitude > source.infinity).select(quiet_nan, clamped)
    sign = bits >> (source_type.bits - 1) << (result_type.bits - 1)
    return (result_magnitude | sign).to(result_type.bits)


# The functions whose semantics are identical in C, LLVM and OpenCL.
COMMON_FORMULAS: dict[str, Formula] = {
    **{name: partial(call_math_builtin, name) for name in COMMON_MATH_FUNCTIONS if name != "ilogb"},
    "fma": fma,
    "ldexp": ldexp,
    "nextafter": nextafter,
}
