"""The header dependency cache, the identity of tools, and OpenCL's target macros."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import SCons.Node.FS

from irtools import Workspace
from irtools.diagnostics import Error
from irtools.scons.engine.digests import get_tool_digest
from irtools.scons.engine.session import Session
from irtools.toolchain import includes, languages
from tests.support import devices, tools
from tests.support.kernels import make_launches

LAUNCHES = make_launches(np.zeros(1, np.float32))
KERNEL = "\nvoid run(float *out) { *out = VALUE; }"


def run_cpu_kernel(project):
    outcome = devices.run_artifact("cpu-jit", project.get_artifact_path("cpu"), LAUNCHES)
    return outcome.arguments[0][0][0]


def get_compiled_units(result):
    assert result.ok, result.diagnostics
    return [step.unit for step in result.steps if step.kind == "compile" and not step.cached]


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def retarget_symlink(path, target):
    path.unlink(missing_ok=True)
    path.symlink_to(target)


@pytest.mark.parametrize("is_resident", [False, True])
def test_every_kind_of_lookup_is_tracked(project, monkeypatch, is_resident):
    host = """
    #include <linked.h>
    #include <variable.h>
    #define OPTIONAL "options/a.h"
    #if __has_include(OPTIONAL)
    #define PROBED 100
    #else
    #define PROBED 0
    #endif
    static const char table[] = {
    #embed "table.bin"
    };
    #define VALUE (LINKED + VARIABLE + PROBED + SYSTEM + 10000 * sizeof table)"""
    system_header = (
        "#if __has_include(<extra/b.h>)\n#define SYSTEM 1000\n#else\n#define SYSTEM 0\n#endif\n"
    )
    files = {"source/host.c": host + KERNEL, "source/table.bin": "x", "source/options/z.h": ""}
    for number in (1, 2):
        files[f"tree{number}/include/linked.h"] = '#include "../parent.h"'
        files[f"tree{number}/parent.h"] = f"#define LINKED {number}"
        files[f"system{number}/variable.h"] = f"{system_header}#define VARIABLE {number}0"
    project.write(files)
    write_script(
        project / "cc", f'echo >> "{project / "log"}"; exec {tools.require_tool("clang-22")} "$@"'
    )
    project.write_library(
        host="source/host.c", kernels=["run"], include=["link"], clang="./cc", targets=["cpu"]
    )
    retarget_symlink(project / "link", "tree1/include")
    monkeypatch.chdir(project / "source")
    monkeypatch.setenv("C_INCLUDE_PATH", "../system1")
    workspace = Workspace(project / "library.yaml")

    def build_and_get_compiled_units():
        return get_compiled_units((workspace if is_resident else Workspace(workspace.file)).build())

    for apply_change, expected in [
        (lambda: None, 10011),
        (lambda: retarget_symlink(project / "link", "tree2/include"), 10012),
        (lambda: project.write({"tree2/parent.h": "#define LINKED 3"}), 10013),
        (lambda: monkeypatch.setenv("C_INCLUDE_PATH", "../system2"), 10023),
        (lambda: project.write({"source/options/a.h": ""}), 10123),
        (lambda: project.write({"system2/extra/b.h": ""}), 11123),
        (lambda: project.write({"source/table.bin": "xy"}), 21123),
    ]:
        apply_change()
        assert (build_and_get_compiled_units(), run_cpu_kernel(project)) == (["host"], expected)
    (project / "log").unlink()
    project.write({"source/.host.c.swp": "", "tree2/include/.linked.h.swp": ""})
    assert build_and_get_compiled_units() == [] and not (project / "log").exists()
    for name in (".irtools.headers", ".irtools.tools"):
        (project / name).write_bytes((project / name).read_bytes().replace(b"1", b"2"))
    assert get_compiled_units(Workspace(workspace.file).build()) == []


def test_a_computed_probe_is_evaluated_by_every_build(project):
    host = """
    #define QUOTE(name) #name
    #define HAS(name) __has_include(QUOTE(name.h))
    #if HAS(option)
    #define VALUE 2
    #else
    #define VALUE 1
    #endif"""
    project.write({"source/host.c": host + KERNEL})
    project.write_library(host="source/host.c", kernels=["run"], targets=["cpu"])
    workspace = Workspace(project / "library.yaml")
    assert workspace.build().ok and run_cpu_kernel(project) == 1
    assert workspace.build_if_stale() is None
    project.write({"source/option.h": ""})
    assert workspace.build_if_stale().ok and run_cpu_kernel(project) == 2
    (project / "source/option.h").unlink()
    assert Workspace(workspace.file).build().ok and run_cpu_kernel(project) == 1


def test_checkouts_with_unusual_paths_share_a_cache(project):
    files = {
        "first/host.cpp": '#include <cmath>\n#include "a.h"\nextern "C"' + KERNEL,
        "first/a.h": "#define VALUE (sizeof __FILE__ + __builtin_strlen(__builtin_FILE()))",
        "first/library.yaml": "{name: lib, host: host.cpp, kernels: [run], targets: [cpu]}",
    }
    project.write(files)
    second_checkout = shutil.copytree(project / "first", project / "a=b\\c #$\udcff")
    results = [
        Workspace(directory / "library.yaml", cache=project / "cache").build()
        for directory in (project / "first", second_checkout)
    ]
    assert list(map(get_compiled_units, results)) == [["host"], []]
    outcome = devices.run_artifact("cpu-jit", results[0].artifacts["cpu"][0], LAUNCHES)
    assert outcome.arguments[0][0][0] == 2 * len("host.cpp") + 1
    (second_checkout / "a.h").write_text("#define VALUE 1")
    assert get_compiled_units(Workspace(second_checkout / "library.yaml").build()) == ["host"]


def test_a_tool_digest_covers_what_a_wrapper_runs(project):
    write_script(project / "outer", '. "$(dirname "$0")/flags"\nexec "$(dirname "$0")/inner" "$@"')
    write_script(project / "inner", f'program={project / "bin"}; exec "$program"ary "$@"')
    project.write({"flags": "level=1"})
    shutil.copy(shutil.which("true"), project / "binary")

    def compute_digest():
        fs = SCons.Node.FS.FS(os.fspath(project / "."))
        digest = get_tool_digest(fs, project / "outer")
        Session.from_file_system(fs).finish_build()
        return digest

    digests = [compute_digest()]
    for name in ("outer", "inner", "flags", "binary"):
        assert compute_digest() == digests[-1]
        with open(project / name, "ab") as file:
            file.write(b"\n")
        digests.append(compute_digest())
    assert len(set(digests)) == 5


def test_opencl_macros_describe_the_target(project):
    host = """
    #pragma OPENCL EXTENSION cl_khr_fp64 : enable
    float asl_shade0_(void);
    kernel void run(global float *out) {
        *out = sqrt((double2)(*out + 4.0)).y + __OPENCL_VERSION__ + asl_shade0_();
    #if defined cl_intel_subgroups || defined cl_amd_media_ops
        *out = -1;
    #endif
    #include "extra.h"
    }"""
    project.write({"host.cl": host, "extra.h": "", "0.c": "float f(void) { return 1; }"})
    project.write_library(host="host.cl", fragments="0.c", targets=["cpu", "spirv", "spirv-fp32"])
    workspace = Workspace(project / "library.yaml")
    assert sorted(get_compiled_units(workspace.build())) == ["0", "host"]
    extra_header = (
        "#ifdef cl_khr_fp64\n*out += 1000;\n#endif\n#if __IMAGE_SUPPORT__\n*out += 2000;\n#endif"
    )
    project.write({"extra.h": extra_header})
    assert get_compiled_units(workspace.build()) == ["host"] * 3
    assert run_cpu_kernel(project) == 1123
    for target, expected in [("spirv", 3123), ("spirv-fp32", 2123)]:
        result = devices.run_artifact("spirv-intel", project / f"build/{target}/lib.spv", LAUNCHES)
        assert result.arguments[0][0] == [expected]


def test_the_standard_headers_have_no_unknown_probe():
    source = b"".join(
        b"#include <%s>\n" % name for name in b"algorithm cmath complex tuple".split()
    )
    command = [tools.require_tool("clang-22"), "-x", "c++", "-E", "-dI", "-"]
    output = subprocess.run(command, input=source, capture_output=True, check=True).stdout
    paths = {inclusion.entered_path for inclusion in includes.parse_inclusions(output, "-")} - {""}
    assert len(paths) > 50
    for path in paths:
        with open(path, "rb") as file:
            assert not includes.scan_file(file.read(), is_system=True).has_unknown_probe, path


def test_suffixes_select_a_language():
    names = ["a.c", "a.C", "a.CPP", "a.c++", "a.cp", "a.CL", "a.ll"]
    assert list(map(languages.get_language, names)) == ["c", "c++", "c++", "c++", "c++", "cl", None]
    with pytest.raises(Error, match="Objective-C"):
        languages.get_language("a.m")
