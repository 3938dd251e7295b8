"""Count the OpenCL C files of a Python package that compile: python -m benchmarks.corpus silx"""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import devices, tools
from tests.support.project import Project

CLANG_FLAGS = ["-cl-std=CL1.2", "--target=spirv64v1.2", "-O2", "-S", "-emit-llvm"]
LLC_FLAGS = ["-O0", "-filetype=obj"]


def try_run_tool(name, *arguments):
    """Run the tool `name`, and return whether its exit status is 0."""
    process = subprocess.run([tools.require_tool(name), *arguments], capture_output=True)
    return process.returncode == 0


def is_loadable(target, artifact):
    """Return whether `artifact` passes validation and builds on both OpenCL runtimes."""
    try:
        devices.validate_artifact(artifact)
        for runtime in ("intel", "pocl"):
            devices.run_artifact(f"{target}-{runtime}", artifact, [])
    except AssertionError:
        return False
    return True


def main(package):
    source_paths = sorted(Path(importlib.util.find_spec(package).origin).parent.rglob("*.cl"))
    success_counts = dict.fromkeys(
        ("clang compiles", "llc to SPIR-V", "irtools spirv", "irtools opencl"), 0
    )
    for source_path in source_paths:
        with tempfile.TemporaryDirectory() as directory:
            ir_path, spirv_path = Path(directory, "stock.ll"), Path(directory, "stock.spv")
            if not try_run_tool("clang-22", *CLANG_FLAGS, source_path, "-o", ir_path):
                continue
            success_counts["clang compiles"] += 1
            has_spirv = try_run_tool("llc-22", *LLC_FLAGS, ir_path, "-o", spirv_path)
            if has_spirv and is_loadable("spirv", spirv_path):
                success_counts["llc to SPIR-V"] += 1
            project = Project(directory).write_library(
                host=str(source_path), targets=["spirv", "opencl"]
            )
            result = project.try_build()
            print(*result.diagnostics, end="" if result.ok else "\n")
            for target in result.artifacts:
                if is_loadable(target, project.get_artifact_path(target)):
                    success_counts[f"irtools {target}"] += 1
    summary = ", ".join(f"{pipeline} {count}" for pipeline, count in success_counts.items())
    print(f"{len(source_paths)} files: {summary}")


if __name__ == "__main__":
    main(sys.argv[1])
