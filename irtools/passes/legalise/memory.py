"""Lowers GEPs, memory intrinsics and misaligned accesses to aligned scalar operations."""

from collections.abc import Iterator
from functools import reduce
from operator import or_

from irtools.ir.builder import REMOVED, Builder
from irtools.ir.data_layout import decompose_gep, get_alloc_size, get_common_alignment
from irtools.ir.model import Instruction, InstructionProperties
from irtools.ir.term import Term
from irtools.ir.types import (
    FLOAT,
    I1,
    I8,
    I16,
    I32,
    I64,
    PTR,
    FloatType,
    PointerType,
    Type,
    get_address_space,
    get_bit_width,
    get_int_type,
)
from irtools.ir.values import ConstantInt, Value, get_int_constant
from irtools.passes.device import CONSTANT, FLAT

INT_TYPES_BY_SIZE = {1: I8, 2: I16, 4: I32, 8: I64}
_MAX_UNROLLED_ACCESSES = 64  # unrolled copies let a driver keep small structs in registers
_MEM_INTRINSIC_PREFIXES = ("llvm.memcpy.", "llvm.memmove.", "llvm.memset.")
_LOOP_TEMPLATE = """define internal void @helper({target} %to, {source} %from, i64 %count, i1 %down) nounwind {{
entry:
  %last = sub i64 %count, 1
  %none = icmp eq i64 %count, 0
  br i1 %none, label %done, label %step
step:
  %n = phi i64 [ 0, %entry ], [ %next, %step ]
  %back = sub i64 %last, %n
  %i = select i1 %down, i64 %back, i64 %n
{read}
  %into = getelementptr inbounds {word}, {target} %to, i64 %i
  store {volatile}{word} {value}, {target} %into, align {size}
  %next = add i64 %n, 1
  %finished = icmp eq i64 %next, %count
  br i1 %finished, label %done, label %step
done:
  ret void
}}"""
_LOAD_TEMPLATE = """  %outof = getelementptr inbounds {word}, {source} %from, i64 %i
  %item = load {volatile}{word}, {source} %outof, align {size}"""


def _split_into_chunks(size: int, align: int) -> Iterator[tuple[int, Type]]:
    """Yield the offset and integer type of each aligned access that covers `size` bytes."""
    offset = 0
    while offset < size:
        chunk_size = min(align, 8, 1 << ((size - offset).bit_length() - 1))
        yield offset, INT_TYPES_BY_SIZE[chunk_size]
        offset += chunk_size


def load_in_chunks(
    builder: Builder, pointer: Value, size: int, access: InstructionProperties, type: Type
) -> Term:
    """Load `size` bytes from `pointer` into an integer of `type`, using only aligned loads."""
    chunks = []
    for offset, chunk_type in _split_into_chunks(size, access.align):
        chunk = builder.load(chunk_type, builder.byte_gep(pointer, offset), 0, access.flags)
        chunks.append(Term(builder, chunk).to(type) << 8 * offset)
    return reduce(or_, chunks)


def store_in_chunks(value: Term, pointer: Value, size: int, access: InstructionProperties) -> None:
    builder = value.builder
    for offset, chunk_type in _split_into_chunks(size, access.align):
        chunk = (value >> 8 * offset).to(chunk_type)
        builder.store(chunk.value, builder.byte_gep(pointer, offset), 0, access.flags)


def _get_stride_type(type: Type) -> Type | None:
    """Return a legal scalar type with the allocation size of `type`, or None."""
    return type if type is FLOAT else INT_TYPES_BY_SIZE.get(get_alloc_size(type))


def _lower_gep(instruction: Instruction, builder: Builder) -> Value | None:
    pointer, *indices = instruction.operands
    pointee = instruction.detail.pointee
    if len(indices) == 1 and indices[0].type is I64 and _get_stride_type(pointee) is pointee:
        return None
    flags = ("inbounds",) if "inbounds" in instruction.detail.flags else ()
    for component in decompose_gep(pointee, indices):
        if isinstance(component, int):
            pointer = builder.gep(pointer, I8, component, flags)
            continue
        index_operand, element_type = component
        index = Term(builder, index_operand, signed=True).to(I64)
        stride_type = _get_stride_type(element_type)
        if stride_type is None:
            index, stride_type = index * get_alloc_size(element_type), I8
        pointer = builder.gep(pointer, stride_type, index.value, flags)
    return pointer


def _lower_misaligned_access(instruction: Instruction, builder: Builder) -> Value | None:
    is_load, detail = instruction.opcode == "load", instruction.detail
    type = instruction.type if is_load else instruction.operands[0].type
    is_scalar = type in INT_TYPES_BY_SIZE.values() or isinstance(type, FloatType | PointerType)
    if not is_scalar or not 0 < detail.align < get_alloc_size(type):
        return None
    pointer, size = instruction.operands[-1], get_alloc_size(type)
    if is_load:
        bits = load_in_chunks(builder, pointer, size, detail, get_int_type(8 * size))
        return bits.bitcast(type).value
    store_in_chunks(Term(builder, instruction.operands[0]).as_bits, pointer, size, detail)
    return REMOVED


def _splat_byte(byte: Term, type: Type) -> Value:
    """Return an integer of `type` in which every byte equals `byte`."""
    multiplier = int("01" * get_alloc_size(type), 16)
    if isinstance(byte.value, ConstantInt):
        return get_int_constant(type, byte.value.value * multiplier)
    return (byte.to(type) * multiplier).value


def _can_overlap(destination: Value, source: Value) -> bool:
    # Only a flat pointer aliases another address space, and constant memory is never written.
    spaces = {get_address_space(destination.type), get_address_space(source.type)}
    return CONSTANT not in spaces and (len(spaces) == 1 or FLAT in spaces)


def _lower_mem_intrinsic(instruction: Instruction, builder: Builder, name: str) -> Value:
    """Lower a memcpy, memmove or memset to unrolled accesses, or to a call of a loop helper."""
    destination, source, length, is_volatile = instruction.arguments
    align, is_memset = min(instruction.detail.align or 1, 8), name.startswith("llvm.memset")
    flags = ("volatile",) if is_volatile.ref == "true" else ()
    if isinstance(length, ConstantInt) and length.value <= _MAX_UNROLLED_ACCESSES * align:
        # Chunks have at most 4 bytes, since most structs consist of floats and ints.
        chunks = list(_split_into_chunks(length.value, min(align, 4)))
        if is_memset:
            chunk_types = dict.fromkeys(type for _, type in chunks)
            splats = {type: _splat_byte(Term(builder, source), type) for type in chunk_types}
            values = [splats[type] for _, type in chunks]
        else:  # every load precedes the first store, as memmove requires
            values = [
                builder.load(type, builder.byte_gep(source, offset), 0, flags)
                for offset, type in chunks
            ]
        for (offset, _), value in zip(chunks, values, strict=True):
            builder.store(value, builder.byte_gep(destination, offset), 0, flags)
        return REMOVED
    word_size = get_common_alignment(align, length.value) if isinstance(length, ConstantInt) else 1
    word_type = INT_TYPES_BY_SIZE[word_size]
    is_backward: Value = get_int_constant(I1, 0)
    if is_memset:
        source = _splat_byte(Term(builder, source), word_type)
    elif name.startswith("llvm.memmove") and _can_overlap(destination, source):
        common_type = destination.type if source.type is destination.type else PTR
        is_backward = builder.compare(
            "ugt",
            builder.addrspacecast(destination, common_type),
            builder.addrspacecast(source, common_type),
        )
    fields = {
        "target": destination.type,
        "source": source.type,
        "word": word_type,
        "size": word_size,
        "volatile": "volatile " if flags else "",
    }
    if is_memset:
        operation = "fill"
        helper_ir = _LOOP_TEMPLATE.format(read="", value="%from", **fields)
    else:
        operation = f"copy.{get_address_space(source.type)}"
        helper_ir = _LOOP_TEMPLATE.format(
            read=_LOAD_TEMPLATE.format(**fields), value="%item", **fields
        )
    helper_name = f"{operation}.{get_address_space(destination.type)}.{get_bit_width(word_type)}"
    if isinstance(length, ConstantInt):
        word_count: Value = get_int_constant(I64, length.value // word_size)
    else:
        word_count = builder.int_cast(length, I64)
    arguments = [destination, source, word_count, is_backward]
    builder.call_helper(".".join((helper_name, *flags)), helper_ir, arguments)
    return REMOVED


def lower_memory(instruction: Instruction, builder: Builder) -> Value | None:
    opcode = instruction.opcode
    if opcode == "getelementptr":
        return _lower_gep(instruction, builder)
    if opcode in ("load", "store"):
        return _lower_misaligned_access(instruction, builder)
    if callee := instruction.callee:
        # `check_supported` rejects the element-wise atomic variants.
        if callee.name.startswith(_MEM_INTRINSIC_PREFIXES) and ".atomic." not in callee.name:
            return _lower_mem_intrinsic(instruction, builder, callee.name)
        if callee.name.startswith("llvm.lifetime."):
            return REMOVED
    return None
