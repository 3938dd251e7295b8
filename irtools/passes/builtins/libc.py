"""Expansions of C's math and memory functions, and of libdevice's `__nv_` aliases for them."""

from functools import partial
lazy import sysconfig

from irtools.ir.model import Function
from irtools.ir.term import Term
from irtools.ir.types import DOUBLE, FLOAT, I1, I8, I32, I64, PTR, VOID, FloatType
from irtools.ir.values import Value, get_int_constant
from irtools.passes.builtins import floats, integers, intrinsics
from irtools.passes.builtins.calls import BuiltinCall, Expansion, map_lanes, map_lanes_with_output
from irtools.passes.builtins.primitives import COMMON_MATH_FUNCTIONS, call_math_builtin

_COMPARE_BYTES_IR = """define internal i32 @helper(ptr %a, ptr %b, i64 %size, i1 %text) nounwind {
entry:
  br label %test
test:
  %i = phi i64 [ 0, %entry ], [ %next, %read ]
  %more = icmp ult i64 %i, %size
  br i1 %more, label %read, label %done
read:
  %left = getelementptr inbounds i8, ptr %a, i64 %i
  %right = getelementptr inbounds i8, ptr %b, i64 %i
  %x = load i8, ptr %left, align 1
  %y = load i8, ptr %right, align 1
  %wide.x = zext i8 %x to i32
  %wide.y = zext i8 %y to i32
  %difference = sub i32 %wide.x, %wide.y
  %differs = icmp ne i8 %x, %y
  %null = icmp eq i8 %x, 0
  %ended = and i1 %null, %text
  %stop = or i1 %differs, %ended
  %next = add i64 %i, 1
  br i1 %stop, label %done, label %test
done:
  %result = phi i32 [ 0, %test ], [ %difference, %read ]
  ret i32 %result
}"""
_STRLEN_IR = """define internal i64 @helper(ptr %text) nounwind {
entry:
  br label %read
read:
  %i = phi i64 [ 0, %entry ], [ %next, %read ]
  %at = getelementptr inbounds i8, ptr %text, i64 %i
  %byte = load i8, ptr %at, align 1
  %null = icmp eq i8 %byte, 0
  %next = add i64 %i, 1
  br i1 %null, label %done, label %read
done:
  ret i64 %i
}"""


def _expand_sincos(call: BuiltinCall) -> Value:
    sin, cos = floats.sincos(call.get_scalar_argument(0))
    call.store_lanes([sin], call.arguments[1])
    return call.store_lanes([cos], call.arguments[2])


def _expand_comparison(call: BuiltinCall, *, is_string: bool) -> Value:
    left, right = call.arguments[:2]
    size = call.arguments[2] if len(call.arguments) > 2 else get_int_constant(I64, -1)
    arguments = [left, right, size, get_int_constant(I1, is_string)]
    return call.builder.call_helper("bytes.compare", _COMPARE_BYTES_IR, arguments)


def _expand_memory_function(call: BuiltinCall, *, intrinsic: str) -> Value:
    destination, source, size = call.arguments
    if source.type is not PTR:  # the fill value of `memset`
        source = call.builder.int_cast(source, I8)
    call.builder.call_named(intrinsic, VOID, [destination, source, size, get_int_constant(I1, 0)])
    return destination


def _emit_fpclassify(x: Term) -> Term:
    """Return the class of `x` in glibc's encoding, from FP_NAN (0) to FP_NORMAL (4)."""
    is_infinite, is_zero = floats.is_infinite(x), x.equals(0)
    is_subnormal, is_normal = floats.is_fpclass(x, floats.FPCLASS_SUBNORMAL), floats.is_normal(x)
    return (
        is_infinite.to(I32) + is_zero.to(I32) * 2 + is_subnormal.to(I32) * 3 + is_normal.to(I32) * 4
    )


def _expand_ilogb(call: BuiltinCall) -> Value:
    """Use FP_ILOGB0 and FP_ILOGBNAN of the C library whose headers the source included."""
    platform, int_max = call.builder.module.triple, 2**31 - 1
    if not platform.startswith(("x86_64", "aarch64", "arm64", "nvptx64")):
        platform = sysconfig.get_platform()  # sources are preprocessed for the build machine
    zero_result = nan_result = -int_max - 1
    if "windows" in platform:
        nan_result = int_max
    elif "aarch64" in platform and "linux" in platform:
        zero_result, nan_result = -int_max, int_max
    return map_lanes(partial(floats.ilogb, zero_result=zero_result, nan_result=nan_result))(call)


def _get_intrinsic_expansion(name: str) -> Expansion:
    expansion = intrinsics.find_expansion(name)
    assert expansion
    return expansion


# The argument count and the expansion, keyed by the name of the `double` variant.
_MATH_FUNCTIONS: dict[str, tuple[int, Expansion]] = {
    **{
        name: (COMMON_MATH_FUNCTIONS[name], _get_intrinsic_expansion(name))
        for name in floats.COMMON_FORMULAS
    },
    "ilogb": (1, _expand_ilogb),
    **{
        name: (1, _get_intrinsic_expansion(name))
        for name in ("nearbyint", "roundeven", "lround", "llround", "lrint", "llrint")
    },
    **{name: (1, map_lanes(partial(floats.call_pi_function, name))) for name in ("sinpi", "cospi")},
    "rsqrt": (1, map_lanes(partial(call_math_builtin, "rsqrt"))),
    **dict.fromkeys(("scalbn", "scalbln"), (2, _get_intrinsic_expansion("ldexp"))),
    "_hypot": (2, _get_intrinsic_expansion("hypot")),
    "frexp": (2, map_lanes_with_output(floats.frexp)),
    "modf": (2, map_lanes_with_output(floats.modf)),
    "remquo": (3, map_lanes_with_output(floats.remquo)),
    "sincos": (3, _expand_sincos),
    "__isnan": (1, map_lanes(floats.is_nan)),
    "__finite": (1, map_lanes(floats.is_finite)),
    "__signbit": (1, map_lanes(floats.has_sign_bit)),
    "__fpclassify": (1, map_lanes(_emit_fpclassify)),
}
# The only valid signature and the expansion, keyed by function name.
_FIXED_SIGNATURE_FUNCTIONS: dict[str, tuple[str, Expansion]] = {
    "abs": ("i32 (i32)", map_lanes(integers.emit_abs)),
    "labs": ("i64 (i64)", map_lanes(integers.emit_abs)),
    "llabs": ("i64 (i64)", map_lanes(integers.emit_abs)),
    "memcpy": (
        "ptr (ptr, ptr, i64)",
        partial(_expand_memory_function, intrinsic="llvm.memcpy.p0.p0.i64"),
    ),
    "memmove": (
        "ptr (ptr, ptr, i64)",
        partial(_expand_memory_function, intrinsic="llvm.memmove.p0.p0.i64"),
    ),
    "memset": (
        "ptr (ptr, i32, i64)",
        partial(_expand_memory_function, intrinsic="llvm.memset.p0.i64"),
    ),
    "memcmp": ("i32 (ptr, ptr, i64)", partial(_expand_comparison, is_string=False)),
    "bcmp": ("i32 (ptr, ptr, i64)", partial(_expand_comparison, is_string=False)),
    "strncmp": ("i32 (ptr, ptr, i64)", partial(_expand_comparison, is_string=True)),
    "strcmp": ("i32 (ptr, ptr)", partial(_expand_comparison, is_string=True)),
    "strlen": (
        "i64 (ptr)",
        lambda call: call.builder.call_helper("bytes.length", _STRLEN_IR, call.arguments),
    ),
}


def find_expansion(function: Function) -> Expansion | None:
    name, signature = function.name.removeprefix("__nv_"), function.signature
    if name in _FIXED_SIGNATURE_FUNCTIONS:
        expected_signature, expansion = _FIXED_SIGNATURE_FUNCTIONS[name]
        return expansion if signature.text == expected_signature else None
    float_type = signature.parameters[0] if signature.parameters else VOID
    if float_type is FLOAT and name.endswith("f"):
        name = name.removesuffix("f")
    elif float_type is not DOUBLE:
        return None
    if name not in _MATH_FUNCTIONS:
        return None
    argument_count, expansion = _MATH_FUNCTIONS[name]
    types = (signature.return_type, *signature.parameters)
    has_mixed_precision = any(isinstance(t, FloatType) and t is not float_type for t in types)
    if argument_count != len(signature.parameters) or has_mixed_precision:
        return None
    return expansion
