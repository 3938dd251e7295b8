"""The operations that every back end provides. All other builtins expand to these.

A primitive is a declaration named `builtin.<name>.<types>`, on scalars unless it is for images.
"""

from collections.abc import Sequence

from irtools.ir.builder import Builder
from irtools.ir.model import Function
from irtools.ir.term import Term
from irtools.ir.types import FLOAT, HALF, I32, Type
from irtools.ir.values import Value

PRIMITIVE_PREFIX = "builtin."

# The argument count of each function that libm, libdevice and OpenCL all provide.
COMMON_MATH_FUNCTIONS = {
    **dict.fromkeys(
        """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 exp10 expm1 fabs
        floor ilogb lgamma log log2 log10 log1p logb rint round sin sinh sqrt tan tanh tgamma
        trunc""".split(),
        1,
    ),
    **dict.fromkeys(
        "atan2 copysign fdim fmax fmin fmod hypot ldexp nextafter pow remainder".split(), 2
    ),
    "fma": 3,
}
NATIVE_MATH_FUNCTIONS = (
    "sin",
    "cos",
    "tan",
    "exp",
    "exp2",
    "exp10",
    "log",
    "log2",
    "log10",
    "powr",
    "sqrt",
    "rsqrt",
)
# Only OpenCL provides all of these. Other back ends use the formulas in `fallbacks`.
OPENCL_MATH_FUNCTIONS = (
    *"acospi asinpi atanpi atan2pi cospi sinpi tanpi pown powr rootn rsqrt".split(),
    *[f"native_{name}" for name in NATIVE_MATH_FUNCTIONS],
)
WORK_ITEM_FUNCTIONS = (
    "get_global_id",
    "get_global_size",
    "get_global_offset",
    "get_local_id",
    "get_local_size",
    "get_group_id",
    "get_num_groups",
)
_PURE_PRIMITIVES = frozenset(
    (
        *COMMON_MATH_FUNCTIONS,
        *OPENCL_MATH_FUNCTIONS,
        *WORK_ITEM_FUNCTIONS,
        "get_work_dim",
        "popcount",
        "clz",
    )
)
# The flags of `barrier` and `mem_fence`. A fence has device scope unless SYSTEM_FENCE is set.
LOCAL_MEMORY, GLOBAL_MEMORY, ALL_MEMORY, SYSTEM_FENCE = 1, 2, 3, 8
# The other primitives: barrier, mem_fence, atomic_*, printf, and `image.<OpenCL's mangled name>`.


def call_primitive(
    builder: Builder, name: str, result_type: Type, arguments: Sequence[Value]
) -> Value:
    argument_types = "_".join([value.type.text for value in arguments])
    type_suffix = "".join([c for c in argument_types if c.isalnum() or c == "_"])
    symbol = f"{PRIMITIVE_PREFIX}{name}.{type_suffix}"
    attributes: tuple[str, ...] = ("nounwind",)
    if name in _PURE_PRIMITIVES:
        attributes += ("nosync", "speculatable", "willreturn", "memory(none)")
    elif name in ("barrier", "mem_fence"):
        attributes += ("convergent",)
    return builder.call_named(symbol, result_type, arguments, attributes)


def get_primitive_name(function: Function | None) -> str:
    """Return the name of the primitive that `function` declares, or "" if it is not one."""
    if function and function.name.startswith(PRIMITIVE_PREFIX):
        return function.name[len(PRIMITIVE_PREFIX) : function.name.rindex(".")]
    return ""


def call_math_builtin(name: str, first_operand: Term, *other_operands: Term | float) -> Term:
    """Call the math primitive `name`. Promote `half` operands to `float`."""
    operands = [first_operand, *map(first_operand.coerce, other_operands)]
    if first_operand.type is HALF and name in ("fabs", "copysign"):
        # Operate on the bits, because these two must preserve a NaN's payload.
        result_bits = first_operand.as_bits & 0x7FFF
        if other_operands:
            result_bits |= operands[1].as_bits & 0x8000
        return result_bits.bitcast(HALF)
    if first_operand.type is HALF:
        promoted = [operand.to(FLOAT) if operand.is_float else operand for operand in operands]
        result = call_math_builtin(name, *promoted)
        return result.to(HALF) if result.is_float else result
    builder = first_operand.builder
    result_type = I32 if name == "ilogb" else first_operand.type
    value = call_primitive(builder, name, result_type, [operand.value for operand in operands])
    return Term(builder, value, signed=name == "ilogb")
