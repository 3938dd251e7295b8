"""Expansions of LLVM intrinsics, including the special registers and barriers of NVPTX input."""

import re
from collections.abc import Callable
from functools import partial, reduce
from operator import add, and_, mul, or_, xor

from irtools.ir.builder import REMOVED
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.demangling import format_symbol
from irtools.ir.model import GlobalVariable
from irtools.ir.term import Term
from irtools.ir.types import I8, I32, I64, PTR, VOID, get_array_type, get_bit_width, get_scalar_type
from irtools.ir.values import (
    ConstantAggregate,
    ConstantExpr,
    Value,
    get_constant_elements,
    get_int_constant,
)
from irtools.passes.builtins import floats, integers
from irtools.passes.builtins.calls import (
    BuiltinCall,
    Expansion,
    Formula,
    map_lanes,
    map_lanes_to_struct,
)
from irtools.passes.builtins.primitives import (
    ALL_MEMORY,
    SYSTEM_FENCE,
    call_math_builtin,
    call_primitive,
)

_TYPE_SUFFIX_PATTERN = re.compile(r"(\.(v\d+)?[ifp]\d+)+$")


def _make_unsigned_expansion(expansion: Expansion) -> Expansion:
    def expand_call(call: BuiltinCall) -> Value:
        call.signedness = [False] * len(call.arguments)
        return expansion(call)

    return expand_call


def _expand_round_to_integer(call: BuiltinCall, *, rounding_function: str) -> Value:
    type = get_scalar_type(call.result_type)
    return map_lanes(lambda x: call_math_builtin(rounding_function, x).to(type, True))(call)


def _expand_saturating_conversion(call: BuiltinCall, *, signed: bool) -> Value:
    type = get_scalar_type(call.result_type)
    return map_lanes(partial(floats.convert_to_int_saturating, type=type, signed=signed))(call)


def _expand_three_way_comparison(call: BuiltinCall) -> Value:
    bit_width = get_bit_width(get_scalar_type(call.result_type))
    return map_lanes(partial(integers.compare_three_way, bit_width=bit_width))(call)


def _expand_is_fpclass(call: BuiltinCall) -> Value:
    mask = call.get_constant_argument(1)
    return map_lanes(partial(floats.is_fpclass, mask=mask), argument_count=1)(call)


def _expand_reduction(call: BuiltinCall, *, formula: Formula) -> Value:
    """Reduce the lanes sequentially, beginning with the start value if `call` has one."""
    lanes = [lane for index in range(len(call.arguments)) for lane in call.extract_lanes(index)]
    return reduce(formula, lanes).value


def _expand_load_relative(call: BuiltinCall) -> Value:
    """Replace a load from a table of relative offsets by a load from a table of addresses."""
    offset_table = call.arguments[0]
    if not isinstance(offset_table, GlobalVariable) or not offset_table.initializer:
        raise call.make_unsupported_error("its table is not a global variable with an initializer")
    addresses = []
    for entry in get_constant_elements(offset_table.initializer):
        while isinstance(entry, ConstantExpr) and entry.opcode in ("trunc", "sub", "ptrtoint"):
            entry = entry.operands[0]
        if not get_base_and_offset(entry):
            raise call.make_unsupported_error(
                f"an entry of `{format_symbol(offset_table.name)}` is not the offset of a symbol"
            )
        addresses.append(entry)
    table_type = get_array_type(PTR, len(addresses))
    address_table = call.builder.module.add(
        GlobalVariable("addresses", table_type, ConstantAggregate(table_type, addresses))
    )
    address_table.is_constant = True
    byte_offset = call.get_scalar_argument(1).to(I64) * 2
    return call.builder.load(PTR, call.builder.gep(address_table, I8, byte_offset.value))


def _expand_special_register(call: BuiltinCall, *, primitive_name: str, dimension: int) -> Value:
    value = call_primitive(call.builder, primitive_name, I64, [get_int_constant(I32, dimension)])
    return call.builder.int_cast(value, I32)


def _expand_fence(call: BuiltinCall, *, flags: int = ALL_MEMORY) -> Value:
    return call_primitive(call.builder, "mem_fence", VOID, [get_int_constant(I32, flags)])


def _expand_barrier(call: BuiltinCall) -> Value:
    if barrier_id := call.get_constant_argument(0):
        raise call.make_unsupported_error(
            f"it uses named barrier {barrier_id} instead of barrier 0"
        )
    return call_primitive(call.builder, "barrier", VOID, [get_int_constant(I32, ALL_MEMORY)])


_MIN_MAX_FORMULAS: dict[str, Formula] = {
    "minimum": partial(floats.ieee_min_max, is_max=False, propagates_nan=True),
    "maximum": partial(floats.ieee_min_max, is_max=True, propagates_nan=True),
    "minimumnum": partial(floats.ieee_min_max, is_max=False, propagates_nan=False),
    "maximumnum": partial(floats.ieee_min_max, is_max=True, propagates_nan=False),
    "minnum": partial(call_math_builtin, "fmin"),
    "maxnum": partial(call_math_builtin, "fmax"),
}
# Each has a signed and an unsigned intrinsic, with the prefixes `s` and `u`.
_INTEGER_EXPANSIONS: dict[str, Expansion] = {
    "min": map_lanes(Term.min),
    "max": map_lanes(Term.max),
    "add.sat": map_lanes(integers.add_saturating),
    "sub.sat": map_lanes(integers.sub_saturating),
    "shl.sat": map_lanes(integers.shl_saturating),
    "add.with.overflow": map_lanes_to_struct(integers.add_with_overflow),
    "sub.with.overflow": map_lanes_to_struct(integers.sub_with_overflow),
    "mul.with.overflow": map_lanes_to_struct(integers.mul_with_overflow),
    "cmp": _expand_three_way_comparison,
}
_REDUCTION_FORMULAS: dict[str, Callable[[Term, Term], Term]] = {
    "add": add,
    "mul": mul,
    "and": and_,
    "or": or_,
    "xor": xor,
    "fadd": add,
    "fmul": mul,
    "smin": Term.min,
    "smax": Term.max,
    "umin": lambda a, b: a.unsigned.min(b),
    "umax": lambda a, b: a.unsigned.max(b),
    "fmin": _MIN_MAX_FORMULAS["minnum"],
    "fmax": _MIN_MAX_FORMULAS["maxnum"],
    "fminimum": _MIN_MAX_FORMULAS["minimum"],
    "fmaximum": _MIN_MAX_FORMULAS["maximum"],
}
_SPECIAL_REGISTERS = {
    "tid": "get_local_id",
    "ntid": "get_local_size",
    "ctaid": "get_group_id",
    "nctaid": "get_num_groups",
}
_HINT_INTRINSICS = """assume donothing sideeffect prefetch invariant.end
    var.annotation fake.use""".split()
_IDENTITY_INTRINSICS = """expect expect.with.probability annotation ptr.annotation ssa.copy
    arithmetic.fence launder.invariant.group strip.invariant.group""".split()

_INTRINSICS: dict[str, Expansion] = {
    **{name: map_lanes(formula) for name, formula in floats.COMMON_FORMULAS.items()},
    **{name: map_lanes(formula) for name, formula in _MIN_MAX_FORMULAS.items()},
    **{"s" + name: expansion for name, expansion in _INTEGER_EXPANSIONS.items()},
    **{
        "u" + name: _make_unsigned_expansion(expansion)
        for name, expansion in _INTEGER_EXPANSIONS.items()
    },
    **{
        f"vector.reduce.{name}": partial(_expand_reduction, formula=formula)
        for name, formula in _REDUCTION_FORMULAS.items()
    },
    **dict.fromkeys(("nearbyint", "roundeven"), map_lanes(partial(call_math_builtin, "rint"))),
    **dict.fromkeys(
        ("lround", "llround"), partial(_expand_round_to_integer, rounding_function="round")
    ),
    **dict.fromkeys(
        ("lrint", "llrint"), partial(_expand_round_to_integer, rounding_function="rint")
    ),
    **dict.fromkeys(_HINT_INTRINSICS, lambda call: REMOVED),
    **dict.fromkeys(_IDENTITY_INTRINSICS, lambda call: call.arguments[0]),
    # Round twice, like a native build without FMA, so that all devices give the same result.
    "fmuladd": map_lanes(lambda a, b, c: a * b + c),
    "canonicalize": map_lanes(lambda x: x * 1),
    "powi": map_lanes(floats.powi),
    "frexp": map_lanes_to_struct(floats.frexp),
    "modf": map_lanes_to_struct(floats.modf),
    "sincos": map_lanes_to_struct(floats.sincos),
    "is.fpclass": _expand_is_fpclass,
    "fptosi.sat": partial(_expand_saturating_conversion, signed=True),
    "fptoui.sat": partial(_expand_saturating_conversion, signed=False),
    "abs": map_lanes(integers.emit_abs, argument_count=1),
    "ctpop": map_lanes(integers.popcount),
    "ctlz": map_lanes(integers.count_leading_zeros, argument_count=1),
    "cttz": map_lanes(integers.count_trailing_zeros, argument_count=1),
    "bswap": map_lanes(partial(integers.reverse_bit_groups, group_bits=8)),
    "bitreverse": map_lanes(partial(integers.reverse_bit_groups, group_bits=1)),
    "fshl": map_lanes(partial(integers.funnel_shift, is_left=True)),
    "fshr": map_lanes(partial(integers.funnel_shift, is_left=False)),
    "is.constant": lambda call: get_int_constant(call.result_type, 0),
    "objectsize": lambda call: get_int_constant(
        call.result_type, call.get_constant_argument(1) - 1
    ),
    "invariant.start": lambda call: call.arguments[1],
    "load.relative": _expand_load_relative,
    **{
        f"nvvm.read.ptx.sreg.{register}.{axis}": partial(
            _expand_special_register, primitive_name=name, dimension=dimension
        )
        for register, name in _SPECIAL_REGISTERS.items()
        for dimension, axis in enumerate("xyz")
    },
    "nvvm.barrier.cta.sync.aligned.all": _expand_barrier,
    **dict.fromkeys(("nvvm.membar.cta", "nvvm.membar.gl"), _expand_fence),
    "nvvm.membar.sys": partial(_expand_fence, flags=ALL_MEMORY | SYSTEM_FENCE),
}


def find_expansion(symbol: str) -> Expansion | None:
    return _INTRINSICS.get(_TYPE_SUFFIX_PATTERN.sub("", symbol.removeprefix("llvm.")))
