"""printf's output matches that of a native build."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irtools.diagnostics import Error
from irtools.passes.printf.formats import parse_format, serialise_format
from tests.support import devices, tools
from tests.support.kernels import PRELUDE, check_host, check_opencl, make_launches

INPUT_BUFFER = np.array([-3], np.int32)


@pytest.mark.parametrize("flags", [None, ["-O0"], ["-O2"]])
def test_every_conversion_matches_the_native_build(project, flags):
    source = r"""
    static const char *const names[] = {"red", "100% green", "blue"};
    __attribute__((noinline)) static void say(const char *what, int n) { printf("[%-6s|%4.2s] %d\n", what, what, n); }
    void run(int *io) {
        int n = io[0];
        printf("plain ?\?= \"quoted\" \\ 100%%\n");
        printf("%d %5u %#x %o %c|%+05d\n", n, n, n, 8, 'a' - n, n);
        printf("%hhd %hhu %hd %hx\n", n * 100, n, n * 20000, n);
        printf("%ld %llu %zu %jd %td\n", n * 5000000000L, (unsigned long long)n, sizeof(long), (intmax_t)n, (ptrdiff_t)n);
        printf("%f %d %.2e %lf %8.3f\n", n * 0.5f, n, n * 1e10, 0.25, n / 7.0);
        printf("%*d|%-*d|%.*f\n", 5, n, 4, n, 1, 2.25 * n);
        printf("%s and %s\n", "literal", n < 0 ? "negative" : "positive");
        printf(n & 1 ? "odd %d\n" : "even %d\n", n);
        printf("%s\n", names[-n % 2]);
        say("one", 1); say(names[2], n);
        printf("%c", 'x'); printf("\n"); puts("the end");
    }
    """
    expected = check_host(project, "#include <stddef.h>\n" + source, INPUT_BUFFER, flags=flags)
    assert "100% green\n" in expected.stdout


def test_pointer_conversion_applies_width_precision_and_flags(project):
    formats = "%p|%3p|%12p|%-12p|%012p|%.6p|%12.6p|%-12.6p|% 12p|%+p"
    source = f"""void run(long *io) {{
        void *p = (void *)io[0], *null = (void *)io[1];
        printf("{formats}|%*p\\n", {"p, " * 10} -7, p);
        printf("%5p|%-5p|%p|%5p\\n", null, null, null, p);
    }}"""
    project.write({"host.c": PRELUDE + source})
    project.write_library(host="host.c", kernels=["run"], target={}).build()
    launches = make_launches(np.int64([0xBEEF, 0]), size=1)
    native_outcome = project.run_native(["host.c"], launches)
    # glibc prints a null pointer as `(nil)`.
    expected_output = native_outcome.stdout.replace("(nil)|(nil)|(nil)", "  0x0|0x0  |0x0")
    project.assert_results(native_outcome._replace(stdout=expected_output), launches)


def test_numeric_conversions_apply_width_precision_and_flags(project):
    source = r"""void run(int *io) {
        int n = io[0];
        printf("%-5d|% d|%+.4d|%08.3d|%#o|%#X|%#8x|%.0d|%5c|%-3c|%05hhd|%-22lu|\n", n, -n, -n, n, -n, -n, -n, n + 3, 'a' - n, 'b' - n, n, (long)n);
        double x = n * 0.25;
        printf("%#.0f|%+08.2f|% .1e|%-9.1E|%g|%#.3G|%.f|%.*f|%0*d|\n", x, -x, -x, x, x, x, x * 8, -1, x, 4, n);
    }"""
    check_host(project, source, INPUT_BUFFER)


def test_call_with_more_than_32_arguments_is_split(project):
    arguments = ", ".join(f"io[0] + {n}.5" if n % 3 == 0 else f"io[0] + {n}" for n in range(70))
    format_string = " ".join("%.1f" if n % 3 == 0 else "%d" for n in range(70))
    check_host(
        project, f'void run(int *io) {{ printf("{format_string}\\n", {arguments}); }}', INPUT_BUFFER
    )
    calls = re.findall(r'printf\("(.*?)"', project.get_artifact_path("opencl").read_text())
    assert [call.count("%") for call in calls] == [32, 32, 6]  # NVIDIA's limit is 32 arguments


def test_vector_conversions_print_every_element(project):
    source = r"""kernel void run(global int *io) {
        int n = io[0];
        printf("%.1v4hlf %v2hhd %v3hu %#v2lx %v2hld %.2v2lf\n", (float4)(n, 1, 2, 3), (char2)(n, 5), (ushort3)(n), (ulong2)(n, 1), (int2)(n), (double2)(n, 0.5));
    }"""
    project.write({"host.cl": source}).write_library(host="host.cl", target={}).build()
    expected_output = (
        "-3.0,1.0,2.0,3.0 -3,5 65533,65533,65533 0xfffffffffffffffd,0x1 -3,-3 -3.00,0.50\n"
    )
    project.assert_results(
        devices.Outcome([[INPUT_BUFFER]], expected_output), make_launches(INPUT_BUFFER)
    )


def test_long_has_32_bits_in_windows_ir(project):
    source = 'int printf(const char *, ...); void run(int *io) { printf("%ld %lld\\n", (long)io[0], (long long)io[0]); }'
    project.write({"host.c": source})
    project.write_library(
        host=project.compile_to_ir("host.c", "--target=x86_64-pc-windows-msvc"),
        kernels=["run"],
        target={},
    ).build()
    project.assert_results(
        devices.Outcome([[INPUT_BUFFER]], "-3 -3\n"), make_launches(INPUT_BUFFER)
    )


def assert_no_doubles(project):
    assert "Float64" not in tools.run_tool("spirv-dis", project.get_artifact_path("spirv"))
    assert "double" not in project.get_artifact_path("opencl").read_text()
    assert "f64" not in project.get_artifact_path("cuda").read_text()


def test_without_fp64_printf_takes_floats(project):
    source = r"""
    __attribute__((noinline)) static void show(double x) { printf("%.2f\n", x); }
    void run(int *io, double *kept) {
        float x = io[0] * 0.25f;
        printf("%.3f %d %.1f %.2f %.1f\n", x, io[0], 1.5, x * 3.0 + io[0], *kept);
        show(io[0] < 0 ? x : 0.125);
    }
    """
    check_host(project, source, INPUT_BUFFER, np.array([2.5]), target={"fp64": False})
    assert_no_doubles(project)


@pytest.mark.parametrize("value", ["io[0] * 0.1 + io[1]", "__builtin_ilogb(io[0] * 1e100)"])
def test_without_fp64_doubles_outside_printf_are_rejected(project, value):
    project.write({"host.c": f"void run(float *io)\n{{\n  io[0] = {value};\n}}"})
    diagnostic = project.write_library(
        host="host.c", kernels=["run"], target={"fp64": False}
    ).get_single_error()
    assert (diagnostic.code, diagnostic.line) == ("fp64", 3)
    assert diagnostic.message.startswith("double arithmetic in `run`")


def test_demote_preserves_the_memory_layout(project):
    source = """
    typedef struct { int n; double weight; } Item;
    static const Item items[2] = {{1, 0.1}, {2, -1e-3}};
    void run(double *io, double scale) {
        double *x = io + get_global_id(0);
        *x = sqrt(fabs(*x)) * scale + items[*x > 0].weight + (signbit(*x) != 0);
    }
    """
    check_host(
        project,
        source,
        np.linspace(-4, 4, 16),
        np.float64(1.7),
        target={"fp64": "demote"},
        rtol=1e-6,
    )
    assert_no_doubles(project)


@pytest.mark.parametrize(
    ("library_suffix", "fragment_suffix"), [("c", "c"), ("c", "cl"), ("ll", "c"), ("ll", "cl")]
)
def test_printf_defined_in_a_library_overrides_the_builtin(
    project, library_suffix, fragment_suffix
):
    printf_definitions = {
        "c": """#include <stdarg.h>
        int printf(const char *format, ...) { va_list list; va_start(list, format); return format[1] + va_arg(list, int); }""",
        "ll": """target triple = "spir64"
        define spir_func i32 @printf(ptr addrspace(2) %format, ...) {
          %list = alloca ptr
          call void @llvm.va_start.p0(ptr %list)
          %n = va_arg ptr %list, i32
          %at = getelementptr i8, ptr addrspace(2) %format, i64 1
          %letter = load i8, ptr addrspace(2) %at
          %wide = zext i8 %letter to i32
          %sum = add i32 %wide, %n
          ret i32 %sum
        }""",
    }
    fragment_source = 'int shade(int n) { return printf("%d", n); }'
    if fragment_suffix == "c":
        fragment_source = "#include <stdio.h>\n" + fragment_source
    project.write(
        {
            "host.cl": "int asl_shade0_(int); kernel void run(global int *io) { *io = asl_shade0_(*io); }",
            f"own.{library_suffix}": printf_definitions[library_suffix],
            f"0.{fragment_suffix}": fragment_source,
        }
    )
    project.write_library(
        host="host.cl",
        libraries=[f"own.{library_suffix}"],
        fragments=[f"0.{fragment_suffix}"],
        target={},
    ).build()
    project.assert_results(
        devices.Outcome([[INPUT_BUFFER + ord("d")]], ""), make_launches(INPUT_BUFFER)
    )


def test_opencl_c_printf_matches_the_driver(project):
    check_opencl(
        project,
        'kernel void run(global int *io) { printf("%d\\n", *io); }',
        make_launches(INPUT_BUFFER),
    )


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ('printf("%d", 1.5)', "`double` for `%d`"),
        ('printf("%ld", *io)', "`i32` for `%ld`"),
        ('printf("%f", *io)', "`i32` for `%f`"),
        ('printf("%s", *io)', "`i32` for `%s`"),
        ('printf("%d %d", *io)', "no argument for `%d`"),
        ('printf("%d", *io, 2)', "1 more argument"),
        ('printf("%n", io)', "the printf conversion at `%n` in `run` is not supported"),
        ('printf("%s", (char *)io)', "a string that is not a literal"),
        ("printf((char *)io, 1)", "a format that is not a literal"),
        ('printf("%*d", *io, 1)', "`*` width or precision that is not a constant"),
        ('*io = printf("%d", 1)', "uses printf's result"),
        ("*(void **)io = printf", "taking the address of the function `printf` in `run`"),
    ],
)
def test_invalid_printf_use_is_rejected(project, statement, expected_message):
    project.write({"host.c": f"{PRELUDE}void run(int *io)\n{{\n{statement};\n}}"})
    diagnostic = project.write_library(host="host.c", kernels=["run"]).get_single_error()
    assert expected_message in diagnostic.message and "`run`" in diagnostic.message
    assert diagnostic.line == PRELUDE.count("\n") + 3


@pytest.mark.parametrize(
    ("arguments", "expected_conversion"),
    [('"%ul", (long)*io', "%lu"), ('"%5lx", *io', "%5x"), ('"%d", 1.5', "%f"), ('"%d", io', "%p")],
)
def test_help_for_a_type_mismatch_suggests_a_matching_conversion(
    project, arguments, expected_conversion
):
    project.write({"host.c": f"{PRELUDE}void run(int *io) {{ printf({arguments}); }}"})
    diagnostic = project.write_library(host="host.c", kernels=["run"]).get_single_error()
    assert diagnostic.help == f"write `{expected_conversion}`, or cast the argument"


@given(st.text("%dfslhv248.*-+# 0az\n", max_size=24))
def test_formats_are_rejected_or_round_trip(text):
    try:
        segments = parse_format(text.encode())
    except Error as error:
        assert error.report.render().code == "printf"
    else:
        assert serialise_format(parse_format(serialise_format(segments))) == serialise_format(
            segments
        )
