"""A typed record that persists between builds. It is a cache, so deleting it is safe."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import msgspec
import SCons.Action

from irtools.diagnostics import Error
from irtools.scons.engine.code_digest import get_code_digest
from irtools.scons.engine.session import Session
from irtools.support.files import write_files_atomically
from irtools.support.records import decode_record, encode_record

_MAX_UNUSED_ENTRIES = 4096


def _compute_checksum(payload: bytes) -> bytes:
    return hashlib.sha256(get_code_digest().encode() + payload).hexdigest().encode()


def trim_table[T](table: dict[str, T], used_keys: set[str]) -> None:
    """Drop the oldest entries that this build did not use, so that `table` stays bounded."""
    for key in [key for key in table if key not in used_keys][:-_MAX_UNUSED_ENTRIES]:
        del table[key]


class RecordFile[T: msgspec.Struct]:
    """A checksum line, then JSON. A corrupt file, or another version's, loads as empty."""

    def __init__(self, session: Session, name: str, record_type: type[T]) -> None:
        self._path = os.path.join(session.state_directory, name)
        self.record = record_type()
        with suppress(OSError):
            checksum, _, payload = Path(self._path).read_bytes().partition(b"\n")
            if checksum == _compute_checksum(payload):
                self.record = decode_record(payload, record_type)

    def save(self) -> None:
        if SCons.Action.execute_actions:
            payload = encode_record(self.record)
            with suppress(Error):
                write_files_atomically({self._path: _compute_checksum(payload) + b"\n" + payload})
