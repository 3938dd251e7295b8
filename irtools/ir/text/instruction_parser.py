"""Parses a function's body.

Most lines differ from an earlier one only in their value names. Each distinct line is therefore
parsed once into a cached template, and later lines only substitute their operands.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir import types
from irtools.ir.model import (
    BINARY_OPCODES,
    CAST_OPCODES,
    Block,
    Instruction,
    InstructionProperties,
    Parameter,
)
from irtools.ir.text import allowlist
from irtools.ir.text.token_reader import TokenReader
from irtools.ir.types import I1, PTR, VOID, Type
from irtools.ir.values import InlineAsm, KeywordConstant, Value, unescape_name

_split_names = re.compile(r'([%@](?:[-\w.$]+|"[^"]*"))').split
_LABEL = re.compile(r'([-\w.$]+|"[^"]*"):')
_METADATA_ATTACHMENTS = re.compile(r', ![^"]*$')
_FLAGS = frozenset(
    """nuw nsw exact disjoint nneg samesign inbounds nusw volatile atomic weak inalloca
    fast nnan ninf nsz arcp contract afn reassoc""".split()
)
_ORDERINGS = frozenset("unordered monotonic acquire release acq_rel seq_cst".split())
_EXCEPTION_OPCODES = frozenset(
    "invoke landingpad resume catchswitch catchpad cleanuppad catchret cleanupret".split()
)
_MAX_TEMPLATE_COUNT = 50_000


class _UnresolvedOperand(KeywordConstant):
    """A placeholder for an operand whose name has not been resolved to a value."""

    __slots__ = ()


class _InstructionTemplate(NamedTuple):
    opcode: str
    type: Type
    operands: list[Value]
    detail: InstructionProperties
    operand_indices: tuple[int, ...]


_template_cache: dict[object, _InstructionTemplate] = {}


class _InstructionReader(TokenReader):
    def parse_value(self, type: Type) -> Value:
        if self.lookahead[:1] in ("%", "@"):
            return _UnresolvedOperand(type, self.take_token())
        return self.parse_constant(type)

    def parse_operand(self) -> Value:
        return self.parse_value(self.parse_type())

    def parse_operands(self) -> list[Value]:
        operands = [self.parse_operand()]
        while self.accept(",") and self.is_at_type():
            operands.append(self.parse_operand())
        return operands

    def parse_memory_properties(self, detail: InstructionProperties) -> InstructionProperties:
        """Parse the trailing syncscope, ordering and alignment of a memory access."""
        scope = unescape_name(self.take_parenthesised()[1:-1]) if self.accept("syncscope") else ""
        ordering = " ".join(self.take_keywords(_ORDERINGS))
        self.accept(",")
        align = self.parse_integer() if self.accept("align") else 0
        return detail._replace(scope=scope, ordering=ordering, align=align)

    def parse_instruction(self) -> Instruction:
        if self.lookahead[:1] == "%":
            self.token_index += 2
        self.take_keywords(frozenset(("tail", "musttail", "notail")))
        opcode = self.take_token()
        detail = InstructionProperties(self.take_keywords(_FLAGS))
        type: Type = VOID
        operands: list[Value] = []
        if opcode in BINARY_OPCODES or opcode in ("icmp", "fcmp"):
            if opcode not in BINARY_OPCODES:
                detail = detail._replace(predicate=self.take_token())
            type = self.parse_type()
            operands = [self.parse_value(type)]
            self.expect(",")
            operands.append(self.parse_value(type))
            type = type if opcode in BINARY_OPCODES else types.with_scalar_type(type, I1)
        elif opcode in CAST_OPCODES or opcode == "va_arg":
            operands = [self.parse_operand()]
            self.take_token()
            type = self.parse_type()
        elif opcode == "call":
            return self.parse_call(detail)
        elif opcode == "phi":
            type = self.parse_type()
            while self.accept("["):
                operands.append(self.parse_value(type))
                self.expect(",")
                operands.append(self.parse_value(types.LABEL))
                self.expect("]")
                self.accept(",")
        elif opcode in ("load", "alloca", "getelementptr"):
            return self.parse_pointer_instruction(opcode, detail)
        elif opcode in ("store", "cmpxchg", "atomicrmw", "fence"):
            if opcode == "atomicrmw":
                detail = detail._replace(predicate=self.take_token())
            operands = [] if opcode == "fence" else self.parse_operands()
            detail = self.parse_memory_properties(detail)
            type = _get_result_type(opcode, operands, detail)
        elif opcode == "switch":
            operands = self.parse_operands()
            self.expect("[")
            operands += self.parse_list(self.parse_operand, "]")
        elif opcode in _RESULT_TYPE_RULES or opcode in ("br", "ret", "unreachable"):
            if self.lookahead and not self.accept("void"):
                operands = self.parse_operands()
            if opcode in ("extractvalue", "insertvalue"):
                indices = self.tokens[self.token_index : -1 : 2]
                detail = detail._replace(indices=tuple(map(int, indices)))
            type = _get_result_type(opcode, operands, detail)
        else:
            if opcode in _EXCEPTION_OPCODES:
                message = t"exceptions (`{opcode}`) in {FUNCTION} are not supported on {TARGET}"
            else:
                message = t"the instruction `{opcode}` in {FUNCTION} is not supported on {TARGET}"
            raise Error("unsupported", message, search_pattern=opcode)
        return Instruction(opcode, type, operands, detail)

    def parse_pointer_instruction(self, opcode: str, detail: InstructionProperties) -> Instruction:
        type = self.parse_type()
        self.accept(",")
        operands = self.parse_operands() if self.is_at_type() else []
        if opcode == "load":
            return Instruction(opcode, type, operands, self.parse_memory_properties(detail))
        detail = detail._replace(pointee=type)
        if opcode == "alloca":
            detail = self.parse_memory_properties(detail)
            self.accept(",")
            return Instruction(
                opcode, types.get_pointer_type(self.parse_address_space()), operands, detail
            )
        type = operands[0].type
        for index in operands[1:]:
            if isinstance(index.type, types.VectorType):
                type = types.with_scalar_type(index.type, types.get_scalar_type(type))
        return Instruction(opcode, type, operands, detail)

    def parse_call(self, detail: InstructionProperties) -> Instruction:
        self.parse_convention_and_return_attributes()
        callee_type = types.get_pointer_type(self.parse_address_space())
        return_type = self.parse_type()
        fixed_types = None
        if self.accept("("):
            fixed_types = self.parse_list(
                lambda: VOID if self.accept("...") else self.parse_type(), ")"
            )[:-1]
        if self.lookahead == "asm":
            start = self.token_index
            self.token_index = self.tokens.index("(", start)
            callee: Value = InlineAsm(PTR, " ".join(self.tokens[start : self.token_index]))
        else:
            callee = self.parse_value(callee_type)
        self.expect("(")
        pointer_alignments = []

        def parse_argument() -> Value:
            parameter = Parameter(self.parse_type())
            self.parse_attributes(parameter)
            nonlocal detail
            if parameter.pointee_attribute == "byval" and fixed_types is not None:
                detail = detail._replace(predicate="byval")
            if isinstance(parameter.type, types.PointerType):
                pointer_alignments.append(parameter.align)
            return self.parse_value(parameter.type)

        arguments = self.parse_list(parse_argument, ")")
        parameter_types = tuple([a.type for a in arguments] if fixed_types is None else fixed_types)
        signature = types.get_function_type(return_type, parameter_types, fixed_types is not None)
        self.skip_operand_bundles()
        detail = detail._replace(
            pointee=signature,
            align=min(pointer_alignments, default=0),
            unsupported=self.unsupported,
        )
        return Instruction("call", return_type, [callee, *arguments], detail)

    def skip_operand_bundles(self) -> None:
        while self.lookahead and self.lookahead != "[":
            self.take_token()  # an attribute group: at a call site, attributes are only hints
        while self.lookahead:
            token = self.take_token()
            if self.take_parenthesised() and token[1:-1] not in allowlist.OPERAND_BUNDLES:
                self.unsupported = f"the operand bundle `{token[1:-1]}`"


def _get_extracted_type(operands: list[Value], detail: InstructionProperties) -> Type:
    type = operands[0].type
    for index in detail.indices:
        type = types.get_element_type(type, index)
    return type


_RESULT_TYPE_RULES: dict[str, Callable[[list[Value], InstructionProperties], Type]] = {
    **dict.fromkeys(
        ("fneg", "freeze", "insertelement", "insertvalue"), lambda operands, _: operands[0].type
    ),
    **dict.fromkeys(("select", "atomicrmw"), lambda operands, _: operands[1].type),
    "extractvalue": _get_extracted_type,
    "extractelement": lambda operands, _: types.get_scalar_type(operands[0].type),
    "shufflevector": lambda operands, _: types.with_scalar_type(
        operands[2].type, types.get_scalar_type(operands[0].type)
    ),
    "cmpxchg": lambda operands, _: types.get_struct_type((operands[1].type, I1), False, ""),
}


def _get_result_type(opcode: str, operands: list[Value], detail: InstructionProperties) -> Type:
    return _RESULT_TYPE_RULES[opcode](operands, detail) if opcode in _RESULT_TYPE_RULES else VOID


def parse_body(
    text: str,
    parameters: Mapping[str, Value],
    symbols: Mapping[str, Value],
    structs: Mapping[str, Type],
) -> list[Block]:
    """Parse the lines between a function's braces. Mapping keys include the `%` or `@` sigil."""
    scope = dict(parameters)
    block = Block()
    blocks = [block]
    scope[f"%{sum(name[1:].isdecimal() for name in parameters)}"] = block
    unresolved: list[tuple[list[Value], tuple[int, ...], list[str]]] = []
    struct_names = structs.keys()
    # Debug records become comments, and the cases of a switch join its line.
    text = text.replace("\n    #", "\n;").replace("\n    ", " ").replace("\n  ]", " ]")
    for line in text.split("\n"):
        if not line.startswith("  "):
            if label := _LABEL.match(line):
                if block.instructions:
                    blocks.append(block := Block())
                scope["%" + label[1]] = block
            continue
        if "(metadata !" in line and "@llvm.experimental.noalias" in line:
            continue  # a hint, whose metadata the model does not represent
        if ", !" in line:
            line = _METADATA_ATTACHMENTS.sub("", line) if '"' in line else line[: line.index(", !")]
        parts = _split_names(line)
        has_result = line[2] == "%"
        names = parts[3::2] if has_result else parts[1::2]
        cache_key: object = "%".join(parts[::2])
        if structs and not struct_names.isdisjoint(names):
            cache_key = (cache_key, *[structs.get(name) for name in names])
            names = [name for name in names if name not in structs]
        template = _template_cache.get(cache_key)
        if template is None:
            parsed = _InstructionReader(
                line, structs.__getitem__, symbols.__getitem__
            ).parse_instruction()
            operand_indices = tuple(
                i
                for i, operand in enumerate(parsed.operands)
                if type(operand) is _UnresolvedOperand
            )
            template = _InstructionTemplate(
                parsed.opcode, parsed.type, parsed.operands, parsed.detail, operand_indices
            )
            # A name inside a constant is specific to its module, so that line is not cached.
            operand_names = [parsed.operands[index].ref for index in operand_indices]
            if operand_names == names and len(_template_cache) < _MAX_TEMPLATE_COUNT:
                _template_cache[cache_key] = template
            names = operand_names
        opcode, result_type, operands, detail, operand_indices = template
        operands = operands.copy()
        instruction = Instruction(opcode, result_type, operands, detail)
        block.instructions.append(instruction)
        unresolved.append((operands, operand_indices, names))
        if has_result:
            scope[parts[1]] = instruction
    for operands, operand_indices, names in unresolved:
        for index, name in zip(operand_indices, names, strict=False):
            operands[index] = scope.get(name) or symbols[name]
    return blocks
