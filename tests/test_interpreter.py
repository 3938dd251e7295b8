"""The build-time interpreter computes the same values as native code."""

import ctypes

import pytest

from irtools import passes
from irtools.ir.data_layout import serialise_constant
from irtools.passes.constructors.evaluate import EvaluateConstructors
from irtools.steps.neutral_form import load_module
from tests.support import tools
from tests.support.programs import Program

# The inputs are volatile, so that clang leaves the computation to the constructor.
CONSTRUCTOR = """
volatile u64 inputs[4] = {0, 1, 0x8000000000000000, 0xDEADBEEF12345678};
u64 results[4];
__attribute__((constructor)) static void start(void) {
    for (int i = 0; i < 4; i++) results[i] = shade(inputs[i]);
}
"""
ARITHMETIC = """
typedef unsigned long long u64;
typedef int int4 __attribute__((vector_size(16)));
static u64 bits(double x) { u64 u; __builtin_memcpy(&u, &x, 8); return x != x ? 1 : u; }
u64 shade(u64 seed) {
    volatile float zero = 0, large = 3e38f, tiny = 1e-45f;
    volatile u64 tie = 0x1000001000000001;  // rounds differently through a double
    float x = (int)(seed % 97) - 40.5f, nan = zero / zero;
    int exponent;
    volatile long double third = (long double)tie / -3, wide = __builtin_logl(7.5L + x * x);
    char text[8] = "1234567";
    __builtin_strncpy(text, seed & 1 ? "ab" : "c", 4 + seed % 2);
    __builtin_strcpy(text + 1, seed & 2 ? "de" : "f");
    int4 a = {seed, -1, 2, -3}, b = __builtin_shufflevector(a, -a, 7, 0, 5, 2) > a;
    double values[] = {
        x / zero, x / -zero, nan, large * 2, tiny / 2, -zero, (float)tie, (double)(long long)seed,
        nan < x, nan != x, !(nan >= x), __builtin_islessgreater(nan, x), __builtin_fmodf(x, 7),
        __builtin_fmaf(large, 2, -large), __builtin_nextafterf(x, 0), __builtin_ilogbf(tiny),
        __builtin_ldexpf(x, -3), __builtin_frexpf(x, &exponent), __builtin_sqrtf(x),
        __builtin_logf(zero), __builtin_roundf(x), __builtin_rintf(x), (_Float16)(x / 7),
        (float)third, (long long)third % 1000, third + tie / 3, wide, *(u64 *)text % 100003,
        (int)x / -7, (int)x % 7, b[0] + 2 * b[1] + 4 * b[2] + 8 * b[3],
    };
    u64 h = exponent;
    for (int i = 0; i < sizeof values / 8; i++) h = (h ^ h >> 29 ^ bits(values[i])) * 0x9E3779B97F4A7C15;
    return h;
}
"""


def assert_evaluates_like_gcc(project, source, optimisation_flag):
    project.write({"program.c": source + CONSTRUCTOR})
    flags = ["-w", "-ffp-contract=off"]
    module = load_module(
        (project / project.compile_to_ir("program.c", optimisation_flag, *flags)).read_bytes()
    )
    passes.run_passes(module, EvaluateConstructors())
    tools.run_tool("gcc", "-shared", "-fPIC", *flags, "program.c", "-lm", cwd=project.directory)
    expected = (ctypes.c_char * 32).in_dll(ctypes.CDLL(project / "a.out"), "results").raw
    assert serialise_constant(module.symbols["results"].initializer)[0] == expected


@pytest.mark.parametrize("seed", range(8))
def test_generated_programs_evaluate_like_gcc(project, seed):
    assert_evaluates_like_gcc(project, str(Program(seed)), "-O2" if seed % 2 else "-O0")


@pytest.mark.parametrize("optimisation_flag", ["-O0", "-O2"])
def test_arithmetic_edge_cases_evaluate_like_gcc(project, optimisation_flag):
    assert_evaluates_like_gcc(project, ARITHMETIC, optimisation_flag)
