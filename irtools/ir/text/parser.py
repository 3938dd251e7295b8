"""Parses a module in the format that LLVM 22 and `print_module` produce."""

import re
from functools import lru_cache, partial
from itertools import filterfalse

from irtools.diagnostics import TARGET, Error
from irtools.ir import types
from irtools.ir.demangling import format_symbol
from irtools.ir.model import Block, Function, GlobalValue, GlobalVariable, Module, Parameter
from irtools.ir.text import allowlist
from irtools.ir.text.instruction_parser import parse_body
from irtools.ir.text.named_metadata import apply_named_metadata
from irtools.ir.text.token_reader import TokenReader
from irtools.ir.types import Type
from irtools.ir.values import ConstantExpr, Value, unescape_name

_LINKAGES = frozenset(
    """private internal available_externally linkonce linkonce_odr weak weak_odr common appending
    extern_weak external""".split()
)
_VISIBILITY_KEYWORDS = frozenset(
    "dso_local dso_preemptable hidden protected dllimport dllexport".split()
)
_TOP_LEVEL_ENTITY = re.compile(r"^(define .*) \{(\n(?:[^}].*\n|\n)*?)\}$|^[^;\n].*", re.MULTILINE)
_ATTRIBUTE = re.compile(r'"[^"]*"(?:="[^"]*")?|[\w=]+(?:\([^)]*\))?')
_ALIAS_KINDS = ("alias", "ifunc")
_NODE_REFERENCE = re.compile(r'^(?:[^"]|"[^"]*")*?(?:!\d|@)')
# Accepted because it only declares a symbol.
_IOSTREAM_ASSEMBLY = 'module asm ".globl _ZSt21ios_base_library_initv"'
_HEADER_FIELDS = {
    "source_filename": "name",
    "target datalayout": "data_layout",
    "target triple": "triple",
}


def parse_module(text: str) -> Module:
    module = Module()
    parse_into(module, text)
    return module


def parse_into(module: Module, text: str) -> None:
    """Add the symbols of `text` to `module`. `text` may reference symbols already in `module`."""
    _Parser(module).parse(text)


@lru_cache(maxsize=1024)
def _find_unknown_attribute(group: tuple[str, ...]) -> str:
    return next(filterfalse(allowlist.is_known_function_attribute, group), "")


def _is_kernel_metadata(kind: str, node: str) -> bool:
    """Return whether to keep `node`.

    `reqd_work_group_size` is kept even if it is not a flat list, so that `Normalise` can reject it.
    """
    if not kind.startswith(allowlist.KERNEL_METADATA):
        return False
    return kind == "reqd_work_group_size" or not _NODE_REFERENCE.match(node)


def _check_section(symbol: GlobalValue, section: str) -> None:
    if section.startswith(allowlist.STARTUP_SECTIONS):
        name = format_symbol(symbol.name)
        raise Error(
            "unsupported",
            t"`{name}` is in the startup section `{section}`, which is not supported on {TARGET}",
            search_pattern=symbol.ref,
            help="use `__attribute__((constructor))` or `llvm.global_ctors`",
        )


class _Parser:
    def __init__(self, module: Module) -> None:
        self.module = module
        # Keyed by the `@name` in the text: a symbol may be renamed before a body is lazily parsed.
        self.symbols: dict[str, Value] = {s.ref: s for s in module.symbols.values()}
        self.struct_texts: dict[str, str] = {}
        self.attribute_groups: dict[str, tuple[str, ...]] = {}
        self.metadata_nodes: dict[str, str] = {}
        self.comdat_kinds: dict[str, str] = {}
        self.pending_aliases: dict[str, TokenReader] = {}
        self.function_texts: dict[Function, tuple[str, str]] = {}  # (header, body)

    def create_reader(self, line: str) -> TokenReader:
        return TokenReader(line, self.resolve_struct, self.resolve_symbol)

    def resolve_symbol(self, reference: str) -> Value:
        if reader := self.pending_aliases.pop(reference, None):
            self.parse_alias(reader)
        return self.symbols[reference]

    def parse(self, text: str) -> None:
        functions: list[tuple[str, str]] = []
        variable_readers: list[TokenReader] = []
        for entity in _TOP_LEVEL_ENTITY.finditer(text):
            line = entity[1] or entity[0]
            if line.startswith(("define ", "declare ")):
                functions.append((line, entity[2]))
                continue
            key, _, definition = line.partition(" = ")
            if line[0] == "@":
                variable_readers.append(self.create_reader(line))
            elif line[0] == "!":
                self.metadata_nodes[key] = definition
            elif line[0] == "%":
                name, _, self.struct_texts[name] = line.rpartition(" = type ")
            elif key.startswith("attributes #"):
                self.attribute_groups[key.split()[1]] = tuple(_ATTRIBUTE.findall(definition))
            elif key in _HEADER_FIELDS:
                setattr(self.module, _HEADER_FIELDS[key], unescape_name(definition))
            elif line[0] == "$":
                name, _, self.comdat_kinds[name] = line.rpartition(" = comdat ")
            elif line.startswith("module asm") and line != _IOSTREAM_ASSEMBLY:
                message = t"module-level inline assembly is not supported on {TARGET}"
                raise Error("unsupported", message, search_pattern="module asm")
        for name in self.struct_texts:
            self.resolve_struct(name)
        parsed_variables = [(reader, self.parse_variable(reader)) for reader in variable_readers]
        for line, body in functions:
            self.parse_function(self.create_reader(line), body)
        # Aliases and initializers are parsed last, because they may reference any symbol.
        for reference in list(self.pending_aliases):
            self.resolve_symbol(reference)
        for reader, variable in parsed_variables:
            if variable is not None:
                self.parse_initializer(reader, variable)
        apply_named_metadata(self.module, self.metadata_nodes, self.symbols)

    def resolve_struct(self, name: str) -> Type:
        structs = self.module.structs
        if name not in structs:
            text = self.struct_texts[name]
            body = None if text == "opaque" else self.create_reader(text).parse_type()
            if isinstance(body, types.StructType):
                structs[name] = types.get_struct_type(body.fields, body.is_packed, name)
            else:
                structs[name] = types.get_opaque_type(name)
        return structs[name]

    def register_symbol(self, reference: str, symbol: GlobalValue) -> None:
        if reference[1:].isdecimal():
            symbol.name = "unnamed." + symbol.name
        self.symbols[reference] = self.module.add(symbol)

    def parse_variable(self, reader: TokenReader) -> GlobalVariable | None:
        """Parse a variable up to its initializer. For an alias, defer parsing and return None."""
        reference = reader.take_token()
        reader.expect("=")
        linkage = "".join(reader.take_keywords(_LINKAGES))
        reader.take_keywords(_VISIBILITY_KEYWORDS)
        qualifiers, space = [], 0
        while reader.lookahead not in ("global", "constant", *_ALIAS_KINDS):
            if reader.lookahead == "addrspace":
                space = reader.parse_address_space()
            else:
                qualifiers.append(reader.take_token() + reader.take_parenthesised())
        kind = reader.take_token()
        if kind == "ifunc":
            name = format_symbol(unescape_name(reference[1:]))
            message = t"`{name}` is an `ifunc`, which is not supported on {TARGET}"
            notes = ["only the dynamic loader of a CPU resolves an `ifunc`"]
            raise Error("unsupported", message, notes=notes, search_pattern=" ifunc ")
        if kind == "alias":
            self.pending_aliases[reference] = reader
            return None
        variable = GlobalVariable(
            unescape_name(reference[1:]), reader.parse_type(), None, linkage or "external"
        )
        variable.is_constant, variable.address_space = kind == "constant", space
        variable.qualifiers = tuple(qualifiers)
        self.register_symbol(reference, variable)
        return variable

    def parse_initializer(self, reader: TokenReader, variable: GlobalVariable) -> None:
        if reader.lookahead not in (",", ""):
            variable.initializer = reader.parse_constant(variable.value_type)
        self.parse_trailer(reader, variable)

    def parse_alias(self, reader: TokenReader) -> None:
        """Resolve a variable alias to its aliasee's address, and a function alias to a copy.

        The copy can be a slot or be overridden independently of the aliasee.
        """
        reference, linkage = reader.tokens[0], reader.tokens[2]
        name = unescape_name(reference[1:])
        if linkage not in _LINKAGES:
            linkage = "external"
        reader.parse_type()
        reader.take_parenthesised()
        reader.expect(",")
        aliasee = self.symbols[reference] = self.parse_aliasee(reader)
        if isinstance(aliasee, Function):
            header, body = self.function_texts[aliasee]
            copy = self.parse_function(self.create_reader(header), body, reference)
            copy.linkage = linkage
            unnamed_addr = [word for word in reader.tokens if word.endswith("unnamed_addr")]
            other_attributes = [word for word in copy.attributes if word != "unnamed_addr"]
            copy.attributes = tuple(dict.fromkeys([*other_attributes, *unnamed_addr]))
            name = copy.name
        self.module.aliases[name] = linkage, aliasee

    def parse_aliasee(self, reader: TokenReader) -> Value:
        if reader.is_at_type():
            return reader.parse_typed_constant()
        # A constant expression is printed without its type.
        has_explicit_type = reader.lookahead in ("addrspacecast", "inttoptr")
        value = reader.parse_constant(types.PTR)
        assert isinstance(value, ConstantExpr)
        if has_explicit_type:
            reader.token_index = len(reader.tokens) - reader.tokens[::-1].index("to")
            value.type = reader.parse_type()
        else:
            value.type = value.operands[0].type
        return value

    def parse_function(
        self, reader: TokenReader, body: str | None, alias_reference: str = ""
    ) -> Function:
        reader.take_token()
        while reader.lookahead[0] == "!":  # a declaration's metadata attachments come first
            reader.take_token()
        linkage = "".join(reader.take_keywords(_LINKAGES))
        reader.take_keywords(_VISIBILITY_KEYWORDS)
        convention = reader.parse_convention_and_return_attributes()
        return_type = reader.parse_type()
        declared_reference = reader.take_token()
        reference = alias_reference or declared_reference
        function = Function(unescape_name(reference[1:]), return_type, [], linkage or "external")
        function.calling_convention = convention
        scope: dict[str, Value] = {}
        reader.expect("(")
        reader.parse_list(partial(self.parse_parameter, reader, function, scope), ")")
        self.parse_trailer(reader, function)
        if body is not None or reference not in self.symbols:
            self.register_symbol(reference, function)
        if body is not None:
            function.read_body = partial(self.parse_function_body, function, body, scope)
            self.function_texts[function] = reader.line, body
        return function

    def parse_parameter(
        self, reader: TokenReader, function: Function, scope: dict[str, Value]
    ) -> None:
        if reader.accept("..."):
            function.is_variadic = True
            return
        parameter = Parameter(reader.parse_type())
        reader.parse_attributes(parameter)
        if reader.lookahead[0] == "%":
            reference = reader.take_token()
            scope[reference] = parameter
            parameter.name = "" if reference[1:].isdecimal() else unescape_name(reference[1:])
        function.parameters.append(parameter)

    def parse_trailer(self, reader: TokenReader, symbol: GlobalValue) -> None:
        """Parse the tokens after a variable's initializer or a function's parameter list."""
        while reader.lookahead:
            token = reader.take_token()
            if token[0] in "#!" or token.endswith("unnamed_addr"):
                if isinstance(symbol, Function):
                    self.parse_function_property(reader, symbol, token)
            elif token == "align":
                align = reader.parse_integer()
                if isinstance(symbol, GlobalVariable):
                    symbol.align = align
            elif token == "comdat":
                self.apply_comdat(reader, symbol)
            elif token == "personality":
                while reader.lookahead[:1] not in ("", "!"):
                    reader.take_token()
            elif token in ("section", "partition", "code_model"):
                _check_section(symbol, unescape_name(reader.take_token()))
            elif token == "addrspace":
                if (space := reader.take_parenthesised()) != "(0)":
                    reader.unsupported = f"the function address space `addrspace{space}`"
            elif token != "," and token not in allowlist.GLOBAL_KEYWORDS:
                reader.unsupported = reader.unsupported or f"the keyword `{token}`"
        if reader.unsupported:
            self.module.unsupported[symbol] = reader.unsupported

    def apply_comdat(self, reader: TokenReader, symbol: GlobalValue) -> None:
        kind = self.comdat_kinds.get(reader.take_parenthesised()[1:-1] or "$" + symbol.ref[1:])
        if kind in allowlist.COMDAT_ANY and symbol.linkage == "external":
            symbol.linkage = "weak_odr"
        elif kind == "largest" and not symbol.is_internal:  # Microsoft's vtables are private
            reader.unsupported = "the comdat selection kind `largest`"

    def parse_function_property(self, reader: TokenReader, function: Function, token: str) -> None:
        if token[0] == "#":
            function.attributes += self.attribute_groups[token]
            if attribute := _find_unknown_attribute(self.attribute_groups[token]):
                reader.unsupported = f"the attribute `{attribute}`"
        elif token[0] != "!":
            function.attributes += (token,)
        elif (node := self.metadata_nodes.get(reader.take_token())) and _is_kernel_metadata(
            token[1:], node
        ):
            function.metadata[token[1:]] = node.removeprefix("distinct ")

    def parse_function_body(
        self, function: Function, text: str, scope: dict[str, Value]
    ) -> list[Block]:
        try:
            return parse_body(text, scope, self.symbols, self.module.structs)
        except Error as error:
            raise error.add_context(function=function.name) from None
