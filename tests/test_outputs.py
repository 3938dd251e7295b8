"""A build removes its obsolete outputs and no other file, and its manifest lists the rest."""

import hashlib
import json
import os

import pytest

from irtools import Workspace
from tests.support import tools
from tests.support.project import IRTOOLS
from tests.support.small_library import make_fragment, write_small_library


def list_files(directory):
    return sorted(
        str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()
    )


def test_obsolete_outputs_are_removed_and_user_files_are_kept(project):
    write_small_library(project, target={"emit": ["h", "ll"]}).build()
    user_files = {
        "build/spirv/lib.ll": "edited by hand",
        "build/spirv/lib.txt": "notes",
        "build/steps/lib/cuda/notes.txt": "notes",
    }
    project.write(user_files | {"configs/spirv.yaml": {"extends": "spirv"}})
    write_small_library(project, targets=["spirv"]).build()
    assert list_files(project / "build/spirv") == ["lib.json", "lib.ll", "lib.spv", "lib.txt"]
    assert not (project / "build/cuda").exists()
    project.run_scons("-c")
    assert ["build/" + name for name in list_files(project / "build")] == list(user_files)


def test_a_build_of_one_target_keeps_the_outputs_of_the_others(project):
    write_small_library(project).build()
    write_small_library(project, variants={"QUALITY": [1]}).run_irtools("build", "-t", "spirv")
    assert list_files(project / "build/spirv") == ["lib-QUALITY=1.json", "lib-QUALITY=1.spv"]
    assert list_files(project / "build/cuda") == ["lib.json", "lib.ptx"]
    project.run_scons("-c", "spirv")
    assert list(project.read_artifacts()) == ["build/cuda/lib.json", "build/cuda/lib.ptx"]


def test_a_failed_build_and_a_dry_run_remove_nothing(project):
    write_small_library(project).build()
    expected = project.read_artifacts()
    write_small_library(project, name="renamed").run_scons("-n")
    assert not project.write({"shaders/0.ll": "broken"}).try_build().ok
    assert project.read_artifacts() == expected
    project.write({"shaders/0.ll": make_fragment(1)}).run_scons()
    assert list_files(project / "build/cuda") == ["renamed.json", "renamed.ptx"]
    assert os.listdir(project / "build/steps") == ["renamed"]


@pytest.mark.parametrize("name", ["lib", "other"])
def test_outputs_of_another_library_are_kept(project, name):
    write_small_library(project, targets=["spirv"]).build()
    project.write({"other.yaml": {"name": name, "host": "host.ll", "targets": ["opencl"]}})
    assert Workspace(project / "other.yaml").build().ok
    expected = project.read_artifacts()
    assert len(expected) == 4
    project.build()
    assert project.read_artifacts() == expected


def test_an_obsolete_output_that_is_now_an_input_is_kept(project):
    write_small_library(project, targets=["spirv"], target={"emit": ["ll"]}).build()
    project.write_library(
        host="build/steps/lib/spirv/../@O2/host.ll", name="next", targets=["opencl"]
    )
    project.build()
    assert (project / "build/steps/lib/@O2/host.ll").exists()
    assert list(project.read_artifacts()) == ["build/opencl/next.cl", "build/opencl/next.json"]


def test_the_manifest_hashes_every_output(project):
    tools.require_tool("ptxas")
    write_small_library(project, targets=["cuda"], target={"emit": ["h", "ll", "cubin"]}).build()
    directory = project / "build/cuda"
    assert json.loads((directory / "lib.json").read_text())["artifacts"] == {
        name: hashlib.sha256((directory / name).read_bytes()).hexdigest()
        for name in ("lib.ptx", "lib.h", "lib.ll", "lib.cubin")
    }


def test_a_read_only_source_tree_builds_incrementally(project, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("output") / "new"
    write_small_library(project, out=str(output_directory)).directory.chmod(0o555)
    sources = list_files(project.directory)
    # The superuser ignores permission bits unless this capability is dropped.
    command = IRTOOLS if os.geteuid() else ["setpriv", "--bounding-set=-dac_override", *IRTOOLS]
    project.run_command(command, "build")
    assert project.run_command(command, "build").stdout == "irtools: nothing to do\n"
    assert (output_directory / "cuda/lib.ptx").exists() and list_files(project.directory) == sources
