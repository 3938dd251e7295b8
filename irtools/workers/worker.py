"""The main loop of a worker process, which calls one function at a time for its parent."""

import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from irtools.diagnostics import Error, ErrorReport
from irtools.support import posix

_PARENT_POLL_SECONDS = 0.2


class Reply(NamedTuple):
    result: object
    error: ErrorReport | None
    memory_growth_bytes: int


def _exit_with_parent(parent_id: int) -> None:
    while os.getppid() == parent_id:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _preload_modules(names: Sequence[str]) -> None:
    """Import `names`, so that the first request does not wait for them."""
    gc.disable()
    for name in names:
        importlib.import_module(name)
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()


def serve_requests(parent_id: int, preloaded_modules: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for LLVM to return
    posix.disable_core_dumps()
    reply_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()
    _preload_modules(preloaded_modules)
    sys.setrecursionlimit(20_000)
    initial_memory = posix.get_peak_memory_bytes()
    result, error = None, None  # the first reply signals that the worker is ready
    while True:
        pickle.dump(
            Reply(result, error, posix.get_peak_memory_bytes() - initial_memory), reply_pipe
        )
        reply_pipe.flush()
        try:
            function, args, kwargs = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        try:
            result, error = function(*args, **kwargs), None
        except Exception as exception:
            result, error = None, Error.from_exception(exception).report
