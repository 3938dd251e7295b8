"""Detects changes to the files that a resident graph has read."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from SCons.Util import hash_file_signature

from irtools.support.limits import RACY_INTERVAL_NANOSECONDS

type FileStamp = tuple[int, int, int, int] | None


def get_file_stamp(path: str) -> FileStamp:
    """The first element is the change time, which no program can set back."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _hash_file(path: str) -> str:
    with suppress(OSError):
        return str(hash_file_signature(path))
    return ""


class _Glob(NamedTuple):
    expand: Callable[[], list[str]]
    paths: list[str]


class FileState:
    def __init__(self) -> None:
        self.stamps: dict[str, FileStamp] = {}
        self._globs: list[_Glob] = []
        self._racy_files: dict[str, str] = {}  # content signatures, where a stamp is unreliable

    def record_before_reading(self, path: str) -> None:
        if path not in self.stamps:
            stamp = self.stamps[path] = get_file_stamp(path)
            if stamp and stamp[0] > time.time_ns() - RACY_INTERVAL_NANOSECONDS:
                self._racy_files[path] = _hash_file(path)

    def record_after_reading(self, path: str, signature: str, start_time_ns: int) -> None:
        """`signature` is that of the content that was read, after `start_time_ns`."""
        stamp = self.stamps[path] = get_file_stamp(path)
        if not stamp or stamp[0] > start_time_ns - RACY_INTERVAL_NANOSECONDS:
            self._racy_files[path] = signature

    def record_glob(self, expand: Callable[[], list[str]], paths: list[str]) -> None:
        self._globs.append(_Glob(expand, paths))

    def get_globbed_paths(self) -> list[str]:
        return [path for glob in self._globs for path in glob.paths]

    def has_changed_glob(self) -> bool:
        return any(glob.expand() != glob.paths for glob in self._globs)

    def pop_changed_paths(self) -> set[str]:
        """Return the paths that changed, and stop tracking them until they are recorded again."""
        racy_threshold_ns = time.time_ns() - RACY_INTERVAL_NANOSECONDS
        changed = {path for path, stamp in self.stamps.items() if get_file_stamp(path) != stamp}
        for path, signature in list(self._racy_files.items()):
            if path not in changed and _hash_file(path) != signature:
                changed.add(path)
            stamp = self.stamps[path]
            if path in changed or not stamp or stamp[0] < racy_threshold_ns:
                del self._racy_files[path]
        for path in changed:
            del self.stamps[path]
        return changed
