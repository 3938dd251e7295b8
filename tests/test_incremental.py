"""An edit reruns exactly the affected steps, and the artifacts equal a clean build's."""

import os
import shutil

import pytest

from irtools import Workspace
from tests.support import tools
from tests.support.project import ENVIRONMENT
from tests.support.small_library import build_clean_artifacts, make_fragment, write_small_library

LINK_STEPS = {"link build/spirv/lib.spv", "link build/cuda/lib.ptx", "needs lib cuda"}
HOST_ANALYSIS_STEPS = {"symbols host", "slots host"}


def get_unit_steps(unit, targets=("spirv", "cuda")):
    return {f"splice {unit}"} | {
        f"{kind} {unit} {target}" for kind in ("printf", "pointers", "emit") for target in targets
    }


def run_scons_steps(project, *arguments, **options):
    lines = project.run_scons(*arguments, **options).stdout.splitlines()
    return {" ".join(line.split()) for line in lines if not line.startswith("scons:")}


@pytest.fixture(params=["scons", "resident"])
def rebuild(request, project):
    """Build the small library. Return a function that rebuilds it and returns the steps run."""
    write_small_library(project)
    workspace = Workspace(project / "library.yaml")

    def run_build():
        if request.param == "scons":
            return run_scons_steps(project)
        result = workspace.build()
        assert result.ok, result.diagnostics
        return {" ".join(str(step).split()) for step in result.steps}

    def rebuild_and_verify():
        steps = run_build()
        assert project.read_artifacts() == build_clean_artifacts(project)
        assert not run_build()
        return steps

    assert (
        run_build() >= get_unit_steps(0) | get_unit_steps(1) | get_unit_steps("host") | LINK_STEPS
    )
    return rebuild_and_verify


def test_a_timestamp_change_runs_no_step(project, rebuild):
    for name in ("host.ll", "shaders/0.ll", "library.yaml"):
        os.utime(project / name, (1e9, 2e9))
    modification_times = {
        path: path.stat().st_mtime_ns for path in project.directory.glob("build/**/*")
    }
    assert rebuild() == set()
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times


def test_a_comment_edit_runs_only_the_splice_step(project, rebuild):
    project.replace_text("shaders/0.ll", "define", "; a comment\n\ndefine")
    assert rebuild() == {"splice 0"}


def test_a_fragment_edit_runs_its_steps_and_the_links(project, rebuild):
    project.write({"shaders/1.ll": make_fragment(21)})
    assert rebuild() == get_unit_steps(1) | LINK_STEPS


def test_a_host_edit_runs_no_fragment_step(project, rebuild):
    project.replace_text("host.ll", "float 0.5", "float 0.25")
    assert rebuild() == HOST_ANALYSIS_STEPS | get_unit_steps("host") | LINK_STEPS


def test_a_slot_signature_change_rebuilds_its_fragment(project, rebuild):
    project.replace_text(
        "host.ll", "@asl_shade1_(float %u, float %v,", "@asl_shade1_(float %u, i32 %n, float %v,"
    )
    project.replace_text(
        "host.ll", "@asl_shade1_(float %u, float 0.5,", "@asl_shade1_(float %u, i32 7, float 0.5,"
    )
    assert (
        rebuild() == HOST_ANALYSIS_STEPS | get_unit_steps("host") | get_unit_steps(1) | LINK_STEPS
    )


def test_adding_or_removing_a_fragment_rebuilds_no_other_fragment(project, rebuild):
    project.write({"shaders/2.ll": make_fragment(30)})
    assert rebuild() == get_unit_steps(2) | get_unit_steps("host") | LINK_STEPS
    (project / "shaders/0.ll").unlink()
    assert rebuild() == get_unit_steps("host") | LINK_STEPS


def test_a_target_file_edit_rebuilds_only_that_target(project, rebuild):
    project.write({"configs/cuda.yaml": "extends: cuda\narch: sm_90\n"})
    cuda_steps = {
        step
        for unit in (0, 1, "host")
        for step in get_unit_steps(unit, ["cuda"])
        if "splice" not in step
    }
    assert rebuild() == cuda_steps | {
        "needs lib cuda",
        "support lib cuda",
        "link build/cuda/lib.ptx",
    }
    assert ".target sm_90" in project.get_artifact_path("cuda").read_text()


def test_an_edit_that_preserves_mtime_and_size_is_detected(project, rebuild):
    os.utime(project / "shaders/0.ll", (1e9, 1e9))
    rebuild()
    project.write({"shaders/0.ll": make_fragment(11)})
    os.utime(project / "shaders/0.ll", (1e9, 1e9))
    assert rebuild() == get_unit_steps(0) | LINK_STEPS


def test_a_modified_or_deleted_output_is_rebuilt(project, rebuild):
    project.replace_text("build/steps/lib/spirv/pointers/0.ll", "1.000000e+01", "1.100000e+01")
    assert rebuild() == {"pointers 0 spirv"}
    project.get_artifact_path("cuda").write_text("")
    assert rebuild() == {"link build/cuda/lib.ptx"}
    shutil.rmtree(project / "build/steps/lib/spirv")
    assert "emit 1 spirv" in rebuild()


def test_a_change_to_irtools_reruns_every_step(project, tmp_path_factory):
    checkout = tmp_path_factory.mktemp("checkout")
    for name in ("irtools", "configs", "site_scons"):
        shutil.copytree(tools.REPOSITORY_ROOT / name, checkout / name)
    environment = ENVIRONMENT | {"PYTHONPATH": str(checkout)}
    all_steps = run_scons_steps(write_small_library(project), environment=environment)
    expected = project.read_artifacts()
    assert not run_scons_steps(project), "the installation path must not cause a rebuild"
    with (checkout / "irtools/passes/pointers.py").open("a") as file:
        file.write("\nCHANGED = True\n")
    assert run_scons_steps(project, environment=environment) == all_steps
    assert project.read_artifacts() == expected == build_clean_artifacts(project)


def test_scons_and_the_cli_share_the_signature_database(project):
    write_small_library(project).run_irtools("build")
    assert not run_scons_steps(project)
    project.write({"shaders/0.ll": make_fragment(1)})
    assert run_scons_steps(project, "-j4") == get_unit_steps(0) | LINK_STEPS
    assert project.run_irtools("build").stdout == "irtools: nothing to do\n"


def test_fused_and_unfused_builds_produce_identical_artifacts(project):
    write_small_library(project, targets=["spirv", "cuda", "opencl", "cpu"], fuse=True).build()
    fused_artifacts = project.read_artifacts()
    project.write({"shaders/0.ll": make_fragment(10) + "; a comment\n"})
    assert [str(step).split() for step in project.build().steps] == [["fused", "0"]]
    project.replace_text("library.yaml", "fuse: true", "fuse: false")
    assert build_clean_artifacts(project) == fused_artifacts
