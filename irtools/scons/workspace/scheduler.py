"""Runs SCons's Taskmaster repeatedly on one graph, visiting only the dirty nodes."""

import time

import SCons.Errors
import SCons.Node
import SCons.Node.FS
import SCons.Taskmaster
import SCons.Taskmaster.Job

from irtools.diagnostics import Error
from irtools.scons.engine.error_reporting import report_error
from irtools.scons.engine.keep_going import find_unfinished_nodes, patch_cycle_check
from irtools.scons.engine.scons_types import Node
from irtools.scons.engine.session import Session
from irtools.scons.workspace.file_state import FileState
from irtools.workers.pool import POOL


class _Task(SCons.Taskmaster.OutOfDateTask):
    def failed(self) -> None:
        exception = self.exc_info()[1]
        is_reported = isinstance(exception, SCons.Errors.BuildError) and exception.action
        cause = getattr(exception, "errstr", None) or str(exception)
        if not is_reported and cause != SCons.Taskmaster.Job.interrupt_msg:
            path = str(getattr(exception, "filename", None) or "")
            error = exception if isinstance(exception, Error) else Error("file", cause, file=path)
            report_error(self.tm.session, error)
        if self.tm.keep_going:
            self.fail_continue()
        else:
            self.fail_stop()

    def executed(self) -> None:
        self.tm.visited_nodes.extend(self.targets)
        super().executed()


class IncrementalScheduler:
    def __init__(
        self, session: Session, file_state: FileState, job_count: int, keep_going: bool
    ) -> None:
        self._session, self._file_state = session, file_state
        self._job_count, self._keep_going = job_count, keep_going
        self.file_nodes: dict[str, Node] = {}  # those that have been visited, by path
        self._parents: dict[Node, dict[Node, None]] = {}
        self._unfinished_nodes: list[Node] = []

    def build_nodes(self, goals: list[Node]) -> None:
        patch_cycle_check()
        start_time_ns = time.time_ns()
        taskmaster = SCons.Taskmaster.Taskmaster(goals, _Task)
        taskmaster.session, taskmaster.keep_going = self._session, self._keep_going
        taskmaster.visited_nodes = []
        jobs = SCons.Taskmaster.Job.NewParallel(taskmaster, self._job_count, 0)
        try:
            jobs.start()
        except BaseException:
            taskmaster.stop()
            jobs.interrupted.set()
            for thread in list(jobs.workers):
                while thread.is_alive():
                    POOL.close()
                    thread.join(0.05)
            raise
        self._record_edges(taskmaster.visited_nodes, start_time_ns)
        self._unfinished_nodes = find_unfinished_nodes(goals)

    def _record_edges(self, visited_nodes: list[Node], start_time_ns: int) -> None:
        """Record the reverse edges of the visited nodes, and the state of their files."""
        for node in visited_nodes:
            for child in node.children(scan=0):
                self._parents.setdefault(child, {})[node] = None
            if isinstance(node, SCons.Node.FS.File):
                path, signature = node.get_abspath(), node.get_csig() if node.exists() else ""
                self.file_nodes[path] = node
                self._file_state.record_after_reading(path, signature, start_time_ns)

    def mark_dirty(self, changed_nodes: list[Node]) -> None:
        """Reset `changed_nodes`, the nodes that the last run left unfinished, and their dependents."""
        worklist = changed_nodes + self._unfinished_nodes
        dirty_nodes = set(worklist)
        for node in worklist:
            peers = node.get_executor().get_all_targets() if node.has_builder() else ()
            for dependent in (*self._parents.get(node, ()), *peers):
                if dependent not in dirty_nodes:
                    dirty_nodes.add(dependent)
                    worklist.append(dependent)
        for node in worklist:
            node.clear()
            node.set_state(SCons.Node.no_state)
            node.implicit = None
            node.ref_count, node.waiting_parents, node.waiting_s_e = 0, set(), set()
