"""Parses the subset of Itanium and MSVC name mangling that slots and builtins require."""

import re
from functools import lru_cache

from irtools.ir.types import DOUBLE, FLOAT, HALF, I8, I16, I32, I64, Type

_MSVC_NAME = re.compile(r"\?(?:\?\$)?([^?@]+)@")
_NAME_LENGTH = re.compile(r"[0-9]{1,6}")
# A token of a template argument list that contains no <source-name>.
_ARGUMENT_TOKEN = re.compile(r"L[a-z]n?[0-9a-f]+E|Dv\d+_|A\d*_|[ST][0-9A-Z]*_|[SD][a-z]|.")
_SCOPE_TOKEN = re.compile(r"S[0-9A-Z]*_|S[a-z]|[KVROL]")
_PARAMETER_TOKEN = re.compile(r"Dv\d+_|S[0-9A-Z]*_|Dh|DF16_|U\d+(?:AS\d+|CL[a-z]+?(?=[rVK]))|.")
_SIGNED_INTEGER_CODES = frozenset("casilx")
_FLOAT_CODES: dict[Type, str] = {HALF: "Dh", FLOAT: "f", DOUBLE: "d"}
_TYPE_CODES_IF_SIGNED = _FLOAT_CODES | {I8: "c", I16: "s", I32: "i", I64: "l"}
_TYPE_CODES_IF_UNSIGNED = _FLOAT_CODES | {I8: "h", I16: "t", I32: "j", I64: "m"}


def _parse_source_name(symbol: str, offset: int) -> tuple[str, int] | None:
    """Return the <source-name> at `offset` and its end offset, or None if there is none."""
    length_match = _NAME_LENGTH.match(symbol, offset)
    if not length_match:
        return None
    start, byte_count = length_match.end(), int(length_match[0])
    name = symbol[start:].encode(errors="replace")[:byte_count].decode(errors="replace")
    return name, start + len(name)


def _skip_template_arguments(symbol: str, offset: int) -> int:
    depth = 0
    while offset < len(symbol):
        if source_name := _parse_source_name(symbol, offset):
            offset = source_name[1]
            continue
        match = _ARGUMENT_TOKEN.match(symbol, offset)
        token = match[0] if match else "\n"
        offset += len(token)
        if token in ("I", "N", "X", "J", "F", "L"):
            depth += 1
        elif token == "E":
            depth -= 1
        if not depth:
            break
    return offset


def _parse_nested_name(symbol: str) -> str:
    offset, name = 3, symbol
    while offset < len(symbol) and symbol[offset] != "E":
        is_abi_tag = symbol[offset] == "B"
        if source_name := _parse_source_name(symbol, offset + 1 if is_abi_tag else offset):
            identifier, offset = source_name
            if not is_abi_tag:
                name = identifier
        elif symbol[offset] == "I":
            offset = _skip_template_arguments(symbol, offset)
        elif match := _SCOPE_TOKEN.match(symbol, offset):
            offset = match.end()
        else:
            return symbol  # a constructor or an operator has no <source-name>
    return name


@lru_cache(maxsize=1 << 14)
def get_base_name(symbol: str) -> str:
    """Return the name of `symbol` without scope or parameters, or `symbol` if it has none."""
    symbol = symbol.removeprefix("\x01")
    if msvc_match := _MSVC_NAME.match(symbol):
        return msvc_match[1]
    if symbol.startswith("_ZN"):
        return _parse_nested_name(symbol)
    if prefix := re.match(r"_Z(?:St)?L?", symbol):
        source_name = _parse_source_name(symbol, prefix.end())
        return source_name[0] if source_name and source_name[0] else symbol
    return symbol


def get_global_scope_name(symbol: str) -> str | None:
    """Return the name of an Itanium-mangled `symbol` at global scope, such as an OpenCL builtin."""
    source_name = _parse_source_name(symbol, 2) if symbol.startswith("_Z") else None
    return source_name[0] if source_name else None


def get_parameter_signedness(symbol: str) -> list[bool]:
    """Return whether each parameter of an OpenCL builtin has a signed integer scalar type.

    For a vector or a pointer, the scalar type is that of its elements or its pointee.
    """
    source_name = _parse_source_name(symbol, 2)
    offset = source_name[1] if source_name else len(symbol)
    signedness: list[bool] = []
    substitutions: list[bool] = []  # the signedness of each substitution candidate
    candidate_count, is_qualified = 0, False
    while offset < len(symbol):
        if source_name := _parse_source_name(symbol, offset):
            token, offset = "name", source_name[1]
            candidate_count += 1
        elif match := _PARAMETER_TOKEN.match(symbol, offset):
            token, offset = match[0], match.end()
        else:
            break
        if token[0] in "UKVr":
            if not is_qualified:  # consecutive qualifiers form one candidate
                candidate_count += 1
            is_qualified = True
        elif token == "P" or token.startswith("Dv"):
            candidate_count, is_qualified = candidate_count + 1, False
        else:
            is_signed = token in _SIGNED_INTEGER_CODES
            if token[0] == "S" and len(token) > 1:
                index = int(token[1:-1], 36) + 1 if len(token) > 2 else 0
                is_signed = index < len(substitutions) and substitutions[index]
            signedness.append(is_signed)
            substitutions += [is_signed] * candidate_count
            candidate_count, is_qualified = 0, False
    return signedness


def mangle_name(name: str, parameters: list[Type], *, signed: bool = True) -> str:
    """Return the Itanium-mangled name of the function `name`, whose `parameters` are scalars."""
    type_codes = _TYPE_CODES_IF_SIGNED if signed else _TYPE_CODES_IF_UNSIGNED
    parameter_codes = "".join(type_codes[type] for type in parameters)
    return f"_Z{len(name)}{name}{parameter_codes or 'v'}"
