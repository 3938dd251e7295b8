"""The sizes, alignments and field offsets that an LLVM data layout string defines."""

import re
from functools import cache

from irtools.ir.types import (
    ArrayType,
    FloatType,
    IntType,
    StructType,
    Type,
    VectorType,
    get_bit_width,
)

_ALIGNMENT_SPECIFICATION = re.compile(r"(?<![^-])([ivfa])(\d*):(\d+)")
_POINTER_SPECIFICATION = re.compile(r"(?<![^-])p(\d*):(\d+):(\d+)(?::\d+(?::(\d+))?)?")
# LLVM's defaults for floats and vectors are their natural alignments.
_DEFAULT_ALIGNMENTS = "i8:8-i16:16-i32:32-i64:32-a:8-"


def round_up(size: int, align: int) -> int:
    return -(-size // align) * align


class DataLayout:
    """Results are in bytes. Pointers have 8 bytes; `unsupported_spaces` lists the exceptions."""

    def __init__(self, text: str) -> None:
        self._alignments = {
            (kind, int(bits or 0)): max(int(align) // 8, 1)
            for kind, bits, align in _ALIGNMENT_SPECIFICATION.findall(_DEFAULT_ALIGNMENTS + text)
        }
        self._integer_widths = sorted(bits for kind, bits in self._alignments if kind == "i")
        self.unsupported_spaces = {
            int(match[1] or 0): match[0]
            for match in _POINTER_SPECIFICATION.finditer(text)
            if set(match.groups("64")[1:]) != {"64"}
        }
        self.get_alignment = cache(self._compute_alignment)
        self.get_size = cache(self._compute_size)
        self.get_offsets = cache(self._compute_offsets)

    def get_store_size(self, type: Type) -> int:
        """Return the number of bytes that a store of `type` writes."""
        if isinstance(type, ArrayType | StructType):
            return self.get_size(type)
        return (get_bit_width(type) + 7) // 8

    def _compute_alignment(self, type: Type) -> int:
        if isinstance(type, StructType):
            minimum = self._alignments["a", 0]
            return 1 if type.is_packed else max(minimum, self._get_field_alignment(type))
        if isinstance(type, ArrayType):
            return self.get_alignment(type.element)
        if isinstance(type, IntType):
            widths = self._integer_widths
            return self._alignments[
                "i", next((width for width in widths if width >= type.bits), widths[-1])
            ]
        if isinstance(type, VectorType):
            kind = "v"
        elif isinstance(type, FloatType):
            kind = "f"
        else:
            kind = ""
        natural_alignment = 1 << (self.get_store_size(type) - 1).bit_length()
        return self._alignments.get((kind, get_bit_width(type)), natural_alignment)

    def _get_field_alignment(self, type: StructType) -> int:
        return max(map(self.get_alignment, type.fields), default=1)

    def _compute_size(self, type: Type) -> int:
        """Return the allocation size of `type`, which is its stride in an array."""
        if isinstance(type, ArrayType):
            return type.count * self.get_size(type.element)
        is_struct = isinstance(type, StructType)
        end = self.get_offsets(type)[-1] if is_struct else self.get_store_size(type)
        return round_up(end, self.get_alignment(type))

    def _compute_offsets(self, type: StructType) -> tuple[int, ...]:
        """Return each field's offset, followed by the end offset of the last field."""
        offsets, end = [], 0
        for field in type.fields:
            offsets.append(end if type.is_packed else round_up(end, self.get_alignment(field)))
            end = offsets[-1] + self.get_size(field)
        return (*offsets, end)


@cache
def parse_data_layout(text: str) -> DataLayout:
    return DataLayout(text)


def specifies_alignments(text: str) -> bool:
    """Return False for an absent data layout, which LLVM may have upgraded to `G1`."""
    return bool(_ALIGNMENT_SPECIFICATION.search(text))
