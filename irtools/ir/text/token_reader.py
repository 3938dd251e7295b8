"""Parses types, constants and attributes from the tokens of one line."""

import re
from collections.abc import Callable

from irtools.diagnostics import FUNCTION, TARGET, Error
from irtools.ir import types
from irtools.ir.model import BINARY_OPCODES, CAST_OPCODES, Parameter
from irtools.ir.text.allowlist import CALLING_CONVENTIONS, PARAMETER_ATTRIBUTES
from irtools.ir.types import FLOAT_TYPES, METADATA, VOID, Type
from irtools.ir.values import (
    ConstantAggregate,
    ConstantDataArray,
    ConstantExpr,
    KeywordConstant,
    Value,
    parse_scalar_constant,
)

_TOKEN = re.compile(
    r"""\[(?:i\d+|float|double)\ [^\[\]()@<{]*\]   # an array of numbers is one token
      | [%@!c]?"[^"]*"(?:="[^"]*")?
      | [-+\w.$%@!#]+
      | \S""",
    re.VERBOSE,
)
_SIMPLE_TYPES: dict[str, Type] = {
    **FLOAT_TYPES,
    **{
        name: types.get_opaque_type(name)
        for name in ("void", "label", "metadata", "token", "x86_amx")
    },
}
_INTEGER_TYPE = re.compile(r"i\d+")
_REJECTED_ATTRIBUTES = frozenset(("elementtype", "inalloca", "preallocated"))
_ATTRIBUTE_KEYWORDS = PARAMETER_ATTRIBUTES | _REJECTED_ATTRIBUTES
_VECTOR_OPCODES = ("extractelement", "insertelement", "shufflevector")
_KEYWORD_CONSTANTS = ("poison", "undef", "null", "zeroinitializer", "none")


class TokenReader:
    """A cursor over the tokens of `line`. The two callbacks resolve struct and global names."""

    def __init__(
        self,
        line: str,
        resolve_struct: Callable[[str], Type],
        resolve_symbol: Callable[[str], Value],
    ) -> None:
        self.line = line
        self.tokens: list[str] = [*_TOKEN.findall(line), ""]
        self.token_index = 0
        self.resolve_struct = resolve_struct
        self.resolve_symbol = resolve_symbol
        self.unsupported = ""  # describes a construct of the line that is not in the allowlist

    @property
    def lookahead(self) -> str:
        return self.tokens[self.token_index]

    def take_token(self) -> str:
        token = self.tokens[self.token_index]
        if not token:
            raise self.make_syntax_error()
        self.token_index += 1
        return token

    def accept(self, token: str) -> bool:
        if self.tokens[self.token_index] == token:
            self.token_index += 1
            return True
        return False

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.make_syntax_error()

    def make_syntax_error(self) -> Error:
        token = f"token `{self.lookahead}`" if self.lookahead else "end of line"
        line = self.line.strip()[:200]
        return Error("unsupported", t"unexpected {token} in `{line}` in {FUNCTION}")

    def parse_integer(self) -> int:
        if not self.lookahead.isdecimal():
            raise self.make_syntax_error()
        return int(self.take_token())

    def parse_list[T](self, parse_item: Callable[[], T], closing_token: str) -> list[T]:
        items = []
        while not self.accept(closing_token):
            items.append(parse_item())
            self.accept(",")
        return items

    def take_keywords(self, keywords: frozenset[str]) -> tuple[str, ...]:
        start = self.token_index
        while self.tokens[self.token_index] in keywords:
            self.token_index += 1
        return tuple(self.tokens[start : self.token_index])

    def take_parenthesised(self) -> str:
        """Consume and return a parenthesised group, or return an empty string if none follows."""
        text, depth = "", 0
        while depth or (self.lookahead == "(" and not text):
            token = self.take_token()
            if token == "(":
                depth += 1
            elif token == ")":
                depth -= 1
            text += token if not text or text[-1] == "(" or token in ",):" else " " + token
        return text

    def parse_address_space(self) -> int:
        if not self.accept("addrspace"):
            return 0
        self.expect("(")
        space = self.parse_integer()
        self.expect(")")
        return space

    def is_at_type(self) -> bool:
        token = self.lookahead
        return bool(
            token in _SIMPLE_TYPES
            or token in ("ptr", "[", "<", "{", "target")
            or token[:1] == "%"
            or _INTEGER_TYPE.fullmatch(token)
        )

    def parse_type(self) -> Type:
        if not self.is_at_type():
            raise self.make_syntax_error()
        token = self.take_token()
        if token in _SIMPLE_TYPES:
            return _SIMPLE_TYPES[token]
        if token[0] == "i":
            return types.get_int_type(int(token[1:]))
        if token == "ptr":
            return types.get_pointer_type(self.parse_address_space())
        if token[0] == "%":
            return self.resolve_struct(token)
        if token == "target":
            return types.get_opaque_type(token + self.take_parenthesised())
        if token == "{" or self.lookahead == "{":
            return self.parse_struct_body(is_packed=token == "<")
        count = self.parse_integer()
        self.expect("x")
        element = self.parse_type()
        self.take_token()
        if token == "[":
            return types.get_array_type(element, count)
        return types.get_vector_type(element, count)

    def parse_struct_body(self, *, is_packed: bool) -> Type:
        if is_packed:
            self.expect("{")
        fields = tuple(self.parse_list(self.parse_type, "}"))
        if is_packed:
            self.expect(">")
        return types.get_struct_type(fields, is_packed, "")

    def parse_attributes(self, parameter: Parameter) -> None:
        """Parse a parameter's or an argument's attributes into `parameter`."""
        while self.lookahead in _ATTRIBUTE_KEYWORDS or self.lookahead[:1] == '"':
            keyword = self.take_token()
            if keyword in _REJECTED_ATTRIBUTES:
                self.unsupported = f"the parameter attribute `{keyword}`"
            if keyword == "align":
                parameter.align = self.parse_integer()
            elif keyword in ("byval", "sret", "byref"):
                self.expect("(")
                parameter.pointee_attribute, parameter.pointee = keyword, self.parse_type()
                self.expect(")")
            else:
                parameter.attributes += (keyword + self.take_parenthesised(),)

    def parse_convention_and_return_attributes(self) -> str:
        """Parse up to the return type or the address space, and return the calling convention."""
        convention = ""
        while not self.is_at_type() and self.lookahead != "addrspace":
            if self.lookahead in _ATTRIBUTE_KEYWORDS or self.lookahead[:1] == '"':
                self.parse_attributes(Parameter(VOID))
            elif (keyword := self.take_token()) in CALLING_CONVENTIONS:
                convention = keyword
            else:
                self.unsupported = f"the calling convention `{keyword}{self.take_parenthesised()}`"
        return convention

    def parse_typed_constant(self) -> Value:
        return self.parse_constant(self.parse_type())

    def parse_constant(self, type: Type) -> Value:
        if type is METADATA:
            return self.parse_metadata()
        token = self.take_token()
        if token[0] == "@":
            return self.resolve_symbol(token)
        if token.startswith('c"') or (token[0] == "[" and len(token) > 1):
            return ConstantDataArray(type, token)
        if token == "<" and isinstance(type, types.StructType):
            packed_struct = self.parse_constant(type)
            self.expect(">")
            return packed_struct
        if closing_token := {"[": "]", "{": "}", "<": ">"}.get(token):
            return ConstantAggregate(
                type, self.parse_list(self.parse_typed_constant, closing_token)
            )
        if token == "splat":
            self.expect("(")
            return ConstantAggregate(
                type,
                self.parse_list(self.parse_typed_constant, ")")
                * len(types.get_element_types(type)),
            )
        if token == "getelementptr" or token in CAST_OPCODES or token in BINARY_OPCODES:
            return self.parse_constant_expression(token, type)
        if token in ("dso_local_equivalent", "no_cfi"):  # both denote the function's own address
            return self.parse_constant(type)
        if token in _VECTOR_OPCODES:
            return self.parse_constant_expression(token, type)
        if token == "blockaddress":
            message = t"taking the address of a label in {FUNCTION} is not supported on {TARGET}"
            raise Error("unsupported", message, search_pattern=token)
        is_numeric = isinstance(type, types.IntType | types.FloatType)
        if token not in _KEYWORD_CONSTANTS and not is_numeric:
            message = t"the constant `{token}` in {FUNCTION} is not supported on {TARGET}"
            raise Error("unsupported", message, search_pattern=token)
        try:
            return parse_scalar_constant(type, token)
        except ValueError:
            self.token_index -= 1
            raise self.make_syntax_error() from None

    def parse_metadata(self) -> Value:
        if self.lookahead.startswith('!"'):
            return KeywordConstant(METADATA, self.take_token())
        while self.lookahead not in (",", ")"):
            self.take_token()
            self.take_parenthesised()
        return KeywordConstant(METADATA, "!{}")

    def parse_constant_expression(self, opcode: str, type: Type) -> Value:
        while self.lookahead != "(":
            if self.take_token() == "inrange":
                self.take_parenthesised()
        self.expect("(")
        pointee = VOID
        if opcode == "getelementptr":
            pointee = self.parse_type()
            self.expect(",")
        elif opcode in CAST_OPCODES:
            operand = self.parse_typed_constant()
            self.expect("to")
            self.parse_list(self.parse_type, ")")
            return ConstantExpr(opcode, type, [operand])
        return ConstantExpr(opcode, type, self.parse_list(self.parse_typed_constant, ")"), pointee)
