"""Every operating system call that has no portable equivalent in the standard library."""

import fcntl
import os
import resource
import select
import signal
import stat
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO
lazy import ctypes

_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def get_peak_memory_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT_BYTES


def disable_core_dumps() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def lock_file(path: str, on_wait: Callable[[], object]) -> IO[bytes]:
    """Lock `path` exclusively until the returned file is closed. Call `on_wait` before blocking.

    Importing the portable `filelock` package would add 11 ms to every build.
    """
    with ExitStack() as stack:
        file = stack.enter_context(open(path, "ab"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, fcntl.LOCK_EX)
        stack.pop_all()
    return file


def load_math_library() -> None:
    """Add libm to the global symbol namespace, in which JIT-linked code resolves its imports."""
    ctypes.CDLL("libm.so.6" if sys.platform == "linux" else None, ctypes.RTLD_GLOBAL)


def wait_until_readable(pipe: IO[bytes], timeout_seconds: float) -> bool:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    return bool(poller.poll(timeout_seconds * 1000))


def copy_permissions(status: os.stat_result, descriptor: int) -> None:
    """Copy the owner and mode in `status`, as far as the user's privileges allow."""
    if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        with suppress(OSError):
            os.fchown(descriptor, -1, status.st_gid)
            os.fchown(descriptor, status.st_uid, -1)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def get_linked_descriptor(link_path: str) -> int | None:
    """Return N if the symbolic link `link_path` is /dev/fd/N or points to it."""
    target_path = os.path.join(os.path.dirname(link_path), os.readlink(link_path))
    for candidate in (link_path, target_path):
        directory, name = os.path.split(candidate)
        if name.isdecimal() and os.path.realpath(directory) == os.path.realpath("/dev/fd"):
            return int(name)
    return None


def run_in_child_process(function: Callable[[], object], timeout_seconds: int) -> int:
    """Call `function` in a fork, and return its exit code. Raise TimeoutError if it is too slow.

    No other thread of the caller may hold a lock that `function` needs.
    """
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process_id = os.fork()
    if process_id == 0:
        signal.alarm(timeout_seconds)
        try:
            function()
            os._exit(0)
        finally:
            os._exit(1)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    if exit_code == -signal.SIGALRM:
        raise TimeoutError
    return exit_code


def describe_exit_code(exit_code: int) -> str:
    if exit_code < 0:
        return signal.strsignal(-exit_code) or f"signal {-exit_code}"
    return f"exit status {exit_code}"
