"""Records the files that a library's builds wrote, and removes those that it no longer has.

The records are in `<out>/steps/<name>/`. Artifacts and intermediate files have one each, because
only the short one changes with every edit.
"""

import glob
import os
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct
from SCons.Util import hash_file_signature

from irtools.scons.engine.keep_going import FINISHED_STATES
from irtools.scons.engine.scons_types import DirectoryNode, Node
from irtools.scons.engine.session import Session
from irtools.support.files import write_files_atomically

_ARTIFACT_RECORD, _INTERMEDIATE_RECORD = "outputs.json", "intermediates.json"


class Owner(Struct, frozen=True, array_like=True):
    """Identifies a library among those that share an output directory."""

    path: str  # of the library file, or of the SConscript's directory; relative to `out`
    name: str  # empty if the file alone defines the library, so that a rename keeps its outputs


class _Entry(Struct, frozen=True, array_like=True):
    owner: Owner
    target: str = ""  # of an artifact
    signature: str = ""  # of an artifact's content, so that a user's replacement is kept
    is_preview: bool = False


class _Record(Struct):
    files: dict[str, _Entry]  # by path relative to `out`


def _read_record(path: str) -> dict[str, _Entry]:
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=_Record).files
    except OSError, ValueError:
        return {}


def _get_file_identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _encode_path(path: str) -> str:
    """JSON cannot hold a file name that is not UTF-8."""
    return path if path.isascii() else os.fsencode(path).decode("latin-1")


class OutputRecords:
    def __init__(self, output_directory: DirectoryNode, name: str, owner: Owner) -> None:
        self._fs = output_directory.fs
        self._root: str = output_directory.get_abspath()
        self._prefix_length = len(os.path.join(self._root, ""))
        self._directory = os.path.join(self._root, "steps", name)
        self._owner = Owner(_encode_path(owner.path), owner.name)
        self._artifacts: dict[str, list[Node]] = {}
        self._unrecorded: dict[Node, _Entry] = {}
        self._current_keys: set[str] = set()
        self._swept_targets: set[str] = set()

    def add_outputs(self, artifacts: dict[str, list[Node]], nodes: Iterable[Node]) -> None:
        """Declare the artifacts by target. `nodes` are the outputs of all the library's steps."""
        self._artifacts = dict(artifacts)  # without a preview that is added later
        self._add_intermediates(nodes, _Entry(self._owner))
        for target_nodes in artifacts.values():
            for node in target_nodes:
                self._unrecorded.pop(node, None)

    def add_preview_outputs(self, nodes: Iterable[Node]) -> None:
        """A build without a preview does not know these, so only cleaning removes them."""
        self._add_intermediates(nodes, _Entry(self._owner, is_preview=True))

    def _add_intermediates(self, nodes: Iterable[Node], entry: _Entry) -> None:
        for node in nodes:
            self._unrecorded[node] = entry
            self._current_keys.add(self._get_key(node))

    def _get_key(self, node: Node) -> str:
        return _encode_path(node.get_abspath()[self._prefix_length :])

    def _get_path(self, key: str) -> str:
        return os.path.normpath(os.path.join(self._root, os.fsdecode(key.encode("latin-1"))))

    def update_after_build(self) -> None:
        """Record the files that are up to date, and remove those that they supersede."""
        artifacts = {
            self._get_key(node): _Entry(self._owner, target, node.get_csig())
            for target, nodes in self._artifacts.items()
            for node in nodes
            if node.get_state() in FINISHED_STATES
        }
        finished = [node for node in self._unrecorded if node.get_state() in FINISHED_STATES]
        intermediates = {self._get_key(node): self._unrecorded.pop(node) for node in finished}
        for name, entries in ((_ARTIFACT_RECORD, artifacts), (_INTERMEDIATE_RECORD, intermediates)):
            if entries:
                path = os.path.join(self._directory, name)
                self._write_record(path, _read_record(path) | entries)
        # After a failure, an obsolete artifact is still its target's last good one.
        built_targets = self._find_finished_targets()
        if not built_targets <= self._swept_targets:
            self._swept_targets |= built_targets
            self._remove_obsolete_files(built_targets, is_cleaning=False)

    def update_after_clean(self) -> None:
        """`scons -c` itself removes only the files that are in the graph now."""
        if cleaned_targets := self._find_finished_targets():
            self._remove_obsolete_files(cleaned_targets, is_cleaning=True)

    def _find_finished_targets(self) -> set[str]:
        return {
            target
            for target, nodes in self._artifacts.items()
            if all(node.get_state() in FINISHED_STATES for node in nodes)
        }

    def _is_own_entry(self, entry: _Entry, record_path: str) -> bool:
        """A library also inherits the outputs of its name whose library file no longer exists."""
        return entry.owner == self._owner or (
            os.path.dirname(record_path) == self._directory
            and not os.path.exists(self._get_path(entry.owner.path))
        )

    def _remove_obsolete_files(self, finished_targets: set[str], *, is_cleaning: bool) -> None:
        kept_targets = self._artifacts.keys() - finished_targets
        files_in_use = None
        steps_pattern = os.path.join(glob.escape(self._root), "steps", "*")
        for name in (_ARTIFACT_RECORD, _INTERMEDIATE_RECORD):
            for record_path in glob.glob(os.path.join(steps_pattern, name)):
                entries = _read_record(record_path)
                obsolete_keys = [
                    key
                    for key, entry in entries.items()
                    if (is_cleaning or not (key in self._current_keys or entry.is_preview))
                    and entry.target not in kept_targets
                    and self._is_own_entry(entry, record_path)
                ]
                if not obsolete_keys:
                    continue
                if files_in_use is None:
                    files_in_use = self._find_files_in_use()
                for key in obsolete_keys:
                    path = self._get_path(key)
                    if _get_file_identity(path) not in files_in_use:
                        self._remove_file(path, entries.pop(key).signature)
                self._write_record(record_path, entries)

    def _find_files_in_use(self) -> set[tuple[int, int]]:
        """By inode, because a symbolic link or letter case can give one file several paths."""
        nodes: set[Node] = set()
        for output in Session.from_file_system(self._fs).step_nodes:
            nodes.update(output.get_executor().get_all_targets(), output.sources)
        paths = [node.get_abspath() for node in nodes if hasattr(node, "dir")]
        return set(filter(None, map(_get_file_identity, paths)))

    def _remove_file(self, path: str, signature: str) -> None:
        directory, name = os.path.split(path)
        if not os.path.isfile(path) or os.path.commonpath([self._root, path]) != self._root:
            return
        node = self._fs.Dir(directory).entries.get(name)
        if node is not None and node.has_builder():
            return
        if not signature or hash_file_signature(path) == signature:
            self._unlink(path)

    def _unlink(self, path: str) -> None:
        """Remove a file, and the directories under `out` that this leaves empty."""
        os.unlink(path)
        with suppress(OSError):
            while (path := os.path.dirname(path)) != self._root:
                os.rmdir(path)

    def _write_record(self, path: str, entries: dict[str, _Entry]) -> None:
        if entries:
            write_files_atomically({path: msgspec.json.encode(_Record(entries), order="sorted")})
        else:
            self._unlink(path)
