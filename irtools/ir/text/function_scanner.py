"""Locates functions and globals in the unmodified IR text of any LLVM version."""

import re
from typing import NamedTuple

from irtools.diagnostics import Error
from irtools.ir.values import unescape_name

_STRUCTURE_TOKEN = re.compile(r'"[^"]*"|;[^\n]*|[{}]|^[ \t]*(?:define|declare)\b', re.MULTILINE)
_HEADER_TOKEN = re.compile(r'"[^"]*"|;[^\n]*|[\[\](){}<>,]|[^\s\[\](){}<>,";]+')
_FUNCTION_NAME = re.compile(r'(?:"[^"]*"|[^@"])*?@("[^"]*"|[-\w.$]+)\s*\(')
_VARIABLE = re.compile(
    r'^[ \t]*@("[^"]*"|[-\w.$]+)\s*=[^"\n]*?\b(?:global|constant) (.*)', re.MULTILINE
)
_CODE = r'(?:"[^"\n]*"|[^;"\r\n])*+'  # up to a comment or the end of the line
_REST_OF_LINE = re.compile(_CODE)
_GLOBAL = re.compile(rf'^[ \t]*(@("[^"]*"|[-\w.$]+)\s*=({_CODE}))', re.MULTILINE)
_REFERENCE = re.compile(r'@("[^"]*"|[-\w.$]+)|"[^"]*"|;[^\n]*')
_TYPED_POINTER = re.compile(r'^[^;"\n]*[\w\])}>]\*', re.MULTILINE)
_OPAQUE_POINTER = re.compile(r'^[^;"\n]*(?<![\w.%@$-])ptr(?![\w.:$-])', re.MULTILINE)
_TYPE_START = re.compile(
    r"(void|half|bfloat|float|double|x86_fp80|fp128|ptr|i\d+|target)\**|[%\[<{].*"
)
_BRACKET_DEPTH_CHANGES = dict.fromkeys("([{<", 1) | dict.fromkeys(")]}>", -1)


class FunctionSpan(NamedTuple):
    """The offsets of a function's text, and the verbatim parts of its header."""

    name: str
    start: int
    end: int
    is_defined: bool
    prefix: str  # the text between `define` and the return type
    return_type: str
    parameters: list[str]
    suffix: str  # the text between the parameter list and the body

    @property
    def parameter_types(self) -> list[str]:
        return [split_type(text)[1] or text for text in self.parameters]


class GlobalSpan(NamedTuple):
    """The offsets of the text of a global variable or an alias."""

    name: str
    start: int
    end: int
    is_defined: bool


def _continues_type(type: str, token: str) -> bool:
    """Return whether `token` extends `type`. A trailing `%` precedes a struct's quoted name."""
    return token.startswith(("(", "*", "addrspace")) or type.endswith("%")


def split_type(text: str) -> tuple[str, str]:
    """Return the text before the first type in `text`, and that type."""
    depth, start, end = 0, None, 0
    for match in _HEADER_TOKEN.finditer(text):
        token = match[0]
        if not depth:
            if start is None and _TYPE_START.fullmatch(token):
                start = match.start()
            elif start is not None and not _continues_type(text[start:end], token):
                break
        depth += _BRACKET_DEPTH_CHANGES.get(token, 0)
        end = match.end()
    return (text, "") if start is None else (text[:start], text[start:end])


def _scan_parameters(text: str, offset: int) -> tuple[list[str], int]:
    """Return the parameters that start at `offset`, and the offset after the closing `)`."""
    depth, parameters = 0, []
    for match in _HEADER_TOKEN.finditer(text, offset):
        token = match[0]
        if not depth and token in (",", ")"):
            if parameter := text[offset : match.start()].strip():
                parameters.append(parameter)
            offset = match.end()
            if token == ")":
                return parameters, offset
        depth += _BRACKET_DEPTH_CHANGES.get(token, 0)
    raise _make_unterminated_error(text, offset)


def _make_unterminated_error(text: str, offset: int) -> Error:
    line = text.count("\n", 0, offset) + 1
    return Error("invalid-ir", "the function's header or body is not terminated", line=line)


def _scan_body(text: str, offset: int) -> tuple[int, int]:
    depth = body_start = 0
    for token in _STRUCTURE_TOKEN.finditer(text, offset):
        if token[0] == "{":
            if not depth:
                body_start = token.start()
            depth += 1
        elif token[0] == "}":
            depth -= 1
            if not depth and text[body_start - 1] != "!":  # `!{}` is metadata before the body
                return body_start, token.end()
    raise _make_unterminated_error(text, offset)


def scan_functions(text: str) -> list[FunctionSpan]:
    spans, offset = [], 0
    while token := _STRUCTURE_TOKEN.search(text, offset):
        offset, keyword = token.end(), token[0].strip()
        if keyword not in ("define", "declare"):
            continue
        if not (name_match := _FUNCTION_NAME.match(text, offset)):
            raise _make_unterminated_error(text, offset)
        prefix, return_type = split_type(text[offset : name_match.start(1) - 1])
        parameters, offset = _scan_parameters(text, name_match.end())
        if keyword == "define":
            body_start, end = _scan_body(text, offset)
        else:
            rest_of_line = _REST_OF_LINE.match(text, offset)
            body_start = end = rest_of_line.end() if rest_of_line else offset
        start, suffix = token.end() - len(keyword), text[offset:body_start]
        name, is_defined = unescape_name(name_match[1]), body_start < end
        spans.append(
            FunctionSpan(name, start, end, is_defined, prefix, return_type, parameters, suffix)
        )
        offset = end
    return spans


def find_globals(text: str) -> list[GlobalSpan]:
    return [
        GlobalSpan(
            unescape_name(match[2]),
            *match.span(1),
            not match[3].lstrip().startswith(("external ", "extern_weak ")),
        )
        for match in _GLOBAL.finditer(text)
    ]


def find_references(text: str) -> set[str]:
    """Return the global names that occur in `text` outside comments and strings."""
    return {unescape_name(name) for name in set(_REFERENCE.findall(text)) if name}


def scan_variable_types(text: str) -> dict[str, str]:
    return {
        unescape_name(name): split_type(type_and_initializer[:4096])[1]
        for name, type_and_initializer in _VARIABLE.findall(text)
    }


def has_typed_pointers(text: str) -> bool | None:
    """Return whether `text` uses typed pointers, or None if it contains no pointer type."""
    if _OPAQUE_POINTER.search(text):
        return False
    return True if _TYPED_POINTER.search(text) else None
