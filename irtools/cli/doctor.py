"""irtools doctor"""

import argparse
import importlib.util
import sys

from irtools.backends import BACKENDS
from irtools.backends.base import ToolCheck
from irtools.diagnostics import Error
from irtools.toolchain import clang, process

_LLVM_VERSION_SCRIPT = "from irtools.toolchain import llvm; print('LLVM', llvm.LLVM_VERSION)"
_OPENCL_DEVICES_SCRIPT = "import pyopencl as cl; print(*[d.name for p in cl.get_platforms() for d in p.get_devices()], sep=', ')"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def _run_python_script(script: str) -> str:
    """Return the stdout of `script`, run in a subprocess because a driver or LLVM may crash."""
    result = process.run_program([sys.executable, "-c", script])
    return "" if result.returncode else result.stdout.decode().strip()


def _describe_clang() -> str:
    command = clang.find_command("", clang.query_version)
    return f"clang {clang.query_version(command)} ({command[0]})"


def _list_opencl_devices() -> str:
    return (
        _run_python_script(_OPENCL_DEVICES_SCRIPT) if importlib.util.find_spec("pyopencl") else ""
    )


def _get_tool_checks() -> list[ToolCheck]:
    clang_help = 'apt install clang-22, or in the checkout of irtools: pip install ".[clang]"'
    driver_help = "pip install pyopencl, and install your device's driver"
    return [
        ToolCheck(
            "LLVM",
            lambda: _run_python_script(_LLVM_VERSION_SCRIPT),
            "every build",
            "pip install --force-reinstall llvmlite",
        ),
        ToolCheck("clang", _describe_clang, "C, C++ and OpenCL C sources", clang_help),
        *[check for backend in BACKENDS.values() for check in backend.get_required_tools()],
        ToolCheck(
            "OpenCL",
            _list_opencl_devices,
            "running .spv and .cl on this machine; no build needs it",
            driver_help,
        ),
    ]


def run_command(options: argparse.Namespace) -> int:
    for check in _get_tool_checks():
        try:
            description = check.find()
        except Error:
            description = None
        print(f"{check.name:<10} {description or 'not found'}\n{'':<10} for {check.purpose}")
        if not description:
            print(f"{'':<10} install: {check.install_help}")
    return 0
