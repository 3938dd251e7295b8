"""Reads input files up to a size limit, and writes output files atomically."""

import os
import stat
from contextlib import suppress

from irtools.diagnostics import Error
lazy from irtools.support import posix

DEFAULT_CACHE_MEGABYTES = 2048
MAX_FILE_BYTES = 256 << 20


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size <= MAX_FILE_BYTES:
                # A pipe or a device reports no size.
                data = file.read(-1 if stat.S_ISREG(status.st_mode) else MAX_FILE_BYTES + 1)
                if len(data) <= MAX_FILE_BYTES:
                    return data
    except OSError as error:
        raise Error("file", f"cannot read the file: {error.strerror}", file=str(path)) from None
    raise Error("limit", f"the file is larger than {MAX_FILE_BYTES >> 20} MiB", file=str(path))


def write_files_atomically(
    contents: dict[str, bytes], tag: str = "", *, sync: bool = False
) -> None:
    """Write all of `contents` to temporary files, then rename them. Skip unchanged files.

    A symbolic link is followed, and a FIFO or a device is written to: only regular files are
    replaced. `sync` calls `fsync` before the rename, for files that no build can recreate.
    """
    staged_files: dict[str, tuple[str, str]] = {}  # the temporary file and its destination, by path
    streams: dict[str, str | int] = {}
    try:
        for path, data in contents.items():
            destination, status = _resolve_output(path)
            if isinstance(destination, int) or (status and not stat.S_ISREG(status.st_mode)):
                streams[path] = destination
            elif not status or status.st_size != len(data) or not _has_content(destination, data):
                directory, name = os.path.split(destination)
                unique_name = f".{tag}{os.urandom(8).hex()}-{name[-48:]}.new"
                temporary_path = os.path.join(directory, unique_name)
                with open(temporary_path, "xb") as file:
                    staged_files[path] = temporary_path, destination
                    if status:
                        posix.copy_permissions(status, file.fileno())
                    file.write(data)
                    if sync:
                        file.flush()
                        os.fsync(file.fileno())
        for path, stream in streams.items():
            with open(stream, "wb", closefd=isinstance(stream, str)) as file:
                file.write(contents[path])
        for path in list(staged_files):
            os.replace(*staged_files[path])
            del staged_files[path]
    except OSError as error:
        raise Error("file", f"cannot write the file: {error.strerror}", file=path) from None
    finally:
        for temporary_path, _ in staged_files.values():
            with suppress(OSError):
                os.unlink(temporary_path)


def _resolve_output(path: str) -> tuple[str | int, os.stat_result | None]:
    """Return the path or file descriptor to write for `path`, and its status if it exists."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return path, None
    if not stat.S_ISLNK(status.st_mode):
        return path, status
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return os.path.realpath(path), None
    # Replacing the file behind /dev/stdout would discard what a shell's `>>` appends to.
    descriptor = posix.get_linked_descriptor(path)
    if descriptor is not None:
        return descriptor, status
    if stat.S_ISREG(status.st_mode):
        return os.path.realpath(path), status
    return path, status


def _has_content(path: str, data: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read() == data
