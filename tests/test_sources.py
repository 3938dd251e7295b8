"""C, C++ and OpenCL C sources, and their headers."""

import os

import numpy as np
import pytest

from irtools import Workspace
from tests.support import devices, tools
from tests.support.kernels import PRELUDE, make_launches
from tests.support.project import ENVIRONMENT
from tests.support.small_library import build_clean_artifacts

HOST = "float asl_shade0_(void), asl_shade1_(void); kernel void run(global float *out) { *out = asl_shade0_() + asl_shade1_(); }"
LAUNCHES = make_launches(np.zeros(1, np.float32))


def run_cpu_kernel(project):
    outcome = devices.run_artifact("cpu-jit", project.get_artifact_path("cpu"), LAUNCHES)
    return outcome.arguments[0][0][0]


def test_structs_pass_by_value_between_languages(project):
    header = """
    typedef struct { float x, y, z; } Vec;
    typedef struct { char tag; Vec position; long id; } Hit;
    typedef struct { float u, v; } Pair;
    #ifdef __cplusplus
    extern "C" {
    #endif
    Vec scale_vector(Vec v, float factor);
    Pair asl_shade0_(Hit hit, Pair uv);
    #ifdef __cplusplus
    }
    #endif
    """
    files = {
        "lib/types.h": header,
        "host.c": PRELUDE
        + """#include "types.h"
        void run(float *io) {
            Hit hit = {1, scale_vector((Vec){io[0], 2, 3}, SCALE), 1L << 40};
            Pair p = asl_shade0_(hit, (Pair){0.25f, 0.5f});
            io[0] = p.u + hit.position.x; io[1] = p.v + hit.tag;
        }""",
        "lib/vec.c": '#include "types.h"\nVec scale_vector(Vec v, float factor) { v.x *= factor; v.y *= factor; v.z *= factor; return v; }',
        "0.cpp": """#include <algorithm>
        #include <array>
        #include <cmath>
        #include <types.h>
        Pair asl_shade0_(Hit hit, Pair uv) {
            hit.position = scale_vector(hit.position, uv.v); hit.tag = 9;
            std::array<float, 2> a{std::sqrt(hit.position.x), std::floor(hit.position.z)};
            return {std::max(a[0], uv.u), std::clamp(a[1], 0.0f, 9.0f) + (hit.id >> 38) + std::isnan(uv.u)};
        }""",
    }
    keys = {
        "include": ["lib"],
        "defines": {"SCALE": 4},
        "libraries": ["lib/vec.c"],
        "kernels": ["run"],
    }
    project.write(files).write_library(
        host="host.c", fragments=["0.cpp"], target={}, **keys
    ).build()
    launches = make_launches(np.float32([8, 0]), size=1)
    project.assert_results(
        project.run_native(
            [f"-I{project / 'lib'}", "-DSCALE=4", "host.c", "lib/vec.c", "0.cpp"], launches
        ),
        launches,
    )


@pytest.mark.parametrize("is_resident", [False, True])
def test_header_dependencies_are_exact(project, is_resident):
    unusual_directory = "in c#l$ude"
    files = {
        "host.cl": HOST,
        "shaders/0.c": '#include <math.h>\n#define NAME <a b.h>\n#include NAME\n#if __has_include("extra.h")\n#include "extra.h"\n#endif\nfloat f(void) { return VALUE; }',
        "shaders/1.c": '#if 0\n#include "unused.h"\n#endif\nfloat f(void) { return 100; }',
        f"{unusual_directory}/a b.h": '#include "deep/value.h"',
        f"{unusual_directory}/deep/value.h": "#define VALUE 1",
        f"{unusual_directory}/unused.h": "",
    }
    project.write(files).write_library(
        host="host.cl",
        fragments="shaders/*.c",
        include=["first", unusual_directory],
        targets=["cpu"],
    )
    workspace = Workspace(project / "library.yaml")

    def build_and_get_compiled_units():
        if is_resident:
            return [step.unit for step in workspace.build().steps if step.kind == "compile"]
        return [
            line.split()[1]
            for line in project.run_scons().stdout.splitlines()
            if line.startswith("compile")
        ]

    assert sorted(build_and_get_compiled_units()) == ["0", "1", "host"]
    for changed_files, expected in [
        ({f"{unusual_directory}/deep/value.h": "#define VALUE 2"}, 102),
        ({"first/a b.h": "#define VALUE 3"}, 103),
        ({"shaders/extra.h": "#undef VALUE\n#define VALUE 4"}, 104),
        ({"first/math.h": "#define float volatile float"}, 104),
    ]:
        project.write(changed_files)
        assert (
            build_and_get_compiled_units(),
            run_cpu_kernel(project),
            build_and_get_compiled_units(),
        ) == (["0"], expected, [])
    project.write(
        {f"{unusual_directory}/unused.h": "//", f"{unusual_directory}/deep/value.h": "//"}
    )
    assert build_and_get_compiled_units() == []
    (project / "shaders/extra.h").unlink()
    assert (build_and_get_compiled_units(), run_cpu_kernel(project)) == (["0"], 103)
    assert project.read_artifacts() == build_clean_artifacts(project)


def test_a_null_build_starts_no_compiler(project):
    project.write(
        {
            "host.cl": HOST,
            "0.c": "#include <math.h>\nfloat f(void) { return 1; }",
            "1.c": "float f(void) { return 1; }",
        }
    )
    project.write(
        {
            "cc": f'#!/bin/sh\necho ran >> "$(dirname "$0")/log"\nexec {tools.require_tool("clang-16")} "$@"\n'
        }
    )
    os.chmod(project / "cc", 0o755)
    project.write_library(
        host="host.cl", fragments="*.c", clang="./cc", targets=["cpu"]
    ).run_scons()
    (project / "log").unlink()
    assert "up to date" in project.run_scons().stdout
    assert not (project / "log").exists()
    assert run_cpu_kernel(project) == 2


def test_a_generated_header_is_built_before_its_includer(project):
    script = """
env = Environment(tools=["irtools", "textfile"])
env.ShaderLibrary("library.yaml")
env.Textfile("generated/value.h", ['#include "inner.h"'])
env.Textfile("generated/inner.h", ["#define VALUE " + ARGUMENTS["value"]])
"""
    project.write(
        {
            "host.cl": HOST,
            "0.c": '#include "value.h"\nfloat f(void) { return VALUE; }',
            "1.c": "float f(void) { return 0; }",
        }
    )
    project.write_library(
        host="host.cl", fragments="*.c", include=["generated"], targets=["cpu"]
    ).write({"SConstruct": script})
    for value in (5, 6):
        project.run_scons("cpu", f"value={value}")
        assert run_cpu_kernel(project) == value
        assert "up to date" in project.run_scons("cpu", f"value={value}").stdout


def test_target_defines_override_library_defines_and_are_not_shell_expanded(project):
    project.write(
        {
            "host.cl": HOST,
            "0.c": "float f(void) { return A; }",
            "1.c": "float f(void) { return sizeof TEXT; }",
        }
    )
    project.write_library(
        host="host.cl",
        fragments="*.c",
        defines={"A": 1, "TEXT": '"$(touch x); `y`"'},
        targets=["cpu", "spirv"],
    )
    project.write({"configs/cpu.yaml": {"extends": "cpu", "defines": {"A": 100}}}).build()
    assert run_cpu_kernel(project) == 116
    assert devices.run_artifact(
        "spirv-intel", project.get_artifact_path("spirv"), LAUNCHES
    ).arguments[0][0] == [17]


def test_diagnostics_point_to_the_source_line(project):
    project.write(
        {
            "host.cl": HOST,
            "0.c": '#include "a.h"\nfloat f(void) { return g(); }',
            "a.h": "\nfloat g(void) { return x; }",
            "1.c": "float f(void) { return 0; }",
        }
    )
    diagnostic = project.write_library(
        host="host.cl", fragments="*.c", entry="f"
    ).get_single_error()
    assert (diagnostic.code, diagnostic.file, diagnostic.line) == (
        "compile",
        str(project / "a.h"),
        2,
    )
    project.write({"a.h": "float missing(void);\nfloat g(void)\n{\n    return missing();\n}"})
    diagnostic = project.get_single_error()
    assert (diagnostic.code, diagnostic.file, diagnostic.line, diagnostic.function) == (
        "undefined",
        str(project / "a.h"),
        4,
        "g",
    )
    assert diagnostic.notes == ("4 | return missing();",)


def test_a_missing_clang_is_reported(project):
    project.write({"host.cl": HOST}).write_library(host="host.cl", clang="no-such-clang")
    assert project.get_single_error().code == "missing-tool"
    stderr = (
        project.write_library(host="host.cl")
        .run_irtools("build", status=1, environment=ENVIRONMENT | {"PATH": ""})
        .stderr
    )
    assert "sources need a clang" in stderr


def test_a_header_that_failed_to_compile_is_still_tracked(project):
    sources = {
        "0.c": '#include "a.h"\nfloat f(void) { return VALUE; }',
        "1.c": "float f(void) { return 0; }",
    }
    project.write({"host.cl": HOST, "a.h": "#error not yet"} | sources)
    workspace = Workspace(
        project.write_library(host="host.cl", fragments="*.c", targets=["cpu"]) / "library.yaml"
    )
    assert workspace.build().diagnostics[0].message == "not yet"
    for value in (1, 2):
        project.write({"a.h": f"#define VALUE {value}"})
        assert workspace.build_if_stale().ok and run_cpu_kernel(project) == value
