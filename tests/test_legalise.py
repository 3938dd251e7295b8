"""Legalisation preserves results: hand-written IR is compared with its native build."""

import re

import numpy as np
import pytest

from irtools.toolchain import llvm
from tests.support import devices
from tests.support.gpu import mark_xfail_on_gpu
from tests.support.kernels import check_host, check_opencl, generate_random_words, make_launches

ELEMENT_COUNT = 64


def check_ir(project, bodies, inputs, *, declarations="", target=None, runners=devices.RUNNERS):
    """Compare with a native build. Each body computes an i64 `%r` from the i64 `%a` and `%b`, and may branch."""
    lines = [declarations, "declare i64 @get_global_id(i32)"]
    lines += [
        f"define internal i64 @f{index}(i64 %a, i64 %b) noinline {{\nentry:\n{body}\nret i64 %r\n}}"
        for index, body in enumerate(bodies)
    ]
    lines += ["define void @run(ptr %x, ptr %y, ptr %out) {", "%i = call i64 @get_global_id(i32 0)"]
    for name in "xy":
        lines += [
            f"%{name}.at = getelementptr i64, ptr %{name}, i64 %i",
            f"%{name}.value = load i64, ptr %{name}.at",
        ]
    for index in range(len(bodies)):
        lines += [
            f"%r{index} = call i64 @f{index}(i64 %x.value, i64 %y.value)",
            f"%at{index} = getelementptr [{len(bodies)} x i64], ptr %out, i64 %i, i64 {index}",
            f"store i64 %r{index}, ptr %at{index}",
        ]
    ir_text = "\n".join([*lines, "ret void", "}", ""])
    native_object = llvm.emit_code(
        ir_text,
        llvm.TargetMachineConfig(llvm.get_host_triple(), opt_level=0, relocation_model="pic"),
    )
    project.write({"host.ll": ir_text, "native.o": native_object})
    project.write_library(
        host="host.ll", kernels=["run"], target={"opt": 0} | (target or {})
    ).build()
    launches = make_launches(*inputs, np.zeros((len(inputs[0]), len(bodies)), np.uint64))
    expected = project.run_native(["native.o"], launches)
    assert expected.arguments[0][2].any()
    project.assert_results(expected, launches, runners)


INPUT_WORDS = (
    generate_random_words(ELEMENT_COUNT, seed=1),
    generate_random_words(ELEMENT_COUNT, seed=2),
)


def make_integer_body(bits, operation, result_bits=None):
    """Return a body that applies `operation` to `%x` and `%y` of width `bits`, and folds `%z` into 64 bits."""
    wide_bits = max(bits, 256)
    lines = []
    for name, low, high in (("x", "a", "b"), ("y", "b", "a")):
        lines += [
            f"%{name}.low = zext i64 %{low} to i{wide_bits + 1}",
            f"%{name}.high = sext i64 %{high} to i{wide_bits + 1}",
            f"%{name}.up = shl i{wide_bits + 1} %{name}.high, 64",
            f"%{name}.all = or i{wide_bits + 1} %{name}.low, %{name}.up",
            f"%{name} = trunc i{wide_bits + 1} %{name}.all to i{bits}",
        ]
    lines += [
        operation.replace("$T", f"i{bits}").replace("$N", str(bits)),
        f"%z.all = sext i{result_bits or bits} %z to i{wide_bits + 1}",
    ]
    lines += [
        f"%z.up = lshr i{wide_bits + 1} %z.all, 61",
        f"%z.mix = xor i{wide_bits + 1} %z.all, %z.up",
    ]
    lines += [
        f"%z.top = lshr i{wide_bits + 1} %z.mix, 126",
        f"%z.sum = add i{wide_bits + 1} %z.mix, %z.top",
    ]
    return "\n".join([*lines, f"%r = trunc i{wide_bits + 1} %z.sum to i64"])


@pytest.mark.parametrize("bits", [2, 3, 24, 33, 64, 65, 128, 200])
def test_integers_of_any_width_match_the_native_build(project, bits):
    operations = [f"%z = {name} $T %x, %y" for name in "add sub mul and or xor".split()]
    divisor_setup = "%d.half = lshr $T %y, 1\n%d = or $T %d.half, 1\n"
    operations += [
        f"{divisor_setup}%z = {name} $T %x, %d" for name in "udiv urem sdiv srem".split()
    ]
    operations += [
        f"%n = urem $T %y, $N\n%z = {name} $T %x, %n" for name in ("shl", "lshr", "ashr")
    ]
    operations += [f"%z = {name} $T %x, {bits - 1}" for name in ("shl", "lshr", "ashr")]
    operations += [
        f"%z = call $T @llvm.{name}.$T($T %x, $T %y)"
        for name in "smin umax sadd.sat usub.sat ssub.sat uadd.sat".split()
    ]
    operations += [f"%z = call $T @llvm.{name}.$T($T %x)" for name in ("ctpop", "bitreverse")]
    operations += [
        f"%z = call $T @llvm.{name}.$T($T %x, i1 false)" for name in ("ctlz", "cttz", "abs")
    ]
    operations += [
        f"%z = call $T @llvm.{name}.$T($T %x, $T %y, $T {shift_amount})"
        for name in ("fshl", "fshr")
        for shift_amount in ("%y", 1)
    ]
    operations += [
        "%p = alloca [40 x i8]\n%q = getelementptr i8, ptr %p, i64 1\nstore volatile $T %x, ptr %q, align 1\n%z = load volatile $T, ptr %q, align 1"
    ]
    operations += [
        "switch $T %x, label %o [$T 1, label %e $T -1, label %e]\no:\nbr label %e\ne:\n%z = phi $T [%y, %entry], [%y, %entry], [%x, %o]"
    ]
    if bits > 128:  # LLVM cannot divide these for the native build
        operations = [
            operation.replace("urem $T %y, $N", "and $T %y, 127") for operation in operations
        ]
        operations = [
            operation for operation in operations if not re.search("div|rem|fsh", operation)
        ]
    bodies = [make_integer_body(bits, operation) for operation in operations]
    bodies += [
        make_integer_body(bits, f"%z = icmp {name} $T %x, %y", 1)
        for name in "eq ult ule sgt sge".split()
    ]
    for name in "sadd usub ssub smul umul".split():
        call = f"%p = call {{$T, i1}} @llvm.{name}.with.overflow.$T($T %x, $T %y)\n"
        bodies.append(make_integer_body(bits, call + "%z = extractvalue {$T, i1} %p, 1", 1))
    for cast, float_type, float_bits in (("sitofp", "float", 32), ("uitofp", "double", 64)):
        if bits <= 128:
            bodies.append(
                make_integer_body(
                    bits,
                    f"%f = {cast} $T %x to {float_type}\n%z = bitcast {float_type} %f to i{float_bits}",
                    float_bits,
                )
            )
            bodies.append(
                make_integer_body(
                    bits,
                    f"%f = {cast} $T %x to {float_type}\n%g = fmul {float_type} %f, 0.25\n%z = fpto{cast[:2]} {float_type} %g to $T",
                )
            )
    check_ir(project, bodies, INPUT_WORDS)


def test_i1_vector_and_aggregate_operations_match_the_native_build(project):
    vector_setup = "%v = bitcast i64 %a to <8 x i8>\n%w = bitcast i64 %b to <8 x i8>\n"
    bodies = [
        *[
            make_integer_body(1, f"%z = {name} i1 %x, %y")
            for name in ("add", "mul", "icmp slt", "icmp ugt")
        ],
        make_integer_body(1, "%f = sitofp i1 %x to float\n%z = bitcast float %f to i32", 32),
        vector_setup
        + "%m = icmp slt <8 x i8> %v, %w\n%i = bitcast <8 x i1> %m to i8\n%r = zext i8 %i to i64",
        vector_setup
        + "%c = icmp ult i64 %a, %b\n%s = select i1 %c, <8 x i8> %v, <8 x i8> %w\n%r = bitcast <8 x i8> %s to i64",
        vector_setup
        + "%n = and i64 %b, 7\n%e = extractelement <8 x i8> %w, i64 %n\n%s = insertelement <8 x i8> %v, i8 %e, i64 %n\n%r = bitcast <8 x i8> %s to i64",
        vector_setup
        + "%s = shufflevector <8 x i8> %v, <8 x i8> %w, <5 x i32> <i32 9, i32 0, i32 15, i32 3, i32 3>\n%i = bitcast <5 x i8> %s to i40\n%r = sext i40 %i to i64",
        vector_setup
        + "%s = call <8 x i8> @llvm.smax.v8i8(<8 x i8> %v, <8 x i8> %w)\n%e = call i8 @llvm.vector.reduce.add.v8i8(<8 x i8> %s)\n%r = zext i8 %e to i64",
        "%f = uitofp i64 %a to float\n%v = insertelement <1 x float> poison, float %f, i32 0\n%w = fadd <1 x float> %v, %v\n%i = bitcast <1 x float> %w to i32\n%r = zext i32 %i to i64",
        """%p = insertvalue {i64, [2 x i8]} {i64 5, [2 x i8] c"ab"}, i64 %a, 0
        %q = call {i64, [2 x i8]} @swap({i64, [2 x i8]} %p)
        %c = icmp slt i64 %a, %b
        br i1 %c, label %yes, label %end
        yes:
        br label %end
        end:
        %s = phi {i64, [2 x i8]} [%p, %entry], [%q, %yes]
        %t = select i1 %c, {i64, [2 x i8]} %s, {i64, [2 x i8]} zeroinitializer
        %e = extractvalue {i64, [2 x i8]} %t, 1, 0
        %f = extractvalue {i64, [2 x i8]} %s, 0
        %g = zext i8 %e to i64
        %r = add i64 %f, %g""",
        # Phis that use each other (the swap problem).
        """%n = and i64 %a, 7
        br label %loop
        loop:
        %x = phi i64 [%a, %entry], [%y, %loop]
        %y = phi i64 [%b, %entry], [%x, %loop]
        %i = phi i64 [0, %entry], [%j, %loop]
        %j = add i64 %i, 1
        %c = icmp ult i64 %i, %n
        br i1 %c, label %loop, label %end
        end:
        %r = sub i64 %x, %y""",
    ]
    swap_definition = """define internal {i64, [2 x i8]} @swap({i64, [2 x i8]} %p) noinline {
        %e = extractvalue {i64, [2 x i8]} %p, 1, 1
        %q = insertvalue {i64, [2 x i8]} %p, i8 %e, 1, 0
        ret {i64, [2 x i8]} %q
    }"""
    check_ir(project, bodies, INPUT_WORDS, declarations=swap_definition)


def generate_double_bit_patterns(seed):
    special_values = [
        0.0,
        -0.0,
        1.0,
        -1.5,
        2.5,
        np.inf,
        -np.inf,
        np.nan,
        65504,
        65520,
        6e-8,
        2.9e-8,
        3e9,
        -3e9,
        1e-3,
        1e30,
    ]
    values = np.concatenate(
        [
            special_values,
            np.random.default_rng(seed).normal(0, 100, ELEMENT_COUNT - len(special_values)),
        ]
    )
    return np.random.default_rng(seed).permutation(values).view(np.uint64)


def test_float_intrinsics_and_half_arithmetic_match_the_native_build(project):
    prologue = "%x = bitcast i64 %a to double\n%y = bitcast i64 %b to double\n%f = fptrunc double %x to float\n%g = fptrunc double %y to float\n"
    # NaNs are replaced by 7.0, because their payloads are unspecified.
    epilogue = "\n%nan = fcmp uno float %z, 0.0\n%s = select i1 %nan, float 7.0, float %z\n%i = bitcast float %s to i32\n%r = zext i32 %i to i64"
    half_setup = "%h = fptrunc double %x to half\n%k = fptrunc float %g to half\n"
    operations = [
        f"%z = call float @llvm.{name}.f32(float %f, float %g)"
        for name in "minimum maximum minimumnum copysign".split()
    ]
    operations += [
        f"%z = call float @llvm.{name}.f32(float %f)"
        for name in "round roundeven floor trunc".split()
    ]
    operations += [
        f"{half_setup}%m = {name} half %h, %k\n%z = fpext half %m to float"
        for name in ("fadd", "fmul", "fdiv")
    ]
    operations += [
        f"%c = fcmp {name} float %f, %g\n%z = uitofp i1 %c to float"
        for name in "one ueq ult uge ord une".split()
    ]
    operations += [
        f"%c = call i1 @llvm.is.fpclass.f64(double %x, i32 {mask})\n%z = uitofp i1 %c to float"
        for mask in (3, 516, 96, 264, 60)
    ]
    operations += [
        f"%c = call i32 @llvm.fpto{sign}i.sat.i32.f32(float %f)\n%z = sitofp i32 %c to float"
        for sign in "su"
    ]
    operations += [
        "%z = frem float %f, %g",
        "%z = call float @llvm.ldexp.f32.i32(float %f, i32 -3)",
        "%p = call {float, i32} @llvm.frexp.f32.i32(float %f)\n%z = extractvalue {float, i32} %p, 0",
        "%p = call {float, float} @llvm.modf.f32(float %f)\n%z = extractvalue {float, float} %p, 0",
    ]
    check_ir(
        project,
        [prologue + operation + epilogue for operation in operations],
        (generate_double_bit_patterns(1), generate_double_bit_patterns(2)),
    )


@pytest.mark.parametrize("clang", ["clang-14", "clang-22"])
def test_optimised_x86_ir_matches_the_native_build(project, clang):
    source = """
    typedef struct { unsigned char r, g, b; } Rgb;
    __attribute__((noinline)) static Rgb swap(Rgb c) { return (Rgb){c.b, c.r + 200, c.g}; }
    inline int twice(int x) { return 2 * x; }
    extern inline int twice(int);
    static const char *name(unsigned i) {
        switch (i & 3) { case 0: return "zero"; case 1: return "one"; case 2: return "two"; }
        return "three";
    }
    void run(uint64_t *io) {
        uint64_t x = io[get_global_id(0)], sum = 0;
        for (unsigned i = 0; i < (x & 1023); i++) sum += (uint64_t)i * i;
        Rgb c = swap((Rgb){x, x >> 8, x >> 16});
        char text[300];
        memset(text, 'a' + x % 7, sizeof text);
        memcpy(text + 1, name(x), strlen(name(x)) + 1);
        memmove(text + 2, text, 100 + x % 50);
        sum += c.r + 3 * c.g + 5 * c.b + twice(x & 255) + text[x % 300] + (strcmp(text + 3, "one") == 0);
        io[get_global_id(0)] = sum + (uint64_t)powf(2, x & 15) + (memcmp(text, "aa", 2) > 0);
    }
    """
    check_host(project, source, generate_random_words(ELEMENT_COUNT), flags=["-O2"], clang=clang)


@pytest.mark.parametrize("barrier_call", ["", "barrier(CLK_GLOBAL_MEM_FENCE);"])
def test_divergent_trip_counts_are_preserved(project, barrier_call):
    """The reference is Intel's runtime, because PoCL 7.1 miscompiles this source."""
    source = f"""
    kernel void run(global uint *io) {{
        uint x = io[get_global_id(0)], steps = 0, sum = 0, i = 0;
        {barrier_call}
        do {{ x = x * 1664525 + 1013904223; steps++; }} while (x >> 29);
        do sum = sum * 31 + (x ^ i); while (++i != steps);
        io[get_global_id(0)] = sum;
    }}
    """
    launches = make_launches(generate_random_words(64, np.uint32), group=(16,))
    check_opencl(project, source, launches, reference="intel")


def test_variadic_functions_match_the_native_build(project):
    source = """
    #include <stdarg.h>
    static double total(int count, ...) {
        va_list list, again;
        va_start(list, count);
        va_copy(again, list);
        double sum = va_arg(again, int);
        while (count--) { sum += va_arg(list, int); sum *= va_arg(list, double); }
        va_end(list);
        return sum;
    }
    void run(double *io) { double *x = io + get_global_id(0); *x = total(2, 3, *x, -7, 0.5f); }
    """
    for flags in (None, ["-O0"]):
        check_host(project, source, np.arange(8.0), flags=flags)


@mark_xfail_on_gpu("NVIDIA's OpenCL limits constant memory to 64 KiB")
def test_constant_array_may_exceed_the_spirv_instruction_length_limit(project):
    values = ",".join(str(n * 7919 % 251) for n in range(70_000))
    source = f"static const uint8_t t[] = {{{values}}}; void run(uint64_t *io) {{ io += get_global_id(0); *io = t[*io % 70000]; }}"
    check_host(project, source, generate_random_words(ELEMENT_COUNT))


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("int f(int n) { return n < 2 ? n : f(n - 1) * f(n - 2); }", "a recursive call to `f`"),
        ("int f(int (*g)(void)) {\n return g(); }", "an indirect call in `f`"),
        ("int g(void); void *f(void) { return g; }", "taking the address of the function `g`"),
        ("void g(int *); void f(int n) { int a[n]; g(a); }", "`f` "),
        ('int f(int x) { __asm__("nop"); return x; }', "inline assembly"),
        ("void f(long double *x) { *x *= *x; }", "the type `long double` in `f`"),
        (
            "void *malloc(unsigned long); void *f(void) { return malloc(4); }",
            "heap allocation (a call to `malloc`) in `f` is not supported on any target",
        ),
        (
            "long write(int, void *, long); void f(void *p) { write(1, p, 1); }",
            "`write` is used in `f`, but is not defined",
        ),
        ("_Thread_local int n; int f(void) { return n++; }", "thread-local"),
        ("void f(char *p) { __atomic_fetch_add(p, 1, 0); }", "not known to be global or local"),
    ],
)
def test_construct_that_no_target_supports_is_reported_once(project, source, expected_message):
    project.write({"host.c": source})
    diagnostic = project.write_library(
        host=project.compile_to_ir("host.c"), target={}
    ).get_single_error()
    assert expected_message in diagnostic.message
    assert diagnostic.file.endswith("host.ll") and diagnostic.line


def test_long_double_is_rejected_at_its_source_line(project):
    diagnostic = (
        project.write({"host.c": "\nvoid f(long double *x)\n{\n  *x *= *x;\n}"})
        .write_library(host="host.c")
        .get_single_error()
    )
    assert "long double" in diagnostic.message
    assert diagnostic.file.endswith("host.c") and diagnostic.line == 4


def test_exceptions_are_rejected_but_cleanups_are_accepted(project):
    host_source = (
        "struct G { int *p; ~G() { *p += 1; } }; void g(int *p); void f(int *p) { G x{p}; g(p); }"
    )
    project.write(
        {
            "host.cpp": host_source,
            "g.cpp": "void g(int *p) { *p *= 2; }",
            "t.cpp": "void g(int *) { throw 1; }",
        }
    )
    project.write_library(host=project.compile_to_ir("host.cpp"), libraries=["g.cpp"]).build()
    diagnostic = project.write_library(
        host="host.ll", libraries=[project.compile_to_ir("t.cpp")]
    ).get_single_error()
    assert "throwing an exception" in diagnostic.message


def test_mutable_globals_work_except_in_opencl_c(project):
    source = "int calls; void run(int *io) { calls += 3; io[0] += calls; }"
    runners = [runner for runner in devices.RUNNERS if not runner.startswith("opencl")]
    check_host(project, source, np.ones(1, np.int32), runners=runners)
    diagnostic = project.write_library(host="host.c", kernels=["run"]).get_single_error()
    assert "`calls` is a mutable global" in diagnostic.message
