"""A resident build stays correct under polling, threads and failures."""

import platform
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from irtools import Workspace
from irtools.workers.pool import POOL
from tests.support.project import ENVIRONMENT, IRTOOLS
from tests.support.small_library import (
    HOST,
    build_clean_artifacts,
    make_fragment,
    write_small_library,
)


def test_polling_tracks_each_target(project):
    workspace = Workspace(write_small_library(project) / "library.yaml")
    assert workspace.build_if_stale(["cuda"]).ok
    assert workspace.build_if_stale(["cuda"]) is None
    assert workspace.build_if_stale().steps
    project.write({"shaders/0.ll": make_fragment(1)})
    assert workspace.build_if_stale(["cuda"]).steps
    assert workspace.build_if_stale(["spirv"]).steps
    assert workspace.build_if_stale(["spirv", "cuda"]) is None
    assert project.read_artifacts() == build_clean_artifacts(project)
    project.write({"shaders/0.ll": "broken"})
    assert not workspace.build_if_stale().ok
    assert workspace.build_if_stale() is None


def test_polling_on_another_thread_loses_no_edit(project):
    workspace = Workspace(write_small_library(project, targets=["opencl"]) / "library.yaml")
    with ThreadPoolExecutor(2) as executor:
        for scale in range(1000, 1025):
            project.write({"new.ll": make_fragment(scale * 2)})
            polls = [executor.submit(workspace.build_if_stale) for _ in range(4)]
            (project / "new.ll").replace(project / "shaders/0.ll")
            assert workspace.build().ok
            assert f"{scale * 2}.0f" in project.get_artifact_path("opencl").read_text()
            assert all(result is None or result.ok for result in [poll.result() for poll in polls])


def test_polling_does_not_undo_another_build(project):
    workspace = Workspace(write_small_library(project) / "library.yaml")
    workspace.build()
    expected = project.read_artifacts()
    project.write({"other.yaml": {"name": "lib", "host": "host.ll", "targets": ["spirv"]}})
    assert Workspace(project / "other.yaml").build().ok
    assert workspace.build_if_stale() is None and project.read_artifacts() != expected
    assert workspace.build().ok and project.read_artifacts() == expected
    project.get_artifact_path("spirv").write_text("corrupt")
    assert workspace.build_if_stale().ok and project.read_artifacts() == expected


@pytest.mark.parametrize("job_count", [1, 3])
@pytest.mark.parametrize("broken_file", ["host.ll", "shaders/1.ll"])
def test_keep_going_reports_only_the_error(project, broken_file, job_count):
    write_small_library(project, targets=["spirv", "cuda", "cpu"], target={"emit": ["h", "ll"]})
    project.write({broken_file: "broken"})
    assert "cycle" not in project.run_scons("-k", f"-j{job_count}", status=2).stderr
    workspace = Workspace(project / "library.yaml", keep_going=True, jobs=job_count)
    assert [diagnostic.code for diagnostic in workspace.build().diagnostics] == ["invalid-ir"]
    project.write({"host.ll": HOST, "shaders/1.ll": make_fragment(1)})
    assert workspace.build().ok and project.read_artifacts() == build_clean_artifacts(project)


def test_a_write_failure_is_reported_as_a_diagnostic(project):
    write_small_library(project).build()
    expected = project.read_artifacts()
    result = subprocess.run(
        [*IRTOOLS, "build"],
        cwd=project.write({"shaders/0.ll": make_fragment(1)}).directory,
        env=ENVIRONMENT | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "error[file]" in result.stderr
    assert "Traceback" not in result.stderr and project.read_artifacts() == expected


@pytest.mark.parametrize("content", [b"[]", b"\x80\x05]\x94.", b"\x80\xff"])
def test_corrupt_records_are_rebuilt(project, content):
    write_small_library(project).build()
    for path in [
        *project.directory.glob(".sconsign*"),
        *project.directory.glob("build/steps/lib/*.json"),
    ]:
        path.write_bytes(content)
    project.write({"shaders/0.ll": make_fragment(1)}).build()
    assert project.read_artifacts() == build_clean_artifacts(project)


def test_only_cpu_steps_depend_on_the_build_machine(project, monkeypatch):
    write_small_library(project, targets=["spirv", "cpu"]).build()
    monkeypatch.setattr(platform, "machine", lambda: "another")
    assert {step.target for step in project.build().steps if step.kind == "emit"} == {"cpu"}


def test_an_unknown_architecture_is_located_in_the_target_file(project):
    write_small_library(project).write({"configs/cuda.yaml": "extends: cuda\narch: sm_9\n"})
    diagnostic = project.get_single_error()
    assert (diagnostic.file, diagnostic.line) == (str(project / "configs/cuda.yaml"), 2)


def test_the_default_library_file_may_end_in_yml(project):
    (write_small_library(project) / "library.yaml").rename(project / "library.yml")
    assert "built spirv, cuda" in project.run_irtools("build").stdout
    stderr = project.run_irtools("build", "--cache", "s3://bucket/prefix", status=1).stderr
    assert "error[setting]" in stderr and not (project / "s3:").exists()


def test_a_new_worker_is_not_mistaken_for_a_leaking_one(project):
    POOL.close()
    workspace = Workspace(write_small_library(project) / "library.yaml", jobs=1)
    POOL.start_workers()
    (first_worker,) = POOL._workers
    for scale in range(3):
        project.write({"shaders/0.ll": make_fragment(scale)})
        assert workspace.build().ok
    assert first_worker in POOL._workers
