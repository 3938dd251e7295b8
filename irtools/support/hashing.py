"""Content digests."""

import hashlib
from collections.abc import Iterable


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_strings(strings: Iterable[str]) -> str:
    return hash_bytes("\0".join(strings).encode(errors="surrogateescape"))[:32]
