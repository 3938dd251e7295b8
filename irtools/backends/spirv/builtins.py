"""Translates calls of primitives to SPIR-V instructions."""

from irtools.backends.samplers import decode_sampler
from irtools.backends.spirv.grammar import OPENCL_STD, BuiltIn, Capability
from irtools.backends.spirv.instruction_builder import InstructionBuilder
from irtools.backends.spirv.symbols import DIM_BUFFER, get_image_operands
from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.mangling import get_base_name
from irtools.ir.model import Instruction
from irtools.ir.types import FLOAT, I32, I64, Type, VectorType, get_address_space, get_vector_type
from irtools.ir.values import ConstantInt, Value, get_null_value
from irtools.passes.builtins.atomics import get_atomic_operation
from irtools.passes.builtins.opencl import SAMPLER_INITIALIZER
from irtools.passes.builtins.primitives import ALL_MEMORY

_BUILT_IN_VARIABLES = {
    "get_global_id": BuiltIn.GlobalInvocationId,
    "get_global_size": BuiltIn.GlobalSize,
    "get_global_offset": BuiltIn.GlobalOffset,
    "get_local_id": BuiltIn.LocalInvocationId,
    "get_local_size": BuiltIn.WorkgroupSize,
    "get_group_id": BuiltIn.WorkgroupId,
    "get_num_groups": BuiltIn.NumWorkgroups,
    "get_work_dim": BuiltIn.WorkDim,
}
_ATOMIC_OPCODE_SUFFIXES = {
    "add": "IAdd",
    "sub": "ISub",
    "xchg": "Exchange",
    "cmpxchg": "CompareExchange",
    "and": "And",
    "or": "Or",
    "xor": "Xor",
    "min": "SMin",
    "max": "SMax",
    "umin": "UMin",
    "umax": "UMax",
}
_SCOPE_DEVICE, _SCOPE_WORKGROUP = 1, 2
_SEMANTICS_RELAXED, _SEMANTICS_SEQUENTIALLY_CONSISTENT = 0, 0x10
_IMAGE_OPERAND_LOD = 0x2
# The image operands ZeroExtend and SignExtend, by the end of `read_imageui`, `write_imagei` etc.
_TEXEL_EXTENSIONS = {"ui": 0x2000, "ei": 0x1000}
# The opcode of each query, and OpenCL's first enumerator for its result. SPIR-V's first is 0.
_CHANNEL_QUERIES = {
    "get_image_channel_data_type": ("ImageQueryFormat", 0x10D0),
    "get_image_channel_order": ("ImageQueryOrder", 0x10B0),
}
_SIZE_QUERY_AXES = {
    "get_image_width": 0,
    "get_image_height": 1,
    "get_image_depth": 2,
    "get_image_array_size": -1,
}


def _get_constant_value(value: Value) -> int:
    assert isinstance(value, ConstantInt)
    return value.value


def emit_primitive(builder: InstructionBuilder, name: str, call: Instruction) -> int:
    symbols, type, arguments = builder.symbols, call.type, call.arguments
    if name in OPENCL_STD:
        argument_ids = map(builder.get_id, arguments)
        set_id = builder.assembler.opencl_std_id
        return builder.emit_value("ExtInst", type, set_id, OPENCL_STD[name], *argument_ids)
    if name in _BUILT_IN_VARIABLES:
        input_id = builder.emit_value(
            "Load", *symbols.get_input_variable(_BUILT_IN_VARIABLES[name])
        )
        if not arguments:
            return input_id
        dimension = _get_constant_value(arguments[0])
        return builder.emit_value("CompositeExtract", type, input_id, dimension)
    if name in ("barrier", "mem_fence"):
        fence_flags = _get_constant_value(arguments[0]) & ALL_MEMORY
        semantics_id = symbols.get_i32_id(_SEMANTICS_SEQUENTIALLY_CONSISTENT | fence_flags << 8)
        if name == "mem_fence":
            scope_id = symbols.get_i32_id(_SCOPE_DEVICE)
            return builder.emit_void("MemoryBarrier", scope_id, semantics_id)
        scope_id = symbols.get_i32_id(_SCOPE_WORKGROUP)
        return builder.emit_void("ControlBarrier", scope_id, scope_id, semantics_id)
    if operation := get_atomic_operation(call):
        return _emit_atomic(builder, operation, call)
    return _emit_image_primitive(builder, get_base_name(name.removeprefix("image.")), call)


def _emit_atomic(builder: InstructionBuilder, operation: str, call: Instruction) -> int:
    symbols, type = builder.symbols, call.type
    pointer, *operands = call.arguments
    if type is I64:
        builder.assembler.capabilities.add(Capability.Int64Atomics)
    space = get_address_space(pointer.type)
    pointer_type_id = symbols.get_pointer_type_id(space, symbols.get_type_id(type))
    pointer_id = builder.emit_value("Bitcast", pointer_type_id, builder.get_id(pointer))
    scope_id = symbols.get_i32_id(_SCOPE_DEVICE)
    semantics_ids = [symbols.get_i32_id(_SEMANTICS_RELAXED) for _ in operands]
    operand_ids = map(builder.get_id, reversed(operands))
    opcode = "Atomic" + _ATOMIC_OPCODE_SUFFIXES[operation]
    return builder.emit_value(opcode, type, pointer_id, scope_id, *semantics_ids, *operand_ids)


def _emit_image_primitive(builder: InstructionBuilder, name: str, call: Instruction) -> int:
    assembler, symbols = builder.assembler, builder.symbols
    type, arguments = call.type, call.arguments
    if name == SAMPLER_INITIALIZER:
        assembler.capabilities.add(Capability.LiteralSampler)
        type_id = symbols.get_type_id(type)
        return assembler.intern("ConstantSampler", type_id, *decode_sampler(arguments[0]))
    image_id, *operand_ids = map(builder.get_id, arguments)
    extension_mask = _TEXEL_EXTENSIONS.get(name[-2:], 0) if builder.version >= "1.4" else 0
    image_operands = [extension_mask] if extension_mask else []
    if name.startswith("write"):
        return builder.emit_void("ImageWrite", image_id, *operand_ids, *image_operands)
    if name.startswith("read") and len(operand_ids) == 1:
        return builder.emit_value("ImageRead", type, image_id, *operand_ids, *image_operands)
    if name.startswith("read"):
        sampler_id, coordinate_id = operand_ids[:2]
        type_id = assembler.intern("TypeSampledImage", symbols.get_type_id(arguments[0].type))
        sampled_image_id = builder.emit_value("SampledImage", type_id, image_id, sampler_id)
        return builder.emit_value(
            "ImageSampleExplicitLod",
            type,
            sampled_image_id,
            coordinate_id,
            _IMAGE_OPERAND_LOD | extension_mask,
            builder.get_id(get_null_value(FLOAT)),
        )
    if name in _CHANNEL_QUERIES:
        opcode, first_enumerator = _CHANNEL_QUERIES[name]
        query_id = builder.emit_value(opcode, I32, image_id)
        return builder.emit_value("IAdd", I32, query_id, symbols.get_i32_id(first_enumerator))
    return _emit_size_query(builder, name, arguments[0], type)


def _emit_size_query(builder: InstructionBuilder, name: str, image: Value, type: Type) -> int:
    dimensionality, _, is_arrayed, *_ = get_image_operands(image.type)
    axis_count = 1 if dimensionality == DIM_BUFFER else dimensionality + 1
    if is_arrayed:
        axis_count += 1
    if dimensionality == DIM_BUFFER:
        opcode, lod_ids = "ImageQuerySize", []
    else:
        opcode, lod_ids = "ImageQuerySizeLod", [builder.symbols.get_i32_id(0)]
    query_type = get_vector_type(I32, axis_count) if axis_count > 1 else I32
    query_id = builder.emit_value(opcode, query_type, builder.get_id(image), *lod_ids)
    if axis_count > 1:
        size_ids = [
            builder.emit_value("CompositeExtract", I32, query_id, axis)
            for axis in range(axis_count)
        ]
    else:
        size_ids = [query_id]
    if isinstance(type, VectorType):
        padded_ids = [*size_ids, builder.symbols.get_i32_id(0)]
        return builder.emit_value("CompositeConstruct", type, *padded_ids[: type.count])
    if name not in _SIZE_QUERY_AXES:
        message = t"call of `{name}` in {FUNCTION} is not supported on {TARGET}"
        raise Error("unsupported", message, search_pattern=name)
    size_id = size_ids[_SIZE_QUERY_AXES[name]]
    return size_id if type is I32 else builder.emit_value("UConvert", type, size_id)
