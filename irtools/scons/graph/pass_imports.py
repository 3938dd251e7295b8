"""Finds the modules that a user's pass imports, which are inputs of its step."""

import ast
import hashlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from irtools.backends.options import TargetOptions
from irtools.scons.engine.digests import get_file_digest
from irtools.scons.engine.scons_types import Node
from irtools.scons.engine.session import Session
from irtools.steps.base import Unsigned
from irtools.steps.codegen import RunUserPass
from irtools.steps.user_modules import is_installed


def _find_imported_names(path: str) -> Iterator[str]:
    """Yield the top-level name of each absolute import, including those inside functions."""
    try:
        tree = ast.parse(Path(path).read_bytes())
    except OSError, SyntaxError, ValueError, RecursionError:
        return  # the step reports it
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _find_module_files(name: str, pass_directory: str, session: Session) -> dict[str, str]:
    """Return the files of a module or package, by path relative to its import root."""
    candidate = os.path.join(pass_directory, name)
    for path in (candidate + ".py", os.path.join(candidate, "__init__.py")):
        session.record_dependency(path)
    importlib.invalidate_caches()
    spec = importlib.machinery.PathFinder.find_spec(name, [pass_directory, *sys.path])
    if spec is None and name != "__main__":
        spec = importlib.util.find_spec(name)  # an editable installation
    if spec is None:
        return {}
    if spec.submodule_search_locations is None:
        return {os.path.basename(spec.origin): spec.origin} if spec.origin else {}
    files: dict[str, str] = {}
    suffixes = (".py", *importlib.machinery.EXTENSION_SUFFIXES)
    for root in spec.submodule_search_locations:
        for directory, _, file_names in Path(root).walk():
            for file in [directory / n for n in sorted(file_names) if n.endswith(suffixes)]:
                files.setdefault(f"{name}/{file.relative_to(root).as_posix()}", str(file))
                session.record_dependency(directory)
    return dict(sorted(files.items()))


def scan_user_pass(
    pass_file: Node, name: str, options: TargetOptions
) -> tuple[RunUserPass, list[Node]]:
    """Return the step that runs the pass, and the nodes of the user's modules that it imports."""
    session = Session.from_file_system(pass_file.fs)
    key = scan_user_pass, pass_file
    sources, packages = session.get_shared(key, lambda: _find_imports(pass_file, session))
    paths = list(sources.values())
    step = RunUserPass(name, options, list(sources), Unsigned(paths), packages)
    return step, [pass_file.fs.File(path) for path in paths]


def _find_imports(pass_file: Node, session: Session) -> tuple[dict[str, str], dict[str, str]]:
    """Return the paths of the user's modules, and the digests of the installed packages."""
    pass_path = pass_file.get_abspath()
    sources: dict[str, str] = {}
    packages: dict[str, str] = {}
    seen, worklist = {"irtools", *sys.stdlib_module_names}, [pass_path]
    for path in worklist:
        session.record_dependency(path)
        for module_name in _find_imported_names(path):
            if module_name in seen:
                continue
            seen.add(module_name)
            files = _find_module_files(module_name, os.path.dirname(pass_path), session)
            if all(file.endswith(".py") and not is_installed(file) for file in files.values()):
                sources |= files
                worklist += files.values()
            else:
                digests = "".join(get_file_digest(pass_file.fs, file) for file in files.values())
                packages[module_name] = hashlib.sha256(digests.encode()).hexdigest()[:32]
    return sources, packages
