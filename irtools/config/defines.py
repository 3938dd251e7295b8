"""Macro definitions in library files and target files."""

import re
from collections.abc import Mapping

from irtools.config.yaml_loader import BooleanText, Document, NullText

Defines = dict[str, str | int | float | bool | None]

_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?")
_LINE_BREAK_OR_NUL = re.compile(r"[\n\r\0]")


def read_defines(data: dict[str, object]) -> dict[str, object]:
    """Return a copy of `data` with the booleans and nulls of `defines` as Python values."""
    if not isinstance(defines := data.get("defines"), dict):
        return dict(data)
    return data | {"defines": {name: _read_define(value) for name, value in defines.items()}}


def _read_define(value: object) -> object:
    """Convert YAML 1.2's booleans, `null` and `~`. `no` and the C macro `NULL` stay strings."""
    if isinstance(value, BooleanText) and value.lower() in ("true", "false"):
        return value.value
    return None if isinstance(value, NullText) and value in ("null", "~") else value


def check_defines(document: Document, defines: Mapping[str, object], key: str = "defines") -> None:
    for name, value in defines.items():
        if not _MACRO_NAME.fullmatch(name):
            message = f"`{name}` is not a macro name"
            help_text = "use a C identifier, optionally followed by a parameter list"
            raise document.make_error("setting", message, key, name, help=help_text)
        if _LINE_BREAK_OR_NUL.search(str(value)):
            message = f"the value of macro `{name}` contains a line break or a NUL character"
            raise document.make_error("setting", message, key, name, help="write it on one line")


def format_macro_value(value: object) -> str:
    if isinstance(value, BooleanText):
        value = _read_define(value)
    return str(int(value) if isinstance(value, bool) else value)


def merge_defines(*layers: Defines) -> list[str]:
    """Return the sorted operands of `-D`. A later layer overrides an earlier one."""
    merged_defines = {name: value for layer in layers for name, value in layer.items()}
    return [
        name if value is None else f"{name}={format_macro_value(value)}"
        for name, value in sorted(merged_defines.items())
    ]
