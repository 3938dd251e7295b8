"""Initializers that hold addresses."""

import numpy as np
import pytest

from tests.support import csmith, devices, tools
from tests.support.kernels import PRELUDE, check_host, make_launches

INDICES = np.arange(24, dtype=np.int32)
MUTABLE_RUNNERS = [runner for runner in devices.RUNNERS if not runner.startswith("opencl")]


@pytest.mark.parametrize("opt", [0, 2])
def test_constant_data_may_hold_cyclic_and_offset_pointers(project, opt):
    source = """
    typedef struct Node { char tag; const struct Node *next; float weight; } Node;
    static const Node ring[3] = {{1, ring + 1, 2}, {3, ring + 2, 4}, {5, ring, 6}};
    static const Node second, third;
    static const Node first = {7, &second, 8}, second = {9, &third, 10}, third = {11, &first, 12};
    static const Node *const heads[4] = {ring + 2, &first, &third, 0};
    static const int squares[4] = {1, 4, 9, 16};
    static const struct { const int *one_based; long bias; } views[2] = {{squares - 1, -5}, {squares + 1, 6}};
    void run(int *values) {
        int i = get_global_id(0);
        const Node *node = heads[i % 4] ? heads[i % 4] : &second;
        for (int step = 0; step < i; step++) node = node->next;
        values[i] = node->tag * 1000 + node->weight * 50 + (node == &first)
            + views[i & 1].one_based[1 + i % 3 / 2] * views[i & 1].bias;
    }
    """
    check_host(project, source, INDICES, target={"opt": opt})


def test_constant_tables_need_no_relocation(project):
    source = """
    static const int low[2] = {1, 2}, high[2] = {30, 40};
    static const struct { int bias; const int *row; } rows[9000] = {{5, low + 1}, {6, high}, [8999] = {7, high + 1}};
    void run(int *values) { int i = get_global_id(0), n = i < 2 ? i : 8999; values[i] = *rows[n].row + rows[n].bias; }
    """
    check_host(project, source, INDICES, runners=["spirv-intel", "spirv-pocl"])
    assert b"relocate" not in project.get_artifact_path("spirv").read_bytes()


@pytest.mark.parametrize("opt", [0, 2])
def test_mutable_data_is_relocated_once_for_all_units(project, opt):
    files = {
        "data.c": """
        typedef struct Node { int value; struct Node *next; } Node;
        static Node nodes[3] = {{1, nodes + 1}, {2, nodes + 2}, {3, nodes}};
        Node *cursor = nodes + 1;
        """,
        "host.c": PRELUDE
        + """
        typedef struct Node { int value; struct Node *next; } Node;
        extern Node *cursor;
        static int first = 1, second[2] = {2, 3};
        static const int fixed = 70;
        static int *const table[2] = {&first, second + 1};
        static int *const *const rows[2] = {table + 1, table};
        static const int *sources[2] = {&fixed, &first};
        void advance(int *values) {
            **rows[values[1]] += 10;
            cursor = cursor->next;
            cursor->value += *sources[values[0]];
            sources[values[0]] = second;
            values[2] = first, values[3] = second[1], values[4] = cursor->value;
        }
        void run(int *values) { int i = get_global_id(0); values[i] = cursor->value + *table[i & 1] * *sources[i / 2 & 1]; }
        """,
    }
    project.write(files).write_library(
        host="host.c",
        libraries=["data.c"],
        kernels=["run", "advance"],
        targets=["spirv", "cuda", "cpu"],
        target={"opt": opt},
    ).build()
    read_launch = ("run", [np.zeros(256, np.int32)], (256,), (4,))
    advance_launches = [
        ("advance", [np.int32([n & 1, n // 2, 0, 0, 0])], (1,), None) for n in range(4)
    ]
    launches = [read_launch, *advance_launches, read_launch]
    project.assert_results(project.run_native(list(files), launches), launches, MUTABLE_RUNNERS)


LOCAL_TABLES = """
@first = internal addrspace(3) global [8 x i32] undef
@second = internal addrspace(3) global [8 x i32] undef
@table = internal {space} constant [2 x {{ ptr, i64 }}] [
  {{ ptr, i64 }} {{ ptr addrspacecast (ptr addrspace(3) @first to ptr), i64 100 }},
  {{ ptr, i64 }} {{ ptr getelementptr (i32, ptr addrspacecast (ptr addrspace(3) @second to ptr), i64 4), i64 200 }}]
declare i64 @_Z13get_global_idj(i32)
declare void @_Z7barrierj(i32) convergent
define void @run(ptr %values) {{
  %id = call i64 @_Z13get_global_idj(i32 0)
  %lane = and i64 %id, 3
  %element = getelementptr i32, ptr %values, i64 %id
  %value = load i32, ptr %element
  %negated = sub i32 0, %value
  %in_first = getelementptr [8 x i32], ptr addrspace(3) @first, i64 0, i64 %lane
  store i32 %value, ptr addrspace(3) %in_first
  %upper = add i64 %lane, 4
  %in_second = getelementptr [8 x i32], ptr addrspace(3) @second, i64 0, i64 %upper
  store i32 %negated, ptr addrspace(3) %in_second
  call void @_Z7barrierj(i32 1)
  %row = and i64 %id, 1
  %pointer_field = getelementptr {{ ptr, i64 }}, ptr {space} @table, i64 %row, i32 0
  %bias_field = getelementptr {{ ptr, i64 }}, ptr {space} @table, i64 %row, i32 1
  %pointer = load ptr, ptr {space} %pointer_field
  %bias = load i32, ptr {space} %bias_field
  %mirror = sub i64 3, %lane
  %source = getelementptr i32, ptr %pointer, i64 %mirror
  %loaded = load i32, ptr %source
  %result = add i32 %loaded, %bias
  store i32 %result, ptr %element
  ret void
}}
"""


@pytest.mark.parametrize("space", ["", "addrspace(2)"])
def test_a_constant_table_may_hold_local_addresses(project, space):
    project.write({"host.ll": LOCAL_TABLES.format(space=space)})
    project.write_library(host="host.ll", kernels=["run"], target={}).build()
    mirrored = INDICES.reshape(-1, 4)[:, ::-1].ravel()
    expected = np.where(INDICES & 1, 200 - mirrored, 100 + mirrored).astype(np.int32)
    project.assert_results(devices.Outcome([[expected]], ""), make_launches(INDICES, group=(4,)))


def test_mutable_table_of_local_addresses_is_rejected(project):
    source = LOCAL_TABLES.format(space="").replace("internal  constant", "global")
    project.write({"host.ll": source})
    project.write_library(host="host.ll", kernels=["run"], targets=["cuda"])
    project.replace_text("host.ll", "  ret void", "  store i32 %value, ptr %bias_field\n  ret void")
    assert "`table` holds an address in local memory" in project.get_single_error().message


# Seeds 156 and 572 have a stack variable that only an infinite loop uses.
@pytest.mark.parametrize("seeds", [[2, 7, 572], [31, 33, 156]], ids=["optimised", "unoptimised"])
def test_csmith_checksums_match_gcc(project, seeds):
    checksums = csmith.generate_programs(project, seeds)
    assert list(checksums) == seeds
    assert csmith.check_programs(project, checksums, csmith.RUNNERS) == []


def test_a_runtime_that_runs_the_reference_spirv_is_not_reported_as_crashing(project):
    checksums = csmith.generate_programs(project, [5])
    assert not csmith.crashes_on_reference_spirv(project, 5, "spirv-pocl")
    assert csmith.launch_programs("spirv-pocl", project / "reference.spv", 1) == [checksums[5]]


@pytest.mark.parametrize("opt", [0, 2])
def test_opencl_c_tables_may_hold_constant_and_local_addresses(project, opt):
    source = """
    constant int low[2] = {1, 2}, high[2] = {30, 40};
    constant struct { int bias; constant int *row; } rows[2] = {{500, low + 1}, {600, high}};
    kernel void run(global int *values) {
        local int a[4], b[4], c[4], d[4];
        local int *stages[4] = {a, b, c, d};
        int i = get_global_id(0), lane = i & 3;
        for (int stage = 0; stage < 4; stage++) stages[stage][lane] = i * stage;
        barrier(CLK_LOCAL_MEM_FENCE);
        values[i] = stages[values[i] & 3][3 - lane] + d[lane] + *rows[i & 1].row + rows[i & 1].bias;
    }
    """
    project.write({"host.cl": source}).write_library(host="host.cl", target={"opt": opt}).build()
    expected = (INDICES ^ 3) * (INDICES & 3) + 3 * INDICES + np.where(INDICES & 1, 630, 502)
    launches = make_launches(INDICES, group=(4,))
    project.assert_results(devices.Outcome([[expected.astype(np.int32)]], ""), launches)


def test_exported_functions_relocate_in_a_library_without_kernels(project):
    source = "static int a, b; static int *const t[2] = {&a, &b}; int bump(int i) { return ++*t[i] + a; }"
    project.write({"host.c": source})
    project.write_library(host="host.c", targets=["spirv"], target={"version": "1.4"}).build()
    devices.validate_artifact(project.get_artifact_path("spirv"))
    text = tools.run_tool("spirv-dis", project.get_artifact_path("spirv"))
    assert "OpFunctionCall %void %relocate" in text.partition("%shared_bump = OpFunction")[2]
