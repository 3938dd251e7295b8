"""The rules of docs/architecture.md hold throughout the package."""

import ast
import re
from pathlib import Path

import pytest

import irtools
from irtools.backends import BACKENDS
from irtools.passes import discover_passes
from tests.support.small_library import write_small_library

PACKAGE_DIRECTORY = Path(irtools.__file__).parent
# A package may import only from itself and from earlier ones.
LAYERS = [
    "diagnostics",
    "support",
    "workers",
    "toolchain",
    "ir",
    "passes",
    "backends",
    "config",
    "steps",
    "native",
    "preview",
    "inplace",
    "scons.engine",
    "scons.graph",
    "scons.workspace",
    "scons",
    "cli",
]
THIRD_PARTY_OWNERS = {"SCons": "scons/", "llvmlite": "toolchain/llvm.py", "cuda": "backends/cuda/"}
POSIX_ONLY = (
    r"\bimport (resource|select|fcntl|pwd)\b|\bos\.(fork|fch|gete|waitpid|killpg)|signal\.alarm"
)
SOURCES = {
    path.relative_to(PACKAGE_DIRECTORY).as_posix(): path.read_text()
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
}


def get_layer_index(module_name):
    """The longest matching name wins, so that `scons.engine` is not taken for `scons`."""
    names = [name for name in LAYERS if f"{module_name}.".startswith(f"{name}.")]
    assert names, f"{module_name} is in no layer"
    return LAYERS.index(max(names, key=len))


def find_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    violations = []
    for path, source in SOURCES.items():
        if path in ("__init__.py", "__main__.py"):
            continue
        layer_index = get_layer_index(path.removesuffix(".py").replace("/", "."))
        for name in set(find_imports(source)) - {"irtools", "irtools.__version__"}:
            package, _, module_name = name.partition(".")
            is_upward = package == "irtools" and get_layer_index(module_name) > layer_index
            if is_upward or not path.startswith(THIRD_PARTY_OWNERS.get(package, "")):
                violations.append((path, name))
    assert violations == []


def test_only_back_ends_know_the_back_ends():
    """A string such as "cuda" may still name an input's triple, a printf ABI or a built-in target."""
    names = "|".join(BACKENDS)
    pattern = rf"\bbackend(_name)? *(==|!=|in \(|not in \()|irtools\.backends\.({names})\b"
    packages = ("steps/", "passes/", "toolchain/", "config/", "scons/")
    assert [
        p for p, text in SOURCES.items() if p.startswith(packages) and re.search(pattern, text)
    ] == []


@pytest.mark.parametrize(
    ("pattern", "allowed_paths"),
    [
        (POSIX_ONLY, {"support/posix.py"}),
        (r"^from typing import .*\bAny\b", {"scons/engine/scons_types.py"}),
    ],
    ids=["posix", "any"],
)
def test_a_restricted_construct_stays_in_its_module(pattern, allowed_paths):
    paths = {path for path, text in SOURCES.items() if re.search(pattern, text, re.MULTILINE)}
    assert paths - allowed_paths == set()


def test_every_pass_states_its_contract():
    docstrings = {name: pass_type.__doc__ for name, pass_type in discover_passes().items()}
    assert [
        n for n, text in docstrings.items() if not re.search("(?s)Requires:.*Guarantees:", text)
    ] == []


def test_the_scons_process_imports_neither_llvm_nor_the_passes(project):
    write_small_library(project, targets=list(BACKENDS))
    report = "import atexit, sys\natexit.register(lambda: print(*sys.modules))"
    project.write({"SConstruct": (project / "SConstruct").read_text() + report})
    modules = project.run_scons("-s").stdout.split()
    assert "irtools.backends.spirv.link" in modules
    assert {"llvmlite", "irtools.passes.normalise"}.isdisjoint(modules)
