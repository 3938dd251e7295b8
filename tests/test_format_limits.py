"""The limits and reserved names of each artifact format."""

import re

import numpy as np
import pytest

from irtools.backends.c_header import generate_c_header
from irtools.backends.opencl.names import is_reserved
from irtools.ir.model import Function
from irtools.ir.types import VOID
from tests.support import devices, tools
from tests.support.kernels import PRELUDE, make_launches

INDICES = np.arange(8, dtype=np.int32)
SPIRV_RUNNERS = ["spirv-intel", "spirv-pocl"]


def test_excess_parameters_are_packed_across_units(project):
    parameter_kinds = [
        ("int", "i + {}"),
        ("_Bool", "i + {} & 1"),
        ("double", "i * {}"),
        ("int *", "&i"),
    ]
    types, arguments = zip(*[parameter_kinds[index % 4] for index in range(300)], strict=True)
    prototype = f"int combine({', '.join(f'{type} a{n}' for n, type in enumerate(types))})"
    terms = [f"{n} * {'*' * type.count('*')}a{n}" for n, type in enumerate(types)]
    call = f"combine({', '.join(text.format(n) for n, text in enumerate(arguments))})"
    files = {
        "host.c": f"{PRELUDE}{prototype}; void run(int *v) {{ int i = get_global_id(0); v[i] = {call}; }}",
        "combine.c": f"{prototype} {{ return {' + '.join(terms)}; }}",
    }
    project.write(files).write_library(
        host="host.c", libraries=["combine.c"], kernels=["run"], targets=["spirv"]
    ).build()
    launches = make_launches(INDICES)
    project.assert_results(project.run_native(list(files), launches), launches, SPIRV_RUNNERS)


def test_large_switch_is_split(project):
    case_labels = ["shared"] * 16400
    case_labels[5], case_labels[16383], case_labels[16399] = "early", "middle", "join"
    cases = "\n".join(f"i32 {index}, label %{name}" for index, name in enumerate(case_labels))
    source = f"""
    declare i64 @_Z13get_global_idj(i32)
    define void @run(ptr %values) {{
    entry:
      %id = call i64 @_Z13get_global_idj(i32 0)
      %element = getelementptr i32, ptr %values, i64 %id
      %selector = load i32, ptr %element
      switch i32 %selector, label %default [{cases}]
    {"".join(f"{name}: store volatile i32 {n}, ptr %element  br label %join " for n, name in enumerate(["shared", "early", "middle", "default"]))}
    join:
      %result = phi i32 [1, %shared], [2, %early], [3, %middle], [4, %default], [5, %entry]
      store i32 %result, ptr %element
      ret void
    }}"""
    project.write({"host.ll": source})
    project.write_library(
        host="host.ll", kernels=["run"], targets=["spirv"], target={"opt": 0}
    ).build()
    selectors = np.int32([0, 5, 16382, 16383, 16384, 16399, -1, 16400])
    expected = devices.Outcome([[np.int32([1, 2, 1, 3, 1, 5, 4, 4])]], "")
    project.assert_results(expected, make_launches(selectors), ["spirv-pocl"])


def test_large_kernel_parameter_raises_the_ptx_version(project):
    source = "typedef struct { int table[1087]; } T; void run(int *v, T t) { *v = t.table[*v]; }"
    project.write({"host.c": source})
    project.write_library(host="host.c", kernels=["run"], targets=["cuda"], target={}).build()
    assert ".version 8.1" in project.get_artifact_path("cuda").read_text()
    table = np.arange(1087, dtype=np.int32).tobytes()
    expected = devices.Outcome([[np.int32([1086]), table]], "")
    project.assert_results(expected, make_launches(np.int32([1086]), table), ["cuda-ir"])


def test_functions_variables_and_parameters_may_have_reserved_names(project):
    files = {
        "host.c": PRELUDE
        + """
        extern const int run_param_0[], inlined_at[];
        int WARP_SZ(int), param0(int), vec_step(int);
        void run(int *values, int CL_VERSION_1, int M_SQRT1) {
            int i = get_global_id(0);
            values[i] = WARP_SZ(run_param_0[i & 1]) + param0(inlined_at[i & 1]) * vec_step(CL_VERSION_1 + M_SQRT1);
        }""",
        "other.c": """
        const int run_param_0[] = {3, 4}, inlined_at[] = {50, 60};
        int WARP_SZ(int x) { return x * 7; } int param0(int x) { return x + 1; } int vec_step(int x) { return -x; }
        """,
    }
    project.write(files).write_library(
        host="host.c", libraries=["other.c"], kernels=["run"], target={}
    ).build()
    launches = make_launches(INDICES, np.int32(2), np.int32(9))
    project.assert_results(project.run_native(list(files), launches), launches)


def test_local_names_do_not_shadow_exported_functions(project):
    source = """
    __attribute__((noinline)) int v0(int x) { return x * x; }
    __attribute__((noinline)) int layer_0(int x) { return x * x * x; }
    int blend(int layer) { return v0(layer) + layer_0(layer); }
    """
    project.write({"host.c": source}).write_library(host="host.c", targets=["opencl"]).build()
    kernel = "kernel void run(global int *v) { v += get_global_id(0); *v = blend(*v) + v0(2); }"
    project.write({"user.cl": project.get_artifact_path("opencl").read_text() + kernel})
    outcome = devices.run_artifact("opencl-pocl", project / "user.cl", make_launches(INDICES))
    np.testing.assert_array_equal(outcome.arguments[0][0], INDICES**2 + INDICES**3 + 4)


MANY_PARAMETERS = ", ".join(f"int a{index}" for index in range(256))
REJECTED_KERNELS = {
    "256 parameters": ("spirv", f"void run({MANY_PARAMETERS}) {{}}"),
    "32768 bytes of parameters": (
        "cuda",
        "struct S { int a[8192]; }; kernel void run(struct S s) {}",
    ),
    "49156 bytes of static shared": (
        "cuda",
        "void run(global int *v) { local volatile int t[12289]; t[v[0]] = 1; v[0] = t[v[1]]; }",
    ),
    "(64, 32, 1)": ("cuda", "__attribute__((reqd_work_group_size(64, 32, 1))) void run() {}"),
    "PTX reserves": ("cuda", "void WARP_SZ() {}"),
    "OpenCL C reserves": ("opencl", "#undef M_PI\nkernel void M_PI() {}"),
}


@pytest.mark.parametrize("expected_message", REJECTED_KERNELS)
def test_kernel_that_exceeds_a_limit_is_rejected(project, expected_message):
    target, source = REJECTED_KERNELS[expected_message]
    project.write({"host.cl": source if "kernel" in source else "kernel " + source})
    project.write_library(host="host.cl", targets=[target], target={"local_memory": 1 << 16})
    assert expected_message in project.get_single_error().message


def test_every_name_that_clang_predefines_is_reserved_in_opencl():
    flags = ["-x", "cl", "--target=spir64", "-cl-no-stdinc", "-include", "opencl-c.h", "-E", "-dD"]
    names = set()
    for version in ("1.2", "3.0"):
        text = tools.run_tool("clang-22", *flags, f"-cl-std=CL{version}", "-", input="")
        names.update(re.findall(r"^#define (\w+)", text, re.MULTILINE))
        names.update(re.findall(r"^typedef [^(;{]*?(\w+)(?: __attr.*)?;", text, re.MULTILINE))
        names.update(re.findall(r"overloadable\)\).*? (?!__attr)(\w+) ?\(", text))
    assert len(names) > 1000
    assert sorted(name for name in names if not is_reserved(Function(name, VOID, []))) == []
    for name in ("compute_t", "as_needed", "get_value", "memcpy", "float5", "atomic_test"):
        assert not is_reserved(Function(name, VOID, []))


def test_header_names_are_valid_and_collisions_are_errors(project):
    library_target_pairs = [
        ("thread", "local"),
        ("static", "assert"),
        ("3d", "é"),
        ("a-b", "cpu"),
        ("a_b", "cpu"),
    ]
    for index, (library, target) in enumerate(library_target_pairs):
        project.write(
            {f"{index}.h": generate_c_header(library, target, b"data", ["0", "car-paint", '"??/'])}
        )
    source = "".join(f'#include "{index}.h"\n' for index in (0, 1, 2, 3, 3))
    for language in ("c", "c++"):
        tools.run_tool(
            "clang-22", "-fsyntax-only", "-x", language, "-", input=source, cwd=project.directory
        )
    with pytest.raises(AssertionError, match="redefinition of 'a_b_cpu'"):
        source += '#include "4.h"\n'
        tools.run_tool(
            "clang-22", "-fsyntax-only", "-x", "c", "-", input=source, cwd=project.directory
        )
