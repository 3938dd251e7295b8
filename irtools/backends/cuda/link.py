"""Links PTX as text. The names of internal symbols are already unique."""

import re
from collections.abc import Sequence

from msgspec import Struct

from irtools.backends.cuda.names import get_ptx_name
from irtools.backends.local_memory import check_local_memory
from irtools.backends.unit import Unit

_MAX_STATIC_SHARED_SIZE = 48 << 10  # importing cuda.limits would load the IR model in every link
_INLINE_NAME = re.compile(rb"\b\w+_[0-9a-f]{12}\b")
_VISIBLE_VARIABLE = re.compile(rb"^\.visible (\.global [^=;]* (\w+)\[\d+\])", re.MULTILINE)


class PtxDetails(Struct):
    version: str
    body_offset: int  # after the directives that start the module
    functions_offset: int  # after the last variable
    externs: list[tuple[str, int, int]]  # each declaration's symbol, start offset and end offset


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def link_units(units: Sequence[Unit], arch: str) -> bytes:
    help_text = "pass the larger arrays as `local` pointer arguments, which are dynamic"
    check_local_memory(units, _MAX_STATIC_SHARED_SIZE, help_text)
    support_symbols = {name for unit in units for name in unit.header.required_symbols}
    return join_units(units, arch, support_symbols)


def join_units(units: Sequence[Unit], arch: str, support_symbols: set[str]) -> bytes:
    """Join `units`. Symbols that are neither exported nor in `support_symbols` stay extern."""
    version = max((unit.get_details(PtxDetails).version for unit in units), key=_parse_version)
    declarations: dict[str, bytes] = {}
    function_chunks: list[bytes | memoryview] = []
    variable_chunks: list[bytes | memoryview] = []
    defined_names = {get_ptx_name(name) for unit in units for name in unit.header.exports}
    defined_names |= support_symbols
    aliases = {
        get_ptx_name(alias): get_ptx_name(aliasee)
        for unit in units
        for alias, aliasee in unit.header.aliases.items()
    }
    for unit in units:
        details = unit.get_details(PtxDetails)
        code, offset = memoryview(unit.code), details.body_offset
        for name, start, end in details.externs:
            variable_chunks.append(code[offset:start])
            offset, declaration = end, unit.code[start:end]
            name = aliases.get(name, name)
            if name not in defined_names:
                declarations.setdefault(name, declaration)
            elif b".func" in declaration:  # PTX requires a non-extern prototype before a call
                declarations.setdefault(name, declaration.replace(b".extern", b".visible", 1))
        # Variables have no prototypes, so all variables must precede all functions.
        functions_offset = max(offset, details.functions_offset)
        variable_chunks.append(code[offset:functions_offset])
        function_chunks.append(code[functions_offset:])
    directives = f".version {version}\n.target {arch}\n.address_size 64\n\n".encode()
    all_declarations = [*declarations.values(), *_declare_pointees(units)]
    ptx = b"".join([directives, *all_declarations, *variable_chunks, *function_chunks])
    if not aliases:
        return ptx
    replacements = {alias.encode(): aliasee.encode() for alias, aliasee in aliases.items()}
    return _INLINE_NAME.sub(lambda match: replacements.get(match[0], match[0]), ptx)


def _declare_pointees(units: Sequence[Unit]) -> list[bytes]:
    """Return forward declarations of the variables that other units' initializers point to."""
    pointees = {name for unit in units for name in unit.header.pointees}
    if not pointees:
        return []
    declarations = []
    for unit in units:
        names = {get_ptx_name(name).encode() for name in pointees & unit.header.exports.keys()}
        if not names:
            continue
        for match in _VISIBLE_VARIABLE.finditer(unit.code):
            if match[2] in names:
                declarations.append(b".extern %s;\n" % match[1])
    return declarations
