"""Manifests, C headers, packages, variants and the shared build cache."""

import hashlib
import json
import os
import shutil
import subprocess
import zipfile

import numpy as np
import pytest

from tests.support import devices, tools
from tests.support.kernels import make_launches
from tests.support.project import ENVIRONMENT, IRTOOLS, Project
from tests.support.small_library import build_clean_artifacts, make_fragment, write_small_library


def read_manifest(project, target="spirv", name="lib"):
    return json.loads((project / f"build/{target}/{name}.json").read_text())


def test_the_manifest_describes_kernels_slots_and_required_features(project):
    source = """typedef struct { float a[3]; } S; void asl_shade0_(void) {} void asl_shade1_(void);
    __attribute__((reqd_work_group_size(8, 2, 1)))
    kernel void run(global double *out, constant int *in, local char *scratch, S s, float3 v) { local int t[5]; t[*in] = 1; barrier(1); *out = t[1]; asl_shade1_(); }"""
    project.write({"host.cl": source, "1.c": "void f(void) {}"}).write_library(
        host="host.cl", fragments=["1.c"]
    ).build()
    for target in ("spirv", "cuda", "opencl", "cpu"):
        manifest = read_manifest(project, target)
        (kernel,) = manifest["kernels"]
        assert [tuple(argument.values()) for argument in kernel["arguments"]] == [
            ("out", "double*", 8, "global"), ("in", "int*", 8, "constant"), ("scratch", "char*", 8, "local"), ("s", "S", 12, "private"), ("v", "float3", 16, "private"),
        ]  # fmt: skip
        assert (kernel["work_group_size"], kernel["local_memory"]) == ([8, 2, 1], 20)
        assert {slot_id: slot["fragment"] for slot_id, slot in manifest["slots"].items()} == {
            "0": None,
            "1": "1.c",
        }
        assert list(manifest["artifacts"].values()) == [
            hashlib.sha256(project.get_artifact_path(target).read_bytes()).hexdigest()
        ]
    assert "Float64" in read_manifest(project)["requires"]
    assert read_manifest(project, "opencl")["requires"] == ["cl_khr_fp64"]
    artifacts = project.read_artifacts()
    project.write({"1.c": "// a comment\nvoid f(void) {}"}).build()
    assert project.read_artifacts() == artifacts
    assert str(project.directory).encode() not in b"".join(artifacts.values())


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_the_header_embeds_the_artifact(project, compiler):
    write_small_library(project, name="my-lib", target={"emit": ["h"]}).build()
    main_source = """#include <stdio.h>\n#include "build/spirv/my-lib.h"\n#include "build/cuda/my-lib.h"
    int main(void) { FILE *f = fopen("copy", "wb"); fwrite(my_lib_spirv.bytes, 1, my_lib_spirv_size, f); printf("%d %.8s", my_lib_spirv_slot_2, (const char *)my_lib_cuda.bytes); }"""
    (project / "main.c").write_text(main_source)
    tools.run_tool(
        compiler,
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        "main.c",
        "-o",
        "main",
        cwd=project.directory,
    )
    assert tools.run_tool(str(project / "main"), cwd=project.directory) == "2 .version"
    assert (project / "copy").read_bytes() == (project / "build/spirv/my-lib.spv").read_bytes()


VARIANT_SOURCES = {
    "gpu/host.cl": "float asl_shade0_(void), asl_shade1_(void), asl_shade2_(void); kernel void run(global float *o) { *o = asl_shade0_() + asl_shade1_() + asl_shade2_(); }",
    "gpu/0.c": '#include <stdio.h>\n#include "print_file.h"\nfloat f(void) { puts(__FILE__); print_file(); return QUALITY * 10 + FOG; }',
    "gpu/1.c": "#include <math.h>\nfloat f(void) { return 100; }",
    "gpu/2.c": "float f(void) { return 1000; }",
    "common/print_file.h": "static void print_file(void) { puts(__FILE__); }",
}


def write_variants_library(directory, matrix, **keys):
    checkout = Project(directory).write(VARIANT_SOURCES)
    project = Project(checkout / "gpu")
    fragments = ["0.c", "1.c", project.compile_to_ir("2.c", "-g")]
    return project.write_library(
        host="host.cl", fragments=fragments, include=["../common"], variants=matrix, **keys
    )


def test_variants_have_stable_names_and_share_identical_steps(tmp_path):
    project = write_variants_library(
        tmp_path, {"QUALITY": [1, 2], "FOG": [0, "(0.5)"]}, targets=["cpu"]
    )
    steps = project.build().steps
    for kind in ("compile", "splice", "emit"):
        units = [step.unit for step in steps if step.kind == kind and not step.shared]
        assert (units.count("0"), units.count("1"), units.count("host")) == (4, 1, 1)
    names = sorted(path.name for path in project.directory.glob("build/cpu/*.o"))
    assert names[:2] == ["lib-FOG=0-QUALITY=1.o", "lib-FOG=0-QUALITY=2.o"] and len(names) == 4
    outcomes = [
        devices.run_artifact(
            "cpu-jit", project / "build/cpu" / name, make_launches(np.zeros(1, np.float32))
        )
        for name in names
    ]
    assert [outcome.arguments[0][0][0] for outcome in outcomes] == [1110, 1120, 1110.5, 1120.5]
    assert outcomes[0].stdout == "0.c\n../common/print_file.h\n"
    assert read_manifest(project, "cpu", names[0][:-2])["variant"] == {"FOG": "0", "QUALITY": "1"}
    project.replace_text(
        "library.yaml", "variants:", "variants: {QUALITY: [2, 1], FOG: ['(0.5)', 0]}\nunused:"
    )
    project.write({"library.yaml": (project / "library.yaml").read_text().partition("unused:")[0]})
    assert not project.build().steps


def test_two_checkouts_produce_identical_packages(tmp_path):
    packages = []
    for name, job_count, fuse in (("a", 1, False), ("b c/d", 3, True)):
        project = write_variants_library(
            tmp_path / name, {"QUALITY": [1], "FOG": [0, 1]}, fuse=fuse, target={"emit": ["h"]}
        )
        project.run_irtools(
            "package",
            "-o",
            "lib.zip",
            f"-j{job_count}",
            environment=ENVIRONMENT | {"PYTHONHASHSEED": str(job_count)},
        )
        packages.append((project / "lib.zip").read_bytes())
    assert packages[0] == packages[1]
    shutil.unpack_archive(project / "lib.zip", tmp_path / "out")
    assert (
        tools.run_tool("sha256sum", "-c", "SHA256SUMS", cwd=tmp_path / "out").count(": OK")
        == 4 * 2 * 3
    )


def test_a_package_contains_only_current_outputs(project):
    write_small_library(project).build()
    write_small_library(project, targets=["cuda"]).run_irtools("package", "-o", "lib.zip")
    assert zipfile.ZipFile(project / "lib.zip").namelist() == [
        "SHA256SUMS",
        "cuda/lib.json",
        "cuda/lib.ptx",
    ]
    project.write({"shaders/0.ll": "broken"}).run_irtools("package", "-o", "new.zip", status=1)
    assert not (project / "new.zip").exists()


def get_uncached_step_kinds(result):
    """Ignore fragment 2, whose debug information contains the path of its checkout."""
    return {step.kind for step in result.steps if not step.cached and step.unit != "2"}


def test_a_cache_serves_another_checkout_and_replaces_corrupt_entries(tmp_path):
    cache = tmp_path / "cache"
    first, second, third = (
        write_variants_library(tmp_path / name, {"QUALITY": [1], "FOG": [0]}) for name in "abc"
    )
    first.build(cache=cache)
    assert get_uncached_step_kinds(second.build(cache=cache)) == {"link"}
    assert second.read_artifacts() == first.read_artifacts()
    entries = sorted(path for path in cache.rglob("*") if path.is_file())
    for entry in entries[::2]:
        entry.write_bytes(entry.read_bytes()[:-1])
    entry_contents = {entry: entry.read_bytes() for entry in entries}
    assert "emit" in get_uncached_step_kinds(third.build(cache=cache, cache_read_only=True))
    assert third.read_artifacts() == first.read_artifacts()
    assert {entry: entry.read_bytes() for entry in entries} == entry_contents
    for _ in range(2):
        shutil.rmtree(third / "build")
        result = third.build(cache=cache)
    assert get_uncached_step_kinds(result) == {"link"}


def test_a_cache_supports_concurrent_writers_scons_cachedir_and_pruning(tmp_path):
    cache = tmp_path / "cache"
    projects = [write_small_library(Project(tmp_path / name)) for name in "abc"]
    writers = [
        subprocess.Popen(
            [*IRTOOLS, "build", "-s", "--cache", cache], cwd=project.directory, env=ENVIRONMENT
        )
        for project in projects[:2]
    ]
    assert [writer.wait() for writer in writers] == [0, 0]
    projects[2].write(
        {"SConstruct": f"CacheDir({str(cache)!r})\n" + (projects[2] / "SConstruct").read_text()}
    )
    assert "emit      0  spirv  (cached)" in projects[2].run_scons().stdout
    assert projects[2].read_artifacts() == build_clean_artifacts(projects[2])
    (cache / "other").write_text("not a cache entry")
    projects[0].write({"shaders/0.ll": make_fragment(2)}).build(cache=cache, cache_size=0.004)
    assert 0 < sum(path.stat().st_size for path in cache.glob("irtools/*/*")) <= 0.004 * 2**20
    assert (cache / "other").exists()
    shutil.rmtree(projects[0] / "build")
    assert "from the cache," in projects[0].run_irtools("build", "--cache", cache).stdout


def test_an_artifact_that_fails_validation_is_not_published(project):
    validator_directory = os.path.dirname(tools.require_tool("spirv-val"))
    tools.require_tool("clang-22")
    write_small_library(project, validate=True, targets=["spirv", "cuda", "opencl"])
    assert (
        project.run_irtools(
            "build",
            environment=ENVIRONMENT | {"PATH": f"{validator_directory}:{os.environ['PATH']}"},
        ).stdout.count("validate")
        == 3
    )
    previous_artifact = project.get_artifact_path("spirv").read_bytes()
    project.write(
        {
            "bin/spirv-val": "#!/bin/sh\necho invalid module >&2; exit 1",
            "shaders/0.ll": make_fragment(2),
        }
    )
    os.chmod(project / "bin/spirv-val", 0o755)
    stderr = project.run_irtools(
        "build",
        status=1,
        environment=ENVIRONMENT | {"PATH": f"{project / 'bin'}:{os.environ['PATH']}"},
    ).stderr
    assert "spirv-val rejects the artifact\n  invalid module" in stderr
    assert project.get_artifact_path("spirv").read_bytes() == previous_artifact


def test_diagnostics_are_printed_as_json_and_github_annotations(project):
    write_small_library(project).write({"shaders/0.ll": "\n100%, oops", "shaders/1.ll": "invalid"})
    lines = project.run_irtools(
        "build", "-k", "--diagnostics", "json", status=1
    ).stderr.splitlines()
    diagnostics = map(json.loads, lines)
    assert sorted((entry["file"], entry["line"], entry["code"]) for entry in diagnostics) == [
        ("shaders/0.ll", 2, "invalid-ir"),
        ("shaders/1.ll", 1, "invalid-ir"),
    ]
    stderr = project.run_irtools("build", "-k", "--diagnostics", "github", status=1).stderr
    assert (
        "::error file=shaders/0.ll,line=2,title=irtools invalid-ir::expected top-level entity%0A  2 | 100%25, oops"
        "%0A  help: correct the IR, or compile it again with LLVM 22 or older\n" in stderr
    )
    project.run_irtools("build", "--job_count", "0", status=2)
