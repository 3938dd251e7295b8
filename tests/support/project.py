"""A user's project in a temporary directory."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import yaml

from irtools import Workspace
from tests.support import devices, tools

TARGETS = ["spirv", "cuda", "opencl", "cpu"]
SUFFIXES = {"spirv": ".spv", "cuda": ".ptx", "opencl": ".cl", "cpu": ".o"}
ENVIRONMENT = os.environ | {"PYTHONPATH": str(tools.REPOSITORY_ROOT)}
SCONSTRUCT = 'Environment(tools=["irtools"]).ShaderLibrary("library.yaml")\n'
SCONS = [
    sys.executable,
    "-m",
    "SCons",
    "-Q",
    f"--site-dir={tools.REPOSITORY_ROOT / 'tests' / 'support' / 'site'}",
]
IRTOOLS = [sys.executable, "-m", "irtools"]


class Project:
    def __init__(self, directory):
        self.directory = Path(directory)

    def __truediv__(self, name):
        return self.directory / name

    def write(self, files):
        for name, content in files.items():
            path = self / name
            path.parent.mkdir(parents=True, exist_ok=True)
            content = yaml.safe_dump(content) if isinstance(content, dict) else content
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if any(name.endswith((".c", ".cpp", ".cl")) for name in files):
            tools.require_tool("clang-22")
        return self

    def replace_text(self, name, old_text, new_text):
        text = (self / name).read_text()
        assert old_text in text
        (self / name).write_text(text.replace(old_text, new_text))

    def write_library(self, target=None, **keys):
        """Write the library file. `target` holds settings for every target."""
        keys = {"name": "lib", "targets": TARGETS} | keys
        files = {"library.yaml": keys, "SConstruct": SCONSTRUCT}
        if target is not None:
            for name in set(keys["targets"]) & set(TARGETS):
                defaults = {"extends": name, "emit": ["ll"] if name == "cuda" else []}
                files[f"configs/{name}.yaml"] = defaults | target
        return self.write(files)

    def compile_to_ir(self, source, *flags, clang="clang-22"):
        """Compile `source` without irtools, and return the name of the IR file."""
        ir_name = os.path.splitext(source)[0] + ".ll"
        tools.run_tool(
            clang,
            "-S",
            "-emit-llvm",
            "-fno-discard-value-names",
            *flags,
            source,
            "-o",
            ir_name,
            cwd=self.directory,
        )
        return ir_name

    def try_build(self, **options):
        return Workspace(self / "library.yaml", **options).build()

    def build(self, **options):
        result = self.try_build(**options)
        assert result.ok, "\n".join(map(str, result.diagnostics))
        return result

    def get_single_error(self):
        """Run a build that must fail, and return its only diagnostic."""
        (diagnostic,) = self.try_build().diagnostics
        assert diagnostic.code == "compile" or "\n  help: " in str(diagnostic)
        return diagnostic

    def get_artifact_path(self, target):
        return self / "build" / target / f"lib{SUFFIXES[target]}"

    def read_artifacts(self):
        paths = sorted(self.directory.glob("build/*/[!.]*.*"))
        return {
            str(path.relative_to(self.directory)): path.read_bytes()
            for path in paths
            if path.is_file() and path.parent.name != "steps"
        }

    def run_command(self, command, *arguments, status=0, environment=None):
        result = subprocess.run(
            [*command, *map(str, arguments)],
            cwd=self.directory,
            env=environment or ENVIRONMENT,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def run_scons(self, *arguments, **options):
        return self.run_command(SCONS, *arguments, **options)

    def run_irtools(self, *arguments, **options):
        return self.run_command(IRTOOLS, *arguments, **options)

    def run_native(self, inputs, launches):
        paths = [item if item.startswith("-") else self / item for item in inputs]
        return devices.run_native(self.directory, paths, launches)

    def get_reference_runtime(self, runtime):
        """Return the OpenCL runtime that compiles a test's reference kernel."""
        return runtime

    def assert_results(self, expected, launches, runners=devices.RUNNERS, **tolerance):
        """Validate and run the artifacts, and compare their buffers and output with `expected`.

        Checks that need optional tools come last, so that the others run before a skip.
        """
        for runner in sorted(runners, key=lambda name: "intel" not in name and "cpu" not in name):
            outcome = devices.run_artifact(
                runner, self.get_artifact_path(runner.split("-")[0]), launches
            )
            assert_same_outcome(outcome, expected, runner, **tolerance)
        for target in dict.fromkeys(runner.split("-")[0] for runner in runners):
            devices.validate_artifact(self.get_artifact_path(target))


def assert_same_array(actual, expected, label, exact=None, **tolerance):
    """Compare two arrays, including the signs of zeros unless `tolerance` has an `atol`.

    `exact` is a mask of the elements to compare exactly. It applies only to arrays of its shape.
    """
    if exact is not None and exact.shape == actual.shape:
        assert_same_array(np.where(exact, actual, 0), np.where(exact, expected, 0), label)
    if tolerance and actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, err_msg=label, **tolerance)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
    if actual.dtype.kind == "f" and tolerance.get("atol", 0) < 1e-30:
        is_zero = (actual == 0) & (expected == 0)
        signs = [np.signbit(values) & is_zero for values in (actual, expected)]
        np.testing.assert_array_equal(*signs, err_msg=f"{label}: the sign of zero")


def assert_same_outcome(outcome, expected, label, **tolerance):
    for actual_arguments, expected_arguments in zip(
        outcome.arguments, expected.arguments, strict=True
    ):
        for pair in zip(actual_arguments, expected_arguments, strict=True):
            actual_value, expected_value = (
                argument[1] if isinstance(argument, tuple) else argument for argument in pair
            )
            if isinstance(actual_value, np.ndarray):
                assert_same_array(actual_value, expected_value, label, **tolerance)
    assert outcome.stdout == expected.stdout, label
