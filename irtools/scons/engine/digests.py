"""Content digests of external tools and other files that are not nodes, cached by `stat`."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from irtools.diagnostics import Error
from irtools.scons.engine.record_file import RecordFile, trim_table
from irtools.scons.engine.scons_types import FileSystem
from irtools.scons.engine.session import Session
from irtools.support.files import write_files_atomically
from irtools.support.hashing import hash_strings
from irtools.support.limits import RACY_INTERVAL_NANOSECONDS
lazy from irtools.toolchain import identity

# The digests of larger files are also cached per user, so that a clean build does not hash LLVM.
_LARGE_FILE_BYTES = 4 << 20
# Shells and pytest change these between otherwise equal commands.
_IGNORED_VARIABLES = frozenset({"_", "OLDPWD", "PWD", "SHLVL", "PYTEST_CURRENT_TEST"})
_MAX_QUERIES = 64


def get_stamp(status: os.stat_result) -> str:
    """Return a key that changes with the file's content, since no program can reset `st_ctime`.

    The stamp of a file modified within `RACY_INTERVAL_NANOSECONDS` is not yet reliable.
    """
    return (
        f"{status.st_dev}-{status.st_ino}-{status.st_size}"
        f"-{status.st_mtime_ns}-{status.st_ctime_ns}"
    )


class QueryRecord(Struct, array_like=True):
    """The result of running a tool, valid while each path in `inputs` keeps its digest."""

    result: list[str]
    inputs: dict[str, str]

    @property
    def digest(self) -> str:
        """The digest of the contents of `inputs`, independent of their paths."""
        return hash_strings(sorted(set(self.inputs.values()) - {""}))


class DigestRecords(Struct):
    files: dict[str, tuple[str, str]] = {}  # path: stamp, digest
    queries: dict[str, QueryRecord] = {}


class DigestCache:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._record_file = RecordFile(session, ".irtools.tools", DigestRecords)
        self._records = self._record_file.record
        self._used_paths: set[str] = set()
        variable_names = sorted(os.environ.keys() - _IGNORED_VARIABLES)
        self._environment_digest = hash_strings(
            [os.getcwd(), *[f"{name}={os.environ[name]}" for name in variable_names]]
        )

    @classmethod
    def from_file_system(cls, fs: FileSystem) -> DigestCache:
        session = Session.from_file_system(fs)
        return session.get_shared(cls, lambda: cls(session))

    def _save(self) -> None:
        trim_table(self._records.files, self._used_paths)
        self._records.queries = dict(list(self._records.queries.items())[-_MAX_QUERIES:])
        self._record_file.save()

    def get_digest(self, path: str, status: os.stat_result | None = None) -> str:
        """Return the digest of a file's bytes or a directory's entry names; "" if unreadable."""
        try:
            status = status or os.stat(path)
            stamp = get_stamp(status)
            self._used_paths.add(path)
            if (entry := self._records.files.get(path)) and entry[0] == stamp:
                return entry[1]
            if status.st_ctime_ns > time.time_ns() - RACY_INTERVAL_NANOSECONDS:
                return _hash_path(path, status)
            is_large = status.st_size > _LARGE_FILE_BYTES
            digest = _hash_large_file(path, status) if is_large else _hash_path(path, status)
        except OSError:
            return ""
        self._records.files[path] = (stamp, digest)
        self._session.finalisers[DigestCache] = self._save
        return digest

    def track_digest(self, path: str) -> str:
        """Return the digest of `path`, and make a resident build poll `path` for changes."""
        self._session.record_dependency(path)
        return self.get_digest(path)

    def run_query(
        self, key: Iterable[str], query: Callable[[], tuple[list[str], list[str]]]
    ) -> QueryRecord:
        """Memoise `query`, which returns a result and the paths that the result depends on.

        A wrapper script may read any variable, so the entire environment is part of the key.
        """
        full_key = hash_strings([self._environment_digest, *key])
        record = self._records.queries.get(full_key)
        if not record or any(
            self.track_digest(path) != digest for path, digest in record.inputs.items()
        ):
            result, paths = query()
            record = QueryRecord(result, {path: self.track_digest(path) for path in paths})
            self._records.queries[full_key] = record
            self._session.finalisers[DigestCache] = self._save
        return record


def get_tool_record(fs: FileSystem, path: str) -> QueryRecord:
    cache = DigestCache.from_file_system(fs)
    return cache.run_query(["files", path], lambda: ([], identity.find_tool_files(path)))


def get_tool_digest(fs: FileSystem, path: str | os.PathLike[str]) -> str:
    """Return the digest of the program at `path`, the programs it runs, and their libraries."""
    return get_tool_record(fs, os.fspath(path)).digest


def get_file_digest(fs: FileSystem, path: str | os.PathLike[str]) -> str:
    """Return the content digest of a data file of the toolchain, such as libdevice."""
    return DigestCache.from_file_system(fs).track_digest(os.fspath(path))


def _hash_path(path: str, status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return hash_strings(["directory", *sorted(os.listdir(path))])
    if not stat.S_ISREG(status.st_mode):
        return "special"  # reading a pipe or a device could block
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _hash_large_file(path: str, status: os.stat_result) -> str:
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    entry = Path(cache_home, "irtools", "digests", hash_strings([os.path.realpath(path)]))
    stamp = get_stamp(status)
    with suppress(OSError, ValueError):
        digest, checksum = entry.read_text().split()
        if checksum == hash_strings([stamp, digest]):
            return digest
    digest = _hash_path(path, status)
    with suppress(OSError, Error):
        entry.parent.mkdir(parents=True, exist_ok=True)
        text = f"{digest} {hash_strings([stamp, digest])}"
        write_files_atomically({str(entry): text.encode()})
    return digest
