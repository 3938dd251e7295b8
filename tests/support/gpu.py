"""A project whose artifacts run on an NVIDIA GPU, instead of the CPU runtimes."""

import ctypes
import shutil

import pytest
import yaml

from tests.support import devices
from tests.support.project import Project, assert_same_outcome

CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76


def _detect_architecture():
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    major, minor = ctypes.c_int(), ctypes.c_int()
    if (
        cuda.cuInit(0)
        or cuda.cuDeviceGetAttribute(
            ctypes.byref(major), CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0
        )
        or cuda.cuDeviceGetAttribute(
            ctypes.byref(minor), CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0
        )
    ):
        return None
    return f"sm_{major.value}{minor.value}"


ARCH = _detect_architecture()
RUNNERS = ["cuda-nvidia", "cuda-cubin", "opencl-nvidia"]


def mark_xfail_on_gpu(reason):
    return pytest.mark.xfail("config.getoption('gpu')", reason=reason, raises=AssertionError)


def build_cubin(project):
    """Build in a copy of `project`, so that its settings and build records are unchanged."""
    project_copy = Project(project.directory.with_name(project.directory.name + "-cubin"))
    shutil.copytree(project.directory, project_copy.directory, dirs_exist_ok=True)
    target_path = project_copy / "configs/cuda.yaml"
    target = (
        yaml.safe_load(target_path.read_text()) if target_path.exists() else {"extends": "cuda"}
    )
    project_copy.write({"configs/cuda.yaml": target | {"arch": ARCH, "emit": ["cubin"]}}).build()
    return project_copy.get_artifact_path("cuda").with_suffix(".cubin")


class GpuProject(Project):
    def get_reference_runtime(self, runtime):
        return "nvidia"

    def assert_results(self, expected, launches, runners=(), **tolerance):
        runner_artifacts = []
        if self.get_artifact_path("cuda").exists():
            runner_artifacts += [
                ("cuda-nvidia", self.get_artifact_path("cuda")),
                ("cuda-cubin", build_cubin(self)),
            ]
        if self.get_artifact_path("opencl").exists():
            runner_artifacts += [("opencl-nvidia", self.get_artifact_path("opencl"))]
        if not runner_artifacts:
            pytest.skip("the project has no `cuda` or `opencl` artifact")
        for runner, artifact in runner_artifacts:
            outcome = devices.run_artifact(runner, artifact, launches)
            assert_same_outcome(outcome, expected, artifact.name, **tolerance)
