"""Formats function signatures for diagnostics and for comparison between units."""

import re

from irtools.ir.model import Function, Parameter
from irtools.ir.retype import to_literal_type
from irtools.ir.types import PTR, PointerType, Type, map_type
from irtools.passes.device import FLAT, SPACE_NAMES

# The function attribute that records the signature before lowering.
SIGNATURE_ATTRIBUTE = "irtools-signature"
_ABI_ATTRIBUTE_PATTERN = re.compile(r'"irtools-(struct|result)"="(\d+)"')


def get_abi_attributes(parameter: Parameter) -> tuple[str, ...]:
    """Return the attributes that mark `parameter` as a struct argument or a struct result."""
    return tuple(filter(_ABI_ATTRIBUTE_PATTERN.fullmatch, parameter.attributes))


def get_byval_size(parameter: Parameter) -> int | None:
    """Return the size of the by-value struct that `parameter` points to, or None."""
    matches = filter(None, map(_ABI_ATTRIBUTE_PATTERN.fullmatch, parameter.attributes))
    return next((int(match[2]) for match in matches if match[1] == "struct"), None)


def format_type(type: Type, *, include_spaces: bool = False) -> str:
    if include_spaces and isinstance(type, PointerType) and type.address_space != FLAT:
        return f"{SPACE_NAMES[type.address_space]} ptr"
    flat_type = map_type(
        to_literal_type(type), lambda leaf: PTR if isinstance(leaf, PointerType) else leaf
    )
    return flat_type.text.replace('"', "")


def format_parameter(parameter: Parameter, *, include_spaces: bool = False) -> str:
    annotations = [
        _ABI_ATTRIBUTE_PATTERN.sub(r" \1(\2 bytes)", attribute)
        for attribute in get_abi_attributes(parameter)
    ]
    return format_type(parameter.type, include_spaces=include_spaces) + "".join(annotations)


def format_signature(function: Function) -> str:
    """Format the signature as parameter binding compares it: with names, without address spaces."""
    parameters = [f"{format_parameter(p)} {p.name}".rstrip() for p in function.parameters]
    return f"{format_type(function.return_type)} ({', '.join(parameters)})"


def format_link_signature(function: Function) -> str:
    """Format the signature as the linker compares it: with address spaces, without names."""
    parameters = [format_parameter(p, include_spaces=True) for p in function.parameters]
    return f"{format_type(function.return_type, include_spaces=True)} ({', '.join(parameters)})"
