"""Pointer lowering: results equal a native build's, and the generic address space is only a fallback."""

import re

import numpy as np
import pytest

from tests.support import devices, tools
from tests.support.kernels import PRELUDE, check_host, check_opencl, make_launches
from tests.support.project import TARGETS
from tests.support.small_library import write_small_library

INPUT_VALUES = np.arange(24, dtype=np.int32)
NOINLINE_MACRO = "#define APART __attribute__((noinline)) static\n"


def read_lowered_ir(project, target="spirv", unit="@host"):
    return (project / f"build/steps/lib/{target}/pointers/{unit}.ll").read_text()


@pytest.mark.parametrize("flags", [None, ["-O0"]])
def test_function_is_cloned_for_each_combination_of_address_spaces(project, flags):
    source = """
    static const int table[4] = {3, 1, 4, 1};
    APART const int *larger(const int *a, int n) { return a[0] > a[n] ? a : a + n; }
    APART int sum(const int *from, const int *to) { int s = 0; while (from != to) s += *from++; return s + (to - from); }
    void run(int *io, int *out) {
        int i = get_global_id(0), own[4] = {i, 5, 2 * i, 7};
        out[i] = *larger(own, i & 3) + *larger(table, i & 3) * *larger(io, i) + sum(own, own + (i & 3)) + sum(io, io + i);
    }
    """
    check_host(project, NOINLINE_MACRO + source, INPUT_VALUES, INPUT_VALUES, flags=flags)
    lowered_ir = read_lowered_ir(project)
    assert "addrspace(4)" not in lowered_ir
    assert flags or len(re.findall(r"define .*@larger", lowered_ir)) == 3


@pytest.mark.parametrize("opt", [0, 2])
def test_stored_and_mixed_space_pointers_use_the_generic_address_space(project, opt):
    source = """
    static const int low[3] = {1, 2, 3}, high[3] = {10, 20, 30};
    static const int *const rows[4] = {low, high + 1, low + 2, 0};
    static const struct { char tag; const int *row; float scale; } entries[2] = {{'a', high, 2}, {'b', low + 1, 3}};
    typedef struct { const int *from; int *to; } Job;
    APART void work(const Job *job, int i) { *job->to += job->from ? job->from[i % 2] : -1; }
    APART const int *either(int i, const int *own) { return i & 1 ? own : high; }
    void run(int *io, int *out) {
        int i = get_global_id(0), own[3] = {i, i + 1, i + 2}, total = 0;
        Job jobs[4] = {{own, &total}, {io, out + i}, {low, own}, {0, &total}};
        for (int n = 0; n < 4; n++) work(&jobs[(n + i) % 4], i);
        const int *row = rows[i & 3];
        out[i] += total + either(i, own)[i % 3] + (row ? *row : 99) + (row == low) + *entries[i & 1].row * entries[i & 1].scale;
    }
    """
    check_host(project, NOINLINE_MACRO + source, INPUT_VALUES, INPUT_VALUES, target={"opt": opt})
    assert "addrspace(4)" in read_lowered_ir(project)


def test_tables_stay_in_constant_memory_unless_their_address_escapes(project):
    source = "static const int t[3] = {4, 9, 2}; void run(int *io) { io += get_global_id(0); *io = t[*io % 3]; }"
    check_host(project, source, INPUT_VALUES)
    assert "addrspace(2) constant" in read_lowered_ir(project)
    assert "addrspace(1) constant" in read_lowered_ir(project, "cuda")
    assert re.search(
        r"void run\(__global void \*io_0\)\n{\n +__global uchar \*p0 = ",
        project.get_artifact_path("opencl").read_text(),
    )


def test_slot_parameters_have_the_address_spaces_of_the_host_arguments(project):
    host = """
    typedef struct { global const int *data; int bias; } Scene;
    void asl_shade0_(int *own, global int *out, local int *shared, constant int *fixed, Scene *scene);
    void helper(int *own, global int *out, local int *shared, constant int *fixed, Scene *scene) { asl_shade0_(own, out, shared, fixed, scene); }
    kernel void run(global int *out, global const int *data, constant int *fixed, local int *shared) {
        int i = get_global_id(0), own = i;
        Scene scene = {data + i, 5};
        helper(&own, out + i, shared + get_local_id(0), fixed, &scene);
        out[i] += own + shared[get_local_id(0)];
    }
    """
    fragment = """
    typedef struct { const int *data; int bias; } Scene;
    void shade(int *own, int *out, int *shared, const int *fixed, Scene *scene) {
        *out = *own * 100; *shared = fixed[3] + *scene->data; *own = scene->bias;
    }
    """
    project.write({"host.cl": host, "0.c": fragment})
    project.write_library(
        host="host.cl", fragments=[project.compile_to_ir("0.c")], target={}
    ).build()
    launches = [("run", [INPUT_VALUES, INPUT_VALUES * 2, INPUT_VALUES, 32], (24,), (8,))]
    expected = devices.Outcome([[INPUT_VALUES * 102 + 8, INPUT_VALUES * 2, INPUT_VALUES, 32]], "")
    project.assert_results(expected, launches)
    signature = next(
        line
        for line in read_lowered_ir(project, unit="0").splitlines()
        if line.startswith("define")
    )
    assert re.findall(r"ptr(?: addrspace\((\d)\))?", signature) == ["", "1", "3", "2", ""]


def test_generic_pointers_are_opaque_to_the_nvidia_compiler(project):
    files = {
        "host.c": PRELUDE
        + "int second(const int *); static const int t[2] = {4, 9}; void run(int *io) { io[get_global_id(0)] = second(t); }",
        "second.c": "int second(const int *p) { return p[1]; }",
    }
    project.write(files).write_library(
        host="host.c", libraries=["second.c"], kernels=["run"], target={}
    ).build()
    project.assert_results(
        devices.Outcome([[INPUT_VALUES * 0 + 9]], ""), make_launches(INPUT_VALUES)
    )
    nvidia_flags = [
        "--target=nvptx64-nvidia-nvcl",
        "-D__NV_CL_C_VERSION=120",
        "-O2",
        "-S",
        "-o",
        "-",
    ]
    ptx = tools.run_tool("clang-22", *nvidia_flags, project.get_artifact_path("opencl"))
    assert "begin inline asm" in ptx


def test_local_arguments_keep_their_alignment(project):
    source = """kernel void run(global int *out, local char *bytes, local float4 *fours, local char *more, local long16 *wide) {
        int i = get_global_id(0), own = get_local_id(0), other = 2 - own;
        bytes[own] = i; fours[own] = i * 2; more[own] = i * 3; wide[own] = i * 4;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[i] = bytes[other] + fours[other].w + more[other] + wide[other].sf + (size_t)fours % 16 + (size_t)wide % 128;
    }"""
    project.write({"host.cl": source}).write_library(
        host="host.cl", targets=["spirv", "opencl"]
    ).build()
    sums = np.int32([20, 10, 0, 50, 40, 30])
    project.assert_results(
        devices.Outcome([[sums, 3, 48, 3, 384]], ""),
        make_launches(sums * 0, 3, 48, 3, 384, group=(3,)),
        devices.OPENCL_RUNNERS,
    )
    # The CPU runtimes over-align local memory, but a GPU driver uses the declared alignment.
    pointee_types = re.findall(
        r"__local (\w+) \*[a-z]+_\d", project.get_artifact_path("opencl").read_text()
    )
    assert pointee_types == ["ulong", "ulong2", "ulong", "ulong16"]
    alignment_decorations = re.findall(
        r"%(\w+) Alignment (\d+)", tools.run_tool("spirv-dis", project.get_artifact_path("spirv"))
    )
    assert {("fours", "16"), ("wide", "128")} <= set(alignment_decorations)


def test_pointers_cross_units_in_both_directions(project):
    files = {
        "host.c": PRELUDE
        + """
        const int primes[4] = {2, 3, 5, 7};
        int host_pick(const int *from, int i) { return from[i & 1]; }
        void asl_shade0_(int *io, int i);
        void run(int *io) { int i = get_global_id(0), own = i; asl_shade0_(i & 1 ? io + i : &own, i); io[i] += own; }
        """,
        "lib.c": "const int odd[] = {1, 3, 5}; const int *at(const int *p, int i) { return p + i; } void bump(int *p) { ++*p; }",
        "0.c": """
        extern const int primes[], odd[];
        int host_pick(const int *, int); const int *at(const int *, int); void bump(int *);
        static const int mine[2] = {11, 13};
        void asl_shade0_(int *io, int i) {
            int own[2] = {i, -i};
            bump(own); bump(io);
            *io += *at(primes, i & 3) + host_pick(odd, i) + host_pick(mine, i) * *at(own, 1) + host_pick(own, 0);
        }
        """,
    }
    project.write(files).write_library(
        host="host.c", kernels=["run"], libraries=["lib.c"], fragments=["0.c"], target={}
    ).build()
    launches = make_launches(INPUT_VALUES)
    project.assert_results(project.run_native(list(files), launches), launches)


def test_struct_vector_scalar_and_local_kernel_arguments_are_passed(project):
    source = """
    typedef struct { char tag; float4 scale; long offset; } Options;
    kernel void inner(global float *out, int i) { out[i] += 1; }
    kernel void run(global float *restrict out, Options options, float2 shift, uchar small, double big, local float *scratch) {
        local float tile[8];
        int i = get_global_id(0), lane = get_local_id(0);
        options.tag += lane;
        tile[lane] = scratch[7 - lane] = i;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[i] = options.tag + options.scale.z * options.offset + shift.y + small + big + tile[7 - lane] * scratch[lane / 2];
        inner(out, i);
    }
    """
    options = np.zeros(48, np.uint8)
    options[0] = 3
    options[16:32].view(np.float32)[:] = [1, 2, 3, 4]
    options[32:40].view(np.int64)[:] = -5
    arguments = [
        np.zeros(16, np.float32),
        options.tobytes(),
        np.float32([1, 2]).tobytes(),
        np.uint8(200),
        np.float64(0.5),
        32,
    ]
    check_opencl(project, source, [("run", arguments, (16,), (8,))])


def test_address_space_mismatch_is_rejected(project):
    host = "void asl_shade0_(global int *);\nkernel void run(global int *p) { asl_shade0_(p); }"
    project.write({"host.cl": host, "0.cl": "void shade(local int *p) { *p = 1; }"})
    diagnostic = project.write_library(
        host="host.cl", fragments=["0.cl"], targets=["spirv"]
    ).get_single_error()
    assert (diagnostic.code, diagnostic.file.endswith("0.cl")) == ("address-space", True)
    assert "global pointer as a local pointer" in diagnostic.message


@pytest.mark.parametrize("target", TARGETS)
def test_lowered_ir_is_rejected_as_input(project, target):
    write_small_library(project, targets=[target], target={"emit": ["ll"]}).build()
    project.write({"again.ll": (project / f"build/{target}/lib.ll").read_text()})
    diagnostic = project.write_library(host="again.ll", targets=["spirv"]).get_single_error()
    assert (diagnostic.code, diagnostic.file.endswith("again.ll")) == ("unsupported", True)
    assert "already been lowered" in diagnostic.message
