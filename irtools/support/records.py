"""Encodes typed records as JSON.

msgspec's own encoder rejects the lone surrogates by which Python represents a file or symbol name
that is not UTF-8, so the text goes through `json`.
"""

import json

import msgspec


def encode_record(record: object) -> bytes:
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":")).encode()


def decode_record[T](data: bytes, record_type: type[T]) -> T:
    return msgspec.convert(json.loads(data), record_type)
