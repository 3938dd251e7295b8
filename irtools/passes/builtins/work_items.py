"""Expansions of work-item functions, barriers and asynchronous work-group copies."""

import re
from functools import partial

from irtools.ir.builder import REMOVED, Builder, rewrite_all
from irtools.ir.data_layout import get_base_and_offset
from irtools.ir.model import GlobalValue, Instruction, Module
from irtools.ir.term import Term
from irtools.ir.types import I32, I64, VOID, get_address_space, get_bit_width, get_scalar_type
from irtools.ir.values import ConstantInt, Value, get_int_constant
from irtools.passes.builtins.calls import BuiltinCall, Expansion
from irtools.passes.builtins.primitives import (
    ALL_MEMORY,
    GLOBAL_MEMORY,
    LOCAL_MEMORY,
    WORK_ITEM_FUNCTIONS,
    call_primitive,
)
from irtools.passes.device import LOCAL

# SYCL declares these SPIR-V builtins both as functions and as variables.
_SPIRV_BUILTINS = {
    "__spirv_BuiltInGlobalInvocationId": "get_global_id",
    "__spirv_BuiltInGlobalSize": "get_global_size",
    "__spirv_BuiltInGlobalOffset": "get_global_offset",
    "__spirv_BuiltInLocalInvocationId": "get_local_id",
    "__spirv_BuiltInWorkgroupSize": "get_local_size",
    "__spirv_BuiltInWorkgroupId": "get_group_id",
    "__spirv_BuiltInNumWorkgroups": "get_num_groups",
}
# The Itanium mangling of a pointer to a scalar or vector in a numbered address space.
_POINTER_TYPE_PATTERN = re.compile(r"PU3AS\d(?:Dv(?P<lane_count>\d+)_)?(?P<type_code>Dh|[a-z])")
_SIZE_BY_TYPE_CODE = {
    "c": 1,
    "a": 1,
    "h": 1,
    "s": 2,
    "t": 2,
    "Dh": 2,
    "i": 4,
    "j": 4,
    "f": 4,
    "l": 8,
    "m": 8,
    "d": 8,
}
_GROUP_COPY_IR = """define internal void @helper({target} %to, {source} %from, i64 %count, \
i64 %to.step, i64 %from.step, i64 %first, i64 %items) nounwind {{
entry:
  br label %test
test:
  %i = phi i64 [ %first, %entry ], [ %next, %copy ]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %copy, label %done
copy:
  %to.offset = mul i64 %i, %to.step
  %from.offset = mul i64 %i, %from.step
  %into = getelementptr inbounds i8, {target} %to, i64 %to.offset
  %outof = getelementptr inbounds i8, {source} %from, i64 %from.offset
  %item = load <{lanes} x i{bits}>, {source} %outof, align {size}
  store <{lanes} x i{bits}> %item, {target} %into, align {size}
  %next = add i64 %i, %items
  br label %test
done:
  ret void
}}"""


def _query_work_item(builder: Builder, name: str, dimension: int) -> Term:
    return Term(builder, call_primitive(builder, name, I64, [get_int_constant(I32, dimension)]))


def _expand_work_item_function(call: BuiltinCall, *, name: str) -> Value:
    """Expand a query of any dimension to primitives, which require a constant dimension below 3."""
    builder, dimension = call.builder, call.arguments[0]
    out_of_range_result = 1 if name.endswith(("size", "groups")) else 0
    result = Term(builder, get_int_constant(I64, out_of_range_result))
    for axis in range(3):
        if not isinstance(dimension, ConstantInt):
            is_selected = call.get_scalar_argument(0).equals(axis)
            result = is_selected.select(_query_work_item(builder, name, axis), result)
        elif dimension.value == axis:
            result = _query_work_item(builder, name, axis)
    return result.to(call.result_type).value


def _emit_linear_id(builder: Builder, scope: str) -> Term:
    linear_id = Term(builder, get_int_constant(I64, 0))
    for axis in (2, 1, 0):
        linear_id *= _query_work_item(builder, f"get_{scope}_size", axis)
        linear_id += _query_work_item(builder, f"get_{scope}_id", axis)
        if scope == "global":
            linear_id -= _query_work_item(builder, "get_global_offset", axis)
    return linear_id


def _expand_synchronisation(call: BuiltinCall, *, name: str) -> Value:
    flags = call.arguments[0]
    if not isinstance(flags, ConstantInt) or flags.value not in (LOCAL_MEMORY, GLOBAL_MEMORY):
        flags = get_int_constant(I32, ALL_MEMORY)
    return call_primitive(call.builder, name, VOID, [flags])


def _expand_group_copy(call: BuiltinCall) -> Value:
    """Copy synchronously across the work-group, so that `wait_group_events` is just a barrier."""
    builder = call.builder
    destination, source, element_count, *_ = call.arguments
    match = _POINTER_TYPE_PATTERN.search(call.callee.name)
    if not match:
        raise call.make_unsupported_error("its element type is not an OpenCL scalar or vector type")
    lane_count = int(match["lane_count"] or 1)
    if lane_count == 3:  # OpenCL pads a 3-component vector
        lane_count = 4
    element_size = lane_count * _SIZE_BY_TYPE_CODE[match["type_code"]]
    destination_space = get_address_space(destination.type)
    source_stride: Value = get_int_constant(I64, element_size)
    destination_stride = source_stride
    if len(call.arguments) == 5:  # the strided variant, whose stride applies to the global pointer
        global_stride = (call.get_scalar_argument(3) * element_size).value
        if destination_space == LOCAL:
            source_stride = global_stride
        else:
            destination_stride = global_stride
    size_x, size_y, size_z = [_query_work_item(builder, "get_local_size", i) for i in range(3)]
    helper_ir = _GROUP_COPY_IR.format(
        target=destination.type,
        source=source.type,
        lanes=lane_count,
        bits=8 * element_size // lane_count,
        size=element_size,
    )
    local_id = _emit_linear_id(builder, "local").value
    group_size = (size_x * size_y * size_z).value
    builder.call_helper(
        f"group.copy.{destination_space}.{lane_count}.{element_size}",
        helper_ir,
        [
            destination,
            source,
            element_count,
            destination_stride,
            source_stride,
            local_id,
            group_size,
        ],
    )
    return call.arguments[-1]


EXPANSIONS: dict[str, Expansion] = {
    **{name: partial(_expand_work_item_function, name=name) for name in WORK_ITEM_FUNCTIONS},
    **{
        alias: partial(_expand_work_item_function, name=name)
        for alias, name in _SPIRV_BUILTINS.items()
    },
    "get_enqueued_local_size": partial(_expand_work_item_function, name="get_local_size"),
    "get_work_dim": lambda call: call_primitive(call.builder, "get_work_dim", I32, []),
    "get_global_linear_id": lambda call: _emit_linear_id(call.builder, "global").value,
    "get_local_linear_id": lambda call: _emit_linear_id(call.builder, "local").value,
    **dict.fromkeys(
        ("barrier", "work_group_barrier"), partial(_expand_synchronisation, name="barrier")
    ),
    **dict.fromkeys(
        ("mem_fence", "read_mem_fence", "write_mem_fence"),
        partial(_expand_synchronisation, name="mem_fence"),
    ),
    **dict.fromkeys(("async_work_group_copy", "async_work_group_strided_copy"), _expand_group_copy),
    "wait_group_events": lambda call: call_primitive(
        call.builder, "barrier", VOID, [get_int_constant(I32, ALL_MEMORY)]
    ),
    "prefetch": lambda call: REMOVED,
}


def lower_builtin_variables(module: Module) -> None:
    """Replace loads from SPIR-V builtin variables by calls to work-item primitives."""
    primitive_names: dict[GlobalValue, str] = {
        variable: _SPIRV_BUILTINS[variable.name]
        for variable in module.variables
        if variable.name in _SPIRV_BUILTINS
    }

    def lower_load(instruction: Instruction, builder: Builder) -> Value | None:
        if instruction.opcode != "load" or get_scalar_type(instruction.type) is not I64:
            return None
        address = get_base_and_offset(instruction.operands[0])
        if not address or address.symbol not in primitive_names:
            return None
        name = primitive_names[address.symbol]
        axes = range(address.offset // 8, 3)[: get_bit_width(instruction.type) // 64]
        values = [_query_work_item(builder, name, axis).value for axis in axes]
        return builder.build_aggregate(instruction.type, values)

    if primitive_names:
        rewrite_all(module, lower_load)
