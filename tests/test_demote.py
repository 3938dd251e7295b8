"""`fp64: demote` computes doubles in float, and changes no bits that are only copied."""

import re
import sys

import numpy as np
import pytest

from tests.support.devices import Outcome
from tests.support.kernels import PRELUDE, check_host, generate_random_words, make_launches

DEMOTE_OPTIONS = {"fp64": "demote"}
FLT_MAX, FLT_MIN = float(np.finfo(np.float32).max), 2.0**-126


@pytest.mark.parametrize("fp64", ["demote", False])
def test_copies_keep_all_bits_across_units(project, fp64):
    declarations = """
    typedef union { double real; unsigned long bits; } Value;
    typedef float float2 __attribute__((vector_size(8)));
    double choose(int, double, double);
    float2 swap(float2);
    """
    library = """
    double choose(int first, double a, double b) { return first ? a : b; }
    float2 swap(float2 v) { return (float2){v[1], v[0]}; }
    """
    host = """
    __attribute__((noinline)) static double negate(double x) { return -x; }
    void run(Value *input, Value *output, double argument) {
        size_t i = get_global_id(0);
        double a = input[i].real, b = input[i ^ 1].real, last = 0.1;
        output += 8 * i;
        for (size_t n = 0; n < i % 5; n++) last = ((volatile Value *)input)[n].real;
        output[0].real = last;
        output[1].real = choose(i & 2, a, b);
        output[2].real = i & 1 ? argument : 1e300;
        output[3].real = negate(a);
        output[4].real = copysign(a, b);
        output[5].real = fabs(a);
        output[6].bits = (unsigned long)swap((float2)input[i].bits);
    }"""
    project.write({"host.c": PRELUDE + declarations + host, "library.c": declarations + library})
    host, library = (project.compile_to_ir(name, "-O2") for name in ("host.c", "library.c"))
    project.write_library(
        host=host, libraries=[library], kernels=["run"], target={"fp64": fp64}
    ).build()
    launches = make_launches(
        generate_random_words(32), np.zeros((32, 8), np.uint64), np.float64(1 / 3)
    )
    project.assert_results(project.run_native(["host.c", "library.c"], launches), launches)


def test_a_phi_of_copied_and_computed_values_keeps_the_copied_bits(project):
    source = """
    typedef union { double real; unsigned long bits; } Value;
    void run(Value *io, Value *output) {
        size_t i = get_global_id(0);
        Value value = io[i];
        for (size_t n = 0; n < i % 4; n++) value.real = value.real * 0.5 + 1;
        output[3 * i] = value;
        output[3 * i + 1].real = -value.real;
        output[3 * i + 2].bits = (value.real == 0) + 2 * (value.real > 0) + 4 * (fabs(value.real) < INFINITY);
    }"""
    values = np.arange(32, dtype=np.float64)
    values[::4] = [0.0, -0.0, 5e-324, -1e-300, 1e300, 0.1, np.inf, np.nan]
    check_host(
        project, source, values.view(np.uint64), np.zeros(96, np.uint64), target=DEMOTE_OPTIONS
    )


def test_arithmetic_has_no_conversions_between_operations(project):
    source = """void run(double *io, int count) {
        double x = io[0];
        _Pragma("nounroll") for (int n = 0; n < count; n++) x = x * x + (x < 2 ? 0.1 : x);
        io[0] = x;
    }"""
    project.write({"host.c": source})
    project.write_library(
        host="host.c", kernels=["run"], targets=["cuda"], target=DEMOTE_OPTIONS
    ).build()
    blocks = re.split(
        r"\n(?=[\w.]+:)", project.get_artifact_path("cuda").with_suffix(".ll").read_text()
    )
    (loop,) = [block for block in blocks if "fmul float" in block]
    assert "bitcast" not in loop


def test_double_builtins_are_correct_when_computed_in_float(project):
    inputs = {
        "tiny": 1e-300, "huge": 1e300, "zero": 0.0, "one": 1.0, "small": 3e-30, "large": 3e30,
        "tenth": 0.1, "near_one": 1 - 1e-12, "int_max": 2.0**31 - 1, "odd": 2.0**24 + 3,
    }  # fmt: skip
    below_tenth = float(np.nextafter(np.float32(0.1), np.float32(0)))
    exact_results = {
        "fract(-small, &whole) < 1": 1,
        "fract(huge, &whole)": 0,
        "modf(huge, &whole)": 0,
        "frexp(huge, &exponent)": np.frexp(1e300)[0],
        "exponent": 997,
        "frexp(one * 12, &exponent) + exponent": 4.75,
        "ilogb(tiny)": -997,
        "ldexp(one, 100)": 2.0**100,
        "nextafter(one, 2.0)": 1 + 2.0**-23,
        "isnormal(tiny) + 2 * isnormal(zero * one) + 4 * isnormal(one * small)": 5,
        "isinf(huge) + 2 * isfinite(huge) + 4 * isinf(large * large)": 6,
        "sign(-tiny)": -1,
        "convert_float_rtz(tenth)": below_tenth,
        "convert_float_rtp(-tenth)": -below_tenth,
        "convert_float_rtz(huge)": FLT_MAX,
        "convert_float_rtn(near_one)": 1 - 2.0**-24,
        "convert_double_rtz(as_long(zero) + 16777219)": 2**24 + 2,
        "convert_double_rtp(as_long(zero) + 16777217)": 2**24 + 2,
        "(int)int_max == INT_MAX": 1,
        "convert_long_sat(large) == LONG_MAX": 1,
        "(double)((_BitInt(128))(one * 0x1p100) >> 3)": 2.0**97,
        "__builtin_elementwise_minimum(one, near_one)": 1,
        "fmin(large * large, DBL_MAX)": FLT_MAX,
        "fmax(zero, DBL_MIN)": FLT_MIN,
        "zero * one < DBL_MIN": 1,
        "tiny < DBL_MIN": 0,
        "large * large <= DBL_MAX": 0,
        "huge < DBL_MAX": 1,
        "one > 0 ? DBL_MAX : one * 2": sys.float_info.max,
    }
    approximate_results = {
        "length((double2)(small, small * 4 / 3))": 5e-30,
        "length((double3)(large, 0, large / 3 * 4))": 5e30,
        "length((double2)(zero))": 0,
        "distance(large, -large)": 6e30,
        "normalize((double2)(large, large / 3 * 4)).y": 0.8,
        "normalize((double2)(small, small * 4 / 3)).x": 0.6,
        "remquo(one * 7.5, 2.0, &exponent) + exponent": 3.5,
        "rootn(large, 3)": 3e30 ** (1 / 3),
    }
    loads = ", ".join(f"{name} = input[{index}]" for index, name in enumerate(inputs))
    stores = "".join(
        f"output[{index}] = {text};\n"
        for index, text in enumerate(exact_results | approximate_results)
    )
    source = f"""kernel void run(global const double *input, global double *output) {{
        double {loads}, whole; int exponent;\n{stores}}}"""
    project.write({"host.cl": source}).write_library(host="host.cl", target=DEMOTE_OPTIONS).build()
    values, expected = (
        np.float64([*inputs.values()]),
        np.float64([*(exact_results | approximate_results).values()]),
    )
    project.assert_results(
        Outcome([[values, expected]], ""),
        make_launches(values, np.full_like(expected, -7), size=1),
        exact=np.arange(len(expected)) < len(exact_results),
        rtol=2e-6,
    )


def test_double_and_half_vector_arguments_keep_their_values(project):
    source = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
    kernel void run(global double *output, double2 doubles, half2 halves) {
        output[0] = doubles.x;
        output[1] = doubles.y * halves.y;
    }"""
    project.write({"host.cl": source}).write_library(host="host.cl", target=DEMOTE_OPTIONS).build()
    vectors = np.float64([0.1, 3]).tobytes(), np.float16([1, 0.5]).tobytes()
    expected = Outcome([[np.float64([0.1, 1.5]), *vectors]], "")
    project.assert_results(expected, make_launches(np.zeros(2), *vectors, size=1))


def test_without_fp64_returning_a_computed_double_from_a_unit_is_rejected(project):
    source = """__attribute__((noinline)) static double scale(float x) { return x * 0.1; }
    double get_scaled(float x) { return scale(x); }"""
    project.write({"library.c": source, "host.c": "void run(int *io) { *io = 1; }"})
    project.write_library(
        host="host.c", libraries=["library.c"], kernels=["run"], target={"fp64": False}
    )
    assert project.get_single_error().message.startswith("double arithmetic in `scale`")


def test_rejected_double_arithmetic_is_reported_at_its_line(project):
    source = """void run(float *out, double *copies) {
        double copy = copies[0];
        copies[1] = copy;
        double product = out[0] * 0.1;
        out[1] = product * product;
    }"""
    project.write({"host.c": source})
    project.write_library(host="host.c", kernels=["run"], targets=["spirv"], target={"fp64": False})
    diagnostic = project.get_single_error()
    assert (diagnostic.code, diagnostic.line) == ("fp64", 4)
