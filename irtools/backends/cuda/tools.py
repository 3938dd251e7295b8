"""Finds NVIDIA's libdevice, ptxas and nvlink, in the toolkit or in the `cuda` extra."""

from collections.abc import Callable
from pathlib import Path

lazy from cuda import pathfinder

from irtools.diagnostics import Error
from irtools.toolchain import identity

INSTALL_HELP = 'install the CUDA toolkit, or irtools with its "cuda" extra'


def find_libdevice() -> Path | None:
    try:
        return Path(pathfinder.locate_bitcode_lib("device").abs_path)
    except RuntimeError, OSError:
        return None


def find_tool(name: str, record_dependency: Callable[[str], None] = lambda path: None) -> str:
    # Bypass pathfinder's cache, so that a resident build finds a newly installed tool.
    find_in_toolkit = pathfinder.find_nvidia_binary_utility.__wrapped__
    if path := find_in_toolkit(name) or identity.find_program(name, record_dependency):
        return str(path)
    raise Error("missing-tool", f"the CUDA tool `{name}` was not found", help=INSTALL_HELP)
