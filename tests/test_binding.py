"""Selection of a fragment's entry point, and binding of its parameters to those of the slot."""

import json

import numpy as np
import pytest

from irtools.ir.mangling import get_base_name
from tests.support import devices, tools
from tests.support.kernels import PRELUDE, make_launches

HOST = """
void asl_shade0_(float u, float v, int n, float *rgb) { *rgb = -1; }
kernel void run(global float *out) { float rgb; asl_shade0_(2, 3, 5, &rgb); *out = rgb; }
"""
LAUNCHES = make_launches(np.zeros(1, np.float32))
WINDOWS_FLAG = "--target=x86_64-pc-windows-msvc"


def write_single_fragment_library(project, fragment, *flags, host=HOST, suffix="c", **keys):
    project.write({"host.cl": host, f"0.{suffix}": fragment})
    return project.write_library(
        **{"host": "host.cl", "targets": ["spirv", "cpu"]} | keys,
        fragments=[project.compile_to_ir(f"0.{suffix}", *flags)],
    )


def assert_kernel_output(project, expected_value):
    project.build()
    project.assert_results(
        devices.Outcome([[np.float32([expected_value])]], ""), LAUNCHES, ["cpu-jit", "spirv-intel"]
    )


@pytest.mark.parametrize(
    "flags",
    [[], ["-O2"], [WINDOWS_FLAG], ["--target=spir64"], ["-g"], ["--target=aarch64-linux-gnu"]],
)
def test_fragments_for_any_triple_keep_their_helpers_tables_and_types(project, flags):
    source = """
    struct Ramp { char stops; double values[3]; };
    static const Ramp ramp = {3, {0.5, 1.5, 4}};
    template <class T> T twice(T x) { return x + x; }
    inline float pick(const Ramp &from, int i) { return from.values[i % from.stops]; }
    namespace paint { void shade(float a, float b, int i, float &out) { out = twice(a) * b + pick(ramp, i); } }
    """
    assert_kernel_output(write_single_fragment_library(project, source, *flags, suffix="cpp"), 16)


@pytest.mark.parametrize(
    ("source", "keys", "expected_value"),
    [
        ("void f(float *rgb, int n, float v) { *rgb = n * v; }", {}, 15),
        ("void f(double unused, float u, float *rgb) { *rgb = u; }", {}, 2),
        (
            "void f(float *rgb) { *rgb = 1; } void asl_shade0_(float *rgb) { *rgb = 7; }",
            {"entry": "f"},
            7,
        ),
        ("void f(float *rgb) { *rgb = 1; } void g(float *rgb) { *rgb = 9; }", {"entry": "g"}, 9),
    ],
)
def test_parameters_and_entry_points_are_bound_by_name(project, source, keys, expected_value):
    assert_kernel_output(write_single_fragment_library(project, source, **keys), expected_value)


@pytest.mark.parametrize(
    ("source", "code", "expected_message"),
    [
        (
            "void f(float v, float u, int n, float *rgb) { *rgb = u; }",
            "slot-signature",
            "appear in a different order",
        ),
        (
            "void f(float w, float *rgb) { *rgb = w; }",
            "slot-signature",
            "the slot has no parameter `float w`",
        ),
        (
            "void f(int u, float *rgb) { *rgb = u; }",
            "slot-signature",
            "the slot has no parameter `i32 u`",
        ),
        ("float f(float u) { return u; }", "slot-signature", "the return types differ"),
        ("void f(void) {} void g(void) {}", "no-entry", "`f`, `g`"),
        ("int x;", "no-entry", "has no function"),
        (
            "float noise(float); void f(float u, float *rgb) { *rgb = noise(u); }",
            "undefined",
            "`noise` is used in `f`, but is not defined",
        ),
    ],
)
def test_a_fragment_that_cannot_be_bound_is_rejected(project, source, code, expected_message):
    diagnostic = write_single_fragment_library(project, source).get_single_error()
    assert (diagnostic.code, diagnostic.file) == (code, str(project / "0.ll"))
    assert expected_message in diagnostic.message
    if code == "slot-signature":
        assert (
            diagnostic.notes[1]
            == f"slot      void (float u, float v, i32 n, ptr rgb)  {project / 'host.cl'}:2"
        )
        assert diagnostic.notes[2].startswith("fragment  ")


def test_an_optimised_host_is_rejected_unless_its_slots_are_weak(project):
    write_single_fragment_library(project, "void f(float *rgb) { *rgb = 4; }")
    diagnostic = project.write_library(
        host=project.compile_to_ir("host.cl", "-O2", "--target=spir64"), fragments=["0.ll"]
    ).get_single_error()
    assert (diagnostic.code, diagnostic.file) == ("optimised-host", str(project / "host.ll"))
    assert "-disable-llvm-passes" in str(diagnostic)
    project.write({"host.cl": "__attribute__((weak))" + HOST}).compile_to_ir(
        "host.cl", "-O2", "--target=spir64"
    )
    assert_kernel_output(project, 4)


def test_a_fragment_without_a_slot_and_an_empty_slot_are_rejected(project):
    write_single_fragment_library(project, "void f(float *rgb) { *rgb = 4; }")
    diagnostic = project.write_library(
        host="host.cl", fragments={"0": "0.ll", "00": "0.ll"}
    ).get_single_error()
    assert (diagnostic.code, diagnostic.help) == ("no-slot", "did you mean `0`?")
    project.write({"host.cl": HOST.replace(" { *rgb = -1; }", ";")})
    assert project.write_library(host="host.cl").get_single_error().code == "empty-slot"


@pytest.mark.parametrize(
    ("name", "source", "expected_message"),
    [
        ("run", "int run(int *p) { return *p; }", "must return void"),
        ("run", "struct S { int a[9]; } run(struct S *p) { return *p; }", "must return void"),
        ("run", "void run(int *p, ...) {}", "a fixed number of arguments"),
        ("run", "void run(int *p, _Bool b) { *p = b; }", "a `bool` parameter of kernel `run`"),
        ("dot", "void dot(int *p) {}", "a name that OpenCL C reserves"),
        ("run", "void rum(int *p) {}", "defines no function `run`"),
    ],
)
def test_an_invalid_kernel_is_rejected(project, name, source, expected_message):
    project.write({"host.c": source}).write_library(
        host="host.c", kernels=[name], targets=["opencl"]
    )
    diagnostic = project.get_single_error()
    assert (diagnostic.code, diagnostic.file) == ("kernel", str(project / "host.c"))
    assert expected_message in diagnostic.message


@pytest.mark.parametrize(("field_types", "size"), [("", 0), ("i32, i32, i32", 12)])
def test_the_manifest_records_the_size_of_a_byval_kernel_parameter(project, field_types, size):
    host = f'target triple = "spir64"\ndefine void @run(ptr byval({{{field_types}}}) %s) {{ ret void }}'
    project.write({"host.ll": host}).write_library(
        host="host.ll", kernels=["run"], targets=["cpu"]
    ).build()
    (kernel,) = json.loads((project / "build/cpu/lib.json").read_text())["kernels"]
    assert kernel["arguments"][0]["size"] == size


def test_a_fragment_may_call_another_slot_but_not_recursively(project):
    host = HOST.replace(
        "kernel", "void asl_shade1_(float u, float v, int n, float *rgb) { *rgb = u * v; }\nkernel"
    ).replace("*out = rgb", "float x; asl_shade1_(1, 1, 1, &x); *out = rgb + x")
    caller_template = "void asl_shade{0}_(float, float, int, float *); void f(float u, float *rgb) {{ asl_shade{0}_(u, 10, 0, rgb); }}"
    assert_kernel_output(
        write_single_fragment_library(project, caller_template.format(1), host=host), 21
    )
    project.write({"1.c": caller_template.format(0)})
    project.write_library(host="host.cl", fragments=["0.ll", "1.c"])
    assert "recursive" in project.get_single_error().message


def test_linking_rejects_signature_mismatches_and_duplicate_definitions(project):
    project.write(
        {"a.c": "float noise(int x) { return x; }", "b.c": "float noise(int x) { return 1; }"}
    )
    source = "float noise(float); void f(float u, float *rgb) { *rgb = noise(u); }"
    diagnostic = write_single_fragment_library(
        project, source, libraries=["a.c"]
    ).get_single_error()
    assert (
        diagnostic.code == "link-signature"
        and "float (i32)" in str(diagnostic)
        and "a.c" in str(diagnostic)
    )
    assert (
        write_single_fragment_library(project, source, libraries=["a.c", "b.c"])
        .get_single_error()
        .code
        == "duplicate"
    )


def test_a_struct_parameter_with_a_different_abi_is_rejected(project):
    struct_definition = "typedef struct { float *p; } Box;"
    project.write({"a.c": struct_definition + "void fill(Box b) { *b.p = 1; }"})
    source = struct_definition + "void fill(Box); void f(float *rgb) { fill((Box){rgb}); }"
    assert (
        write_single_fragment_library(project, source, libraries=["a.c"]).get_single_error().code
        == "link-signature"
    )


def test_bitcode_and_typed_pointers_are_accepted(project):
    project.write(
        {"host.cl": HOST, "0.c": "void f(float u, float v, int n, float *rgb) { *rgb = u + n; }"}
    )
    tools.run_tool("clang-14", "-c", "-emit-llvm", "0.c", cwd=project.directory)
    host = project.compile_to_ir("host.cl", "--target=spir64", "-O0", clang="clang-14")
    assert "float*" in (project / host).read_text()
    assert_kernel_output(project.write_library(host=host, fragments=["0.bc"]), 7)


def test_helpers_with_the_same_name_stay_distinct_and_library_code_is_emitted_once(project):
    helper_template = (
        "__attribute__((noinline)) {} float noise(float x) {{ return shared(x) * {}; }}"
    )
    fragment_template = 'extern "C" {{ float shared(float); float asl_shade{}_(float u); }} {} float asl_shade{}_(float u) {{ return noise(u); }}'
    files = {
        "host.c": PRELUDE
        + "float asl_shadecar_paint_(float), asl_shadewood_001_(float);\nvoid run(float *io) { *io = asl_shadecar_paint_(2) + asl_shadewood_001_(3); }",
        "a.cpp": fragment_template.format(
            "car_paint", helper_template.format("inline", 10), "car_paint"
        ),
        "b.cpp": fragment_template.format(
            "wood_001", helper_template.format("inline", 100), "wood_001"
        ),
        "shared.c": "float shared(float x) { return x + 0.140625f; }",
    }
    project.write(files).write_library(
        host="host.c",
        kernels=["run"],
        fragments={"car-paint": "a.cpp", "wood.001": "b.cpp"},
        libraries=["shared.c"],
        target={},
    ).build()
    project.assert_results(devices.Outcome([[np.float32([335.46875])]], ""), LAUNCHES)
    assert project.get_artifact_path("cuda").read_text().count("0f3E100000") == 1


def test_a_library_function_overrides_the_builtin_of_the_same_name(project):
    project.write(
        {
            "own.cpp": 'float mix(float, float, float) { return 40; } extern "C" float cbrtf(float) { return 2; }'
        }
    )
    source = 'float mix(float, float, float); extern "C" float cbrtf(float); void f(float u, float *rgb) { *rgb = mix(u, u, u) + cbrtf(u); }'
    write_single_fragment_library(
        project,
        source,
        suffix="cpp",
        libraries=["own.cpp"],
        targets=["spirv", "opencl", "cuda", "cpu"],
        target={},
    ).build()
    project.assert_results(devices.Outcome([[np.float32([42])]], ""), LAUNCHES)


@pytest.mark.parametrize(
    ("symbol", "expected_name"),
    [
        ("_Z11asl_shade0_ffRf", "asl_shade0_"),
        ("_ZL5noisef", "noise"),
        ("_ZN5paint4wood5shadeEf", "shade"),
        ("_ZNK2ns3BoxIiLi3EN1a1bEE5shadeB5cxx11Ev", "shade"),
        ("_ZN2ns5shadeILi12EEEvv", "shade"),
        ("_ZN2ns3BoxC2Ev", "_ZN2ns3BoxC2Ev"),
        ("?asl_shade12_@@YAXMAEAM@Z", "asl_shade12_"),
        ("\x01?shade@paint@@YAXXZ", "shade"),
        ("??$shade@H@@YAXXZ", "shade"),
        ("_Z6caf\xe9sv", "caf\xe9s"),
        ("plain", "plain"),
    ],
)
def test_the_base_name_omits_scope_templates_and_parameters(symbol, expected_name):
    assert get_base_name(symbol) == expected_name


def test_a_call_to_another_slot_must_match_its_address_spaces(project):
    host = "void asl_shade0_(global float *p), asl_shade1_(global float *p); kernel void run(global float *p) { asl_shade1_(p); asl_shade0_(p); }"
    source = "void asl_shade1_(float *); void f(float *p) { float own = 2; asl_shade1_(CHOICE); *p += own; }"
    project.write({"host.cl": host, "0.c": source, "1.c": "void f(float *p) { *p += 10; }"})
    assert_kernel_output(
        project.write_library(host="host.cl", fragments="*.c", defines={"CHOICE": "p"}), 22
    )
    project.write_library(host="host.cl", fragments="*.c", defines={"CHOICE": "*p ? p : &own"})
    assert project.get_single_error().code == "address-space"
