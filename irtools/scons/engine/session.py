"""The state that the steps of one build share: its lock, its diagnostics and its log of steps."""

import os
import sys
import threading
from collections.abc import Callable
from typing import IO, NamedTuple, Protocol, cast
lazy from concurrent.futures import Future

from irtools.backends import create_backend
from irtools.backends.options import TargetOptions
from irtools.diagnostics import Diagnostic, ErrorReport, convert_os_errors
from irtools.scons.engine.scons_types import FileSystem, Node
from irtools.support import posix
from irtools.workers.executor import Executor
from irtools.workers.pool import POOL

_LOCK_FILE_NAME = ".irtools.lock"
_WAIT_MESSAGE = "irtools: waiting for another build in this directory\n"


class StepResult(NamedTuple):
    """A step that ran, or whose outputs came from the cache."""

    kind: str
    unit: str
    target: str
    start_time: float = 0
    duration_seconds: float = 0
    thread_id: int = 0
    cached: bool = False
    shared: bool = False  # whether it reused the result of an equal step of another variant
    reason: str = ""

    def __str__(self) -> str:
        text = f"{self.kind:<9} {self.unit}  {self.target}".rstrip()
        if self.cached:
            text += "  (cached)"
        if self.shared:
            text += "  (shared)"
        return text


class DependencyTracker(Protocol):
    """How a resident build learns what its graph depends on, beside its nodes."""

    def record_before_reading(self, path: str) -> None: ...

    def record_glob(self, expand: Callable[[], list[str]], paths: list[str]) -> None: ...


def _print_diagnostic(diagnostic: Diagnostic) -> None:
    sys.stderr.write(f"{diagnostic}\n")


class Session:
    def __init__(self, top_directory: str) -> None:
        self.top_directory = top_directory
        self.state_directory = top_directory  # holds the lock and the records
        self.executor: Executor = POOL
        self.tracker: DependencyTracker | None = None  # only in a resident build
        self.on_step: Callable[[StepResult], None] | None = None
        self.on_diagnostic: Callable[[Diagnostic], None] | None = _print_diagnostic
        self.explains_rebuilds = False
        self.shares_results = False  # between steps with equal inputs, as variants have
        self.is_graph_stale = False  # set by a step that finds that the graph must be rebuilt
        self.step_nodes: list[Node] = []  # the first output of each step
        self.compile_nodes: list[Node] = []
        self.pending_linkers: set[TargetOptions] = set()
        self.finalisers: dict[object, Callable[[], None]] = {}
        self.steps: list[StepResult] = []
        self.diagnostics: list[Diagnostic] = []
        self._reported_errors: set[ErrorReport] = set()
        self._shared_objects: dict[object, object] = {}
        self._memoised_results: dict[str, Future[object]] = {}
        self._file_lock: IO[bytes] | None = None
        self._mutex = threading.Lock()

    @classmethod
    def from_file_system(cls, fs: FileSystem) -> Session:
        if not hasattr(fs, "irtools_session"):
            fs.irtools_session = cls(fs.Top.get_abspath())
        session: Session = fs.irtools_session
        return session

    def get_shared[T](self, key: object, create: Callable[[], T]) -> T:
        """Return the session's one object for `key`, which the first call creates."""
        if key not in self._shared_objects:
            self._shared_objects[key] = create()
        return cast(T, self._shared_objects[key])

    def record_dependency(self, path: str | os.PathLike[str]) -> None:
        """Call this before reading a file that is not a node, or testing whether it exists."""
        if self.tracker:
            self.tracker.record_before_reading(os.fspath(path))

    def acquire_lock(self) -> None:
        """Concurrent builds in one directory would overwrite each other's signature database."""
        if self._file_lock:
            return
        path = os.path.join(self.state_directory, _LOCK_FILE_NAME)
        with convert_os_errors(path):
            os.makedirs(self.state_directory, exist_ok=True)
            self._file_lock = posix.lock_file(path, lambda: sys.stderr.write(_WAIT_MESSAGE))

    def release_lock(self) -> None:
        if self._file_lock:
            self._file_lock.close()
        self._file_lock = None

    def preload_linkers(self) -> None:
        """Import the linkers while a worker runs the first step: NumPy's import takes as long."""
        with self._mutex:
            targets, self.pending_linkers = self.pending_linkers, set()

        def preload() -> None:
            for options in targets:
                create_backend(options).preload_linker()

        if targets:
            threading.Thread(target=preload).start()

    def run_memoised[T](
        self, get_key: Callable[[], str], compute: Callable[[], T]
    ) -> tuple[T, bool]:
        """Return the result of `compute`, and whether an earlier call with that key supplied it."""
        if not self.shares_results:
            return compute(), False
        new_future: Future[object] = Future()
        future = self._memoised_results.setdefault(get_key(), new_future)
        if future is new_future:
            try:
                future.set_result(compute())
            except BaseException as error:
                future.set_exception(error)
        return cast(T, future.result()), future is not new_future

    def start_build(self) -> None:
        self.steps, self.diagnostics, self._reported_errors = [], [], set()

    def finish_build(self) -> None:
        """Run the work that was deferred until the artifacts are written."""
        self._memoised_results.clear()
        with convert_os_errors(self.top_directory):
            while self.finalisers:
                self.finalisers.popitem()[1]()

    def record_step(self, step: StepResult) -> None:
        with self._mutex:
            self.steps.append(step)
            if self.on_step:
                self.on_step(step)

    def is_first_occurrence(self, report: ErrorReport) -> bool:
        with self._mutex:
            is_first = report not in self._reported_errors
            self._reported_errors.add(report)
            return is_first

    def report_diagnostic(self, diagnostic: Diagnostic) -> None:
        with self._mutex:
            self.diagnostics.append(diagnostic)
            if self.on_diagnostic:
                self.on_diagnostic(diagnostic)
