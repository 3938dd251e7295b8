"""Input constructs that the reader translates keep LLVM's semantics."""

import numpy as np
import pytest

from irtools.passes.normalise import OPTIMISED_ATTRIBUTE
from irtools.steps.neutral_form import load_module
from tests.support import devices, tools
from tests.support.kernels import make_launches


def build_and_assert_results(
    project, arguments, expected, runners=devices.RUNNERS, **launch_options
):
    project.build()
    outcome = devices.Outcome([[expected]], "")
    project.assert_results(
        outcome, make_launches(arguments, **{"size": 1} | launch_options), runners
    )


def test_function_and_variable_aliases_resolve_to_their_aliasees(project):
    host = """
@array = internal global [4 x i32] [i32 1, i32 2, i32 3, i32 4]
@last = internal alias i32, getelementptr (i32, ptr @middle, i64 1)
@middle = internal alias i32, getelementptr (i32, ptr @array, i64 2)
@shade_a = weak alias i32 (), ptr @shade_b
@shade_b = alias i32 (), ptr @get_default
@shade_c = weak alias i32 (), ptr @shade_b
define internal i32 @get_default() {
  %value = load i32, ptr @last
  ret i32 %value
}
define spir_kernel void @run(ptr %values) {
entry:
  store i32 7, ptr getelementptr (i32, ptr @array, i64 3)
  %a = call i32 @shade_a()
  %b = call i32 @shade_b()
  %c = call i32 @shade_c()
  %d = call i32 @get_default()
  %0 = insertelement <4 x i32> poison, i32 %a, i32 0
  %1 = insertelement <4 x i32> %0, i32 %b, i32 1
  %2 = insertelement <4 x i32> %1, i32 %c, i32 2
  %3 = insertelement <4 x i32> %2, i32 %d, i32 3
  store <4 x i32> %3, ptr %values, align 4
  ret void
}"""
    fragment = "define i32 @f() {{ ret i32 {} }}"
    project.write({"host.ll": host, "a.ll": fragment.format(10), "b.ll": fragment.format(20)})
    project.write_library(
        host="host.ll", slots="shade_{id}", fragments=["a.ll", "b.ll"], targets=["spirv", "cpu"]
    )
    build_and_assert_results(
        project, np.zeros(4, np.int32), np.int32([10, 20, 7, 7]), ["spirv-intel", "cpu-jit"]
    )


LOCAL_TABLE = """
@table = internal addrspace(3) global [3 x i32] [i32 10, i32 20, i32 30]
@count = internal addrspace(3) global i32 0
declare i64 @_Z13get_global_idj(i32)
declare void @_Z7barrierj(i32)
define {linkage} i32 @get_entry() noinline {{
  atomicrmw add ptr addrspace(3) @count, i32 1 monotonic
  call void @_Z7barrierj(i32 1)
  %count = load i32, ptr addrspace(3) @count
  %entry = getelementptr i32, ptr addrspace(3) @table, i32 %count
  atomicrmw add ptr addrspace(3) %entry, i32 1 monotonic
  call void @_Z7barrierj(i32 1)
  %value = load i32, ptr addrspace(3) %entry
  ret i32 %value
}}
"""
LOCAL_KERNEL = """define spir_kernel void @run(ptr %values) {
  %id = call i64 @_Z13get_global_idj(i32 0)
  %value = call i32 @get_entry()
  %output = getelementptr i32, ptr %values, i64 %id
  store i32 %value, ptr %output
  ret void
}"""


def test_each_work_group_starts_with_the_initial_values_of_local_memory(project):
    project.write({"host.ll": LOCAL_TABLE.format(linkage="internal") + LOCAL_KERNEL})
    project.write_library({}, host="host.ll")
    runners = [runner for runner in devices.RUNNERS if runner != "cpu-jit"]
    build_and_assert_results(
        project, np.zeros(8, np.int32), np.int32([32] * 8), runners, size=8, group=(2,)
    )


def test_initialised_local_memory_outside_a_kernels_file_is_rejected(project):
    project.write({"host.ll": LOCAL_TABLE.format(linkage="") + LOCAL_KERNEL})
    assert "has an initializer" in project.write_library(host="host.ll").get_single_error().message
    host = "declare i32 @shade_a()\ndefine void @run() {\n call i32 @shade_a()\n ret void\n}"
    project.write({"host.ll": host, "a.ll": LOCAL_TABLE.format(linkage="")})
    project.write_library(host="host.ll", slots="shade_{id}", fragments=["a.ll"], targets=["cuda"])
    assert "has an initializer" in project.get_single_error().message


def test_opencl_compiled_for_a_cpu_keeps_its_local_memory(project):
    source = """kernel void run(global int *values) {
        local int tile[2];
        tile[get_local_id(0)] = values[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        values[get_global_id(0)] = tile[1 - get_local_id(0)];
    }
    kernel void fill(local int *scratch) { *scratch = 1; }"""
    ir_file = project.write({"host.cl": source}).compile_to_ir(
        "host.cl", "--target=x86_64-linux-gnu"
    )
    module = load_module((project / ir_file).read_bytes())
    assert (
        module.variables[0].address_space
        == module.get_function("fill").parameters[0].type.address_space
        == 3
    )
    project.write_library(host=ir_file, targets=["spirv"])
    values = np.arange(64, dtype=np.int32)
    build_and_assert_results(project, values, values ^ 1, ["spirv-pocl"], size=64, group=(2,))


def test_denormal_modes_and_constrained_operations_are_honoured(project):
    source = """
    #include <math.h>
    void run(float *x) { x[0] *= 0.25f; x[1] *= 16; x[2] = sqrtf(x[2]) + (int)x[2]; x[3] = x[3] > 0; }
    """
    flags = "-O2", "-fno-math-errno", "-ffp-model=strict", "-fdenormal-fp-math=preserve-sign"
    ir_file = project.write({"host.c": source}).compile_to_ir("host.c", *flags)
    assert "constrained.fmul" in (project / ir_file).read_text()
    project.write_library({}, host=ir_file, kernels=["run"])
    values, expected = np.float32([-2e-38, 1e-38, 9, 1e-40]), np.float32([-0.0, 0, 12, 0])
    build_and_assert_results(project, values.view(np.int32), expected.view(np.int32))


@pytest.mark.parametrize("clang", ["clang-16", "clang-22"])
def test_virtual_calls_on_objects_of_known_type_are_devirtualised(project, clang):
    source = """
    struct Shape { virtual int get_area() const = 0; virtual ~Shape() {} };
    struct Tagged { virtual int get_tag() { return 100; } };
    struct Square : Tagged, Shape {
        int sides[8];
        __attribute__((noinline)) Square *fill(int side) { for (int &s : sides) s = side; return this; }
        int get_area() const override { return sides[sides[0] & 7] * sides[1]; }
    };
    static int get_total(const Shape &shape, Tagged *tagged) { return shape.get_area() + tagged->get_tag(); }
    static int add(int count, ...) {
        __builtin_va_list list;
        __builtin_va_start(list, count);
        return count + __builtin_va_arg(list, int);
    }
    extern "C" void run(int *values) {
        Square square;
        for (int &side : square.sides) side = values[0];
        values[0] = get_total(square, &square);
        int (*function)(int, ...) = add;
        values[1] = function(1, values[1]) + square.fill(2)->sides[values[1]];
    }"""
    tools.require_tool(clang)
    project.write({"host.cpp": source}).write_library(
        {}, host="host.cpp", kernels=["run"], clang=clang
    )
    build_and_assert_results(project, np.int32([3, 5]), np.int32([109, 8]))


def is_slot_optimised(text):
    return OPTIMISED_ATTRIBUTE in load_module(text.encode()).get_function("slot").attributes


CALLER = "void run(float *x) { *x = slot(*x); }"
SLOT_TEMPLATE = "float f(float); {} float slot(float x) {{ return f(x); }}"


@pytest.mark.parametrize(
    ("source", "flags", "passes", "expected"),
    [
        (SLOT_TEMPLATE.format("") + CALLER, "-O0", "", False),
        (SLOT_TEMPLATE.format("") + CALLER, "-O1", "", True),
        (SLOT_TEMPLATE.format("__attribute__((weak))") + CALLER, "-O2", "", False),
        (SLOT_TEMPLATE.format("__attribute__((optnone))") + CALLER, "-O2", "", False),
        ("__attribute__((optnone)) float slot(float x) { return 1; }" + CALLER, "-O2", "", True),
        (SLOT_TEMPLATE.format("__attribute__((always_inline))") + CALLER, "-O0", "", True),
        (SLOT_TEMPLATE.format("") + "__attribute__((flatten))" + CALLER, "-O0", "", True),
        (SLOT_TEMPLATE.format("__attribute__((always_inline))") + CALLER, "-O2", "verify", False),
        (SLOT_TEMPLATE.format("__attribute__((const))") + CALLER, "-O2", "verify", False),
        (SLOT_TEMPLATE.format("") + "void run(float *x) {}", "-O2", "verify", False),
        (SLOT_TEMPLATE.format("") + CALLER, "-O2", "mem2reg", False),
        (SLOT_TEMPLATE.format("") + CALLER, "-O2", "inline", True),
        (SLOT_TEMPLATE.format("") + CALLER, "-O2", "function(mem2reg),cgscc(inline),strip", True),
        ("float slot(float x) { return 1; }" + CALLER, "-O2", "function(mem2reg),ipsccp", True),
    ],
)
def test_a_slot_is_marked_optimised_only_if_an_optimiser_may_have_used_its_body(
    source, flags, passes, expected
):
    command = [
        "clang-22",
        "-x",
        "c",
        "-",
        "-S",
        "-emit-llvm",
        "-fno-discard-value-names",
        "-o",
        "-",
    ]
    if passes:
        command += ["-Xclang", "-disable-llvm-passes"]
    text = tools.run_tool(*command, flags, input=source)
    if passes:
        text = tools.run_tool("opt-22", "-S", f"-passes={passes}", input=text)
    assert is_slot_optimised(text) == expected


@pytest.mark.parametrize(
    ("producer", "call", "expected"),
    [
        ("rustc version 1.95.0", "call float @slot", False),
        ("rustc version 1.95.0", "call float @f", False),  # not optimised, and the slot is unused
        ("rustc version 1.95.0", "call noundef float @slot", False),
        ("rustc version 1.95.0", "call noundef float @f", True),
        ("rustc version 1.95.0", "tail call noundef float @slot", True),
        ("", "call float @f", False),
        ("", "tail call float @slot", False),
        ("", "tail call float @f", True),
    ],
)
def test_a_host_without_inferred_attributes_is_classified_by_its_call_sites(
    producer, call, expected
):
    text = f"""
declare float @f(float)
define float @slot(float %x) unnamed_addr {{
  %y = call float @f(float %x)
  ret float %y
}}
define float @run(float %x) unnamed_addr {{
  %y = {call}(float %x)
  ret float %y
}}
!llvm.ident = !{{!0}}
!0 = !{{!"{producer}"}}"""
    assert is_slot_optimised(text) == expected
