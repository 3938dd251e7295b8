"""One generation of a resident build: an SCons file system, with the state that belongs to it."""

import os
from pathlib import Path

import SCons.Environment
import SCons.Node
import SCons.Node.FS

from irtools.scons.engine.scons_types import Environment, Node
from irtools.scons.engine.session import Session
from irtools.scons.graph.library import LibraryGraph
from irtools.scons.workspace.file_state import FileState
from irtools.scons.workspace.scheduler import IncrementalScheduler
from irtools.scons.workspace.signature_database import SignatureDatabase
lazy from irtools.scons.engine.headers.header_cache import HeaderDependencyCache


class ResidentProject:
    """A Workspace replaces its project whenever the shape of the graph may have changed."""

    def __init__(
        self, directory: Path, state_directory: str, job_count: int, keep_going: bool
    ) -> None:
        self.fs = SCons.Node.FS.FS(str(directory))
        self.fs.set_SConstruct_dir(self.fs.Top)
        self.fs.set_max_drift(-1)
        self.file_state = FileState()
        self.session = Session.from_file_system(self.fs)
        self.session.tracker, self.session.state_directory = self.file_state, state_directory
        self.database = SignatureDatabase(self.fs.Top, state_directory)
        self.library: LibraryGraph | None = None
        self.changed_paths: set[str] = set()  # polled, and not yet applied to the graph
        self.requests: set[tuple[str, ...]] = set()  # the lists of targets since the last change
        self._scheduler = IncrementalScheduler(self.session, self.file_state, job_count, keep_going)
        self._configuration_paths: set[str] = set()

    def create_environment(self) -> Environment:
        env = SCons.Environment.Base(tools=[], platform=lambda env: None)
        env.fs = self.fs
        return env

    def set_library(self, library: LibraryGraph) -> None:
        """Every file that has been read so far determines the shape of the graph."""
        self.library = library
        self._configuration_paths = set(self.file_state.stamps)

    def is_output(self, path: str) -> bool:
        node = self._scheduler.file_nodes.get(path)
        return node is not None and node.has_builder()

    def is_reusable(self) -> bool:
        return (
            self.library is not None
            and self.changed_paths.isdisjoint(self._configuration_paths)
            and self.database.is_current()
            and all(map(os.path.exists, self.changed_paths))
        )

    def apply_changes(self) -> None:
        """Mark the nodes of the changed files dirty, and the sources whose headers may differ."""
        paths, self.changed_paths = self.changed_paths, set()
        nodes = self._scheduler.file_nodes
        dirty_nodes = [nodes[path] for path in paths if path in nodes]
        if self.session.compile_nodes:
            header_cache = HeaderDependencyCache.from_file_system(self.fs)
            if header_cache.depends_on(paths):
                header_cache.reset_view()
                dirty_nodes += self.session.compile_nodes
        self._scheduler.mark_dirty(dirty_nodes)

    def build_nodes(self, goals: list[Node]) -> None:
        try:
            self._scheduler.build_nodes(goals)
        except BaseException:  # such as KeyboardInterrupt, which leaves nodes in transient states
            self.library = None
            raise

    def get_progress(self) -> float:
        nodes = self.session.step_nodes
        finished_count = sum(node.get_state() >= SCons.Node.up_to_date for node in nodes)
        return float(finished_count / max(len(nodes), 1))

    def get_input_directories(self) -> list[str]:
        paths = [path for path in self.file_state.stamps if not self.is_output(path)]
        paths += self.file_state.get_globbed_paths()
        return sorted(
            filter(os.path.isdir, {self.session.top_directory, *map(os.path.dirname, paths)})
        )
