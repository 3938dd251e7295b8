"""The paths that a translation unit's file lookups could have accessed, and their state on disk.

This module does not model which candidate clang selects. The state covers every candidate, so it
changes whenever clang's selection could.
"""

import os
import stat
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from irtools.scons.engine.digests import DigestCache
from irtools.scons.engine.scons_types import FileSystem, Node
from irtools.support.hashing import hash_strings
from irtools.toolchain.clang import join_path

# With more directories than this, a resident build polls each directory, not each candidate in it.
_MAX_DIRECTORIES_POLLED_BY_NAME = 16


class Lookups(Struct, frozen=True, array_like=True):
    """Paths are absolute. Sources with the same includes share one instance."""

    directories: tuple[str, ...] = ()  # the search path
    names: tuple[str, ...] = ()  # looked up in each of `directories`
    local_paths: tuple[str, ...] = ()  # looked up in the directory of an including file
    user_files: tuple[str, ...] = ()  # read by clang
    system_files: tuple[str, ...] = ()

    def compute_key(self) -> str:
        groups = self.directories, self.names, self.local_paths, self.user_files, self.system_files
        return hash_strings(map(hash_strings, groups))


class LookupState(NamedTuple):
    digest: str
    generated_nodes: list[Node]  # the candidates that SCons builds


def _fold_name(name: str) -> str:
    """Fold case and Unicode normalisation, which a file system may ignore in `name`."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFD", name).casefold()


class GeneratedFiles:
    """Finds the nodes that have a builder, without creating any node."""

    def __init__(self, fs: FileSystem) -> None:
        self._nodes: dict[str, Node] = fs.get_root("")._lookupDict
        self._directory_aliases: dict[str, set[str]] = {}
        self._generated_nodes: dict[str, list[Node]] = {os.sep: []}

    def _get_aliases(self, directory: str) -> set[str]:
        if directory not in self._directory_aliases:
            self._directory_aliases[directory] = {
                os.path.normpath(directory),
                os.path.realpath(directory),
            }
        return self._directory_aliases[directory]

    def _find_in_ancestors(self, path: str) -> list[Node]:
        if path not in self._generated_nodes:
            node = self._nodes.get(path)
            nodes = self._find_in_ancestors(os.path.dirname(path))
            if node is not None and node.has_explicit_builder():
                nodes = [node, *nodes]
            self._generated_nodes[path] = nodes
        return self._generated_nodes[path]

    def list_names(self, directory: str) -> list[str]:
        nodes = map(self._nodes.get, self._get_aliases(directory))
        return [name for node in nodes for name in getattr(node, "entries", ())]

    def find_nodes(self, path: str) -> list[Node]:
        """Return the generated nodes at `path`, its symlink target, or an ancestor directory."""
        directory, name = os.path.split(path)
        paths = [os.path.join(alias, name) for alias in sorted(self._get_aliases(directory))]
        if os.path.islink(path):
            paths.append(os.path.realpath(path))
        return [node for alias in paths for node in self._find_in_ancestors(alias)]


class _SearchPath:
    """Indexes the directories by their entries, so that a lookup does not visit each of them."""

    def __init__(self, listings: dict[str, set[str] | None]) -> None:
        self._directories = list(listings)
        self._unindexed_directories = [
            directory for directory, names in listings.items() if names is None
        ]
        self._index: dict[str, list[str]] = {}
        for directory, names in listings.items():
            if names is not None:
                for name in names:
                    self._index.setdefault(name, []).append(directory)
        self.candidates: dict[str, list[str]] = {}

    def get_directories(self, name: str) -> list[str]:
        first_component = name.partition(os.sep)[0]
        if first_component in ("", os.curdir, os.pardir):
            return self._directories
        return self._index.get(_fold_name(first_component), []) + self._unindexed_directories


class FileSystemView:
    """Observes each path once. `record_dependency` is called before a path is observed."""

    def __init__(
        self,
        digests: DigestCache,
        top_directory: str,
        record_dependency: Callable[[str], None] | None = None,
        generated_files: GeneratedFiles | None = None,
    ) -> None:
        self._digest_cache = digests
        self._top_prefix = os.path.join(top_directory, "")
        self._record_dependency = record_dependency
        self._generated_files = generated_files
        self.tracked_paths: set[str] = set()
        self._include_directories: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        self.reset()

    def add_include_directories(self, root: str, directories: tuple[str, ...]) -> None:
        """Declare directories that users edit, which may be outside the top directory."""
        if (root, directories) not in self._include_directories:
            self._include_directories[root, directories] = [join_path(root, d) for d in directories]

    def reset(self) -> None:
        self._statuses: dict[str, os.stat_result | None] = {}
        self._digests: dict[str, str] = {}
        self._listings: dict[str, set[str] | None] = {}
        self._search_paths: dict[tuple[str, ...], _SearchPath] = {}
        self._states: dict[str, LookupState] = {}

    def count_observations(self) -> int:
        return len(self._statuses) + len(self._digests) + len(self._listings)

    def track_path(self, path: str) -> None:
        if self._record_dependency and path not in self.tracked_paths:
            self.tracked_paths.add(path)
            self._record_dependency(path)

    def get_status(self, path: str) -> os.stat_result | None:
        """Return the status of `path`, or None if it is missing or a directory."""
        if path not in self._statuses:
            self.track_path(path)
            try:
                status = os.stat(path)
                self._statuses[path] = None if stat.S_ISDIR(status.st_mode) else status
            except OSError, ValueError:
                self._statuses[path] = None
        return self._statuses[path]

    def get_digest(self, path: str) -> str:
        if path not in self._digests:
            status = self.get_status(path)
            self._digests[path] = self._digest_cache.get_digest(path, status) if status else ""
        return self._digests[path]

    def _list_directory(self, directory: str) -> set[str] | None:
        """Return the folded entry names of `directory`, or None if it cannot be listed."""
        if directory not in self._listings:
            names = self._generated_files.list_names(directory) if self._generated_files else []
            try:
                names += os.listdir(directory)
            except FileNotFoundError, NotADirectoryError:
                pass
            except OSError:
                self._listings[directory] = None
            self._listings.setdefault(directory, set(map(_fold_name, names)))
        return self._listings[directory]

    def _select_polled_by_name(self, directories: tuple[str, ...]) -> set[str]:
        """Return the `directories` in which each candidate path is polled individually.

        Polling a directory itself is cheaper, but reports every swap file or output as a change.
        """
        if not self._record_dependency:
            return set()
        selected_directories = {d for d in directories if d.startswith(self._top_prefix)}
        selected_directories.update(*self._include_directories.values())
        if len(selected_directories) > _MAX_DIRECTORIES_POLLED_BY_NAME:
            selected_directories.clear()
        return selected_directories.union(filter(self._contains_top_directory, directories))

    def _get_search_path(self, directories: tuple[str, ...]) -> _SearchPath:
        if directories not in self._search_paths:
            # Only the listing of a polled directory stays valid in a resident build.
            listings: dict[str, set[str] | None] = dict.fromkeys(directories)
            for directory in listings.keys() - self._select_polled_by_name(directories):
                self.track_path(directory)
                listings[directory] = self._list_directory(directory)
            self._search_paths[directories] = _SearchPath(listings)
        return self._search_paths[directories]

    def _contains_top_directory(self, directory: str) -> bool:
        return self._top_prefix.startswith(os.path.join(os.path.normpath(directory), ""))

    def find_candidates(self, directories: tuple[str, ...], names: Iterable[str]) -> list[str]:
        """Return the paths of `names` in `directories`, except those that listings rule out."""
        search_path = self._get_search_path(directories)
        paths = []
        for name in names:
            if name not in search_path.candidates:
                matches = sorted(search_path.get_directories(name))
                search_path.candidates[name] = [join_path(directory, name) for directory in matches]
            paths += search_path.candidates[name]
        return paths

    def get_state(self, key: str, lookups: Lookups) -> LookupState:
        """Hash which candidates exist, which share an inode, and the files that clang read."""
        if key not in self._states:
            files = lookups.user_files + lookups.system_files
            candidates = self.find_candidates(lookups.directories, lookups.names)
            paths = [*files, *lookups.local_paths, *candidates]
            digest_inputs = list(map(self.get_digest, files))
            first_paths: dict[tuple[int, int], str] = {}  # `#pragma once` compares inodes
            for path in paths:
                if status := self.get_status(path):
                    digest_inputs += (
                        path,
                        first_paths.setdefault((status.st_dev, status.st_ino), path),
                    )
            nodes = []
            if self._generated_files:
                for path in dict.fromkeys([*lookups.directories, *paths]):
                    nodes += self._generated_files.find_nodes(path)
            self._states[key] = LookupState(hash_strings(digest_inputs), list(dict.fromkeys(nodes)))
        return self._states[key]

    def track_directories(self, directories: Iterable[str]) -> None:
        """Poll `directories` for any new entry, unless the build itself writes there."""
        for directory in directories:
            if not self._contains_top_directory(directory):
                self.track_path(directory)
