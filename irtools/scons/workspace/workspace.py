"""The public interface of the resident build."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from irtools.config.library import check_library
from irtools.config.paths import find_library_file, resolve_cache, resolve_path
from irtools.config.yaml_loader import Document
from irtools.diagnostics import Diagnostic, Error, convert_os_errors, suggest_close_match
from irtools.scons.engine.cache import CacheConfig
from irtools.scons.engine.error_reporting import report_error
from irtools.scons.engine.scons_types import Node
from irtools.scons.engine.session import StepResult
from irtools.scons.graph.inputs import LibraryInputs
from irtools.scons.graph.library import LibraryGraph
from irtools.scons.graph.preview import PreviewRequest, add_preview
from irtools.scons.workspace.project import ResidentProject
from irtools.scons.workspace.signature_database import SCONS_GLOBALS_LOCK
from irtools.support.files import DEFAULT_CACHE_MEGABYTES
from irtools.support.garbage_collection import pause_garbage_collection
from irtools.workers.pool import POOL, get_core_count

PREVIEW_TARGET = "the preview"  # not a valid name for a user's target
_MAX_BUILD_ATTEMPTS = 5  # while files keep changing during the build


class BuildResult(NamedTuple):
    artifacts: dict[str, list[Path]]  # by target; empty if the build failed
    steps: list[StepResult]
    diagnostics: list[Diagnostic]

    @property
    def ok(self) -> bool:
        return not self.diagnostics


class Workspace:
    """Builds a library file repeatedly. It shares its records with `scons` in that directory."""

    def __init__(
        self,
        file: str | os.PathLike[str] | None = None,
        *,
        jobs: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_size: float = DEFAULT_CACHE_MEGABYTES,
        cache_read_only: bool = False,
        preview: PreviewRequest | None = None,
        keep_going: bool = False,
        explain: bool = False,
        on_step: Callable[[StepResult], None] | None = None,
        on_diagnostic: Callable[[Diagnostic], None] | None = None,
    ) -> None:
        self.file = Path(os.path.abspath(file or "library.yaml"))
        self._has_default_file = file is None
        self._job_count = jobs or get_core_count() + 1
        self._cache = CacheConfig(os.fspath(cache), cache_size, cache_read_only) if cache else None
        self._preview, self._keep_going, self._explain = preview, keep_going, explain
        self._on_step, self._on_diagnostic = on_step, on_diagnostic
        self._working_directory = Path.cwd()
        self._state_directory = str(self.file.parent)
        self._environment = dict(os.environ)
        self._reset_project()

    def build(self, targets: Iterable[str] = ()) -> BuildResult:
        """Bring `targets`, or all targets, up to date. Errors are returned as diagnostics."""
        with SCONS_GLOBALS_LOCK:
            self._poll_changes()
            return self._build_with_retries(tuple(targets))

    def build_if_stale(self, targets: Iterable[str] = ()) -> BuildResult | None:
        """As `build`, but return None if `targets` were built, or failed, after the last change."""
        names = tuple(targets)
        with SCONS_GLOBALS_LOCK:
            changed_paths, requests = self._poll_changes(), self._project.requests
            if changed_paths and not self._were_written_by_another_build(changed_paths):
                requests.clear()
            if names in requests or (names and all((name,) in requests for name in names)):
                return None
            return self._build_with_retries(names)

    def get_progress(self) -> float:
        """Return the fraction of the graph's steps that the running build has finished."""
        return self._project.get_progress()

    def get_input_directories(self) -> list[str]:
        """Return the directories in which a change may make the build stale."""
        return self._project.get_input_directories()

    def _reset_project(self) -> None:
        self._project = ResidentProject(
            self.file.parent, self._state_directory, self._job_count, self._keep_going
        )
        session = self._project.session
        session.explains_rebuilds = self._explain
        session.on_step, session.on_diagnostic = self._on_step, self._forward_diagnostic

    def _forward_diagnostic(self, diagnostic: Diagnostic) -> None:
        if self._on_diagnostic and diagnostic.code not in ("changed", "interrupted"):
            self._on_diagnostic(diagnostic)

    def _poll_changes(self) -> set[str]:
        """Return the paths that changed since the last call. This takes no file lock."""
        project = self._project
        paths = project.file_state.pop_changed_paths()
        if (
            project.session.is_graph_stale
            or project.file_state.has_changed_glob()
            or os.environ != self._environment
        ):
            self._environment = dict(os.environ)
            paths.add(str(self.file))
        project.changed_paths |= paths
        return paths

    def _were_written_by_another_build(self, paths: set[str]) -> bool:
        """Two watchers with the same outputs would otherwise rebuild them alternately, forever."""
        if all(self._project.is_output(path) and os.path.exists(path) for path in paths):
            with suppress(Error), self._hold_lock():  # the other build saves its database last
                return not self._project.database.is_current()
        return False

    def _build_with_retries(self, names: tuple[str, ...]) -> BuildResult:
        steps: list[StepResult] = []
        for attempt_index in range(_MAX_BUILD_ATTEMPTS):
            if attempt_index:
                self._poll_changes()
            if self._project.changed_paths:
                self._project.requests.clear()
            result = self._build_once(names)
            steps += result.steps
            races = [
                diagnostic for diagnostic in result.diagnostics if diagnostic.code == "changed"
            ]
            if not races:
                break
        if self._on_diagnostic:
            for diagnostic in races:
                self._on_diagnostic(diagnostic)
        self._project.requests.update([names, *[(name,) for name in result.artifacts]])
        return result._replace(steps=steps)

    def _build_once(self, names: tuple[str, ...]) -> BuildResult:
        artifacts: dict[str, list[Node]] = {}
        self._project.session.start_build()
        try:
            self._find_library_file()
            self._choose_state_directory()
            with self._hold_lock():
                POOL.start_workers()
                if self._project.is_reusable():
                    self._project.apply_changes()
                else:
                    self._reset_project()
                project = self._project
                with project.database.activate():
                    library = project.library or self._create_library_graph()
                    artifacts = self._select_artifacts(library, names)
                    project.build_nodes([node for nodes in artifacts.values() for node in nodes])
                    library.output_records.update_after_build()
                project.session.finish_build()
            POOL.recycle_idle_worker()
        except Error as error:
            report_error(self._project.session, error)
        session = self._project.session
        paths = {
            name: [Path(node.get_abspath()) for node in nodes] for name, nodes in artifacts.items()
        }
        return BuildResult({} if session.diagnostics else paths, session.steps, session.diagnostics)

    def _find_library_file(self) -> None:
        if self._project.library and self.file.is_file():
            return
        self._reset_project()
        self._project.session.record_dependency(self.file.parent)  # so that polling sees a new file
        if self._has_default_file:
            self.file = find_library_file(self.file.parent)
        if not self.file.is_file():
            message = "the library file does not exist"
            raise Error("file", message, file=str(self.file), help="`irtools init` creates one")

    def _choose_state_directory(self) -> None:
        """The lock and the records of a read-only source tree go in its output directory."""
        directory = self.file.parent
        if not os.access(directory, os.W_OK):
            self._project.session.record_dependency(self.file)
            directory = resolve_path(directory, check_library(Document.read(self.file)).out)
        if str(directory) != self._state_directory:
            self._state_directory = str(directory)
            self._reset_project()

    @contextmanager
    def _hold_lock(self) -> Iterator[None]:
        session = self._project.session
        try:
            with convert_os_errors(session.state_directory):
                session.acquire_lock()
                yield
        finally:
            session.release_lock()

    def _create_library_graph(self) -> LibraryGraph:
        env = self._project.create_environment()
        if self._cache:
            directory = resolve_cache(self._cache.directory, self._working_directory)
            env["IRTOOLS_CACHE"] = self._cache._replace(directory=directory)
        with pause_garbage_collection():
            library = LibraryGraph(env, LibraryInputs(env, env.fs.File(str(self.file)), {}))
            if self._preview:
                library.artifacts[PREVIEW_TARGET] = [add_preview(library, self._preview)]
        self._project.set_library(library)
        return library

    def _select_artifacts(
        self, library: LibraryGraph, names: tuple[str, ...]
    ) -> dict[str, list[Node]]:
        artifacts = library.artifacts
        for name in names:
            if name not in artifacts:
                help_text = (
                    suggest_close_match(name, artifacts)
                    or f"its targets are {', '.join(artifacts)}"
                )
                message = f"the library has no target `{name}`"
                raise Error("target", message, file=str(self.file), help=help_text)
        return {name: artifacts[name] for name in names or artifacts}
