"""Expansions of OpenCL C builtin functions, keyed by their demangled base names."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add, and_, or_

from irtools.ir.model import Function, Instruction
from irtools.ir.term import Term
from irtools.ir.types import (
    DOUBLE,
    FLOAT,
    HALF,
    FloatType,
    VectorType,
    get_bit_width,
    get_element_types,
    get_scalar_type,
    with_scalar_type,
)
from irtools.ir.values import Value
from irtools.passes.builtins import atomics, floats, integers, work_items
from irtools.passes.builtins.calls import (
    BuiltinCall,
    Expansion,
    Formula,
    map_lanes,
    map_lanes_with_output,
)
from irtools.passes.builtins.primitives import (
    NATIVE_MATH_FUNCTIONS,
    OPENCL_MATH_FUNCTIONS,
    call_math_builtin,
    call_primitive,
)

_CONVERSION_PATTERN = re.compile(
    r"convert_(?P<unsigned>u?)(?:char|short|int|long|half|float|double)\d*"
    r"(?P<saturating>_sat)?(?:_(?P<rounding_mode>rt[ezpn]))?"
)
_LOAD_STORE_PATTERN = re.compile(
    r"v(?P<operation>load|store)(?P<aligned>a?)(?P<half>_half)?\d*(?:_(?P<rounding_mode>rt[ezpn]))?"
)
_IMAGE_FUNCTION_PATTERN = re.compile(r"(read|write)_image(f|i|ui)|get_image_\w+")
SAMPLER_INITIALIZER = "__translate_sampler_initializer"
# Pairs of base-2 exponents: the threshold beyond which a square risks overflow or underflow, and
# the scale to apply there. A `double` needs both pairs, since it may be demoted to `float`.
_RESCALING_EXPONENTS = ((60, 86), (500, 600))


def _emit_min(a: Term, b: Term) -> Term:
    return call_math_builtin("fmin", a, b) if a.is_float else a.min(b)


def _emit_max(a: Term, b: Term) -> Term:
    return call_math_builtin("fmax", a, b) if a.is_float else a.max(b)


def _emit_clamp(x: Term, low: Term, high: Term) -> Term:
    return _emit_min(_emit_max(x, low), high)


def _promote_half_to_float(expansion: Expansion) -> Expansion:
    """Evaluate `expansion` in `float` and round once, since intermediates can overflow `half`."""

    def expand_call(call: BuiltinCall) -> Value:
        if get_scalar_type(call.result_type) is not HALF:
            return expansion(call)
        builder = call.builder
        callee, *arguments = call.instruction.operands
        float_arguments = [
            builder.cast("fpext", argument, with_scalar_type(argument.type, FLOAT))
            for argument in arguments
        ]
        float_type = with_scalar_type(call.result_type, FLOAT)
        promoted_call = Instruction("call", float_type, [callee, *float_arguments])
        result = expansion(replace(call, instruction=promoted_call))
        return builder.cast("fptrunc", result, call.result_type)

    return expand_call


def _emit_smoothstep(low: Term, high: Term, x: Term) -> Term:
    t = _emit_clamp((x - low) / (high - low), x.coerce(0), x.coerce(1))
    return t * t * (3 - t * 2)


def _emit_sign(x: Term) -> Term:
    unit = x.equals(0).select(x, call_math_builtin("copysign", x.coerce(1), x))
    return floats.is_nan(x).select(0, unit)


def _select_by_magnitude(x: Term, y: Term, *, is_max: bool) -> Term:
    abs_x, abs_y = call_math_builtin("fabs", x), call_math_builtin("fabs", y)
    if is_max:
        return (abs_x > abs_y).select(x, (abs_y > abs_x).select(y, _emit_max(x, y)))
    return (abs_x > abs_y).select(y, (abs_y > abs_x).select(x, _emit_min(x, y)))


def _emit_nan(code: Term) -> Term:
    type = {16: HALF, 32: FLOAT, 64: DOUBLE}[code.bits]
    return code.bitcast(type).coerce(math.nan)


def _emit_mad_sat(a: Term, b: Term, c: Term) -> Term:
    total = integers.mul_extended(a, b) + c.to(2 * c.bits)
    return integers.convert_saturating(total, a.bits, signed=a.is_signed)


def _emit_dot(a: Sequence[Term], b: Sequence[Term]) -> Term:
    return reduce(add, [x * y for x, y in zip(a, b, strict=True)])


def _rescale_lanes(lanes: Sequence[Term]) -> tuple[list[Term], Term]:
    """Scale `lanes` by a power of two that keeps their squares in range. Also return the scale."""
    max_magnitude = reduce(_emit_max, [call_math_builtin("fabs", lane) for lane in lanes])
    scale = max_magnitude.coerce(1)
    for threshold_exponent, scale_exponent in _RESCALING_EXPONENTS[: max_magnitude.bits // 32]:
        scale = (max_magnitude < 2.0**-threshold_exponent).select(2.0**scale_exponent, scale)
        scale = (max_magnitude > 2.0**threshold_exponent).select(2.0**-scale_exponent, scale)
    return [lane * scale for lane in lanes], scale


def _emit_length(lanes: Sequence[Term], *, is_fast: bool) -> Term:
    if is_fast:
        return call_math_builtin("sqrt", _emit_dot(lanes, lanes))
    scaled_lanes, scale = _rescale_lanes(lanes)
    return _emit_length(scaled_lanes, is_fast=True) / scale


def _expand_distance(call: BuiltinCall, *, is_fast: bool) -> Value:
    return _emit_length([a - b for a, b in call.zip_lanes(2)], is_fast=is_fast).value


def _expand_normalize(call: BuiltinCall, *, is_fast: bool) -> Value:
    lanes = call.extract_lanes(0)
    if not is_fast:
        infinity_mask = [floats.is_infinite(lane) for lane in lanes]
        has_infinity = reduce(or_, infinity_mask)
        unit_lanes = [
            is_infinite.select(call_math_builtin("copysign", lane.coerce(1), lane), lane * 0)
            for is_infinite, lane in zip(infinity_mask, lanes, strict=True)
        ]
        finite_lanes = [has_infinity.select(*pair) for pair in zip(unit_lanes, lanes, strict=True)]
        lanes, _ = _rescale_lanes(finite_lanes)
    length = _emit_length(lanes, is_fast=True)
    divisor = length.equals(0).select(1, length)
    return call.build_result([lane / divisor for lane in lanes])


def _expand_cross(call: BuiltinCall) -> Value:
    a, b = call.extract_lanes(0), call.extract_lanes(1)
    product = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    if len(a) > 3:
        product.append(a[0].coerce(0))
    return call.build_result(product)


def _expand_select(call: BuiltinCall) -> Value:
    def select_lane(false_value: Term, true_value: Term, condition: Term) -> Term:
        if isinstance(call.result_type, VectorType):  # only the most significant bit counts
            return (condition.signed < 0).select(true_value, false_value)
        return condition.not_equals(0).select(true_value, false_value)

    return map_lanes(select_lane)(call)


def _expand_shuffle(call: BuiltinCall) -> Value:
    *sources, mask = [call.extract_lanes(index) for index in range(len(call.arguments))]
    source_lanes = [lane for source in sources for lane in source]

    def select_lane(mask_element: Term) -> Term:
        mask_element &= len(source_lanes) - 1
        result = source_lanes[0]
        for index in range(1, len(source_lanes)):
            result = mask_element.equals(index).select(source_lanes[index], result)
        return result

    return call.build_result([select_lane(mask_element) for mask_element in mask])


def _expand_conversion(call: BuiltinCall, *, name_match: re.Match[str]) -> Value:
    type, rounding_mode = get_scalar_type(call.result_type), name_match["rounding_mode"]
    is_signed, is_saturating = not name_match["unsigned"], bool(name_match["saturating"])

    def convert_lane(x: Term) -> Term:
        if isinstance(type, FloatType):
            return floats.convert_to_float(x, type, rounding_mode or "rte")
        if not x.is_float:
            if is_saturating:
                return integers.convert_saturating(x, get_bit_width(type), signed=is_signed)
            return x.to(type)
        if rounding_mode and rounding_mode != "rtz":
            x = call_math_builtin(floats.ROUNDING_FUNCTIONS[rounding_mode], x)
        if is_saturating:
            return floats.convert_to_int_saturating(x, type, signed=is_signed)
        return x.to(type, is_signed)

    return map_lanes(convert_lane)(call)


def _expand_load_store(call: BuiltinCall, *, name_match: re.Match[str]) -> Value:
    """Expand `vload` or `vstore`, including the `_half` variants."""
    builder, is_load = call.builder, name_match["operation"] == "load"
    value_type = call.result_type if is_load else call.arguments[0].type
    scalar_type = get_scalar_type(value_type)
    memory_type = HALF if name_match["half"] else scalar_type
    lane_count = len(get_element_types(value_type)) or 1
    stride = 4 if name_match["aligned"] and lane_count == 3 else lane_count
    offset = call.get_scalar_argument(0 if is_load else 1)
    address = builder.gep(call.arguments[-1], memory_type, (offset * stride).value)
    if is_load:
        loads = [
            builder.load(memory_type, builder.gep(address, memory_type, index))
            for index in range(lane_count)
        ]
        return call.build_result([Term(builder, load).to(scalar_type) for load in loads])
    lanes = call.extract_lanes(0)
    if name_match["half"]:
        rounding_mode = name_match["rounding_mode"] or "rte"
        lanes = [floats.convert_to_float(lane, HALF, rounding_mode) for lane in lanes]
    return call.store_lanes(lanes, address)


def _expand_image_function(call: BuiltinCall) -> Value:
    return call_primitive(
        call.builder, "image." + call.callee.name, call.result_type, call.arguments
    )


_FCMP_PREDICATES = {
    "isequal": "oeq",
    "isnotequal": "une",
    "isgreater": "ogt",
    "isgreaterequal": "oge",
    "isless": "olt",
    "islessequal": "ole",
    "islessgreater": "one",
    "isordered": "ord",
    "isunordered": "uno",
}


def _emit_comparison(a: Term, b: Term, *, predicate: str) -> Term:
    return a.compare(predicate, b)


_FORMULAS: dict[str, Formula] = {
    **floats.COMMON_FORMULAS,
    **{name: partial(call_math_builtin, name) for name in OPENCL_MATH_FUNCTIONS},
    **{name: partial(floats.call_pi_function, name) for name in ("sinpi", "cospi", "tanpi")},
    # PoCL's `atanpi` loses the sign of -0.0.
    "atanpi": lambda x: call_math_builtin("copysign", call_math_builtin("atanpi", x), x),
    "ilogb": partial(floats.ilogb, zero_result=-(2**31), nan_result=2**31 - 1),
    **{f"half_{name}": partial(call_math_builtin, name) for name in NATIVE_MATH_FUNCTIONS},
    **dict.fromkeys(("native_divide", "half_divide"), lambda a, b: a / b),
    **dict.fromkeys(("native_recip", "half_recip"), lambda x: x.coerce(1) / x),
    **dict.fromkeys(("mad", "mad24"), lambda a, b, c: a * b + c),
    **{
        name: partial(_emit_comparison, predicate=predicate)
        for name, predicate in _FCMP_PREDICATES.items()
    },
    "maxmag": partial(_select_by_magnitude, is_max=True),
    "minmag": partial(_select_by_magnitude, is_max=False),
    "nan": _emit_nan,
    "min": _emit_min,
    "max": _emit_max,
    "clamp": _emit_clamp,
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "mix": lambda x, y, a: x + (y - x) * a,
    "step": lambda edge, x: (x < edge).select(0, x.coerce(1)),
    "smoothstep": _emit_smoothstep,
    "sign": _emit_sign,
    "isfinite": floats.is_finite,
    "isinf": floats.is_infinite,
    "isnan": floats.is_nan,
    "isnormal": floats.is_normal,
    "signbit": floats.has_sign_bit,
    "bitselect": lambda a, b, c: (a.as_bits & ~c.as_bits | b.as_bits & c.as_bits).bitcast(a.type),
    "abs": lambda x: call_math_builtin("fabs", x) if x.is_float else integers.emit_abs(x),
    "abs_diff": lambda a, b: (a > b).select(a - b, b - a),
    "add_sat": integers.add_saturating,
    "sub_sat": integers.sub_saturating,
    "hadd": lambda a, b: (a >> 1) + (b >> 1) + (a & b & 1),
    "rhadd": lambda a, b: (a >> 1) + (b >> 1) + ((a | b) & 1),
    "clz": integers.count_leading_zeros,
    "ctz": integers.count_trailing_zeros,
    "popcount": integers.popcount,
    "mul_hi": integers.mul_high,
    "mad_hi": lambda a, b, c: integers.mul_high(a, b) + c,
    "mad_sat": _emit_mad_sat,
    "mul24": lambda a, b: a * b,
    "rotate": lambda x, amount: integers.funnel_shift(x, x, amount, is_left=True),
    "upsample": lambda high, low: high.to(2 * low.bits) << low.bits | low.unsigned.to(2 * low.bits),
}
_FUNCTIONS: dict[str, Expansion] = {
    **work_items.EXPANSIONS,
    **{name: map_lanes(formula) for name, formula in _FORMULAS.items()},
    "fract": map_lanes_with_output(floats.fract),
    "frexp": map_lanes_with_output(floats.frexp),
    "modf": map_lanes_with_output(floats.modf),
    "sincos": map_lanes_with_output(floats.sincos),
    "remquo": map_lanes_with_output(floats.remquo),
    "lgamma_r": map_lanes_with_output(floats.lgamma_r),
    "dot": lambda call: _emit_dot(call.extract_lanes(0), call.extract_lanes(1)).value,
    "cross": _expand_cross,
    "length": lambda call: _emit_length(call.extract_lanes(0), is_fast=False).value,
    "fast_length": lambda call: _emit_length(call.extract_lanes(0), is_fast=True).value,
    "distance": partial(_expand_distance, is_fast=False),
    "fast_distance": partial(_expand_distance, is_fast=True),
    "normalize": partial(_expand_normalize, is_fast=False),
    "fast_normalize": partial(_expand_normalize, is_fast=True),
    "any": lambda call: call.build_result([reduce(or_, call.extract_lanes(0)).signed < 0]),
    "all": lambda call: call.build_result([reduce(and_, call.extract_lanes(0)).signed < 0]),
    "select": _expand_select,
    "shuffle": _expand_shuffle,
    "shuffle2": _expand_shuffle,
}
_FUNCTIONS |= {
    name: _promote_half_to_float(_FUNCTIONS[name])
    for name in """cross degrees distance dot fast_distance fast_length fast_normalize length mix
    normalize radians smoothstep""".split()
}


def find_expansion(name: str, function: Function) -> Expansion | None:
    if name_match := _CONVERSION_PATTERN.fullmatch(name):
        return partial(_expand_conversion, name_match=name_match)
    if name_match := _LOAD_STORE_PATTERN.fullmatch(name):
        return partial(_expand_load_store, name_match=name_match)
    if name == SAMPLER_INITIALIZER or _IMAGE_FUNCTION_PATTERN.fullmatch(name):
        # Before LLVM 17's target extension types, an image was a `ptr` that omits the image type.
        types = (function.return_type, *function.signature.parameters)
        has_target_extension_type = any(t.text.startswith("target(") for t in types)
        return _expand_image_function if has_target_extension_type else None
    return _FUNCTIONS.get(name) or atomics.find_expansion(name)
