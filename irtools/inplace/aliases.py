"""Slots that are aliases of functions, and aliases whose aliasee is a slot."""

import re
from collections.abc import Collection
from typing import NamedTuple

from irtools.inplace.regions import SYMBOL_PREFIX
from irtools.ir.text import function_scanner
from irtools.ir.text.function_scanner import FunctionSpan, GlobalSpan
from irtools.ir.values import escape_name, unescape_name

_ALIAS = re.compile(r'@(?:"[^"]*"|[^\s=]+)\s*=\s*((?:\w+\s+)*?)alias\s+(.*)')
_ALIAS_KEYWORD = re.compile(r"alias(?<!noalias)\s")
_SYMBOL = re.compile(r'@("[^"]*"|[-\w.$]+)')
_LINKAGE = re.compile(
    r"\b(?:private|internal|external|weak(?:_odr)?|linkonce(?:_odr)?|dso_local|dso_preemptable"
    r"|default|hidden|protected|dllexport)\s+"
)
_COMDAT = re.compile(r'\s*\bcomdat\b(?:\((?:"[^"]*"|[^)])*\))?')
_ATTRIBUTE_GROUP = re.compile(r'#\d+|"[^"]*"(?:="[^"]*")?|\bsection "[^"]*"')


class FunctionAlias(NamedTuple):
    span: FunctionSpan  # the alias's name and extent, with the signature of a function
    chain: list[str]  # the names from its aliasee to `function`
    function: FunctionSpan


def find_function_aliases(text: str) -> list[FunctionAlias]:
    if not _ALIAS_KEYWORD.search(text):
        return []
    definitions = {span.name: span for span in function_scanner.scan_functions(text)}
    parsed_aliases: dict[str, tuple[GlobalSpan, re.Match[str], str]] = {}
    for span in function_scanner.find_globals(text):
        match = _ALIAS.match(text, span.start, span.end)
        if match and (aliasee := _SYMBOL.search(match[2])):
            parsed_aliases[span.name] = span, match, unescape_name(aliasee[1])
    aliases = []
    for span, match, aliasee_name in parsed_aliases.values():
        chain = [aliasee_name]
        while chain[-1] in parsed_aliases and len(chain) <= len(parsed_aliases):
            chain.append(parsed_aliases[chain[-1]][2])
        alias_type = function_scanner.split_type(match[2])[1]
        if (function := definitions.get(chain[-1])) and alias_type.endswith(")"):
            aliases.append(
                FunctionAlias(_make_span(span, match[1], alias_type, function), chain, function)
            )
    return aliases


def _make_span(
    alias: GlobalSpan, linkage: str, alias_type: str, function: FunctionSpan
) -> FunctionSpan:
    """Return a span with `alias_type`, and the convention, attributes and names of `function`."""
    function_type = f"{function.return_type}({','.join(function.parameter_types)})"
    if "".join(alias_type.split()) != "".join(function_type.split()):
        depth, open_paren_index = 1, len(alias_type) - 1
        while depth and open_paren_index:
            open_paren_index -= 1
            if alias_type[open_paren_index] == ")":
                depth += 1
            elif alias_type[open_paren_index] == "(":
                depth -= 1
        return_type, parameters = alias_type[:open_paren_index], alias_type[open_paren_index:]
        declaration = function_scanner.scan_functions(f"declare {return_type} @f{parameters}")[0]
        function = function._replace(
            return_type=declaration.return_type, parameters=declaration.parameters
        )
    prefix = (
        " "
        + re.sub(r"\w*unnamed_addr\s+", "", linkage)
        + _LINKAGE.sub("", function.prefix).lstrip()
    )
    suffix = " ".join(
        attribute
        for attribute in _ATTRIBUTE_GROUP.findall(function.suffix)
        if not attribute.startswith("section")
    )
    return function._replace(
        name=alias.name, start=alias.start, end=alias.end, prefix=prefix, suffix=suffix
    )


def replace_with_stubs(text: str, spans: list[FunctionSpan]) -> str:
    """Replace the aliases at `spans` with functions on the same lines, which parse as slots."""
    pieces, offset = [], 0
    for span in spans:
        signature = f"{span.return_type} @{escape_name(span.name)}({', '.join(span.parameters)})"
        stub = f"define{span.prefix}{signature} {span.suffix} {{ unreachable }}"
        pieces += [text[offset : span.start], stub.replace("\n", " ")]
        offset = span.end
    return "".join([*pieces, text[offset:]])


def retarget_aliases(
    text: str,
    aliases: list[FunctionAlias],
    filled_slots: Collection[str],
    slot_symbols: Collection[str],
) -> dict[str, list[str]]:
    """Return replacement text, by name, for aliases that must not resolve to a filled slot.

    A weak alias, or one that is itself in `slot_symbols`, keeps the default body, as in a linker.
    """
    replacements: dict[str, list[str]] = {}
    copied_names: set[str] = set()
    for span, chain, function in aliases:
        is_independent = span.name in slot_symbols or {"weak", "linkonce"} & set(
            span.prefix.split()
        )
        if (
            span.name in filled_slots
            or not is_independent
            or not any(name in filled_slots for name in chain)
        ):
            continue
        name, copies = function.name, []
        if name in filled_slots:
            name = f"{SYMBOL_PREFIX}default.{name}"
            if name not in copied_names:
                copied_names.add(name)
                copies.append(_copy_function(text, function, name))
        source = text[span.start : span.end]
        *_, aliasee = _SYMBOL.finditer(source)
        retargeted_alias = (
            f"{source[: aliasee.start()]}@{escape_name(name)}{source[aliasee.end() :]}"
        )
        replacements[span.name] = [retargeted_alias, *copies]
    return replacements


def _copy_function(text: str, function: FunctionSpan, name: str) -> str:
    source = text[function.start : function.end]
    body = source[source.index(f"){function.suffix}{{") + 1 + len(function.suffix) :]
    signature = f"{function.return_type} @{escape_name(name)}({', '.join(function.parameters)})"
    header = f"define internal{_LINKAGE.sub('', function.prefix)}{signature}"
    return (header + _COMDAT.sub("", function.suffix) + body).replace("\r\n", "\n")
