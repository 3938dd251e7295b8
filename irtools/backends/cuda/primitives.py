"""Lowers primitives to NVVM intrinsics and libdevice calls."""

from irtools.backends.primitives import lower_llvm_primitive
from irtools.ir.builder import Builder
from irtools.ir.model import Instruction
from irtools.ir.term import Term
from irtools.ir.types import FLOAT, I32, I64, PTR, VOID, get_address_space, get_bit_width
from irtools.ir.values import ConstantInt, Value, get_int_constant
from irtools.passes.builtins.atomics import get_atomic_operation, has_system_scope
from irtools.passes.builtins.primitives import SYSTEM_FENCE, WORK_ITEM_FUNCTIONS
from irtools.passes.device import LOCAL

LIBDEVICE_PREFIX = "__nv_"
_SPECIAL_REGISTERS = {
    "get_local_id": "tid",
    "get_local_size": "ntid",
    "get_group_id": "ctaid",
    "get_num_groups": "nctaid",
}
# PTX has exact instructions for these.
_LLVM_INTRINSICS = {
    name: name
    for name in ("fabs", "sqrt", "floor", "ceil", "trunc", "rint", "round", "fma", "copysign")
}
_LLVM_INTRINSICS |= {"fmin": "minnum", "fmax": "maxnum"}
APPROXIMATE_FUNCTIONS = {
    "native_sin": "llvm.nvvm.sin.approx.f",
    "native_cos": "llvm.nvvm.cos.approx.f",
    "native_log2": "llvm.nvvm.lg2.approx.f",
    "native_sqrt": "llvm.nvvm.sqrt.approx.f",
    "native_rsqrt": "llvm.nvvm.rsqrt.approx.f",
    **{
        f"native_{name}": f"{LIBDEVICE_PREFIX}fast_{name}f"
        for name in ("tan", "exp", "exp10", "log", "log10")
    },
}


def _read_special_register(builder: Builder, name: str, dimension: Value) -> Term:
    assert isinstance(dimension, ConstantInt)
    intrinsic = f"llvm.nvvm.read.ptx.sreg.{_SPECIAL_REGISTERS[name]}.{'xyz'[dimension.value]}"
    return Term(builder, builder.call_named(intrinsic, I32, ())).to(I64)


def _lower_work_item_function(builder: Builder, name: str, dimension: Value) -> Value:
    if name in _SPECIAL_REGISTERS:
        return _read_special_register(builder, name, dimension).value
    if name == "get_global_offset":
        return get_int_constant(I64, 0)
    local_size = _read_special_register(builder, "get_local_size", dimension)
    if name == "get_global_size":
        return (local_size * _read_special_register(builder, "get_num_groups", dimension)).value
    group_offset = local_size * _read_special_register(builder, "get_group_id", dimension)
    return (group_offset + _read_special_register(builder, "get_local_id", dimension)).value


def _lower_system_atomic(builder: Builder, call: Instruction) -> Value:
    """Call a `.sys` intrinsic: LLVM ignores the scope of `atomicrmw`, and PTX defaults to `.gpu`."""
    operation = get_atomic_operation(call)
    address, operand = call.arguments
    if operation == "sub":
        operation, operand = "add", (-Term(builder, operand)).value
    suffix = f"{operation.replace('xchg', 'exch')}.gen.i.sys.{call.type}.p0"
    arguments = [builder.addrspacecast(address, PTR), operand]
    return builder.call_named("llvm.nvvm.atomic." + suffix, call.type, arguments)


def lower_primitive(
    builder: Builder, name: str, call: Instruction, *, has_atomic_scopes: bool = True
) -> Value:
    """Lower `call` of the primitive `name`. `has_atomic_scopes` is false before sm_60."""
    type, arguments = call.type, call.arguments
    is_system_scope = (
        has_atomic_scopes
        and has_system_scope(call)
        and get_address_space(arguments[0].type) != LOCAL
    )
    if is_system_scope and get_atomic_operation(call) != "cmpxchg":
        return _lower_system_atomic(builder, call)
    if result := lower_llvm_primitive(builder, name, call, "" if is_system_scope else "device"):
        return result
    if name in WORK_ITEM_FUNCTIONS:
        return _lower_work_item_function(builder, name, arguments[0])
    if name == "get_work_dim":
        return get_int_constant(I32, 3)  # every CUDA launch has three dimensions
    if name == "barrier":
        return builder.call_named(
            "llvm.nvvm.barrier.cta.sync.aligned.all", VOID, [get_int_constant(I32, 0)]
        )
    if name == "mem_fence":
        assert isinstance(arguments[0], ConstantInt)
        fence_level = "sys" if arguments[0].value & SYSTEM_FENCE else "gl"
        return builder.call_named(f"llvm.nvvm.membar.{fence_level}", VOID, ())
    if name in _LLVM_INTRINSICS:
        return builder.call_named(
            f"llvm.{_LLVM_INTRINSICS[name]}.f{get_bit_width(type)}", type, arguments
        )
    if name in APPROXIMATE_FUNCTIONS:
        symbol = APPROXIMATE_FUNCTIONS[name]
    elif arguments[0].type is FLOAT:
        symbol = f"{LIBDEVICE_PREFIX}{name}f"
    else:
        symbol = LIBDEVICE_PREFIX + name
    return builder.call_named(symbol, type, arguments, ("nounwind", "memory(none)"))
