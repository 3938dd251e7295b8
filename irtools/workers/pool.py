"""The executor that runs functions in worker processes on this machine."""

import atexit
import os
import threading
from collections.abc import Callable
from typing import cast

from irtools.diagnostics import Error
from irtools.support.limits import STEP_TIMEOUT_SECONDS
from irtools.workers.worker_process import WorkerProcess, make_interrupted_error

# Lower than a busy worker's limit, because a restart between builds delays nothing.
_MAX_IDLE_LEAK_BYTES = 12 << 20
# What every rebuild of a fragment needs. Other modules are imported on first use.
_FRAGMENT_MODULES = (
    "irtools.steps.pipeline",
    "irtools.steps.neutral_form",
    "irtools.passes.splice",
    "irtools.passes.printf.fix",
    "irtools.passes.pointers",
    "irtools.backends.emit",
)


def get_core_count() -> int:
    return os.process_cpu_count() or 1


class ProcessPool:
    """Starts workers on demand, up to one for each core, and replaces those that crash or leak."""

    def __init__(self) -> None:
        self.preloaded_modules = list(_FRAGMENT_MODULES)
        self._workers: set[WorkerProcess] = set()
        self._idle_workers: list[WorkerProcess] = []
        self._startup_errors: list[Error] = []
        self._starting_count = 0
        self._waiting_count = 0
        self._generation = 0  # incremented by `close`
        self._condition = threading.Condition()
        atexit.register(self.close)

    def start_workers(self, count: int = 1) -> None:
        """Start workers ahead of need, so that their imports overlap the caller's work."""
        with self._condition:
            while len(self._workers) < min(count, get_core_count()):
                self._start_worker()

    def _start_worker(self) -> None:
        worker = WorkerProcess(self.preloaded_modules)
        self._workers.add(worker)
        self._starting_count += 1
        threading.Thread(target=self._wait_until_ready, args=(worker,), daemon=True).start()

    def _wait_until_ready(self, worker: WorkerProcess) -> None:
        startup_error = None
        try:
            worker.send_request(None, STEP_TIMEOUT_SECONDS)
        except Error as error:
            startup_error = error
        except ValueError:  # `close` has closed the worker's pipes
            pass
        with self._condition:
            self._starting_count -= 1
            if startup_error and self._waiting_count and worker in self._workers:
                self._startup_errors.append(startup_error)
            self._release_worker(worker)

    def _release_worker(self, worker: WorkerProcess) -> None:
        with self._condition:
            if worker.needs_restart or worker.is_cancelled:
                self._workers.discard(worker)
                worker.stop()
            else:
                self._idle_workers.append(worker)
            self._condition.notify_all()

    def _wait_for_idle_worker(self) -> WorkerProcess:
        generation = self._generation
        while not self._idle_workers:
            if self._startup_errors:
                raise self._startup_errors.pop()
            if generation != self._generation:
                raise make_interrupted_error()
            if self._starting_count < self._waiting_count and len(self._workers) < get_core_count():
                self._start_worker()
            self._condition.wait()
        return self._idle_workers.pop()

    def _acquire_worker(self) -> WorkerProcess:
        while True:
            with self._condition:
                self._waiting_count += 1
                try:
                    worker = self._wait_for_idle_worker()
                finally:
                    self._waiting_count -= 1
            if worker.process.poll() is None:
                return worker
            worker.needs_restart = True  # it ended while idle, so no step is to blame
            self._release_worker(worker)

    def run[**P, R](self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        worker = self._acquire_worker()
        try:
            reply = worker.send_request((function, args, kwargs), STEP_TIMEOUT_SECONDS)
        except Error as error:
            if error.report.code == "interrupted":
                self.close()  # or a waiting step would start a new worker
            raise
        finally:
            self._release_worker(worker)
        if reply.error:
            raise Error.from_report(reply.error)
        return cast(R, reply.result)

    def recycle_idle_worker(self) -> None:
        """Replace one worker that has leaked. The others serve a build that starts meanwhile."""
        with self._condition:
            if self._starting_count:
                return
            for worker in self._idle_workers:
                if worker.leaked_bytes > _MAX_IDLE_LEAK_BYTES:
                    self._idle_workers.remove(worker)
                    worker.needs_restart = True
                    self._release_worker(worker)
                    self._start_worker()
                    return

    def close(self) -> None:
        """Stop every worker. Running calls fail, and later calls start new workers."""
        with self._condition:
            self._generation += 1
            self._condition.notify_all()
            for worker in self._workers:
                worker.is_cancelled = True
                worker.process.kill()
            for worker in self._idle_workers:
                worker.stop()
            self._workers.clear()
            self._idle_workers.clear()
            self._startup_errors.clear()


POOL = ProcessPool()
