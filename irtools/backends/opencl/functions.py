"""Translates a function to C: variable declarations, then basic blocks connected by gotos."""

from itertools import batched

from irtools.backends.kernels import get_work_group_size
from irtools.backends.opencl import EXTERNAL_PREFIX
from irtools.backends.opencl.expressions import ExpressionWriter
from irtools.backends.opencl.names import RESERVED_NAME
from irtools.backends.opencl.prelude import Prelude
from irtools.backends.opencl.syntax import (
    ADDRESS_SPACE_QUALIFIERS,
    format_array_declaration,
    format_declaration,
    format_sampler_literal,
    format_type,
)
from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir.demangling import format_symbol
from irtools.ir.model import (
    Block,
    Function,
    GlobalVariable,
    Instruction,
    Parameter,
    get_referenced_globals,
)
from irtools.ir.types import VOID, ArrayType, PointerType, Type, get_address_space
from irtools.ir.values import Value, get_null_value
from irtools.passes.builtins.opencl import SAMPLER_INITIALIZER
from irtools.passes.builtins.primitives import get_primitive_name
from irtools.passes.device import LOCAL, SPIR_SPACES
from irtools.support.identifiers import is_identifier

_NAMES_PER_DECLARATION = 12


def _format_pointee_type(parameter: Parameter) -> str:
    """Return the declared pointee type of a kernel's pointer parameter.

    Drivers align a `local` argument only for its pointee type, so `void` would leave it unaligned.
    """
    if get_address_space(parameter.type) != SPIR_SPACES[LOCAL]:
        return "void"
    word_count = min((parameter.align or 128) // 8, 16)
    return f"ulong{word_count}" if word_count > 1 else "ulong"


def _indent_lines(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


class FunctionWriter:
    def __init__(self, function: Function, prelude: Prelude) -> None:
        self.function, self.prelude = function, prelude
        self.value_names: dict[Value, str] = {}
        self.expression_writer = ExpressionWriter(prelude, self.value_names)
        self.declarations: list[str] = []
        self.phi_copies: dict[Block, dict[Block, list[str]]] = {}  # by successor, then predecessor
        self.referenced_globals = get_referenced_globals(function)
        # The linker removes the prefix in a library without kernels.
        self.file_scope_names = {
            symbol.name.removeprefix(EXTERNAL_PREFIX) for symbol in self.referenced_globals
        }
        self.signature = self._format_signature()

    def _avoid_shadowing(self, name: str) -> str:
        while name in self.file_scope_names or f"next_{name}" in self.file_scope_names:
            name += "_"
        return name

    def _format_signature(self) -> str:
        function = self.function
        parameter_list = ", ".join(
            self._declare_parameter(index, parameter)
            for index, parameter in enumerate(function.parameters)
        )
        declarator = f"{function.name}({parameter_list or 'void'})"
        signature = format_declaration(function.return_type, declarator)
        if not function.is_kernel:
            return f"static {signature}" if function.is_internal else signature
        if work_group_size := get_work_group_size(function):
            extents = ", ".join(map(str, work_group_size))
            return f"__attribute__((reqd_work_group_size({extents})))\n__kernel {signature}"
        return f"__kernel {signature}"

    def _declare_parameter(self, index: int, parameter: Parameter) -> str:
        # The index suffix avoids keywords and generated names, but not macros such as `M_PI_2`.
        name = f"{parameter.name}_{index}"
        if not is_identifier(parameter.name) or RESERVED_NAME.fullmatch(name):
            name = f"arg_{index}"
        name = self.value_names[parameter] = self._avoid_shadowing(name)
        type = parameter.type
        if not self.function.is_kernel or not isinstance(type, PointerType):
            return format_declaration(type, name)
        if isinstance(pointee := parameter.pointee, ArrayType):
            element_type = format_type(pointee.element)
            struct_name = self.prelude.define_struct(element_type, pointee.count, parameter.align)
            declaration = f"{struct_name} {name}"
        else:
            qualifier = ADDRESS_SPACE_QUALIFIERS[type.address_space]
            restrict = "restrict " if "noalias" in parameter.attributes else ""
            declaration = f"{qualifier} {_format_pointee_type(parameter)} *{restrict}{name}"
        pointer_name = self.value_names[parameter] = self._avoid_shadowing(f"p{index}")
        address = f"&{name}" if parameter.pointee_attribute else name
        self.declarations.append(
            f"{format_declaration(type, pointer_name)} = ({format_type(type)}){address};"
        )
        return declaration

    def format_definition(self) -> str:
        self._declare_local_memory()
        self._declare_values()
        names = self.value_names
        lines = [self.signature, "{", *_indent_lines(self.declarations)]
        for index, block in enumerate(self.function.blocks):
            if index > 0:
                lines.append(f"{names[block]}:")
            statements = [f"{names[phi]} = next_{names[phi]};" for phi in block.phis]
            for instruction in block.instructions:
                statements += self._format_statements(block, instruction)
            if block in block.successors:
                loop_header = f"{self.prelude.define_scalar_loop()} for (;;) {{"
                statements = [loop_header, *_indent_lines(statements), "}"]
            lines += _indent_lines(statements)
        return "\n".join([*lines, "}\n"])

    def _declare_local_memory(self) -> None:
        for symbol in self.referenced_globals:
            if isinstance(symbol, GlobalVariable) and symbol.address_space == SPIR_SPACES[LOCAL]:
                if not self.function.is_kernel:
                    message = (
                        t"`local` variable `{format_symbol(symbol.name)}` in {FUNCTION} is not "
                        t"supported on {TARGET}, because OpenCL C allows it only in kernels"
                    )
                    raise Error("unsupported", message, help="make the function static")
                self._declare_array("__local ", symbol.name, symbol.value_type, symbol.align)

    def _declare_array(self, qualifier: str, name: str, type: Type, alignment: int) -> None:
        self.declarations.append(format_array_declaration(qualifier, name, type, alignment) + ";")

    def _declare_values(self) -> None:
        """Name the blocks, and declare a variable for the result of each instruction."""
        for index, block in enumerate(self.function.blocks):
            self.value_names[block] = f"block{index}"
        names_by_type: dict[str, list[str]] = {}
        results = [i for i in self.function.instructions() if i.type is not VOID]
        for index, instruction in enumerate(results):
            name = self.value_names[instruction] = self._avoid_shadowing(f"v{index}")
            if instruction.opcode == "alloca":
                array_name, detail = self._avoid_shadowing(f"stack{index}"), instruction.detail
                self._declare_array("", array_name, detail.pointee, detail.align)
                declaration = format_declaration(instruction.type, name)
                self.declarations.append(f"{declaration} = (__private uchar *){array_name};")
            elif instruction.type.text.startswith("target("):
                if get_primitive_name(instruction.callee) != "image." + SAMPLER_INITIALIZER:
                    message = (
                        t"selecting an image or a sampler at run time in {FUNCTION} is not "
                        t"supported on {TARGET}"
                    )
                    raise Error("unsupported", message)
                sampler = format_sampler_literal(instruction.arguments[0])
                self.declarations.append(f"const sampler_t {name} = {sampler};")
            else:
                names = names_by_type.setdefault(format_type(instruction.type), [])
                names.append(name)
                if instruction.opcode == "phi":
                    # Phis are parallel copies, so each needs a temporary for its incoming value.
                    names.append(f"next_{name}")
        for type_name, names in names_by_type.items():
            base_type = type_name.removesuffix(" *")
            declarators = [f"*{name}" for name in names] if type_name.endswith("*") else names
            for batch in batched(declarators, _NAMES_PER_DECLARATION, strict=False):
                self.declarations.append(f"{base_type} {', '.join(batch)};")

    def _collect_phi_copies(self, block: Block) -> dict[Block, list[str]]:
        """Return the assignments to the phi temporaries of `block`, by predecessor."""
        copies: dict[Block, list[str]] = {}
        for phi in block.phis:
            incoming_values = {predecessor: value for value, predecessor in phi.incoming}
            for predecessor, value in incoming_values.items():
                value_text = self.expression_writer.format_value(value)
                copy = f"next_{self.value_names[phi]} = {value_text};"
                copies.setdefault(predecessor, []).append(copy)
        return copies

    def _format_jump(self, block: Block, successor: Value) -> str:
        assert isinstance(successor, Block)
        if successor not in self.phi_copies:
            self.phi_copies[successor] = self._collect_phi_copies(successor)
        jump = "continue;" if successor is block else f"goto {self.value_names[successor]};"
        if copies := self.phi_copies[successor].get(block):
            return f"{{ {' '.join(copies)} {jump} }}"
        return jump

    def _format_statements(self, block: Block, instruction: Instruction) -> list[str]:
        opcode, operands = instruction.opcode, instruction.operands
        format_value = self.expression_writer.format_value
        if opcode in ("phi", "alloca") or instruction.type.text.startswith("target("):
            return []
        if opcode == "br":
            if len(operands) == 1:
                return [self._format_jump(block, operands[0])]
            condition, true_block, false_block = operands
            return [
                f"if ({format_value(condition)}) {self._format_jump(block, true_block)}",
                self._format_jump(block, false_block),
            ]
        if opcode == "switch":
            cases = [
                f"case {format_value(case_value)}: {self._format_jump(block, successor)}"
                for case_value, successor in zip(operands[2::2], operands[3::2], strict=True)
            ]
            return [
                f"switch ({format_value(operands[0])}) {{",
                *cases,
                f"default: {self._format_jump(block, operands[1])}",
                "}",
            ]
        if opcode in ("ret", "unreachable"):
            return_type = self.function.return_type
            if return_type is VOID:
                return ["return;"]
            return_value = operands[0] if operands else get_null_value(return_type)
            return [f"return {format_value(return_value)};"]
        expression = self.expression_writer.format_instruction(instruction)
        if instruction.type is VOID:
            return [f"{expression};"]
        return [f"{self.value_names[instruction]} = {expression};"]
