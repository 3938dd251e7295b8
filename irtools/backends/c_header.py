"""Generates a C header that embeds an artifact."""

import re
from collections.abc import Iterable

from irtools.support.identifiers import get_slot_key, make_identifier

_BYTE_LITERALS = [f"{byte}," for byte in range(256)]
_BYTES_PER_ROW = 32
# The keywords and standard type names of C and C++ that have the form `<library>_<target>`.
_RESERVED_NAME_PATTERN = re.compile(
    r"(and|not|or|xor)_eq|(const|dynamic|reinterpret|static)_cast|co_(await|return|yield)"
    r"|(static|contract)_assert|thread_local|typeof_unqual"
    r"|(w?char(8|16|32)?|size|ptrdiff|nullptr|max_align|u?int(8|16|32|64|ptr|max))_t"
)


def generate_c_header(library: str, target: str, artifact: bytes, slots: Iterable[str]) -> bytes:
    name = re.sub(r"\W", "_", f"{library}_{target}", flags=re.ASCII)
    if not name[0].isalpha() or _RESERVED_NAME_PATTERN.fullmatch(name):
        name = "library_" + name
    # Two libraries may have the same `name`. Distinct guards let the compiler report the collision.
    include_guard = make_identifier(f"{name}_h", f"{library}/{target}")
    data = artifact + b"\0"  # PTX and OpenCL C must be null-terminated
    rows = [
        "".join([_BYTE_LITERALS[byte] for byte in data[start : start + _BYTES_PER_ROW]])
        for start in range(0, len(data), _BYTES_PER_ROW)
    ]
    lines = [f"#ifndef {include_guard}", f"#define {include_guard}", ""]
    for slot_id in slots:
        macro_name = make_identifier(f"{name}_slot_{get_slot_key(slot_id)}")
        lines.append(f"#define {macro_name} {_format_slot_id(slot_id)}")
    lines += [
        "",
        f"enum {{ {name}_size = {len(artifact)} }};",
        "/* The union aligns the bytes, as a driver needs for SPIR-V. */",
        f"static const union {{ unsigned char bytes[{len(data)}]; unsigned long long align; }} {name} = {{{{",
        *rows,
        "}};",
        "",
        "#endif",
        "",
    ]
    return "\n".join(lines).encode()


def _format_slot_id(slot_id: str) -> str:
    """Return `slot_id` as an integer literal if it has at most 9 digits, or as a string literal."""
    if slot_id.isascii() and slot_id.isdecimal() and len(slot_id) < 10:
        return str(int(slot_id))
    escaped_id = "".join(
        chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\{byte:03o}"
        for byte in slot_id.encode(errors="surrogateescape")
    )
    return f'"{escaped_id}"'
