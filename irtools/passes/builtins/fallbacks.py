"""Fallback formulas for the OpenCL-only math primitives, in terms of the C math primitives."""

import math

from irtools.ir.term import Term
from irtools.passes.builtins.calls import Formula
from irtools.passes.builtins.floats import frexp, is_finite
from irtools.passes.builtins.primitives import NATIVE_MATH_FUNCTIONS, call_math_builtin


def _emit_sincospi(x: Term) -> tuple[Term, Term]:
    """Return sin(pi x) and cos(pi x). Reduce `x` exactly to [-1/4, 1/4] before scaling by pi."""
    reduced = call_math_builtin("fmod", call_math_builtin("fabs", x), 2)
    quadrant = call_math_builtin("rint", reduced * 2)
    angle = (reduced - quadrant * 0.5) * math.pi
    sin, cos = call_math_builtin("sin", angle), call_math_builtin("cos", angle)
    is_odd_quadrant = quadrant.equals(1) | quadrant.equals(3)
    sin, cos = is_odd_quadrant.select(cos, sin), is_odd_quadrant.select(0 - sin, cos)
    is_negated = quadrant.equals(2) | quadrant.equals(3)
    sin, cos = is_negated.select(0 - sin, sin), is_negated.select(0 - cos, cos)
    return sin * call_math_builtin("copysign", x.coerce(1), x), cos


def _emit_tanpi(x: Term) -> Term:
    sin, cos = _emit_sincospi(x)
    return sin / cos


def _is_odd(n: Term) -> Term:
    return (n & 1).equals(1)


def _emit_pown(x: Term, n: Term) -> Term:
    # A float cannot represent every i32, so split `n` into two exactly representable addends.
    low_exponent = n.signed % 256
    low_power = call_math_builtin("pow", x, low_exponent.to(x.type))
    high_power = call_math_builtin("pow", x, (n.signed - low_exponent).to(x.type))
    return low_power * high_power


def _emit_powr(x: Term, y: Term) -> Term:
    is_indeterminate = (x.equals(0) | x.equals(math.inf)) & y.equals(0)
    is_indeterminate |= x.equals(1) & ~is_finite(y)
    is_undefined = (x < 0) | x.compare("uno", y) | is_indeterminate
    return is_undefined.select(math.nan, call_math_builtin("pow", call_math_builtin("fabs", x), y))


def _emit_rootn(x: Term, n: Term) -> Term:
    # Factor out the exponent of `x`, which would otherwise amplify the rounding error of 1/n.
    n = n.signed
    mantissa, exponent = frexp(call_math_builtin("fabs", x))
    divisor = n.equals(0).select(1, n)
    float_divisor = divisor.to(x.type)
    scale = call_math_builtin("exp2", (exponent % divisor).to(x.type) / float_divisor)
    mantissa_root = call_math_builtin("pow", mantissa, x.coerce(1) / float_divisor)
    root = call_math_builtin("ldexp", mantissa_root * scale, exponent / divisor)
    even_root = (x < 0).select(math.nan, root)
    return n.equals(0).select(
        math.nan, _is_odd(n).select(call_math_builtin("copysign", root, x), even_root)
    )


FALLBACKS: dict[str, Formula] = {
    "acospi": lambda x: call_math_builtin("acos", x) / math.pi,
    "asinpi": lambda x: call_math_builtin("asin", x) / math.pi,
    "atanpi": lambda x: call_math_builtin("atan", x) / math.pi,
    "atan2pi": lambda y, x: call_math_builtin("atan2", y, x) / math.pi,
    "sinpi": lambda x: _emit_sincospi(x)[0],
    "cospi": lambda x: _emit_sincospi(x)[1],
    "tanpi": _emit_tanpi,
    "pown": _emit_pown,
    "powr": _emit_powr,
    "rootn": _emit_rootn,
    "rsqrt": lambda x: x.coerce(1) / call_math_builtin("sqrt", x),
}


def _get_precise_formula(name: str) -> Formula:
    return FALLBACKS.get(name) or (lambda *terms: call_math_builtin(name, *terms))


FALLBACKS |= {f"native_{name}": _get_precise_formula(name) for name in NATIVE_MATH_FUNCTIONS}
