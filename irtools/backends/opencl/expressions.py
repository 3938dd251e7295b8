"""Translates each instruction to a C expression without introducing undefined behaviour."""

from collections.abc import Callable
from dataclasses import dataclass

from irtools.backends.opencl.prelude import Prelude
from irtools.backends.opencl.syntax import (
    ADDRESS_SPACE_QUALIFIERS,
    ADDRESS_SPACE_TAGS,
    format_literal,
    format_signed_type,
    format_string_literal,
    format_type,
    is_generic_pointer,
)
from irtools.ir.data_layout import get_alloc_size, get_base_and_offset
from irtools.ir.mangling import get_base_name, get_parameter_signedness
from irtools.ir.model import GlobalVariable, Instruction
from irtools.ir.types import (
    I1,
    I8,
    I32,
    I64,
    IntType,
    PointerType,
    Type,
    get_address_space,
    get_bit_width,
    get_scalar_type,
)
from irtools.ir.values import ConstantInt, Value
from irtools.passes.builtins import atomics
from irtools.passes.builtins.primitives import (
    ALL_MEMORY,
    GLOBAL_MEMORY,
    SYSTEM_FENCE,
    WORK_ITEM_FUNCTIONS,
    get_primitive_name,
)
from irtools.passes.device import PRIVATE, SPIR_SPACES
from irtools.passes.printf.strings import get_string_at

_BINARY_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "udiv": "/",
    "urem": "%",
    "shl": "<<",
    "lshr": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "fadd": "+",
    "fsub": "-",
    "fmul": "*",
    "fdiv": "/",
}
_SIGNED_OPERATORS = {"sdiv": "/", "srem": "%", "ashr": ">>"}
_RELATIONAL_OPERATORS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FCMP_TEMPLATES = {
    **{f"o{name}": f"{{0}} {operator} {{1}}" for name, operator in _RELATIONAL_OPERATORS.items()},
    "one": "{0} < {1} || {0} > {1}",
    "ord": "{0} == {0} && {1} == {1}",
    "false": "false",
    "une": "{0} != {1}",
    "ueq": "!({0} < {1} || {0} > {1})",
    "uno": "{0} != {0} || {1} != {1}",
    "ult": "!({0} >= {1})",
    "ule": "!({0} > {1})",
    "ugt": "!({0} <= {1})",
    "uge": "!({0} < {1})",
    "true": "true",
}
_FENCE_FLAGS = {
    1: "CLK_LOCAL_MEM_FENCE",
    2: "CLK_GLOBAL_MEM_FENCE",
    3: "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE",
}


@dataclass
class ExpressionWriter:
    prelude: Prelude
    value_names: dict[Value, str]

    def format_value(self, value: Value) -> str:
        if value in self.value_names:
            return self.value_names[value]
        if isinstance(value, GlobalVariable):
            return f"(({format_type(value.type)}){value.name})"
        return format_literal(value)

    def format_signed(self, value: Value) -> str:
        if value.type is I1:
            return f"-(int){self.format_value(value)}"
        if isinstance(value, ConstantInt) and value.type is not I64 and value.signed_value >= 0:
            return str(value.signed_value)
        return f"({format_signed_type(value.type)}){self.format_arithmetic(value)}"

    def format_arithmetic(self, value: Value) -> str:
        """Format `value` as an arithmetic operand, avoiding C's promotion to signed int."""
        type, text = value.type, self.format_value(value)
        if isinstance(type, PointerType):
            return f"(ulong){text}"
        if isinstance(type, IntType) and 1 < type.bits < 32 and value in self.value_names:
            return f"(uint){text}"
        return text

    def format_typed(self, value: Value) -> str:
        """Format `value` with its exact type, since C has no literals narrower than int."""
        if isinstance(value, ConstantInt):
            return f"({format_type(value.type)}){self.format_value(value)}"
        return self.format_value(value)

    def format_instruction(self, instruction: Instruction) -> str:
        opcode = instruction.opcode
        if opcode in _BINARY_OPERATORS:
            left, right = map(self.format_arithmetic, instruction.operands)
            return f"{left} {_BINARY_OPERATORS[opcode]} {right}"
        if opcode in _SIGNED_OPERATORS:
            left, right = map(self.format_signed, instruction.operands)
            return f"{left} {_SIGNED_OPERATORS[opcode]} {right}"
        return _OPCODE_FORMATTERS[opcode](self, instruction)

    def format_icmp(self, instruction: Instruction) -> str:
        predicate = instruction.detail.predicate
        format_operand = self.format_signed if predicate[0] == "s" else self.format_arithmetic
        left, right = map(format_operand, instruction.operands)
        return f"{left} {_RELATIONAL_OPERATORS[predicate[-2:]]} {right}"

    def format_fcmp(self, instruction: Instruction) -> str:
        template = _FCMP_TEMPLATES[instruction.detail.predicate]
        return template.format(*map(self.format_value, instruction.operands))

    def format_fneg(self, instruction: Instruction) -> str:
        return f"-{self.format_value(instruction.operands[0])}"

    def format_freeze(self, instruction: Instruction) -> str:
        return self.format_value(instruction.operands[0])

    def format_select(self, instruction: Instruction) -> str:
        condition, true_value, false_value = map(self.format_value, instruction.operands)
        return f"{condition} ? {true_value} : {false_value}"

    def format_cast(self, instruction: Instruction) -> str:
        opcode, source = instruction.opcode, instruction.operands[0]
        if opcode == "fptosi":
            return f"({format_signed_type(instruction.type)}){self.format_value(source)}"
        if opcode in ("sext", "sitofp"):
            return f"({format_type(instruction.type)}){self.format_signed(source)}"
        return f"({format_type(instruction.type)}){self.format_value(source)}"

    def format_bitcast(self, instruction: Instruction) -> str:
        return f"as_{format_type(instruction.type)}({self.format_typed(instruction.operands[0])})"

    def format_addrspacecast(self, instruction: Instruction) -> str:
        source = instruction.operands[0]
        pointer, result_type = self.format_value(source), format_type(instruction.type)
        if is_generic_pointer(instruction.type):
            address_space, operator = get_address_space(source.type), "+"
        else:
            address_space, operator = get_address_space(instruction.type), "-"
        if address_space == SPIR_SPACES[PRIVATE]:
            self.prelude.has_tagged_private_pointers = True
        tag = ADDRESS_SPACE_TAGS[address_space]
        if not tag:
            return f"({result_type}){pointer}"
        cast = f"({result_type})((ulong){pointer} {operator} {tag:#x}UL)"
        is_nonnull = isinstance(source, GlobalVariable) or (
            isinstance(source, Instruction) and source.opcode == "alloca"
        )
        return cast if is_nonnull else f"{pointer} ? {cast} : ({result_type})0"

    def format_gep(self, instruction: Instruction) -> str:
        pointer, index = instruction.operands
        element_type, result_type = instruction.detail.pointee, format_type(instruction.type)
        if is_generic_pointer(pointer.type) or "inbounds" not in instruction.detail.flags:
            # Use integer arithmetic, because out-of-bounds pointer arithmetic is undefined in C.
            byte_offset = f"{self.format_value(index)} * {get_alloc_size(element_type)}"
            return f"({result_type})({self.format_arithmetic(pointer)} + {byte_offset})"
        if isinstance(index, ConstantInt) and index.signed_value >= 0:
            index_text = str(index.signed_value)
        else:
            index_text = self.format_signed(index)
        if element_type is I8:
            return f"{self.format_value(pointer)} + {index_text}"
        typed_pointer = self._format_pointer_cast(pointer, format_type(element_type))
        return f"({result_type})({typed_pointer} + {index_text})"

    def _format_pointer_cast(self, pointer: Value, pointee: str, is_volatile: bool = False) -> str:
        qualifiers = ADDRESS_SPACE_QUALIFIERS[get_address_space(pointer.type)]
        if is_volatile:
            qualifiers = f"volatile {qualifiers}"
        return f"({qualifiers} {pointee} *){self.format_value(pointer)}"

    def _format_lvalue(self, pointer: Value, memory_type: str, is_volatile: bool) -> str:
        pointee = self.prelude.define_may_alias_type(memory_type)
        return f"*{self._format_pointer_cast(pointer, pointee, is_volatile)}"

    def format_load(self, instruction: Instruction) -> str:
        pointer, memory_type = instruction.operands[0], _format_memory_type(instruction.type)
        is_volatile = "volatile" in instruction.detail.flags
        if is_generic_pointer(pointer.type):
            function_name = self.prelude.define_generic_load(memory_type, is_volatile)
            load = f"{function_name}({self.format_value(pointer)})"
        else:
            load = self._format_lvalue(pointer, memory_type, is_volatile)
        result_type = format_type(instruction.type)
        return load if result_type == memory_type else f"({result_type}){load}"

    def format_store(self, instruction: Instruction) -> str:
        value, pointer = instruction.operands
        memory_type, value_text = _format_memory_type(value.type), self.format_arithmetic(value)
        is_volatile = "volatile" in instruction.detail.flags
        if is_generic_pointer(pointer.type):
            function_name = self.prelude.define_generic_store(memory_type, is_volatile)
            return f"{function_name}({self.format_value(pointer)}, {value_text})"
        return f"{self._format_lvalue(pointer, memory_type, is_volatile)} = {value_text}"

    def format_element_access(self, instruction: Instruction) -> str:
        index = instruction.operands[-1]
        assert isinstance(index, ConstantInt)
        vector = self.format_value(instruction.operands[0])
        if instruction.opcode == "extractelement":
            return f"{vector}.s{index.value:x}"
        result, element = self.format_value(instruction), self.format_value(instruction.operands[1])
        return f"{vector}; {result}.s{index.value:x} = {element}"

    def format_call(self, instruction: Instruction) -> str:
        callee, arguments = instruction.callee, instruction.arguments
        assert callee
        name = get_primitive_name(callee)
        argument_texts = [self.format_typed(argument) for argument in arguments]
        if operation := atomics.get_atomic_operation(instruction):
            return self._format_atomic_call(operation, arguments)
        if name.startswith("image."):
            return self._format_image_call(name.removeprefix("image."), instruction)
        if name in ("barrier", "mem_fence"):
            assert isinstance(arguments[0], ConstantInt)
            fence_flags = arguments[0].value
            argument_texts = [_FENCE_FLAGS[fence_flags & ALL_MEMORY]]
            if name == "mem_fence" and fence_flags & GLOBAL_MEMORY:
                name = self.prelude.define_fence(is_system_scope=fence_flags >= SYSTEM_FENCE)
        elif name in WORK_ITEM_FUNCTIONS:
            argument_texts = [arguments[0].ref]
        elif name in ("ldexp", "pown", "rootn"):
            argument_texts[1] = self.format_signed(arguments[1])
        elif callee.is_variadic:
            format_string = get_string_at(get_base_and_offset(arguments[0])) or b""
            argument_texts[0] = format_string_literal(format_string)
        return f"{name or callee.name}({', '.join(argument_texts)})"

    def _format_atomic_call(self, operation: str, arguments: list[Value]) -> str:
        pointer, *operands = arguments
        type, base_operation = operands[0].type, operation.removeprefix("u")
        if get_bit_width(type) == 64:
            function_name = f"atom_{base_operation}"
            if base_operation in ("min", "max", "and", "or", "xor"):
                self.prelude.enable_extension("cl_khr_int64_extended_atomics")
            else:
                self.prelude.enable_extension("cl_khr_int64_base_atomics")
        else:
            function_name = f"atomic_{base_operation}"
        scalar_type = format_signed_type(type) if operation in ("min", "max") else format_type(type)
        argument_texts = [self._format_pointer_cast(pointer, scalar_type, is_volatile=True)]
        argument_texts += [f"({scalar_type}){self.format_value(operand)}" for operand in operands]
        return f"{function_name}({', '.join(argument_texts)})"

    def _format_image_call(self, symbol: str, instruction: Instruction) -> str:
        argument_texts = []
        signedness = get_parameter_signedness(symbol)
        for argument, is_signed in zip(instruction.arguments, signedness, strict=True):
            if is_signed and get_scalar_type(argument.type) is I32:
                signed_type = format_signed_type(argument.type)
                argument_texts.append(f"as_{signed_type}({self.format_typed(argument)})")
            else:
                argument_texts.append(self.format_value(argument))
        if symbol.startswith("_Z") and "image3d_wo" in symbol:
            self.prelude.enable_extension("cl_khr_3d_image_writes")
        call = f"{get_base_name(symbol)}({', '.join(argument_texts)})"
        if get_scalar_type(instruction.type) is I32:
            return f"as_{format_type(instruction.type)}({call})"
        return call


def _format_memory_type(type: Type) -> str:
    """Return the C type that represents `type` in memory. Pointers are stored as integers."""
    return "ulong" if isinstance(type, PointerType) else format_type(type)


_OPCODE_FORMATTERS: dict[str, Callable[[ExpressionWriter, Instruction], str]] = {
    **dict.fromkeys(
        "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint inttoptr".split(),
        ExpressionWriter.format_cast,
    ),
    "load": ExpressionWriter.format_load,
    "store": ExpressionWriter.format_store,
    "extractelement": ExpressionWriter.format_element_access,
    "insertelement": ExpressionWriter.format_element_access,
    "icmp": ExpressionWriter.format_icmp,
    "fcmp": ExpressionWriter.format_fcmp,
    "fneg": ExpressionWriter.format_fneg,
    "freeze": ExpressionWriter.format_freeze,
    "select": ExpressionWriter.format_select,
    "bitcast": ExpressionWriter.format_bitcast,
    "addrspacecast": ExpressionWriter.format_addrspacecast,
    "getelementptr": ExpressionWriter.format_gep,
    "call": ExpressionWriter.format_call,
}
