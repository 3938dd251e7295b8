"""Keeps SCons's signature database of one project in memory between builds.

SCons holds the database in module globals, and expects one project and one build in a process.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import SCons.Action
import SCons.dblite
import SCons.Node
import SCons.SConsign

from irtools.scons.engine.scons_types import DirectoryNode, SignatureStore
from irtools.scons.workspace.file_state import FileStamp, get_file_stamp

SCONS_GLOBALS_LOCK = threading.RLock()


class SignatureDatabase:
    def __init__(self, top: DirectoryNode, directory: str) -> None:
        self._top = top
        self._base_path = os.path.join(directory, SCons.SConsign.current_sconsign_filename())
        self._database: SignatureStore = None
        self._directory_records: list[SignatureStore] = []
        self._stamp: FileStamp = None

    def is_current(self) -> bool:
        """Return False if another build has written the database."""
        return self._stamp == get_file_stamp(self._base_path + ".dblite")

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Install the database in SCons's globals, and save it afterwards."""
        with ExitStack() as stack:
            for module, name, value in (
                (SCons.SConsign, "DB_Name", self._base_path),
                (SCons.SConsign, "sig_files", self._directory_records),
                (SCons.SConsign, "DB_sync_list", []),
                (SCons.Node, "interactive", True),
                (SCons.Action, "print_actions", False),
            ):
                stack.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, value)
            if self._database is None:
                self._database = self._open_database()
            SCons.SConsign.DataBase[self._top] = self._database
            stack.callback(SCons.SConsign.DataBase.pop, self._top)
            stack.callback(self._save_database)
            yield

    def _open_database(self) -> SignatureStore:
        """Start a new database in place of a damaged one, which costs only a rebuild."""
        with suppress(Exception):  # unpickling can raise any type
            database = SCons.dblite.open(self._base_path, "c")
            if isinstance(database._dict, dict):
                return database
        return SCons.dblite.open(self._base_path, "n")

    def _save_database(self) -> None:
        if any(records.dirty for records in self._directory_records):
            SCons.SConsign.DB_sync_list = [self._database]
            try:
                SCons.SConsign.write()
            finally:
                self._database._needs_sync = False  # or its finaliser would retry a failed write
            for records in self._directory_records:
                records.dirty = False
        self._stamp = get_file_stamp(self._base_path + ".dblite")
