"""Rejects every opcode and type that is not on the back ends' allowlist."""

from dataclasses import dataclass

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.model import BINARY_OPCODES, CAST_OPCODES, Function, Instruction, Module
from irtools.ir.types import (
    DOUBLE,
    FLOAT,
    I1,
    I8,
    I16,
    I32,
    I64,
    LABEL,
    VOID,
    PointerType,
    Type,
    get_address_space,
)
from irtools.ir.values import InlineAsm
from irtools.passes import Pass
from irtools.passes.builtins.atomics import get_atomic_operation
from irtools.passes.builtins.primitives import get_primitive_name
from irtools.passes.device import FLAT, GLOBAL, LOCAL, PRIVATE, Device
from irtools.passes.legalise.scalarise import is_opencl_vector
from irtools.passes.legalise.type_lowering import collect_types
from irtools.passes.legalise.unsupported import make_unsupported_error

_LEGAL_SCALAR_TYPES = frozenset((VOID, LABEL, I1, I8, I16, I32, I64, FLOAT, DOUBLE))
_LEGAL_OPCODES = (BINARY_OPCODES | CAST_OPCODES) - {"frem", "ptrtoaddr"} | frozenset(
    """alloca br call extractelement fcmp fneg freeze getelementptr icmp insertelement load phi ret
    select store switch unreachable""".split()
)
_LEGAL_VECTOR_OPCODES = frozenset(("call", "ret", "extractelement", "insertelement"))


def _is_target_extension_type(type: Type) -> bool:
    return type.text.startswith("target(")


@dataclass(frozen=True)
class CheckLegal(Pass):
    """Verify that the module uses only opcodes and types that `device` supports.

    Requires: legalisation and the lowerings for `device` have run.
    Guarantees: the module is unchanged, and the back end can emit every instruction.
    """

    name = "check"
    device: Device

    def apply(self, module: Module) -> None:
        for function in module.definitions:
            non_scalar_types = {
                type
                for type in collect_types(function) - _LEGAL_SCALAR_TYPES
                if not isinstance(type, PointerType)
            }
            for type in non_scalar_types:
                self._check_type(function, type)
            for instruction in function.instructions():
                if instruction.opcode not in _LEGAL_OPCODES:
                    raise make_unsupported_error(
                        function,
                        f"the `{instruction.opcode}` instruction",
                        search_pattern=f" {instruction.opcode} ",
                        help_text="rewrite the code that compiles to this instruction",
                    )
                if non_scalar_types or instruction.opcode == "call":
                    self._check_instruction(function, instruction)
            if function.is_kernel and any(p.type is I1 for p in function.parameters):
                raise Error(
                    "kernel",
                    t"a `bool` parameter of kernel {FUNCTION} is not supported on {TARGET}",
                    function=function.name,
                    help="declare the parameter as `int` or `unsigned char`",
                )

    def _check_type(self, function: Function, type: Type) -> None:
        if is_opencl_vector(type):
            return
        if not _is_target_extension_type(type):
            raise make_unsupported_error(
                function,
                f"the type `{type}`",
                search_pattern=type.text,
                help_text="use integers, `float`, `double` and pointers instead",
            )
        if not self.device.has_images:
            raise make_unsupported_error(
                function,
                "an image or sampler",
                search_pattern=type.text,
                help_text="pass the pixels in a buffer, or build only for `spirv` and `opencl`",
            )

    def _check_instruction(self, function: Function, instruction: Instruction) -> None:
        opcode, values = instruction.opcode, (instruction, *instruction.operands)
        if opcode not in _LEGAL_VECTOR_OPCODES and any(is_opencl_vector(v.type) for v in values):
            raise make_unsupported_error(
                function,
                f"an unscalarised vector `{opcode}`",
                search_pattern=f" {opcode} ",
                help_text="run the `legalise` pass after any pass that creates vector instructions",
            )
        if opcode in ("load", "store") and any(_is_target_extension_type(v.type) for v in values):
            raise make_unsupported_error(
                function,
                f"a `{opcode}` of an image or sampler",
                search_pattern=f"{opcode} target(",
                help_text="pass images and samplers by value, outside structs and arrays",
            )
        if not self.device.has_inline_asm and any(isinstance(v, InlineAsm) for v in values):
            raise make_unsupported_error(
                function,
                "inline assembly",
                search_pattern=" asm ",
                help_text="replace the assembly with portable code or a builtin",
            )
        if get_atomic_operation(instruction):
            self._check_atomic(function, instruction)
        if get_primitive_name(instruction.callee) in ("printf", "print"):
            raise make_unsupported_error(
                function,
                "an unlowered call to `printf`",
                search_pattern="printf",
                help_text="run `IRFixPrintf` on the module before compiling it",
            )

    def _check_atomic(self, function: Function, atomic: Instruction) -> None:
        spaces = self.device.address_spaces
        pointer_space = get_address_space(atomic.arguments[0].type)
        # Where the private and flat address spaces differ, drivers support atomics on neither.
        if spaces[PRIVATE] != spaces[FLAT] and pointer_space not in (spaces[GLOBAL], spaces[LOCAL]):
            raise make_unsupported_error(
                function,
                "an atomic operation on a pointer that is not known to be global or local",
                search_pattern="atomic|cmpxchg",
                help_text="use a global or local pointer that is neither loaded from memory "
                "nor passed between files, so that its address space can be inferred",
            )
