"""Caches the preprocessor's results for each source, so that a null build starts no compiler.

A record is reused only while every path that its lookups could have accessed is unchanged. In any
other case clang preprocesses the source again, and a step reruns only if the text differs.
"""

import os
from typing import NamedTuple

import SCons.Node
from msgspec import Struct

from irtools.scons.engine.digests import DigestCache, get_stamp
from irtools.scons.engine.headers.compilers import CompilerIdentity
from irtools.scons.engine.headers.lookups import FileSystemView, GeneratedFiles, Lookups
from irtools.scons.engine.record_file import RecordFile, trim_table
from irtools.scons.engine.scons_types import FileSystem, Node
from irtools.scons.engine.session import Session
from irtools.support.hashing import hash_strings
from irtools.toolchain.clang import TranslationUnit, join_path
lazy from irtools.scons.engine.headers.include_scan import IncludeScanner
lazy from irtools.toolchain import includes

_MAX_SCAN_ATTEMPTS = 4
_MAX_RETAINED_TEXTS = 64  # a step that is up to date never consumes its text


class SourceRecord(Struct, array_like=True):
    source_digest: str
    lookups_key: str
    state_digest: str
    text_digest: str  # empty if the preprocessor failed
    target_macros: list[str]


class HeaderRecords(Struct):
    sources: dict[str, SourceRecord] = {}
    lookups: dict[str, Lookups] = {}
    sources_with_generated_headers: set[str] = set()


class Dependencies(NamedTuple):
    record: SourceRecord
    lookups: Lookups
    generated_nodes: list[Node]
    is_complete: bool = True


def get_stamps(paths: tuple[str, ...]) -> list[str]:
    stamps = []
    for path in paths:
        try:
            stamps.append(get_stamp(os.stat(path)))
        except OSError:
            stamps.append("")
    return stamps


class HeaderDependencyCache:
    def __init__(self, fs: FileSystem) -> None:
        self._fs = fs
        self.session = Session.from_file_system(fs)
        self.digests = DigestCache.from_file_system(fs)
        self._record_file = RecordFile(self.session, ".irtools.headers", HeaderRecords)
        self._records = self._record_file.record
        self._used_keys: set[str] = set()
        self._system_scans: dict[str, includes.FileScan] = {}
        self._pending_nodes: set[Node] = set()
        self.preprocessed_texts: dict[
            str, bytes
        ] = {}  # by digest, between a scan and its compile step
        # Headers read during graph construction must not be recorded as configuration files.
        self.untracked_view = self.create_view()
        self.reset_view()

    @classmethod
    def from_file_system(cls, fs: FileSystem) -> HeaderDependencyCache:
        return Session.from_file_system(fs).get_shared(cls, lambda: cls(fs))

    def create_view(self) -> FileSystemView:
        return FileSystemView(self.digests, self.session.top_directory)

    def reset_view(self) -> None:
        """Discard all cached file system state."""
        session = self.session
        self._has_incomplete_scan = False
        if session.tracker:  # a resident graph has only irtools's builders
            self._view = FileSystemView(
                self.digests, session.top_directory, session.record_dependency
            )
        else:
            self._view = FileSystemView(
                self.digests, session.top_directory, None, GeneratedFiles(self._fs)
            )

    def depends_on(self, paths: set[str]) -> bool:
        """Return whether a change of `paths` requires the sources to be scanned again."""
        if self._has_incomplete_scan:
            return bool(paths)
        return not paths.isdisjoint(self._view.tracked_paths)

    def _save_records(self) -> None:
        records = self._records
        trim_table(records.sources, self._used_keys)
        keys = {record.lookups_key for record in records.sources.values()}
        records.lookups = {key: value for key, value in records.lookups.items() if key in keys}
        self._record_file.save()

    def _schedule_save(self) -> None:
        self.session.finalisers[HeaderDependencyCache] = self._save_records

    def has_generated_headers(self, source_path: str) -> bool:
        return source_path in self._records.sources_with_generated_headers

    def discard_record(self, unit: TranslationUnit, identity: CompilerIdentity) -> None:
        self._records.sources.pop(_compute_key(unit, identity), None)
        self._schedule_save()

    def get_dependencies(self, unit: TranslationUnit, identity: CompilerIdentity) -> Dependencies:
        """Resolve `unit` for SCons's scanner, which calls again after building a generated node."""
        finished_nodes = {
            node for node in self._pending_nodes if node.get_state() >= SCons.Node.up_to_date
        }
        self._pending_nodes -= finished_nodes
        if any(node.get_state() != SCons.Node.up_to_date for node in finished_nodes):
            self.reset_view()
        self._view.add_include_directories(unit.compiler.root, unit.compiler.include_directories)
        dependencies = self.resolve_dependencies(unit, identity, self._view)
        self._has_incomplete_scan |= not dependencies.is_complete
        nodes = dependencies.generated_nodes
        self._pending_nodes.update(
            node for node in nodes if node.get_state() < SCons.Node.up_to_date
        )
        path = join_path(unit.compiler.root, unit.path)
        if bool(nodes) != self.has_generated_headers(path):
            self._records.sources_with_generated_headers ^= {path}
            self._schedule_save()
        return dependencies

    def resolve_dependencies(
        self, unit: TranslationUnit, identity: CompilerIdentity, view: FileSystemView
    ) -> Dependencies:
        key = _compute_key(unit, identity)
        path = join_path(unit.compiler.root, unit.path)
        self._used_keys.add(key)
        record = self._records.sources.get(key)
        if record:
            lookups = self._records.lookups[record.lookups_key]
            state = view.get_state(record.lookups_key, lookups)
            current_digests = self.digests.get_digest(path), state.digest
            if current_digests == (record.source_digest, record.state_digest):
                return Dependencies(record, lookups, state.generated_nodes)
            self.discard_record(unit, identity)
        for _ in range(_MAX_SCAN_ATTEMPTS):
            observation_count = view.count_observations()
            stamps = get_stamps((path,))
            dependencies = self._scan_unit(unit, identity, view)
            # Each path must have the same state before and after clang runs. Otherwise a
            # concurrent write would associate its current state with stale text.
            if view.count_observations() != observation_count:
                continue
            if stamps != get_stamps((path,)) or not self.is_current(path, dependencies):
                view.reset()
                continue
            record = dependencies.record
            if record.text_digest and dependencies.is_complete:
                self._records.sources[key] = record
                self._records.lookups[record.lookups_key] = dependencies.lookups
                self._schedule_save()
            break
        return dependencies

    def _scan_unit(
        self, unit: TranslationUnit, identity: CompilerIdentity, view: FileSystemView
    ) -> Dependencies:
        source_digest = self.digests.get_digest(join_path(unit.compiler.root, unit.path))
        scan = IncludeScanner(unit, view, self._system_scans).scan(identity.has_opaque_lookups)
        text_digest = ""
        if scan.text is not None:
            text_digest = includes.hash_preprocessed_text(scan.text)
            self.preprocessed_texts[text_digest] = scan.text
            for digest in list(self.preprocessed_texts)[:-_MAX_RETAINED_TEXTS]:
                self.preprocessed_texts.pop(digest, None)
        key = scan.lookups.compute_key()
        state = view.get_state(key, scan.lookups)
        record = SourceRecord(source_digest, key, state.digest, text_digest, scan.target_macros)
        return Dependencies(record, scan.lookups, state.generated_nodes, scan.is_complete)

    def is_current(self, source_path: str, dependencies: Dependencies) -> bool:
        """Return whether `dependencies` matches the current state of the file system."""
        record = dependencies.record
        state = self.create_view().get_state(record.lookups_key, dependencies.lookups)
        current_digests = self.digests.get_digest(source_path), state.digest
        return current_digests == (record.source_digest, record.state_digest)


def _compute_key(unit: TranslationUnit, identity: CompilerIdentity) -> str:
    return hash_strings([identity.preprocessor_digest, repr(unit)])
