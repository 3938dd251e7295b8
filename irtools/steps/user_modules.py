"""Lets a user's pass import modules from its step's inputs, and from no untracked file."""

import importlib.abc
import importlib.machinery
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from types import ModuleType
from typing import NamedTuple

from irtools.diagnostics import Error, InputLocation


def is_installed(path: str) -> bool:
    """`sys.stdlib_module_names` omits the modules that Python's own build generates."""
    is_in_stdlib = os.path.dirname(path) == os.path.dirname(os.__file__)
    return is_in_stdlib or not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)


class ModuleSource(NamedTuple):
    path: str
    code: bytes


class _InputImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports from memory, so that neither a later save nor a stale .pyc file has any effect."""

    def __init__(self, sources: dict[str, ModuleSource]) -> None:
        self._sources = sources  # by path relative to the import root

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        stem = fullname.replace(".", "/")
        is_package = any(key.startswith(stem + "/") for key in self._sources)
        source = self._sources.get(stem + ("/__init__.py" if is_package else ".py"))
        if not source and not is_package:
            return None
        spec = importlib.machinery.ModuleSpec(
            fullname,
            self,
            origin=source and source.path,
            loader_state=source,
            is_package=is_package,
        )
        spec.has_location = bool(source)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if source := module.__spec__ and module.__spec__.loader_state:
            exec(compile(source.code, source.path, "exec", dont_inherit=True), vars(module))


@contextmanager
def import_from_sources(
    sources: dict[str, ModuleSource], packages: Collection[str], pass_location: InputLocation
) -> Iterator[None]:
    """Serve imports from `sources`, and unload them afterwards. Reject any untracked import."""
    importer, preloaded_names = _InputImporter(sources), set(sys.modules)
    tracked_packages = {"irtools", *sys.stdlib_module_names, *packages}
    untracked_names = []
    sys.meta_path.insert(0, importer)
    try:
        yield
    finally:
        sys.meta_path.remove(importer)
        for name in sorted(sys.modules.keys() - preloaded_names):
            namespace = vars(sys.modules[name])
            path = namespace.get("__file__")
            if namespace.get("__loader__") is importer:
                del sys.modules[name]
            elif path and name.partition(".")[0] not in tracked_packages and not is_installed(path):
                del sys.modules[name]
                untracked_names.append(name)
    if untracked_names:
        name = untracked_names[0]
        message = f"the pass loads `{name}` by a computed name, so edits to it cannot be tracked"
        help_text = f"put the module beside the pass, and write `import {name}`"
        raise Error("pass", message, file=pass_location, help=help_text)
