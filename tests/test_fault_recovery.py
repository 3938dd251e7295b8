"""After any failure, no artifact is partially written, and the next build equals a clean build."""

import errno
import os
import random
import signal
import subprocess
import threading
import time

import pytest

from irtools import Workspace
from irtools.scons.engine import nodes
from irtools.support import files
from irtools.workers import pool
from tests.support.kills import find_session_processes, kill_builds_at_random
from tests.support.project import ENVIRONMENT, IRTOOLS, SCONS, Project
from tests.support.small_library import build_clean_artifacts, make_fragment, write_small_library

# A user pass that makes a worker abort or hang in fragment 0, as the control file specifies.
FAULT_INJECTION_PASS = """
import os, time
from pathlib import Path
from irtools.passes import Pass

class InjectFault(Pass):
    name = "inject-fault"
    def apply(self, module):
        control_file = Path({control_file!r})
        if module.name.endswith(":0") and control_file.exists():
            control_file.with_name("injected").touch()
            if control_file.read_text() == "abort":
                os.abort()
            time.sleep(600)
"""


def build_with_fault_injection(project, failure_mode):
    """Build a library and return its artifacts. The next build fails with `failure_mode`."""
    write_small_library(
        project,
        passes={"inject-fault": "inject_fault.py"},
        target={"passes": ["inject-fault"], "emit": []},
    )
    pass_source = FAULT_INJECTION_PASS.format(control_file=str(project / ".failure-mode"))
    project.write({"inject_fault.py": pass_source}).build()
    previous_artifacts = project.read_artifacts()
    project.write({"shaders/0.ll": make_fragment(3), ".failure-mode": failure_mode})
    return previous_artifacts


def assert_recovers(project, previous_artifacts):
    assert project.read_artifacts() == previous_artifacts
    (project / ".failure-mode").unlink(missing_ok=True)
    project.build()
    assert project.read_artifacts() == build_clean_artifacts(project) != previous_artifacts


def wait_until(predicate):
    for _ in range(3000):
        if predicate():
            return
        time.sleep(0.01)
    raise AssertionError("timed out after 30 seconds waiting for the predicate")


def wait_for_artifacts(project):
    expected = build_clean_artifacts(project)
    wait_until(lambda: project.read_artifacts() == expected)


def test_a_worker_crash_is_reported_and_the_next_build_recovers(project):
    previous_artifacts = build_with_fault_injection(project, "abort")
    diagnostic = project.get_single_error()
    assert (diagnostic.code, diagnostic.file) == ("crash", str(project / "shaders/0.ll"))
    assert "Aborted" in diagnostic.message
    assert_recovers(project, previous_artifacts)


def test_a_step_timeout_is_reported_and_the_next_build_recovers(project, monkeypatch):
    previous_artifacts = build_with_fault_injection(project, "hang")
    with monkeypatch.context() as patch:
        patch.setattr(pool, "STEP_TIMEOUT_SECONDS", 3)
        assert "took more than 3 seconds" in project.get_single_error().message
    assert_recovers(project, previous_artifacts)


@pytest.mark.parametrize("command", [SCONS, [*IRTOOLS, "build"]], ids=["scons", "irtools"])
@pytest.mark.parametrize("stop_method", ["ctrl-command", "kill"])
def test_a_stopped_build_leaves_no_process(project, command, stop_method):
    previous_artifacts = build_with_fault_injection(project, "hang")
    with subprocess.Popen(
        command,
        cwd=project.directory,
        env=ENVIRONMENT,
        start_new_session=True,
        stderr=subprocess.PIPE,
    ) as process:
        wait_until((project / "injected").exists)
        if stop_method == "ctrl-command":
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.kill()
        assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode
    wait_until(lambda: not find_session_processes(process.pid))
    assert_recovers(project, previous_artifacts)


def test_randomly_killed_builds_leave_no_stale_or_partial_artifact(project):
    kill_builds_at_random(project, 6, random.Random(0))


def test_an_output_newer_than_the_signature_database_is_rebuilt(project):
    """Build version A, build version B, then restore A's source and signature database."""
    write_small_library(project).build()
    previous_artifacts = project.read_artifacts()
    signature_database = (project / ".sconsign.dblite").read_bytes()
    project.write({"shaders/0.ll": make_fragment(3)}).build()
    project.write(
        {"shaders/0.ll": make_fragment(10), ".sconsign.dblite": signature_database}
    ).run_scons()
    assert project.read_artifacts() == previous_artifacts


def test_a_full_disk_preserves_the_previous_artifacts(project, monkeypatch):
    write_small_library(project).build()
    previous_artifacts = project.read_artifacts()
    project.write({"shaders/0.ll": make_fragment(3)})

    def open_on_full_disk(path, mode):
        if str(path).endswith(".json.new") and "steps" not in str(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open(path, mode)

    with monkeypatch.context() as patch:
        patch.setattr(files, "open", open_on_full_disk, raising=False)
        assert all("No space left" in error.message for error in project.try_build().diagnostics)
    assert not list(project.directory.glob("build/*/.*"))
    assert_recovers(project, previous_artifacts)


def test_an_edit_between_hashing_and_reading_does_not_poison_the_cache(project, monkeypatch):
    write_small_library(project, cache=".cache")
    read_file, pending_edits = nodes.read_file, [make_fragment(3)]

    def edit_then_read_file(path):
        if path.endswith("shaders/0.ll") and pending_edits:
            project.write({"shaders/0.ll": pending_edits.pop()})
        return read_file(path)

    with monkeypatch.context() as patch:
        patch.setattr(nodes, "read_file", edit_then_read_file)
        project.build()
    assert not pending_edits and project.read_artifacts() == build_clean_artifacts(project)
    project.write({"shaders/0.ll": make_fragment(10)}).build()
    assert project.read_artifacts() == build_clean_artifacts(project)


def test_concurrent_builds_in_one_directory_are_serialised(project):
    write_small_library(project)
    processes = [
        subprocess.Popen(
            command, cwd=project.directory, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
        )
        for command in (SCONS, [*IRTOOLS, "build"], SCONS)
    ]
    output = "".join(process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert output.count("splice    0") == 1
    assert not project.build().steps and project.read_artifacts() == build_clean_artifacts(project)


def test_workspaces_on_separate_threads_are_isolated(tmp_path):
    projects = [
        write_small_library(Project(tmp_path / str(index))).write(
            {"shaders/0.ll": make_fragment(index)}
        )
        for index in range(3)
    ]
    workspaces = [Workspace(project / "library.yaml") for project in projects]
    threads = [threading.Thread(target=workspace.build) for workspace in workspaces]
    for thread in threads:
        thread.start()
    for thread, workspace, project in zip(threads, workspaces, projects, strict=True):
        thread.join()
        assert not workspace.build().steps and project.read_artifacts() == build_clean_artifacts(
            project
        )


def test_watch_rebuilds_after_every_kind_of_edit(project):
    write_small_library(project)
    log_path = project / ".log"
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(
            [*IRTOOLS, "watch"],
            cwd=project.directory,
            env=ENVIRONMENT,
            stdout=log_file,
            stderr=log_file,
        ) as process,
    ):
        try:
            wait_for_artifacts(project)
            project.write({"shaders/.0.swap": make_fragment(4)})
            (project / "shaders/.0.swap").replace(project / "shaders/0.ll")
            wait_for_artifacts(project)
            for scale in range(20):
                project.write({"shaders/1.ll": make_fragment(scale)})
                time.sleep(0.007)
            wait_for_artifacts(project)
            project.write({"shaders/2.ll": "broken"})
            wait_until(lambda: "shaders/2.ll:1: error[invalid-ir]" in log_path.read_text())
            project.write({"shaders/2.ll": make_fragment(8)})
            wait_for_artifacts(project)
            (project / "shaders/0.ll").unlink()
            wait_for_artifacts(project)
            project.write({"library.yaml": "name: ["})
            wait_until(lambda: "error[yaml]" in log_path.read_text())
            write_small_library(project, targets=["spirv", "cuda", "opencl"])
            wait_for_artifacts(project)
            project.write({"configs/cuda.yaml": "extends: cuda\narch: sm_90"})
            wait_for_artifacts(project)
            assert "up to date" in project.run_scons().stdout
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and "Traceback" not in log_path.read_text()
