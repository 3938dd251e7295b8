"""Reduction kernels match a sequential, native run of the same join functions."""

import ctypes
import json

import numpy as np
import pytest

from tests.support import devices, tools

JOIN_SOURCE = """
typedef struct { char tag; double sum; short count; } Padded;
typedef struct { unsigned scale, shift; } Affine;
void merge(Padded *into, const Padded *other) { into->tag ^= other->tag; into->sum += other->sum; into->count += other->count; }
/* Composition: associative, and the order matters. */
void compose(Affine *into, const Affine *other) { into->shift = into->shift * other->scale + other->shift; into->scale *= other->scale; }
"""
ITEM_DTYPES = {
    "merge": np.dtype([("tag", "i1"), ("sum", "f8"), ("count", "i2")], align=True),
    "compose": np.dtype([("scale", "u4"), ("shift", "u4")]),
}
TEMPLATE_SOURCE = """
typedef struct { uint scale, shift; } Item;
void __join_reduce_hetero(local Item *into, local const Item *other);
kernel void kernel_join_name(global Item *items, uint count, global Item *partials) {
    local char opencl_kernel_join_name_local_arr[1];
    local Item *scratch = (local Item *)opencl_kernel_join_name_local_arr;
    uint i = get_global_id(0), lane = get_local_id(0);
    if (i < count) scratch[lane] = items[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane || i >= count) return;
    for (uint n = 1; n < 64 && i + n < count; n++) __join_reduce_hetero(scratch, scratch + n);
    partials[get_group_id(0)] = scratch[0];
}
"""


def make_reduction_cases(project, join_names):
    """Return launches for several item counts, and the outcome computed by the native joins."""
    tools.run_tool("gcc", "-shared", "-fPIC", "joins.c", "-o", "joins.so", cwd=project.directory)
    native_library, rng = ctypes.CDLL(project / "joins.so"), np.random.default_rng(0)
    launches, expected = [], []
    for name in join_names:
        for item_count in (0, 1, 63, 64, 65, 1000):
            items = np.zeros(max(item_count, 1), ITEM_DTYPES[name])
            for field in items.dtype.names:
                items[field] = rng.integers(0, 60, len(items)) * 2 + 1
            group_count = -(-len(items) // 64)
            partials = np.zeros(group_count, items.dtype)
            launches.append(
                (
                    name + "_hetero",
                    [items, np.uint32(item_count), partials.copy()],
                    (64 * group_count,),
                    (64,),
                )
            )
            for index in range(item_count):
                if index % 64:
                    operands = partials[index // 64 :], items[index:]
                    getattr(native_library, name)(
                        *[ctypes.c_void_p(operand.ctypes.data) for operand in operands]
                    )
                else:
                    partials[index // 64] = items[index]
            expected.append([items, None, partials])
    return launches, devices.Outcome(expected, "")


@pytest.mark.parametrize("is_ir_input", [False, True])
def test_each_join_function_gets_a_reduction_kernel(project, is_ir_input):
    project.write({"joins.c": JOIN_SOURCE})
    host = project.compile_to_ir("joins.c", "-O2") if is_ir_input else "joins.c"
    project.write_library(
        host=host, reductions={"merge": {"size": 24}, "compose": {"size": 8}}, target={}
    ).build()
    launches, expected = make_reduction_cases(project, ITEM_DTYPES)
    project.assert_results(expected, launches)
    kernels = json.loads((project / "build/spirv/lib.json").read_text())["kernels"]
    assert {
        kernel["name"]: (kernel["local_memory"], kernel["work_group_size"]) for kernel in kernels
    } == {
        "merge_hetero": (64 * 24, [64, 1, 1]),
        "compose_hetero": (64 * 8, [64, 1, 1]),
    }
    join_ir = (project / "build/steps/lib/@O2/join.ll").read_text()
    assert (
        "define internal void @merge_inline(ptr addrspace(3) %into, ptr addrspace(3) %other)"
        in join_ir
    )


def test_scratch_array_of_a_user_template_is_resized(project):
    project.write({"joins.c": JOIN_SOURCE, "serial.cl": TEMPLATE_SOURCE})
    project.write_library(
        host="joins.c", reductions={"compose": {"size": 8, "template": "serial.cl"}}, target={}
    ).build()
    launches, expected = make_reduction_cases(project, ["compose"])
    project.assert_results(expected, launches)


def test_item_size_is_inferred_from_a_reference_parameter(project):
    source = "struct P { char tag; double sum; short count; }; void merge(P &a, const P &b) { a.tag ^= b.tag; a.sum += b.sum; a.count += b.count; }"
    project.write({"joins.c": JOIN_SOURCE, "host.cpp": source})
    project.write_library(host="host.cpp", reductions={"merge": None}, target={}).build()
    launches, expected = make_reduction_cases(project, ["merge"])
    project.assert_results(expected, launches)
    diagnostic = project.write_library(
        host="host.cpp", reductions={"merge": {"size": 18}}
    ).get_single_error()
    assert "items of 24 bytes" in diagnostic.message


@pytest.mark.parametrize(
    ("reductions", "expected_message"),
    [
        ({"merge": {}}, "does not specify the size"),
        (
            {"merge": {"size": 1024}},
            "needs 65536 bytes of local memory, and target `spirv` has 32768",
        ),
        ({"marge": {"size": 8}}, "no function `marge`"),
        ({"other": {"size": 8}}, "must have `void (T *into, const T *other)`"),
        ({"merge": {"size": 24, "template": "joins.c"}}, "has no kernel `kernel_join_name`"),
    ],
)
def test_invalid_reduction_is_rejected(project, reductions, expected_message):
    project.write({"joins.c": JOIN_SOURCE + "int other(int *a) { return *a; }"})
    diagnostic = project.write_library(
        host="joins.c", reductions=reductions, targets=["spirv"]
    ).get_single_error()
    assert expected_message in diagnostic.message
