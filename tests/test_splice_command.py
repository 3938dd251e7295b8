"""`irtools splice`: the output compiles with the clang that compiled the host, and runs."""

import os

import numpy as np
import pytest

from irtools.inplace.text import restore_text
from tests.support import devices, tools
from tests.support.kernels import make_launches

SLOTS = """
struct Pair { float a, b; };
struct Big { double values[4]; };
float gain = 2;
float boost(const float *x) { return *x + 100; }
void asl_shade0_(float u, float v, signed char n, float &r, float &g) { r = g = -1; }
void asl_shade1_(float u, float v, signed char n, float &r, float &g) { r = g = -2; }
void asl_shade2_(float u, float v, signed char n, float &r, float &g) { r = g = -3; }
Pair asl_shade3_(Big big, Pair pair) { return pair; }
"""
MAIN = """
extern "C" int printf(const char *, ...);
int main() {
    float r, g;
    asl_shade0_(0.5f, 2, -3, r, g); printf("%g %g\\n", r, g);
    asl_shade1_(0.5f, 2, -3, r, g); printf("%g %g\\n", r, g);
    asl_shade2_(0.5f, 2, -3, r, g); printf("%g %g\\n", r, g);
    Pair p = asl_shade3_({{1, 2, 3, 4}}, {5, 6}); printf("%g %g\\n", p.a, p.b);
}
"""
POSITIONAL_FRAGMENT = """
extern "C" { float floorf(float); int printf(const char *, ...); }
struct Stop { int at; float colour[2]; const char *name; };
static const Stop stops[2] = {{1, {0.25f, 0.75f}, "first"}, {2, {4, 8}, "second"}};
__attribute__((noinline)) static float pick(const Stop *stop, int i) { return stop->colour[i & 1] + stop->name[0]; }
void shade(float u, float v, signed char n, float &r, float &g) {
    float history[40] = {u, v};
    for (int i = 2; i < 40; i++) history[i] = history[i - 1] + n;
    r = pick(stops + (v > 1), n) + history[(int)v * 9];
    g = floorf(u * 7) + __builtin_popcount(n);
}
"""
BY_NAME_FRAGMENT = "void shade(float unused, float v, float &g, float &r) { r = v; g = v * v; }"
WINDOWS_FLAG = "--target=x86_64-pc-windows-msvc"
EXPECTED_VALUES = [[74, 34], [2, 4], [-3, -3]]


def write_fragments(project):
    project.write({"shaders/0.cpp": POSITIONAL_FRAGMENT, "shaders/1.cpp": BY_NAME_FRAGMENT})
    project.compile_to_ir("shaders/0.cpp", "-O2", "-g")
    windows_path = project / project.compile_to_ir("shaders/1.cpp", WINDOWS_FLAG)
    windows_path.write_bytes(windows_path.read_bytes().replace(b"\n", b"\r\n"))


@pytest.mark.parametrize("flags", [[], ["-g"]])
@pytest.mark.parametrize("clang", ["clang-14", "clang-16", "clang-22"])
def test_the_clang_that_compiled_the_host_builds_the_spliced_output(project, clang, flags):
    write_fragments(project)
    struct_definitions = SLOTS.partition("float gain")[0]
    host_declarations = (
        'extern float gain; float boost(const float *); extern "C" int printf(const char *, ...);'
    )
    body = 'Pair f(Big big, Pair pair) { printf("%s %d\\n", "hello", 4); return {(float)big.values[3] * gain, boost(&pair.b)}; }'
    project.write(
        {"host.cpp": SLOTS + MAIN, "shaders/3.cpp": struct_definitions + host_declarations + body}
    )
    project.compile_to_ir("shaders/3.cpp")
    original = (project / project.compile_to_ir("host.cpp", *flags, clang=clang)).read_text()
    project.run_irtools("splice", "shaders", "host.ll")
    tools.run_tool(clang, "-w", "-O1", "host.ll", "-lm", "-o", "program", cwd=project.directory)
    assert (
        tools.run_tool(str(project / "program"))
        == "".join(f"{r} {g}\n" for r, g in EXPECTED_VALUES) + "hello 4\n8 106\n"
    )
    assert restore_text((project / "host.ll").read_text()) == original


def make_offload_bundle(project):
    """Return a SYCL-style bundle: two SPIR sections with typed generic pointers, and a Windows host."""
    slots = "".join(line + "\n" for line in SLOTS.splitlines() if line.startswith("void asl_"))
    kernel = """kernel void run(global float *out) {
        float r, g; int i = get_global_id(0);
        (i == 0 ? asl_shade0_(0.5f, 2, -3, r, g) : i == 1 ? asl_shade1_(0.5f, 2, -3, r, g) : asl_shade2_(0.5f, 2, -3, r, g));
        out[2 * i] = r; out[2 * i + 1] = g;
    }"""
    project.write({"device.clcpp": slots + kernel, "windows.cpp": slots})
    device_ir = (
        project / project.compile_to_ir("device.clcpp", "--target=spir64", "-O0", clang="clang-14")
    ).read_text()
    windows_ir = (
        project / project.compile_to_ir("windows.cpp", WINDOWS_FLAG, "-O2", clang="clang-14")
    ).read_text()
    assert "float addrspace(4)*" in device_ir and "?asl_shade0_@@" in windows_ir
    sections = {
        "openmp-spir64": device_ir,
        "openmp-spir64_x86_64": device_ir,
        "host-x86_64-pc-windows-msvc": windows_ir,
    }
    marker = "; __CLANG_OFFLOAD_BUNDLE____{}__ {}\n"
    return "".join(
        f"\n{marker.format('START', name)}{text}\n{marker.format('END', name)}"
        for name, text in sections.items()
    )


LAUNCHES = make_launches(np.zeros(6, np.float32), size=3)
EXPECTED_OUTCOME = devices.Outcome([[np.float32(EXPECTED_VALUES).ravel()]], "")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_section_of_a_bundle_is_spliced(project, newline):
    write_fragments(project)
    original = make_offload_bundle(project).replace("\n", newline)
    project.write({"host.ll": original})
    os.chmod(project / "host.ll", 0o640)
    project.run_irtools("splice", "shaders", "host.ll")
    spliced = (project / "host.ll").read_bytes().decode()
    assert restore_text(spliced) == original
    assert (spliced.count("\n") == spliced.count("\r\n")) == (newline == "\r\n")
    assert (project / "host.ll").stat().st_mode & 0o777 == 0o640
    for section in spliced.split("; __CLANG_OFFLOAD_BUNDLE____START__")[1:]:
        assert section.count("define internal") >= 3
        tools.run_tool(
            "clang-14",
            "-w",
            "-x",
            "ir",
            "-",
            "-S",
            "-emit-llvm",
            "-o",
            os.devnull,
            input=";" + section,
        )
    project.write_library(host="host.ll", targets=["spirv"]).build()
    project.assert_results(EXPECTED_OUTCOME, LAUNCHES, ["spirv-intel", "spirv-pocl"])


def test_a_library_uses_the_device_section_of_a_bundle(project):
    write_fragments(project)
    project.write({"host.ll": make_offload_bundle(project)}).write_library(
        host="host.ll", fragments="shaders/*.ll", target={}
    ).build()
    project.assert_results(EXPECTED_OUTCOME, LAUNCHES)


def test_splicing_again_equals_splicing_the_original_host(project):
    write_fragments(project)
    project.write(
        {"host.ll": make_offload_bundle(project), "fresh.ll": make_offload_bundle(project)}
    ).run_irtools("splice", "shaders", "host.ll")
    mtime_before = (project / "host.ll").stat().st_mtime_ns
    project.run_irtools("splice", "shaders", "host.ll")
    assert (project / "host.ll").stat().st_mtime_ns == mtime_before
    (project / "shaders/1.ll").replace(project / "shaders/0.ll")
    project.run_irtools("splice", "shaders", "host.ll")
    project.run_irtools("splice", "shaders", "fresh.ll", "-o", "out.ll")
    assert (project / "host.ll").read_text() == (project / "out.ll").read_text()
    assert "stops" not in (project / "host.ll").read_text()


@pytest.mark.parametrize(
    ("fragment_id", "source", "expected_message"),
    [
        (
            "2",
            "void shade(int w, float &r) { r = w; }",
            "error[slot-signature]: `shade(int, float&)` does not match slot "
            "`asl_shade2_(float, float, signed char, float AS4&, float AS4&)`",
        ),
        (
            "2",
            "float g(signed char); void shade(float &r) { r = g(r); }",
            "the call to `g(signed char)` is not supported by `irtools splice`",
        ),
        (
            "2",
            "float g(int, ...); void shade(float &r) { r = g(1, r); }",
            "the call to `g(int, ...)` is not supported by `irtools splice`",
        ),
        ("9", BY_NAME_FRAGMENT, "error[no-slot]: the host has no slot `asl_shade9_`"),
        (
            "2",
            "void shade(float &r) { if (r) { shade(r); r++; } }",
            "a recursive call to `shade(float&)`",
        ),
    ],
)
def test_a_rejected_fragment_leaves_the_host_unchanged(
    project, fragment_id, source, expected_message
):
    write_fragments(project)
    original = make_offload_bundle(project)
    project.write({"host.ll": original, f"shaders/{fragment_id}.cpp": source}).compile_to_ir(
        f"shaders/{fragment_id}.cpp"
    )
    stderr = project.run_irtools("splice", "shaders", "host.ll", status=1).stderr
    assert stderr.startswith(f"shaders/{fragment_id}.ll") and expected_message in stderr
    assert (project / "host.ll").read_text() == original


def test_a_fragment_can_use_a_generic_variable_of_an_nvptx_host(project):
    host = """target triple = "nvptx64-nvidia-cuda"
@table = global [2 x i32] [i32 1, i32 2]
define weak i32 @asl_shadea_(i32 %i) { ret i32 0 }
"""
    fragment = """@table = external global [2 x i32]
define i32 @asl_shadea_(i32 %i) {
  %address = getelementptr i32, ptr @table, i32 %i
  %value = load i32, ptr %address
  ret i32 %value
}"""
    project.write({"host.ll": host, "fragments/a.ll": fragment})
    project.run_irtools("splice", "fragments", "host.ll")
    ptx = tools.run_tool("llc-22", project / "host.ll", "-o", "-")
    assert ", table;" in ptx and "ld.global" in ptx
