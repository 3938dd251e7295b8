"""Runs the preprocessor on a translation unit, and collects every lookup it could have made."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from irtools.diagnostics import Error
from irtools.scons.engine.headers.lookups import FileSystemView, Lookups
from irtools.toolchain import includes
from irtools.toolchain.clang import TranslationUnit, join_path
from irtools.toolchain.includes import FileScan, Inclusion, Probe
from irtools.toolchain.opencl_macros import BUILTIN_HEADERS

_MAKE_PREREQUISITE = re.compile(r"(?:\\[ #]|[^\s\\]|\\(?!\n))+")


class IncludeScan(NamedTuple):
    lookups: Lookups
    text: bytes | None  # None if the preprocessor failed
    target_macros: list[str]  # those that occur in the unit's files
    is_complete: bool  # whether `lookups` covers everything that determined `text`


def _read_file(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            return Path(path).read_bytes()
    return b""


class IncludeScanner:
    def __init__(
        self, unit: TranslationUnit, view: FileSystemView, system_scans: dict[str, FileScan]
    ) -> None:
        """`system_scans` memoises `includes.scan_file` by the digest of a system header."""
        self._unit = unit
        self._view = view
        self._system_scans = system_scans
        self._root = unit.compiler.root
        self._source_path = join_path(self._root, unit.path)
        self._directories: tuple[str, ...] = ()
        self._header_names: dict[str, None] = {}
        self._local_paths: dict[str, None] = {}
        self._files: dict[str, bool] = {}  # whether each is a system header
        self._macro_definitions: bytes | None = None
        self._is_complete = True

    def scan(self, has_opaque_lookups: bool) -> IncludeScan:
        try:
            result = self._unit.run_preprocessor("-dI", "-v")
        except Error:  # the compile step reports it
            return IncludeScan(Lookups(), None, [], False)
        search_directories = includes.parse_search_directories(os.fsdecode(result.stderr))
        self._is_complete = search_directories is not None and not has_opaque_lookups
        directories = [*self._unit.compiler.include_directories, *(search_directories or ())]
        self._directories = tuple(
            dict.fromkeys(join_path(self._root, directory) for directory in directories)
        )
        for inclusion in includes.parse_inclusions(result.stdout, self._unit.path):
            self._add_inclusion(inclusion)
        target_macros = self._scan_files()
        lookups = Lookups(
            self._directories,
            tuple(self._header_names),
            tuple(self._local_paths),
            tuple(path for path, is_system in self._files.items() if not is_system),
            tuple(path for path, is_system in self._files.items() if is_system),
        )
        text = None if result.returncode else includes.strip_inclusions(result.stdout)
        return IncludeScan(lookups, text, target_macros, self._is_complete)

    def _add_lookup(self, name: str, local_directories: list[str]) -> list[str]:
        """Record a lookup of `name`, and return its candidate paths."""
        local_paths = [join_path(directory, name) for directory in local_directories]
        self._header_names[name] = None
        self._local_paths.update(dict.fromkeys(local_paths))
        return local_paths + self._view.find_candidates(self._directories, [name])

    def _add_inclusion(self, inclusion: Inclusion) -> None:
        name, includer, entered_path, is_system = inclusion
        local_directories = []
        if includer:
            local_directories.append(os.path.join(self._root, os.path.dirname(includer)))
        candidates = self._add_lookup(name, local_directories)
        if entered_path:
            path = join_path(self._root, entered_path)
            self._files.setdefault(path, is_system)
            if path not in candidates and _resolve_directory(path) not in map(
                _resolve_directory, candidates
            ):
                self._is_complete = False  # such as a header map, a framework or a VFS overlay

    def _scan_files(self) -> list[str]:
        """Add the probes of each file that was read. Return the target macros in those files."""
        defines = [
            f"#define {define.replace('=', ' ', 1)}\n" for define in self._unit.compiler.defines
        ]
        command_line = os.fsencode("".join(defines))
        scans = [(self._root, includes.scan_file(command_line, is_system=False))]
        for path, is_system in {**self._files, self._source_path: False}.items():
            if os.path.basename(path) not in BUILTIN_HEADERS or not is_system:
                scans.append((os.path.dirname(path), self._scan_file(path, is_system)))
        all_directories = list(dict.fromkeys(directory for directory, _ in scans))
        for directory, scan in scans:
            self._is_complete &= not scan.has_unknown_probe
            for probe in scan.probes:
                self._add_probe(probe, all_directories if probe.is_in_define else [directory])
        if not self._is_complete:
            self._add_heuristic_lookups(command_line)
        return sorted({macro for _, scan in scans for macro in scan.target_macros})

    def _scan_file(self, path: str, is_system: bool) -> FileScan:
        if not is_system:
            return includes.scan_file(_read_file(path), is_system=False)
        if (digest := self._view.get_digest(path)) not in self._system_scans:
            self._system_scans[digest] = includes.scan_file(_read_file(path), is_system=True)
        return self._system_scans[digest]

    def _add_probe(self, probe: Probe, local_directories: list[str]) -> None:
        names: list[str] | None = [probe.name]
        if probe.is_macro:
            if self._macro_definitions is None:
                self._macro_definitions = self._unit.run_preprocessor("-dD").stdout
            names = includes.resolve_macro_operand(self._macro_definitions, probe.name)
        if names is None:
            self._is_complete = False
            return
        for name in names:
            if probe.is_embed:  # `#embed` also searches the working directory
                for path in self._add_lookup(name, [*local_directories, self._root]):
                    if self._view.get_status(path):
                        self._files.setdefault(path, False)
            else:
                self._add_lookup(name, local_directories)

    def _add_heuristic_lookups(self, command_line: bytes) -> None:
        """Add heuristic lookups, whose changes trigger a resident build after an incomplete scan.

        Every build repeats an incomplete scan.
        """
        user_headers = [path for path, is_system in self._files.items() if not is_system]
        user_files = [self._source_path, *user_headers]
        local_directories = list(dict.fromkeys(map(os.path.dirname, user_files)))
        self._view.track_directories([*local_directories, *self._directories])
        for path in user_files:
            for name in includes.find_file_names(_read_file(path)):
                self._add_lookup(name, [os.path.dirname(path), os.path.dirname(self._source_path)])
        for name in includes.find_file_names(command_line):
            self._add_lookup(name, local_directories)
        make_rule = os.fsdecode(self._unit.run_preprocessor("-M", "-MG", "-MT", "x").stdout)
        for prerequisite in _MAKE_PREREQUISITE.findall(make_rule)[2:]:
            path = join_path(
                self._root, re.sub(r"\\([ #])", r"\1", prerequisite).replace("$$", "$")
            )
            self._files.setdefault(path, True)


def _resolve_directory(path: str) -> tuple[str, str]:
    """Resolve the directory of `path`, since clang prints the first path that reached a file."""
    directory, name = os.path.split(path)
    return os.path.realpath(directory), name
