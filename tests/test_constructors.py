"""Dynamic initialisation matches g++, or is rejected with the variable's name and the cause."""

import subprocess

import numpy as np
import pytest

from irtools import passes
from irtools.diagnostics import Error
from irtools.ir.demangling import format_symbol
from irtools.passes.constructors import interpreter
from irtools.passes.constructors.evaluate import EvaluateConstructors
from irtools.steps.neutral_form import load_module
from tests.support import devices, tools

PRELUDE = """
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
extern "C" unsigned long get_global_id(unsigned);
"""
TABLES = """
#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <vector>
struct Gamma {
    float values[16];
    Gamma(float exponent) {
        for (int i = 0; i < 16; i++) values[i] = powf(i / 15.0f, exponent) + sinf(i) + sqrt(i * 0.5);
    }
    ~Gamma() { values[0] = -1; }
    __attribute__((noinline)) float get(int index) const { return values[index]; }
};
static Gamma gamma_table(2.2f);
static const Gamma gamma_pair[2] = {1.5f, 3.0f};

struct Shape { virtual float area() const = 0; };
struct Square : Shape { float side = 3; float area() const override { return side * side; } };
static float measure(const Shape &shape) { return shape.area(); }
static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
static double apply(double (*function)(double), double x) { return function(x); }
static const float computed = measure(Square()) + fibonacci(10) + apply(cos, 0);

static std::array<int, 16> sort_on_heap() {
    std::vector<int> numbers;
    for (int i = 0; i < 16; i++) numbers.push_back(i * 7919 % 23 - 11);
    std::sort(numbers.begin(), numbers.end());
    std::array<int, 16> sums;
    std::partial_sum(numbers.begin(), numbers.end(), sums.begin());
    return sums;
}
static const std::array<int, 16> sums = sort_on_heap();
static const int *const squares = [] {
    int *numbers = new int[16];
    for (int i = 0; i < 16; i++) numbers[i] = i * i;
    return numbers;
}();

struct Window {
    char name[9];
    const int *first, *one_based;
    Window(const int *data) : first(data + 2), one_based(data - 1) { memcpy(name, "abcdefgh", 9); }
};
static const Window window(sums.data());

static int order;
struct Step { Step(int digit) { order = order * 10 + digit; } };
static Step last(4);
static Step second __attribute__((init_priority(300)))(2);
__attribute__((constructor(400))) static void run_third() { order = order * 10 + 3; }
__attribute__((constructor(200))) void run_first() { order = order * 10 + 1; }

typedef float float4 __attribute__((vector_size(16)));
static float4 scale(float4 v, float s) { return v * s - v / (v + 9); }
static const float4 lanes = scale(float4{1, 2, 3, 4}, computed);
static int sum_arguments(int count, ...) {
    va_list list;
    va_start(list, count);
    int sum = 0;
    while (count--) sum += va_arg(list, int);
    va_end(list);
    return sum;
}
static const int variadic = sum_arguments(3, 1, 20, 300);
static int count_atomically() { int n = 5; __atomic_fetch_sub(&n, 7, __ATOMIC_SEQ_CST); return n; }
static const int atomic = count_atomically();

static const float sample = [] {
    std::minstd_rand engine(5);
    return std::uniform_real_distribution<float>(-1, 1)(engine);
}();

static const Gamma &get_linear() { static const Gamma linear(1); return linear; }
static float get_nested() { static float nested = get_linear().get(3) + gamma_table.get(2); return nested; }

extern "C" void run(float *out) {
    int i = get_global_id(0);
    const float values[] = {
        gamma_table.get(i), gamma_pair[i & 1].get(i), computed, (float)sums[i], (float)squares[i],
        (float)window.first[i & 7], (float)window.one_based[i + 1], (float)window.name[i & 7],
        (float)order, lanes[i & 3], (float)variadic, (float)atomic, get_linear().get(i), get_nested(),
        sample,
    };
    for (int k = 0; k < 15; k++) out[i * 15 + k] = values[k];
}
"""


def run_native_cpp(project, sources, launches):
    return project.run_native([*sources, "-fno-gnu-unique", "-lstdc++"], launches)


@pytest.mark.parametrize(
    ("flags", "opt", "runners"),
    [
        (None, 2, devices.RUNNERS),
        (["-O0"], 0, ["cpu-jit", "opencl-pocl"]),
        (["-O2"], 1, ["cpu-jit", "opencl-pocl"]),
    ],
)
def test_constructed_values_equal_those_of_a_native_build(project, flags, opt, runners):
    project.write({"host.cpp": PRELUDE + TABLES})
    host = project.compile_to_ir("host.cpp", *flags) if flags else "host.cpp"
    targets = sorted({runner.split("-")[0] for runner in runners})
    project.write_library({"opt": opt}, host=host, kernels=["run"], targets=targets).build()
    launches = [("run", [np.zeros(16 * 15, np.float32)], (16,), None)]
    project.assert_results(
        run_native_cpp(project, ["host.cpp"], launches), launches, runners, rtol=1e-6
    )


SHARED_HEADER = """
struct Ramp { int values[4]; Ramp(int step) { for (int i = 0; i < 4; i++) values[i] = i * step; } };
inline Ramp ramp(3);
template <int N> struct Scaled { static const Ramp ramp; };
template <int N> const Ramp Scaled<N>::ramp(N);
inline int filled[4];
inline const bool is_filled = [] { for (int i = 0; i < 4; i++) filled[i] = 50 + i; return true; }();
inline int get_seven() { static Ramp seven(7); return seven.values[1]; }
inline int sum_shared(int i) { return ramp.values[i] + Scaled<5>::ramp.values[i] + filled[i] + get_seven(); }
extern Ramp exported;
extern const Ramp fixed;
struct Row { const int *values; Row(const Ramp &r) : values(r.values) {} };
int from_library(int i);
extern "C" int shade_a(int i);
"""


def test_hosts_libraries_and_fragments_construct_their_globals(project):
    sources = {
        "host.cpp": """extern "C" unsigned long get_global_id(unsigned);
            extern "C" void run(int *out) {
                int i = get_global_id(0);
                out[i] = sum_shared(i) + 100 * from_library(i) + 10000 * shade_a(i);
            }""",
        "library.cpp": "Ramp exported(2); const Ramp fixed(9); int from_library(int i) { return sum_shared(i); }",
        "a.cpp": """static Ramp own(get_seven()); static const Row rows[2] = {fixed, own};
            int shade_a(int i) { return rows[i & 1].values[i] + exported.values[i] + sum_shared(i); }""",
    }
    project.write({name: '#include "shared.h"\n' + text for name, text in sources.items()})
    project.write({"shared.h": SHARED_HEADER}).write_library(
        {},
        host="host.cpp",
        libraries=["library.cpp"],
        fragments=["a.cpp"],
        slots="shade_{id}",
        kernels=["run"],
    ).build()
    launches = [("run", [np.zeros(4, np.int32)], (4,), None)]
    project.assert_results(run_native_cpp(project, sources, launches), launches)


def test_opencl_rejects_a_table_that_is_written_through_an_inline_pointer(project):
    source = """inline int table[4];
    inline int *cursor = [] { table[1] = 5; return table + 1; }();
    extern "C" void run(int *io) { *io = cursor[*io]; WRITE }"""
    project.write_library({"opt": 0}, host="host.cpp", kernels=["run"], targets=["opencl"])
    project.write({"host.cpp": source.replace("WRITE", "")}).build()
    launches = [("run", [np.int32([0])], (1,), None)]
    project.assert_results(devices.Outcome([[np.int32([5])]], ""), launches, ["opencl-pocl"])
    project.write({"host.cpp": source.replace("WRITE", "*cursor = 1;")})
    assert "`table` is a mutable global" in project.get_single_error().message


def test_two_files_may_not_both_modify_an_inline_variable(project):
    registration = "inline int counter; static int id = ++counter;\n"
    project.write(
        {
            "host.cpp": registration + 'extern "C" void run(int *out) { *out = counter + id; }',
            "library.cpp": registration + "int get_count() { return counter + id; }",
        }
    ).write_library(host="host.cpp", libraries=["library.cpp"], kernels=["run"], targets=["cpu"])
    assert "`counter`" in project.get_single_error().message


@pytest.mark.parametrize("flags", [None, ["-O0"], ["-O2"]])
def test_a_static_local_with_a_run_time_value_is_initialised_once(project, flags):
    source = """extern "C" unsigned long get_global_id(unsigned);
    static int compute_slowly(int *io) {
        unsigned state = __atomic_add_fetch(io, 1, __ATOMIC_RELAXED);
        for (int i = 0; i < io[1]; i++) state = state * state * 69069u + i;
        return state | 1;
    }
    extern "C" void run(int *io) {
        static int values[2] = {compute_slowly(io), 7};
        io[2 + get_global_id(0)] = values[get_global_id(0) & 1];
    }"""
    project.write({"host.cpp": source})
    host = project.compile_to_ir("host.cpp", *flags) if flags else "host.cpp"
    project.write_library({}, host=host, kernels=["run"], targets=["spirv", "cuda", "cpu"]).build()
    launches = [("run", [np.int32([0, 1_000_000, *[0] * 128])], (128,), (32,))]
    expected = run_native_cpp(project, ["host.cpp"], launches)
    assert expected.arguments[0][0][0] == 1
    project.assert_results(
        expected, launches, [name for name in devices.RUNNERS if "opencl" not in name]
    )


def evaluate_source(source):
    tools.require_tool("clang-22")
    command = ["clang-22", "-x", "c++", "-", "-w", "-S", "-emit-llvm", "-o", "-"]
    text = subprocess.run(command, input=source.encode(), capture_output=True, check=True).stdout
    module = load_module(text)
    passes.run_passes(module, EvaluateConstructors(("expf",), "shade_{id}"))
    return module


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        (
            "extern int other; int value = other;",
            "reads `other`, which is not defined in this file",
        ),
        ("extern int other; int value = other = 1;", "writes `other`, which is not defined"),
        ("int helper(); int value = helper();", "calls `helper()`, which is not defined"),
        ('extern "C" float expf(float); float value = expf(1);', "calls `expf`, which is not"),
        ("long get_global_id(unsigned); int value = get_global_id(0);", "calls `get_global_id`"),
        ('extern "C" int printf(const char *, ...); int value = printf("a");', "calls `printf`"),
        (
            "int shade_a() { return 1; } int value = shade_a();",
            "calls `shade_a()`, which is a slot",
        ),
        ("[[gnu::weak]] int f() { return 1; } int value = f();", "calls `f()`, which is weak"),
        ("[[gnu::weak]] int w = 1; int value = w;", "reads `w`, which is weak"),
        ("int f() { for (volatile int i;;) i = 0; } int value = f();", "does not finish"),
        ("int f() { return f() + 1; } int value = f();", "nests about 10,000 calls"),
        ("int zero; int value = 1 / zero;", "divides an integer by zero"),
        ("int *null; struct S { S() { *null = 1; } } value;", "writes through a null"),
        ("int table[2], index = 2; int value = table[index];", "out of bounds"),
        ("int other; int value = (long)&other >> 4;", "numeric value of an address"),
        ("int f() { __builtin_trap(); } int value = f();", "calls `llvm.trap`"),
        ("int f(); [[gnu::constructor]] void value() { f(); }", "calls `f()`"),
        ("[[gnu::destructor]] void value() {}", "is a destructor function"),
    ],
)
def test_rejection_names_the_variable_and_the_cause(monkeypatch, source, expected_message):
    monkeypatch.setattr(interpreter, "MAX_STEPS", 100_000)
    with pytest.raises(Error) as raised:
        evaluate_source(
            "int one() { return 1; } int before = one();" + source + "int after = one();"
        )
    report = raised.value.report
    message = report.render(format_symbol(report.function)).message
    expected_symbol = "`value()`" if "void value()" in source else "`value`"
    assert expected_symbol in message
    assert expected_message in message


def test_only_order_independent_static_locals_are_evaluated():
    module = evaluate_source("""
    static int counter, limit = 9;
    int twice(int x) { return 2 * x; }
    int constant() { static int a = twice(4); return a++; }
    int unwritten() { static int b = twice(limit); return b; }
    int side_effect() { static int c = counter++; return c; }
    int mutable_read() { static int d = counter; return d; }
    int argument(int x) { static int e = x; return e; }
    int nested() { static int f = argument(3); return f; }
    int modified() { static int g = constant(); return g; }""")
    values = {v.name[-1]: v.initializer.ref for v in module.variables if v.name.startswith("_ZZ")}
    assert values == {"a": "[i32 8]", "b": "[i32 18]"} | dict.fromkeys("cdefg", "0")


def test_the_splice_command_keeps_constructed_values(project):
    fragment = """struct Ramp { int values[8]; Ramp(int k) { for (int &v : values) v = k *= 3; } };
    static Ramp ramp(2);
    extern "C" int shade_a(int i) { static Ramp local(5); return ramp.values[i] + local.values[i]; }"""
    host = "int shade_a(int); void run(int *io) { *io = shade_a(*io); }"
    project.write({"host.c": host, "shaders/a.cpp": fragment})
    project.compile_to_ir("shaders/a.cpp")
    project.run_irtools(
        "splice", "shaders", project.compile_to_ir("host.c"), "--slots", "shade_{id}"
    )
    project.write_library(host="host.ll", kernels=["run"], targets=["cpu"]).build()
    launches = [("run", [np.int32([2])], (1,), None)]
    project.assert_results(devices.Outcome([[np.int32([7 * 27])]], ""), launches, ["cpu-jit"])


def test_an_initializer_may_point_to_another_file_unless_the_pointee_is_weak(project):
    host = """extern int other[2] ATTRIBUTE; int own[2] = {1, 2}; int *const rows[2] = {own, other};
    void run(int *io) { io[1] = ++rows[io[0]][1]; }"""
    project.write({"host.c": host.replace("ATTRIBUTE", ""), "other.c": "int other[2] = {7, 8};"})
    targets = ["spirv", "cuda", "cpu"]
    project.write_library(
        {}, host="host.c", libraries=["other.c"], kernels=["run"], targets=targets
    )
    project.build()
    launches = [("run", [np.int32([1, 0])], (1,), None)]
    runners = [name for name in devices.RUNNERS if "opencl" not in name]
    project.assert_results(devices.Outcome([[np.int32([1, 9])]], ""), launches, runners)
    project.write({"host.c": host.replace("ATTRIBUTE", "__attribute__((weak))")})
    assert "the weak declaration `other`" in project.get_single_error().message
