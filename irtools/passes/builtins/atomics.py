"""Lowering of atomic instructions and OpenCL atomic functions to relaxed primitives and fences."""

import re
from functools import partial
from operator import add, and_, or_, sub, xor

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.builder import REMOVED, Builder
from irtools.ir.model import Block, Function, Instruction, Module, Parameter
from irtools.ir.term import Term
from irtools.ir.types import (
    I8,
    I32,
    I64,
    VOID,
    Type,
    VectorType,
    get_address_space,
    get_bit_width,
    get_int_type,
)
from irtools.ir.values import Value, get_int_constant
from irtools.passes.builtins import floats, integers
from irtools.passes.builtins.calls import BuiltinCall, Expansion, Formula
from irtools.passes.builtins.primitives import (
    ALL_MEMORY,
    SYSTEM_FENCE,
    call_math_builtin,
    call_primitive,
    get_primitive_name,
)

_SYSTEM_SUFFIX = ".system"
_OPENCL_FUNCTION_PATTERN = re.compile(
    r"atom(?:ic)?_(add|sub|xchg|and|or|xor|min|max|cmpxchg|inc|dec)"
)
# Every back end supports these on i32 and i64. NVPTX lacks system-scope `umin` and `umax` in LLVM.
_SYSTEM_OPERATIONS = ("add", "sub", "xchg", "and", "or", "xor", "min", "max", "cmpxchg")
_DEVICE_OPERATIONS = (*_SYSTEM_OPERATIONS, "umin", "umax")
# The value that each operation stores, as a function of the loaded value and the operands.
_UPDATE_FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("add", "fadd"), add),
    **dict.fromkeys(("sub", "fsub"), sub),
    "and": and_,
    "or": or_,
    "xor": xor,
    "nand": lambda loaded, x: ~(loaded & x),
    "xchg": lambda loaded, x: x,
    "cmpxchg": lambda loaded, expected, desired: loaded.equals(expected).select(desired, loaded),
    "min": lambda loaded, x: loaded.signed.min(x),
    "max": lambda loaded, x: loaded.signed.max(x),
    "umin": Term.min,
    "umax": Term.max,
    "fmin": partial(call_math_builtin, "fmin"),
    "fmax": partial(call_math_builtin, "fmax"),
    "fminimum": partial(floats.ieee_min_max, is_max=False, propagates_nan=True),
    "fmaximum": partial(floats.ieee_min_max, is_max=True, propagates_nan=True),
    "uinc_wrap": lambda loaded, x: (loaded >= x).select(0, loaded + 1),
    "udec_wrap": lambda loaded, x: (loaded.equals(0) | (loaded > x)).select(x, loaded - 1),
    "usub_cond": lambda loaded, x: (loaded >= x).select(loaded - x, loaded),
    "usub_sat": integers.sub_saturating,
}


def get_atomic_operation(instruction: Instruction) -> str:
    """Return the operation of the atomic primitive that `instruction` calls, or "" if none."""
    name = get_primitive_name(instruction.callee).removesuffix(_SYSTEM_SUFFIX)
    return name.removeprefix("atomic_") if name.startswith("atomic_") else ""


def has_system_scope(call: Instruction) -> bool:
    """Return whether `call` must also be atomic with respect to the host and other devices."""
    return get_primitive_name(call.callee).endswith(_SYSTEM_SUFFIX)


def _check_access(opcode: str, type: Type, alignment: int) -> None:
    size = get_bit_width(type) // 8
    construct = f"{opcode} atomic" if opcode in ("load", "store") else opcode
    if size > 8:
        raise Error(
            "unsupported",
            t"`{construct}` of `{type}` in {FUNCTION} is not supported on {TARGET}: "
            t"an atomic access has at most 64 bits",
            search_pattern=construct,
            help="use a type of at most 64 bits",
        )
    if 0 < alignment < size:
        raise Error(
            "unsupported",
            t"`{construct}` of `{type}` with alignment {alignment} in {FUNCTION} is not supported "
            t"on {TARGET}: an atomic access must be naturally aligned",
            search_pattern=construct,
            help=f"align the variable to {size} bytes",
        )


def _define_cmpxchg_loop(
    module: Module, name: str, operation: str, scope_suffix: str, arguments: list[Value]
) -> Function:
    """Define a compare-exchange loop for `operation` that returns the previous value's bits.

    A value of less than 32 bits is updated within the aligned word that contains it.
    """
    type = arguments[1].type
    integer_type = get_int_type(get_bit_width(type))
    word_type = get_int_type(max(get_bit_width(type), 32))
    is_full_word = integer_type is word_type
    parameters = [Parameter(argument.type) for argument in arguments]
    function = module.add(Function(name, integer_type, parameters, "internal"))
    function.attributes = ("nounwind",)
    builder, loop_block, exit_block = Builder(module), Block(), Block()
    address: Value = parameters[0]
    shift: Term | int = 0
    if is_full_word:
        initial_word = builder.load(word_type, address, flags=("volatile",))
    else:
        byte_offset = Term(builder, address).bitcast(I64) & 3
        address = builder.gep(address, I8, (-byte_offset).value, ())
        shift = byte_offset.to(I32) * 8
        initial_word = get_int_constant(word_type, 0)  # a word load could be out of bounds
    builder.emit("br", VOID, [loop_block])
    entry_block = builder.take_block()

    phi = builder.emit("phi", word_type, ())
    expected_word = Term(builder, phi)
    previous_bits = (expected_word >> shift).to(integer_type)
    operands = (previous_bits.bitcast(type).value, *parameters[1:])
    updated_lanes = []
    for lane_operands in zip(*map(builder.extract_elements, operands), strict=True):
        terms = [Term(builder, operand) for operand in lane_operands]
        updated_lanes.append(_UPDATE_FORMULAS[operation](*terms).value)
    updated_bits = Term(builder, builder.build_aggregate(type, updated_lanes)).as_bits
    if is_full_word:
        desired_word = updated_bits
    else:
        desired_word = expected_word ^ ((previous_bits ^ updated_bits).to(word_type) << shift)
    actual_word = call_primitive(
        builder, "atomic_cmpxchg" + scope_suffix, word_type, [address, phi, desired_word.value]
    )
    builder.emit("br", VOID, [builder.compare("eq", actual_word, phi), exit_block, loop_block])
    phi.operands = [initial_word, entry_block, actual_word, loop_block]
    loop_block.instructions = builder.take_block().instructions
    exit_block.instructions = [Instruction("ret", VOID, [previous_bits.value])]
    function.blocks = [entry_block, loop_block, exit_block]
    return function


def _emit_read_modify_write(
    builder: Builder, operation: str, address: Value, operands: list[Value], scope_suffix: str = ""
) -> Value:
    module, type = builder.module, operands[0].type
    native_operations = _SYSTEM_OPERATIONS if scope_suffix else _DEVICE_OPERATIONS
    if get_bit_width(type) >= 32 and operation in native_operations:
        words = [Term(builder, operand).as_bits.value for operand in operands]
        previous_bits = call_primitive(
            builder, f"atomic_{operation}{scope_suffix}", words[0].type, [address, *words]
        )
    elif operation in _UPDATE_FORMULAS:
        name = f"atomic.{operation}{scope_suffix}.{type}.{get_address_space(address.type)}"
        arguments = [address, *operands]
        loop_function = module.get_function(name)
        if loop_function is None:
            loop_function = _define_cmpxchg_loop(module, name, operation, scope_suffix, arguments)
        previous_bits = builder.call(loop_function, arguments)
    else:
        raise Error(
            "unsupported",
            t"atomic operation `{operation}` in {FUNCTION} is not supported on {TARGET}",
            search_pattern=f"atomicrmw {operation}|atomicrmw volatile {operation}",
        )
    return builder.bitcast(previous_bits, type)


def lower_atomic_instruction(instruction: Instruction, builder: Builder) -> Value:
    """Lower an instruction with a memory ordering. Every non-system scope becomes device scope."""
    opcode, operands, detail = instruction.opcode, instruction.operands, instruction.detail
    orderings, is_system_scope = set(detail.ordering.split()), not detail.scope

    def emit_fence(*required_by: str) -> None:
        if not orderings.isdisjoint(("acq_rel", "seq_cst", *required_by)):
            flags = ALL_MEMORY | SYSTEM_FENCE if is_system_scope else ALL_MEMORY
            call_primitive(builder, "mem_fence", VOID, [get_int_constant(I32, flags)])

    if opcode == "fence":
        emit_fence("acquire", "release")
        return REMOVED
    if opcode == "load":
        type = instruction.type
    elif opcode == "store":
        type = operands[0].type
    else:
        type = operands[1].type
    _check_access(opcode, type, detail.align)
    emit_fence("release")
    # Access a vector as one integer, so that scalarisation does not split the access.
    access_type = get_int_type(get_bit_width(type)) if isinstance(type, VectorType) else type
    if opcode == "load":
        result = builder.bitcast(builder.load(access_type, operands[0], flags=("volatile",)), type)
    elif opcode == "store":
        value = builder.bitcast(operands[0], access_type)
        result = builder.store(value, operands[1], flags=("volatile",))
    else:
        operation = detail.predicate or opcode
        scope_suffix = _SYSTEM_SUFFIX if is_system_scope else ""
        result = _emit_read_modify_write(
            builder, operation, operands[0], operands[1:], scope_suffix
        )
    emit_fence("acquire")
    if opcode == "cmpxchg":
        is_success = builder.compare("eq", result, operands[1])
        return builder.build_aggregate(instruction.type, [result, is_success])
    return result


def find_expansion(name: str) -> Expansion | None:
    match = _OPENCL_FUNCTION_PATTERN.fullmatch(name)
    if not match:
        return None

    def expand_call(call: BuiltinCall) -> Value:
        operation, operands = match[1], call.arguments[1:]
        if operation in ("inc", "dec"):
            operation = "add" if operation == "inc" else "sub"
            operands = [get_int_constant(call.result_type, 1)]
        if operation in ("min", "max") and not call.signedness[0]:
            operation = "u" + operation
        return _emit_read_modify_write(call.builder, operation, call.arguments[0], operands)

    return expand_call
