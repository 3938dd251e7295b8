"""A compiled unit, and its file format: a checksum, one line of JSON, its members, and its code."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import msgspec
from msgspec import Struct

from irtools.diagnostics import Error, InputLocation, Text
from irtools.support.records import decode_record, encode_record
lazy from irtools.ir.demangling import format_symbol
lazy from irtools.ir.values import escape_name

DATA_SIGNATURE_PREFIX = "data in address space "  # followed by the number
_CHECKSUM_LENGTH = 12

type Binding = Literal["modified", "common", "weak", "present", "absent", "inline"]
type AddressSpaceName = Literal["private", "global", "constant", "local"]


class Argument(Struct):
    name: str
    type: str
    size: int
    space: AddressSpaceName


class Kernel(Struct):
    name: str
    arguments: list[Argument]
    work_group_size: list[int] | None
    local_memory: int


class MemberDescription(Struct, omit_defaults=True):
    """What the link needs to select among the definitions of an overridable symbol."""

    symbol: str
    binding: Binding
    condition: str | None = None  # a symbol that must be defined for this member to be selected
    # Only for a variable:
    size: int = 0
    alignment: int = 0
    is_constant: bool = False
    digest: str | None = None


class UnitHeader(Struct, omit_defaults=True):
    """What every back end's link needs to know of a unit."""

    name: str
    backend: str = ""
    llvm_version: str = ""
    ir_digest: str = ""
    imports: dict[str, str] = {}  # signatures, by symbol
    exports: dict[str, str] = {}
    calls: dict[str, list[str]] = {}  # the imports that each export reaches
    pointees: list[str] = []  # the imports whose addresses initializers hold
    kernels: list[Kernel] = []
    definition_digests: dict[str, str] = {}  # of the exported variables
    # For each exported function, the size and alignment of each local variable that it reaches.
    local_variables: dict[str, dict[str, tuple[int, int]]] = {}
    id_readers: list[str] = []  # the exports that read a work-item id within this unit
    # Where the back end's link marks each function that calls an import for inlining.
    caller_offsets: list[int] = []
    required_symbols: list[str] = []  # which the support unit must define
    requirements: list[str] = []  # of the device, for the manifest's `requires`
    member: MemberDescription | None = None
    # Set when the link selects members:
    input_index: int | None = None
    aliases: dict[str, str] = {}  # the symbol that each imported inline variable resolves to


class _Metadata(Struct, omit_defaults=True):
    header: UnitHeader
    details: object = None
    member_sizes: list[int] = []


def _compute_checksum(data: bytes | memoryview) -> bytes:
    """Linkers trust a unit's offsets. As a comment, the checksum keeps PTX and OpenCL C valid."""
    return b"// %08x " % zlib.crc32(data)


class Unit(Struct):
    header: UnitHeader
    code: bytes
    details: object = None  # a Struct that only the unit's back end knows
    members: tuple[Unit, ...] = ()  # one for each overridable definition

    def get_details[T](self, details_type: type[T]) -> T:
        if not isinstance(self.details, details_type):
            self.details = msgspec.convert(self.details, details_type)
        return self.details

    def to_bytes(self) -> bytes:
        members = [member.to_bytes() for member in self.members]
        metadata = _Metadata(self.header, self.details, list(map(len, members)))
        payload = b"".join([encode_record(metadata), b"\n", *members, self.code])
        return _compute_checksum(payload) + payload

    @classmethod
    def from_bytes(cls, data: bytes) -> Unit:
        if data[:_CHECKSUM_LENGTH] != _compute_checksum(memoryview(data)[_CHECKSUM_LENGTH:]):
            message = "the file is not an unmodified output of IREmit"
            raise Error("unsupported", message, help="link the outputs of IREmit, unchanged")
        line, _, code = data.partition(b"\n")
        with report_malformed_unit():
            metadata = decode_record(line[_CHECKSUM_LENGTH:], _Metadata)
            members, offset = [], 0
            for size in metadata.member_sizes:
                members.append(cls.from_bytes(code[offset : offset + size]))
                offset += size
        return cls(metadata.header, code[offset:], metadata.details, tuple(members))


@contextmanager
def report_malformed_unit() -> Iterator[None]:
    """A checksum detects corruption, but not a unit that another version or tool wrote."""
    try:
        yield
    except (LookupError, TypeError, ValueError, OverflowError, struct.error) as error:
        raise Error(
            "unsupported",
            "a unit has a valid checksum, but not the format that this version of IREmit writes",
            notes=[f"{type(error).__name__}: {error}"[:300]],
            help="emit the units again; if they are new, report this as a bug in irtools",
        ) from None


_PACKED_UNIT_NAME = "@packed"


def pack_units(units: dict[str, bytes]) -> bytes:
    """Store one unit for each target name in one file."""
    sizes = {name: len(data) for name, data in units.items()}
    return Unit(UnitHeader(_PACKED_UNIT_NAME), b"".join(units.values()), sizes).to_bytes()


def unpack_unit(data: bytes, target_name: str) -> Unit:
    """Decode a unit from its own file, or from one that `pack_units` wrote."""
    unit, offset = Unit.from_bytes(data), 0
    if unit.header.name == _PACKED_UNIT_NAME and not unit.header.backend:
        with report_malformed_unit():
            sizes = msgspec.convert(unit.details, dict[str, int])
        for name, size in sizes.items():
            if name == target_name:
                return Unit.from_bytes(unit.code[offset : offset + size])
            offset += size
    return unit


def is_fragment_name(unit_name: str) -> bool:
    return not unit_name.startswith("@")


def get_inline_name(symbol: str, definition_digest: str) -> str:
    """Return the name of a fragment's inline variable, which only identical definitions share."""
    return f"{symbol}.irtools.{definition_digest}"


def get_input_index(units: Sequence[Unit], index: int) -> int:
    """Return the index, among the link's inputs, of the file that holds `units[index]`."""
    input_index = units[index].header.input_index
    return index if input_index is None else input_index


def make_symbol_error(
    code: str,
    predicate: Text,
    symbol: str,
    input_index: int,
    *notes: Text,
    other_input_index: int | None = None,
    help: str = "",
) -> Error:
    """The message is the symbol's name followed by `predicate`."""
    symbol = symbol.removesuffix(".private").partition(".irtools.")[0]
    if other_input_index is not None:
        notes = (*notes, t"also in {InputLocation(other_input_index, symbol)}")
    return Error(
        code,
        t"`{format_symbol(symbol)}` {predicate}",
        file=InputLocation(input_index),
        notes=notes,
        search_pattern="@" + escape_name(symbol),
        help=help,
    )
