"""irtools works with SCons's command-line options, variant directories and other tools."""

import os

import numpy as np

from tests.support import devices
from tests.support.kernels import make_launches
from tests.support.small_library import HOST, make_fragment, write_small_library

LAUNCHES = make_launches(np.zeros(3, np.float32))
EXPECTED = devices.Outcome([[np.float32([5, 11, 3])]], "")


def list_visible_files(project):
    return {
        path
        for path in project.directory.rglob("*")
        if path.is_file() and not path.name.startswith(".")
    }


def test_the_small_library_runs_on_every_target(project):
    write_small_library(project, targets=["spirv", "cuda", "opencl", "cpu"], target={}).run_scons()
    assert sorted(path.name for path in (project / "build/spirv").iterdir()) == [
        "lib.json",
        "lib.spv",
    ]
    project.assert_results(EXPECTED, LAUNCHES)


def test_a_dry_run_writes_nothing(project):
    initial_paths = set(write_small_library(project).directory.rglob("*"))
    assert "link      build/spirv/lib.spv" in project.run_scons("-n").stdout
    assert set(project.directory.rglob("*")) == initial_paths


def test_clean_removes_only_generated_files(project):
    write_small_library(project).write(
        {"build/spirv/notes.txt": "user file", "build/steps/notes.txt": "user file"}
    )
    initial_paths = list_visible_files(project)
    project.run_scons()
    (project / "shaders/1.ll").rename(project / "shaders/.1.ll")
    project.run_scons("-c")
    assert list_visible_files(project) == initial_paths - {project / "shaders/1.ll"}


def test_each_target_is_an_alias(project):
    assert write_small_library(project).run_scons("-s", "cuda").stdout == ""
    assert list(project.read_artifacts()) == ["build/cuda/lib.json", "build/cuda/lib.ptx"]


def test_explain_and_tree_show_files_and_settings(project):
    write_small_library(project).run_scons()
    project.write(
        {"shaders/0.ll": make_fragment(1), "configs/cuda.yaml": "extends: cuda\narch: sm_80"}
    )
    output = project.run_scons("--debug=explain").stdout
    assert (
        "because `shaders/0.ll' changed" in output
        and '`options.arch` is now "sm_80", not "sm_75"' in output
    )
    assert "+-slot 1" in project.run_scons("--tree=prune", "spirv").stdout


def test_keep_going_reports_every_broken_fragment(project):
    write_small_library(project).write({"shaders/0.ll": "oops", "shaders/1.ll": "\nalso"})
    output = project.run_scons("-k", status=2).stderr
    assert (
        "shaders/0.ll:1: error[invalid-ir]" in output
        and "shaders/1.ll:2: error[invalid-ir]" in output
    )


def test_an_sconscript_builds_into_a_variant_directory(project):
    write_small_library(project).build()
    expected = project.get_artifact_path("spirv").read_bytes()
    (project / "gpu").mkdir()
    for name in ("host.ll", "shaders", "library.yaml"):
        (project / name).rename(project / "gpu" / name)
    project.write({"gpu/SConscript": 'Import("env")\nenv.ShaderLibrary("library.yaml")\n'})
    for duplicate in (0, 1):
        script = f'env = Environment(tools=["irtools"])\nSConscript("gpu/SConscript", "env", variant_dir="out{duplicate}", duplicate={duplicate})'
        project.write({"SConstruct": script}).run_scons()
        assert (project / f"out{duplicate}/build/spirv/lib.spv").read_bytes() == expected
        assert "up to date" in project.run_scons().stdout
    assert not (project / "gpu/build").exists()


def test_shader_library_accepts_keywords_and_generated_nodes(project):
    script = """
env = Environment(tools=["irtools", "textfile"])
env.Decider("timestamp-newer")
generated = env.Substfile("generated/1.ll", "template.ll", SUBST_DICT={"20.0": ARGUMENTS.get("scale", "20.0")})
nodes = env.ShaderLibrary(name="lib", host=File("host.ll"), targets=["spirv"], fragments=["shaders/0.ll", generated])
print([str(node) for node in nodes], env.decide_source.__name__)
"""
    write_small_library(project).write({"SConstruct": script})
    (project / "shaders/1.ll").rename(project / "template.ll")
    assert (
        "['build/spirv/lib.spv', 'build/spirv/lib.json'] _changed_timestamp_newer"
        in project.run_scons().stdout
    )
    project.write({"shaders/0.ll": make_fragment(12)})
    os.utime(project / "shaders/0.ll", (1e9, 1e9))
    assert "splice    0" in project.run_scons().stdout
    project.assert_results(
        devices.Outcome([[np.float32([6, 11, 3])]], ""), LAUNCHES, ["spirv-intel"]
    )


def test_chained_builders_match_shader_library(project):
    script = """
env = Environment(tools=["irtools"], IRTOOLS_HOST="host.ll", IRTOOLS_FILLED=[0, 1], IRSPLICECOMSTR="Splicing $SOURCE")
spliced = env.IRSplice(["host.ll", "shaders/0.ll", "shaders/1.ll"])
for target in ("spirv", "cuda"):
    target_env = env.Clone(IRTOOLS_TARGET=target)
    units = []
    for index, unit in enumerate(spliced):
        printf_unit = target_env.IRFixPrintf(f"{target}/{index}.printf.ll", unit)
        units += target_env.IREmit(target_env.IRLowerPointers(printf_unit))
    target_env.IRLink(f"{target}/lib", units)
"""
    write_small_library(project).build()
    assert "Splicing shaders/1.ll" in project.write({"SConstruct": script}).run_scons().stdout
    assert "up to date" in project.run_scons().stdout
    for target in ("spirv", "cuda"):
        assert (
            project / target / project.get_artifact_path(target).name
        ).read_bytes() == project.get_artifact_path(target).read_bytes()


def test_chained_compile_and_join_builders_produce_a_reduction(project):
    script = """
env = Environment(tools=["irtools"], IRTOOLS_DEFINES={"T": "int"}, IRTOOLS_REDUCTIONS={"add": {"size": 4}})
env.IRLink("sum", env.IREmit(env.IRLowerPointers(env.IRJoin(env.IRCompile("add.c")))))
"""
    project.write(
        {"SConstruct": script, "add.c": "void add(T *a, const T *b) { *a += *b; }"}
    ).run_scons()
    launches = [
        (
            "add_hetero",
            [np.arange(64, dtype=np.int32), np.uint32(64), np.zeros(1, np.int32)],
            (64,),
            (64,),
        )
    ]
    assert devices.run_artifact("spirv-intel", project / "sum.spv", launches).arguments[0][2] == [
        2016
    ]


def test_an_nvptx_host_and_a_host_without_kernels_both_build(project):
    nvptx_host = (
        HOST.replace("spir64-unknown-unknown", "nvptx64-nvidia-cuda")
        .replace("spir_func ", "")
        .replace("spir_kernel", "ptx_kernel")
    )
    nvptx_host = nvptx_host.replace(
        "%id = call i64 @_Z13get_global_idj(i32 0)",
        "%x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()\n%id = zext i32 %x to i64",
    )
    write_small_library(project, target={}).write({"host.ll": nvptx_host}).build()
    project.assert_results(
        EXPECTED, [(*LAUNCHES[0][:3], (3,))], ["spirv-intel", "cuda-ir", "spirv-pocl"]
    )
    project.write({"host.ll": HOST.partition("declare")[0]}).build()
    assert project.get_artifact_path("cuda").read_text().count(".visible .func asl_shade") == 3
    devices.validate_artifact(project.get_artifact_path("spirv"))
