"""Weak, common and inline symbols, and users' definitions of C functions, across units."""

import re

import numpy as np
import pytest
from PIL import Image

from irtools.backends.cpu import CpuBackend
from irtools.backends.cuda import CudaBackend
from irtools.backends.cuda.link import PtxDetails
from irtools.backends.link import link_units
from irtools.backends.spirv import SpirvBackend
from irtools.backends.spirv import link as spirv_link
from irtools.backends.unit import Unit
from irtools.diagnostics import Error
from irtools.steps.base import Input
from irtools.steps.codegen import EmitUnit, LowerPointers, LowerPrintf
from tests.support import devices, tools
from tests.support.kernels import make_launches
from tests.support.project import TARGETS
from tests.support.small_library import build_clean_artifacts

MUTABLE_TARGETS = ["spirv", "cuda", "cpu"]
WEAK = "__attribute__((weak))"
LIBRARY_KEYS = {"kernels": ["run"], "slots": "shade_{id}", "fragments": "shaders/*"}


def assert_kernel_output(project, expected, targets=TARGETS, dtype=np.int32):
    """Launch the kernel `run` on an array of ones, and compare the array with `expected`."""
    runners = [runner for runner in devices.RUNNERS if runner.split("-")[0] in targets]
    launches = make_launches(np.ones(len(expected), dtype), size=1)
    project.assert_results(devices.Outcome([[np.array(expected, dtype)]], ""), launches, runners)


WEAK_FILES = {
    "host.c": f"""
        int get_strong(void) {{ return 1; }}
        {WEAK} int get_overridden(int *p) {{ return -1; }}
        {WEAK} int get_first(void) {{ return 3; }}
        {WEAK} const int limit = -1;
        {WEAK} int get_missing(void);
        {WEAK} int call_strong(void);
        {WEAK} int shade_none(int *p);
        extern {WEAK} const int missing_value, present_value;
        int shade_a(int *p), shade_b(int *p);
        void run(int *p) {{
            int local = p[0];
            p[0] = call_strong ? call_strong() : -1;
            p[1] = get_overridden(&local);
            p[2] = limit;
            p[3] = get_missing ? get_missing() : 40;
            p[4] = &missing_value ? missing_value : 50;
            p[5] = &present_value ? present_value : -1;
            p[6] = shade_a(&local);
            p[7] = shade_b(&local);
            p[8] = shade_none ? shade_none(&local) : 90;
        }}""",
    "lib.c": f"""
        {WEAK} int get_strong(void) {{ return -1; }}
        {WEAK} int get_first(void) {{ return -1; }}
        int call_strong(void) {{ return get_strong() + 10 * get_first(); }}
        int get_overridden(int *p) {{ return *p + 1; }}
        const int limit = 7, present_value = 60;""",
    "shaders/a.c": f"""
        int get_strong(void) {{ return 100; }}
        {WEAK} int get_first(void) {{ int undefined(void); return undefined(); }}
        {WEAK} int get_shared(int *p) {{ static const int t[] = {{9, 20}}; return t[*p]; }}
        int shade_a(int *p) {{ return get_strong() + get_first() + get_shared(p); }}""",
    "shaders/b.c": f"""
        {WEAK} int get_shared(int *p) {{ return -1; }}
        int shade(int *p) {{ return get_shared(p); }}""",
}
WEAK_VALUES = [31, 2, 7, 40, 50, 60, 123, 20, 90]


@pytest.mark.parametrize("link_mode", ["separate", "whole-program"])
def test_weak_symbols_resolve_in_link_order(project, link_mode):
    project.write(WEAK_FILES).write_library(
        {"link": link_mode}, host="host.c", libraries=["lib.c"], **LIBRARY_KEYS
    )
    project.build()
    assert_kernel_output(project, WEAK_VALUES)


HEADER = """
inline int counter = 5;
inline constexpr int table[2] = {1, 2};
inline int *counter_address = &counter;
template <class T> struct Holder { static T value; };
template <class T> T Holder<T>::value = 7;
inline int &get_total() { static int total; return total; }
template <class T> T add_one(T x) { return x + 1; }
"""
INLINE_FILES = {
    "state.h": HEADER,
    "host.cpp": """#include "state.h"
        inline int gain = 1000;
        template int add_one(int);
        int shade_a(const int *), shade_b(const int *), shade_c(const int *), update();
        extern "C" void run(int *p) {
            counter += p[0], Holder<int>::value += p[0], get_total() += p[0], gain += p[0];
            p[0] = update();
            p[1] = shade_a(table), p[2] = shade_b(table), p[3] = shade_c(table);
            p[4] = counter, p[5] = get_total(), p[6] = gain;
        }""",
    "lib.cpp": """#include "state.h"
        template int add_one(int);
        int update() { return add_one(*counter_address) + 10 * Holder<int>::value; }""",
    "shaders/a.cpp": """#include "../state.h"
        inline int gain = 10;
        static int *const addresses[] = {&gain, &counter};
        int shade(const int *p) { *addresses[*p] += 100; return (p == table) + ++gain; }""",
    "shaders/b.cpp": """#include "../state.h"
        inline int gain = 20;
        static int call_count;
        __attribute__((weak)) int count_call() { return ++call_count; }
        int shade(const int *p) { count_call(); get_total() += call_count; return ++gain; }""",
    "shaders/c.cpp": "inline int gain = 10; int shade(const int *p) { return gain; }",
}


@pytest.mark.parametrize("link_mode", ["separate", "whole-program"])
def test_an_inline_variable_has_one_instance_across_units(project, link_mode):
    keys = LIBRARY_KEYS | {"targets": MUTABLE_TARGETS, "libraries": ["lib.cpp"], "entry": "shade"}
    project.write(INLINE_FILES).write_library({"link": link_mode}, host="host.cpp", **keys).build()
    assert_kernel_output(project, [87, 12, 21, 11, 106, 2, 1001], MUTABLE_TARGETS)


def test_an_edit_recompiles_one_unit_with_members(project):
    tools.require_tool("ptxas")
    keys = LIBRARY_KEYS | {"targets": ["cuda"], "libraries": ["lib.cpp"], "host": "host.cpp"}
    project.write(INLINE_FILES).write_library({"emit": ["cubin"]}, **keys).build()
    project.replace_text("shaders/c.cpp", "= 10", "= 1000")
    build_steps = project.build().steps
    assert {step.unit for step in build_steps if step.kind in ("splice", "emit", "ptxas")} == {"c"}
    artifacts = project.read_artifacts()
    project.write_library({"emit": ["cubin"]}, fuse=True, **keys)
    assert artifacts == build_clean_artifacts(project)


def test_opencl_shares_inline_variables_that_nothing_writes(project):
    header = "inline constexpr int table[2] = {1, 2}; inline int offset = 4;\n"
    files = {
        "host.cpp": header
        + """int shade_a(const int *), shade_b(const int *);
        extern "C" void run(int *p) { p[0] = shade_a(table) + offset; p[1] = shade_b(table); }""",
        "shaders/a.cpp": header
        + """inline int gain = 10; static const int *const rows[] = {nullptr, table};
        int shade(const int *p) { return (rows[*p] == p) + gain + offset; }""",
        "shaders/b.cpp": "inline int gain = 20; int shade(const int *p) { return gain; }",
    }
    project.write(files).write_library({}, host="host.cpp", **LIBRARY_KEYS).build()
    assert_kernel_output(project, [19, 20])


def test_common_symbols_merge_to_the_largest(project):
    files = {
        "host.c": """__attribute__((common)) int buffer[1], other; void fill(void);
            void run(int *p) { other = 3; fill(); p[0] = buffer[0]; p[1] = other; }""",
        "lib.cpp": """extern "C" { inline int get_length() { return 64; }
            int get_twice() { return 2 * get_length(); } }""",
        "large.c": """__attribute__((common)) int buffer[64], other; int get_length(void);
            void fill(void) { for (int i = get_length(); i--;) buffer[i] = 9; other++; }""",
    }
    keys = {"kernels": ["run"], "libraries": ["lib.cpp", "large.c"], "targets": MUTABLE_TARGETS}
    project.write(files).write_library({}, host="host.c", **keys).build()
    assert_kernel_output(project, [9, 4], MUTABLE_TARGETS)
    assert "buffer[256]" in project.get_artifact_path("cuda").read_text()


def test_an_undefined_strong_reference_is_rejected_despite_a_weak_reference(project):
    files = {
        "host.c": f"{WEAK} int get(void); void run(int *p) {{ *p = get ? get() : 0; }}",
        "lib.c": "int get(void); int use(void) { return get(); }",
    }
    keys = {"kernels": ["run"], "libraries": ["lib.c"], "targets": ["cpu"]}
    diagnostic = project.write(files).write_library(host="host.c", **keys).get_single_error()
    assert (diagnostic.code, diagnostic.file) == ("undefined", str(project / "lib.c"))


def test_user_defined_c_functions_do_not_override_opencl_builtins(project):
    files = {
        "host.cpp": """#include <cmath>
            extern "C" float use_builtins(float), shade_a(float);
            extern "C" float run_packed(float x) { return x + 70; }
            extern "C" void run(float *p) {
                p[0] = std::floor(p[0]), p[1] = fmodf(p[1], 2), p[2] = sqrtf(4 * p[2]);
                p[3] = expf(p[3]), p[4] = use_builtins(p[4] - 1), p[5] = shade_a(p[5]);
                p[6] = floorf(2.5f), p[7] = run_packed(p[7]);
            }""",
        "maths.c": """float floorf(float x) { return __builtin_floorf(x) + 10; }
            float fmodf(float x, float y) { return x + y; }
            float sqrtf(float x) { return -x / 2; }
            float expf(float x) { return x + 20; }
            float __nv_expf(float x) { return -1; }""",
        "builtins.cl": "float use_builtins(float x) { barrier(1); return exp(x) + floor(x); }",
        "shaders/a.c": """float ceilf(float x) { return x + 30; }
            float floorf(float);
            float shade_a(float x) { return ceilf(x) + floorf(x); }""",
    }
    project.write(files).write_library(
        {}, host="host.cpp", libraries=["maths.c", "builtins.cl"], **LIBRARY_KEYS
    )
    project.build()
    assert_kernel_output(project, [11, 3, -2, 21, 1, 42, 12, 71], dtype=np.float32)


def test_local_memory_is_summed_across_units(project):
    def make_module(prototype, extra_instruction=""):
        return f"""target triple = "spir64"
        @tile = internal addrspace(3) global [30000 x i8] undef
        define {prototype}(i64 %index) {{
          %address = getelementptr i8, ptr addrspace(3) @tile, i64 %index
          store volatile i8 1, ptr addrspace(3) %address
          {extra_instruction}
          ret void
        }}
        """

    host = make_module("spir_kernel void @run", "call void @fill(i64 %index)")
    project.write(
        {"host.ll": host + "declare void @fill(i64)", "lib.ll": make_module("void @fill")}
    )
    keys = {"host": "host.ll", "libraries": ["lib.ll"]}
    for target, limit in (("cpu", 32768), ("cuda", 65536)):
        diagnostic = project.write_library(
            {"local_memory": limit}, targets=[target], **keys
        ).get_single_error()
        assert diagnostic.code == "limit" and "`run` needs 60000 bytes" in diagnostic.message


def test_a_preview_uses_the_selected_definitions(project):
    header = "inline float level = 0.0f; void set_level();\n"
    files = {
        "host.cpp": header
        + """float get_gain() { return 1; } void set_level() { level = 1; }
        float shade_a(float u, float v); extern "C" void run(float *p) { *p = shade_a(0, 0); }""",
        "shaders/a.cpp": header
        + """__attribute__((weak)) float get_gain() { return 0; }
        float shade(float u, float v) { set_level(); return level * get_gain(); }""",
    }
    project.write(files).write_library(host="host.cpp", **LIBRARY_KEYS).run_irtools(
        "preview", "--size", "8"
    )
    assert tuple(np.asarray(Image.open(project / "preview.png"))[8, 8][:3]) == (255, 255, 255)


def test_a_library_overrides_a_weak_slot_at_opt_0(project):
    files = {
        "host.cpp": f"""{WEAK} int shade_a(int x) {{ return -1; }}
            {WEAK} int shade_b(int x) {{ return 2; }}
            float use_c(float), exp(float);
            extern "C" void run(int *p) {{
                p[0] = shade_a(*p), p[1] = shade_b(*p), p[2] = use_c(p[2] - 1), p[3] = exp(1.0f * p[3]);
            }}""",
        "lib.cpp": """int shade_a(int x) { return x + 10; }
            extern "C" float expf(float);
            float use_c(float x) { return expf(x) + 0.5f; }
            __attribute__((noinline)) float exp(float x) { return x + 40; }""",
    }
    keys = {"kernels": ["run"], "slots": "shade_{id}", "libraries": ["lib.cpp"]}
    project.write(files).write_library({"opt": 0}, host="host.cpp", **keys).build()
    assert_kernel_output(project, [11, 2, 1, 41])


def test_constructors_of_only_one_file_may_modify_an_inline_variable(project):
    registration = "inline int count; static int id = ++count;\n"
    files = {
        "host.cpp": 'inline int count; int shade_a(); extern "C" void run(int *p) { *p = count + 10 * shade_a(); }',
        "lib.cpp": registration + "int get_id() { return id; }",
        "shaders/a.cpp": "inline int count; int shade() { return count; }",
    }
    keys = LIBRARY_KEYS | {"libraries": ["lib.cpp"], "targets": ["cpu"]}
    project.write(files).write_library(host="host.cpp", **keys).build()
    assert_kernel_output(project, [11], ["cpu"])
    project.write({"shaders/a.cpp": registration + "int shade() { return id; }"})
    assert (
        "`count` is modified by global constructors in two files"
        in project.get_single_error().message
    )


@pytest.mark.parametrize("has_printf_step", [False, True])
def test_doubles_are_demoted_once(has_printf_step):
    options = CpuBackend.Options(backend="cpu", fp64="demote")
    print_call = ""
    if has_printf_step:
        print_call = "call i32 (ptr, ...) @printf(ptr @format, double %product)"
    module = f"""@format = private constant [3 x i8] c"%f\\00"
        declare i32 @printf(ptr, ...)
        define float @scale(float %x) {{
          %wide = fpext float %x to double
          %product = fmul double %wide, 1.1
          {print_call}
          %result = fptrunc double %product to float
          ret float %result
        }}"""
    unit = module.encode()
    if has_printf_step:
        unit = LowerPrintf(options).run(unit=Input(0, unit))
    text = LowerPointers(options).run(unit=Input(0, unit)).decode()
    assert "fmul float" in text
    assert bool(re.search(r"call .*@printf\(.*, double ", text)) == has_printf_step


def test_linking_selects_the_highest_ptx_version_and_checks_spirv_limits(monkeypatch):
    def emit_unit(options, text):
        unit = LowerPointers(options).run(unit=Input(0, text.encode()))
        return Unit.from_bytes(EmitUnit(options).run(unit=Input(0, unit)))

    cuda_options = CudaBackend.Options(backend="cuda", arch="sm_75")
    units = [emit_unit(cuda_options, f"@{name} = global i32 1") for name in "ab"]
    spirv_options = SpirvBackend.Options(backend="spirv", version="1.2")
    units[0].get_details(PtxDetails).version = "8.10"
    units[1].get_details(PtxDetails).version = "8.9"
    assert link_units(units, cuda_options).startswith(b".version 8.10\n")
    units = [emit_unit(spirv_options, f"@{name} = global i32 1") for name in "ab"]
    monkeypatch.setattr(spirv_link, "_MAX_GLOBAL_VARIABLE_COUNT", 1)
    with pytest.raises(Error, match="has 2 global variables"):
        link_units(units, spirv_options)
    monkeypatch.setattr(spirv_link, "_MAX_ID_BOUND", 3)
    with pytest.raises(Error, match="has an id bound of"):
        link_units(units, spirv_options)


def test_splicing_in_place_uses_the_hosts_definitions(project):
    files = {
        "host.cpp": """inline int counter = 5, gain = 1000; int get_step() { return 20; }
            extern "C" int asl_shade0_();
            extern "C" void run(int *p) { counter += gain; p[0] = asl_shade0_(), p[1] = counter; }""",
        "shaders/0.cpp": f"""inline int counter = 5, gain = 3;
            {WEAK} int get_step() {{ return -1; }} {WEAK} int get_own() {{ return 100; }}
            int shade() {{ counter += get_step(); return gain + get_own(); }}""",
    }
    project.write(files)
    for source in files:
        project.compile_to_ir(source, "-fPIC")
    (project / "shaders/0.cpp").unlink()
    project.run_irtools("splice", "shaders", "host.ll")
    tools.run_tool("clang-22", "-c", "-fPIC", "host.ll", cwd=project.directory)
    outcome = project.run_native(["host.o"], make_launches(np.ones(2, np.int32), size=1))
    assert list(outcome.arguments[0][0]) == [103, 1025]
