"""Finds the external tools that tests use. A test that needs a missing tool is skipped."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
# .ci/run installs the tools that Debian and PyPI do not package in this directory.
TOOLS_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "irtools-tools")


def report_missing_tool(name):
    if os.environ.get("IRTOOLS_TEST_EVERYTHING"):
        pytest.fail(f"needs {name}")
    pytest.skip(f"needs {name}")


def find_tool(name):
    directories = [TOOLS_DIRECTORY / "spirv" / "bin", Path(sys.executable).parent]
    if name in ("ptxas", "nvlink") and (nvidia := importlib.util.find_spec("nvidia")):
        directories += [Path(root, "cu13", "bin") for root in nvidia.submodule_search_locations]
    return shutil.which(name, path=os.pathsep.join([*map(str, directories), os.environ["PATH"]]))


def require_tool(name):
    return find_tool(name) or report_missing_tool(name)


def require_file(path, name):
    return Path(path) if Path(path).exists() else report_missing_tool(name)


def run_tool(name, *arguments, cwd=None, input=None):
    command = [name if os.sep in str(name) else require_tool(name), *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, input=input, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stdout[-3000:]}{result.stderr[-3000:]}"
    return result.stdout


def get_opencl_driver(runtime):
    """Return the value of OCL_ICD_VENDORS that selects `runtime`."""
    if runtime == "intel":
        return require_file(Path(sys.prefix, "lib", "libintelocl.so"), "intel-opencl-rt")
    if runtime == "nvidia":
        return "libnvidia-opencl.so.1"
    return require_file(
        TOOLS_DIRECTORY / "pocl/etc/OpenCL/vendors", "PoCL (conda-forge's pocl-cpu)"
    )
