"""Finds the files whose contents determine an external tool's behaviour."""

import os
import re
from collections.abc import Callable
from pathlib import Path
lazy import shutil
lazy import tempfile

from irtools.toolchain import process

# Libraries that implement a tool. The C runtime is excluded, so that machines share a cache.
_TOOL_LIBRARY = re.compile(r"clang|llvm|spirv|nvvm|nvptx|nvjit", re.IGNORECASE)
_LOADER_EVENT = re.compile(r"(trying file=|calling init: |transferring control: )(.+)")
_SCRIPT_COMMENT = re.compile(r"(?m)(?:^|\s)#(?!!).*")
_SCRIPT_TOKEN = re.compile(r"(@|(?<!\S)\.\s+|\bsource\s+|\bcat\s+|<\s*)?([\w./+-]+)")
_SCRIPT_DIRECTORY = re.compile(r"\$\(dirname [^)]*\)/|\$\{0%/\*\}/|\$\{?\w+\}?/")


def find_program(name: str, record_dependency: Callable[[str], None]) -> str | None:
    """Search like `shutil.which`, passing each candidate path tried to `record_dependency`."""
    directories = [""] if os.path.dirname(name) else os.get_exec_path()
    for directory in directories:
        candidate = os.path.join(os.getcwd(), directory, name)
        record_dependency(candidate)
        if os.access(candidate, os.X_OK) and os.path.isfile(candidate):
            return candidate
    # On Windows, the file name also has a suffix from PATHEXT.
    return shutil.which(name) if os.name == "nt" else None


def find_tool_files(path: str) -> list[str]:
    """Return `path`, the programs it runs, their libraries, and paths that could shadow them."""
    paths = [path]
    _add_loaded_files(path, paths)
    scanned_paths: set[str] = set()
    for candidate in paths:  # a worklist: the loop appends to it
        if (real_path := os.path.realpath(candidate)) not in scanned_paths:
            scanned_paths.add(real_path)
            _add_script_files(candidate, paths)
    return list(dict.fromkeys(paths))


def _add_loaded_files(path: str, paths: list[str]) -> None:
    """Run `path --version`, and add what glibc's dynamic loader logs for it and its children."""
    with tempfile.TemporaryDirectory() as directory:
        debug_variables = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": os.path.join(directory, "log")}
        process.run_program([path, "--version"], environment=os.environ | debug_variables)
        log = os.fsdecode(b"\n".join(file.read_bytes() for file in Path(directory).iterdir()))
    preloaded_libraries = re.split("[: ]", os.environ.get("LD_PRELOAD", ""))
    for event, name in sorted(set(_LOADER_EVENT.findall(log))):
        if event.startswith("transferring"):
            find_program(name, paths.append)
        elif _TOOL_LIBRARY.search(os.path.basename(name)) or name in preloaded_libraries:
            paths.append(os.path.join(os.getcwd(), name))


def _add_script_files(path: str, paths: list[str]) -> None:
    """Add the executables that a script names and the files that it reads arguments from.

    The loader's log lists neither nested scripts nor statically linked programs.
    """
    try:
        with open(path, "rb") as file:
            if file.read(2) != b"#!":
                return
            text = os.fsdecode(file.read())
    except OSError:
        return
    text = re.sub("[\"']", "", _SCRIPT_COMMENT.sub("", text))
    text = _SCRIPT_DIRECTORY.sub("./", text)
    directories = dict.fromkeys(map(os.path.dirname, (path, os.path.realpath(path))))
    for read_operator, token in dict.fromkeys(_SCRIPT_TOKEN.findall(text)):
        for directory in directories:
            candidate = os.path.join(directory, token)
            if os.path.isfile(candidate) and (read_operator or os.access(candidate, os.X_OK)):
                paths.append(candidate)
        candidates: list[str] = []
        if not os.path.dirname(token) and find_program(token, candidates.append):
            paths += candidates
