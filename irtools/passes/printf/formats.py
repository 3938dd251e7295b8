"""Parses printf format strings: C's syntax, with OpenCL's vector specifier."""

import re
from typing import NamedTuple

from irtools.diagnostics import FUNCTION, TARGET, Error

_CONVERSION = re.compile(
    rb"%(?P<flags>[-+ #0]*)(?P<width>\*|\d{0,4})(?:\.(?P<precision>\*|\d{0,4}))?"
    rb"(?:v(?P<vector_size>2|3|4|8|16))?(?P<length>hh|hl|h|ll|l|j|z|t|I64)?"
    rb"(?P<specifier>[diouxXcsfFeEgGaAp%])"
)


class Conversion(NamedTuple):
    """A conversion specification, such as `%-8.3v4hlf`."""

    flags: str
    width: str
    precision: str | None
    vector_size: int  # 0 for a scalar
    length: str
    specifier: str

    def __str__(self) -> str:
        precision = "" if self.precision is None else "." + self.precision
        vector_size = f"v{self.vector_size}" if self.vector_size else ""
        return f"%{self.flags}{self.width}{precision}{vector_size}{self.length}{self.specifier}"


FormatSegment = bytes | Conversion


def parse_format(format: bytes) -> list[FormatSegment]:
    """Split `format` into conversions and literal text, in which `%%` is unescaped."""
    segments: list[FormatSegment] = []
    offset = 0
    while (start := format.find(b"%", offset)) >= 0:
        match = _CONVERSION.match(format, start)
        if not match:
            excerpt = format[start : start + 12].decode(errors="replace").splitlines()[0]
            raise Error(
                "printf",
                t"the printf conversion at `{excerpt}` in {FUNCTION} is not supported on {TARGET}",
                search_pattern="printf",
            )
        segments.append(format[offset:start])
        flags, width, precision, vector_size, length, specifier = (
            None if part is None else part.decode() for part in match.groups()
        )
        conversion = Conversion(
            flags or "",
            width or "",
            precision,
            int(vector_size or 0),
            length or "",
            specifier or "",
        )
        segments.append(b"%" if specifier == "%" else conversion)
        offset = match.end()
    return [segment for segment in (*segments, format[offset:]) if segment]


def serialise_format(segments: list[FormatSegment]) -> bytes:
    return b"".join(
        segment.replace(b"%", b"%%") if isinstance(segment, bytes) else str(segment).encode()
        for segment in segments
    )
