"""Gives variadic functions a fixed signature, since devices do not support variadic calls."""

from dataclasses import dataclass

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.builder import REMOVED, Builder, rewrite
from irtools.ir.data_layout import get_alloc_size
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Function, Instruction, InstructionProperties, Module, Parameter
from irtools.ir.types import I32, I64, PTR, FunctionType, get_array_type, get_function_type
from irtools.ir.values import Value, get_int_constant
from irtools.passes import Pass

_ARGUMENT_SIZE = 8

# Sizes and field offsets of `va_list` in the System V x86-64 ABI, in bytes.
_SYSV_VA_LIST_SIZE = 24
_SYSV_FP_OFFSET_FIELD, _SYSV_OVERFLOW_AREA_FIELD, _SYSV_REGISTER_AREA_FIELD = 4, 8, 16
# The values of `gp_offset` and `fp_offset` that mean that no register arguments remain.
_SYSV_GP_OFFSET_END, _SYSV_FP_OFFSET_END = 48, 176
_POINTER_VA_LIST_SIZE = 8  # in the other supported ABIs, a `va_list` is one pointer


class LowerVariadics(Pass):
    """Pass the variadic arguments in a buffer, with 8 bytes for each.

    This matches the x86 stack layout, so clang's inline expansion of `va_arg` remains valid.

    Requires: no variadic argument exceeds 8 bytes, and no `va_list` has the NVPTX or AArch64 ABI.
    Guarantees: no variadic function, `va_arg` instruction or `llvm.va_*` call remains.
    """

    name = "variadics"

    def applies(self, module: Module) -> bool:
        if any(f.is_variadic or f.name.startswith("llvm.va_") for f in module.functions):
            return True
        return any(i.opcode == "va_arg" for f in module.definitions for i in f.instructions())

    def apply(self, module: Module) -> None:
        fixed_counts = {
            function: len(function.parameters)
            for function in module.functions
            if function.is_variadic
        }
        for function in fixed_counts:
            function.is_variadic = False
            function.parameters.append(Parameter(PTR))
        for function in module.definitions:
            rewrite(
                module,
                function,
                _VariadicLowering(module, function, fixed_counts).lower_instruction,
            )


def _pack_arguments(builder: Builder, call: Instruction, fixed_count: int) -> list[Value]:
    """Return the first `fixed_count` arguments of `call`, then a buffer that holds the others."""
    arguments, callee = call.arguments, call.callee
    buffer = builder.alloca(get_array_type(I64, len(arguments) - fixed_count + 1))
    for index, argument in enumerate(arguments[fixed_count:]):
        if get_alloc_size(argument.type) > _ARGUMENT_SIZE:
            if callee:
                description = f"the variadic function `{format_symbol(callee.name)}`"
                search_pattern = callee.ref
            else:
                description, search_pattern = "a variadic function pointer", "...) %"
            raise Error(
                "unsupported",
                t"{FUNCTION} passes a `{argument.type}` to {description}, but a variadic argument "
                t"larger than {_ARGUMENT_SIZE} bytes is not supported on {TARGET}",
                help="pass a pointer to the value",
                search_pattern=search_pattern,
            )
        builder.store(argument, builder.byte_gep(buffer, _ARGUMENT_SIZE * index))
    return [*arguments[:fixed_count], buffer]


@dataclass
class _VariadicLowering:
    module: Module
    function: Function
    fixed_counts: dict[Function, int]  # each variadic function's number of fixed parameters

    def lower_instruction(self, instruction: Instruction, builder: Builder) -> Value | None:
        if instruction.opcode == "va_arg":
            cursor = builder.load(PTR, instruction.operands[0])
            builder.store(builder.byte_gep(cursor, _ARGUMENT_SIZE), instruction.operands[0])
            return builder.load(instruction.type, cursor, _ARGUMENT_SIZE)
        callee, arguments = instruction.callee, instruction.arguments
        signature = instruction.detail.pointee
        if callee and callee in self.fixed_counts:
            return builder.call(
                callee, _pack_arguments(builder, instruction, self.fixed_counts[callee])
            )
        if not callee and isinstance(signature, FunctionType) and signature.is_variadic:
            # The optimiser may resolve the callee, which will then have a buffer parameter.
            packed_arguments = _pack_arguments(builder, instruction, len(signature.parameters))
            signature = get_function_type(
                signature.return_type, (*signature.parameters, PTR), False
            )
            operands = [instruction.operands[0], *packed_arguments]
            return builder.emit(
                "call", instruction.type, operands, InstructionProperties(pointee=signature)
            )
        if callee and callee.name.startswith("llvm.va_"):
            self.lower_va_intrinsic(builder, callee.name, arguments)
            return REMOVED
        return None

    def lower_va_intrinsic(self, builder: Builder, intrinsic: str, va_lists: list[Value]) -> None:
        triple = self.module.triple
        if triple.startswith(("nvptx", "aarch64", "arm64")):
            raise Error(
                "unsupported",
                t"{FUNCTION} uses the `va_list` layout of `{triple}`, "
                t"which is not supported on {TARGET}",
                help="compile the file for x86_64, or give the function fixed parameters",
                search_pattern=intrinsic,
            )
        is_system_v = triple.startswith("x86_64") and "windows" not in triple
        if intrinsic.startswith("llvm.va_copy"):
            size = _SYSV_VA_LIST_SIZE if is_system_v else _POINTER_VA_LIST_SIZE
            builder.memcpy(va_lists[0], va_lists[1], size, _ARGUMENT_SIZE)
        elif intrinsic.startswith("llvm.va_start"):
            va_list, buffer = va_lists[0], self.function.parameters[-1]
            cursor_offset = 0
            if is_system_v:
                builder.store(get_int_constant(I32, _SYSV_GP_OFFSET_END), va_list)
                fp_offset_address = builder.byte_gep(va_list, _SYSV_FP_OFFSET_FIELD)
                builder.store(get_int_constant(I32, _SYSV_FP_OFFSET_END), fp_offset_address)
                builder.store(buffer, builder.byte_gep(va_list, _SYSV_REGISTER_AREA_FIELD))
                cursor_offset = _SYSV_OVERFLOW_AREA_FIELD
            builder.store(buffer, builder.byte_gep(va_list, cursor_offset))
