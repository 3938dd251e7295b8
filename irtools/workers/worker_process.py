"""The build process's handle on one worker."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from irtools.diagnostics import Error
from irtools.support import posix
from irtools.workers.worker import Reply

# LLVM leaks a little memory in every run of the optimiser.
_MAX_MEMORY_GROWTH_BYTES = 160 << 20
# Growth during these first requests is mostly imports and LLVM's code, and not a leak.
_WARM_UP_REQUEST_COUNT = 32
_BOOTSTRAP = (
    "import sys; sys.path += {!r}; "
    "from irtools.workers.worker import serve_requests; serve_requests({}, {!r})"
)


def make_interrupted_error() -> Error:
    return Error("interrupted", "the build was interrupted")


class WorkerProcess:
    def __init__(self, preloaded_modules: Sequence[str]) -> None:
        # The standard library comes first, then this copy of irtools, then the user's directories.
        search_path = [str(Path(__file__).absolute().parents[2]), *filter(None, sys.path)]
        bootstrap = _BOOTSTRAP.format(search_path, os.getpid(), list(preloaded_modules))
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-P", "-c", bootstrap],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        )
        self.needs_restart = False
        self.is_cancelled = False
        self.leaked_bytes = 0
        self._request_count = 0
        self._warm_up_bytes = 0

    def send_request(self, request: object, timeout_seconds: float) -> Reply:
        """Send `request`, unless it is None, and wait for a reply."""
        assert self.process.stdin and self.process.stdout
        self.needs_restart = True  # until it has replied
        try:
            if request is not None:
                self._log.seek(0)
                self._log.truncate()
                pickle.dump(request, self.process.stdin)
                self.process.stdin.flush()
            if not posix.wait_until_readable(self.process.stdout, timeout_seconds):
                raise Error("limit", f"the step took more than {timeout_seconds:g} seconds")
            reply: Reply = pickle.load(self.process.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            raise self._get_crash_error() from None
        self._request_count += 1
        if self._request_count <= _WARM_UP_REQUEST_COUNT:
            self._warm_up_bytes = reply.memory_growth_bytes
        self.leaked_bytes = reply.memory_growth_bytes - self._warm_up_bytes
        self.needs_restart = reply.memory_growth_bytes > _MAX_MEMORY_GROWTH_BYTES
        return reply

    def _get_crash_error(self) -> Error:
        exit_code = self.process.wait()
        if exit_code == -signal.SIGINT or self.is_cancelled:
            return make_interrupted_error()
        self._log.seek(0)
        log_lines = self._log.read().decode(errors="replace").strip().splitlines()
        message = f"the worker process that runs LLVM ended ({posix.describe_exit_code(exit_code)})"
        return Error("crash", message, notes=[line[:300] for line in log_lines[-4:]])

    def stop(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError), self._log, self.process:
            pass
