"""Reads the data layout string of a bitcode file as it was written, before LLVM upgrades it."""

_WRAPPER_MAGIC = b"\xde\xc0\x17\x0b"
_ENTER_SUBBLOCK, _UNABBREVIATED_RECORD = 1, 3
_MODULE_BLOCK = 8
_DATA_LAYOUT_RECORD = 3


class _BitReader:
    def __init__(self, data: bytes, bit_offset: int) -> None:
        self.data, self.bit_offset = data, bit_offset

    def read_fixed(self, width: int) -> int:
        start, shift = divmod(self.bit_offset, 8)
        self.bit_offset += width
        return int.from_bytes(self.data[start : start + 8], "little") >> shift & (1 << width) - 1

    def read_vbr(self, width: int) -> int:
        value = shift = 0
        while True:
            has_more, chunk = divmod(self.read_fixed(width), 1 << width - 1)
            value |= chunk << shift
            shift += width - 1
            if not has_more:
                return value


def find_data_layout(data: bytes) -> str | None:
    """Return the data layout string of the bitcode `data`, or None if no record is found.

    LLVM writes only blocks and unabbreviated records before the data layout record.
    """
    start = int.from_bytes(data[8:12], "little") if data.startswith(_WRAPPER_MAGIC) else 0
    reader, id_width = _BitReader(data, 8 * start + 32), 2
    while True:
        abbreviation = reader.read_fixed(id_width)
        if abbreviation == _ENTER_SUBBLOCK:
            block_id, block_id_width = reader.read_vbr(8), reader.read_vbr(4)
            reader.bit_offset += -reader.bit_offset % 32
            word_count = reader.read_fixed(32)
            if block_id == _MODULE_BLOCK:
                id_width = block_id_width
            else:
                reader.bit_offset += 32 * word_count
        elif abbreviation == _UNABBREVIATED_RECORD:
            code = reader.read_vbr(6)
            operands = [reader.read_vbr(6) for _ in range(reader.read_vbr(6))]
            if code == _DATA_LAYOUT_RECORD:
                return "".join(map(chr, operands))
        else:
            return None
