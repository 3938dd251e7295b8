"""Atomics and fences keep their width, ordering and scope, or are rejected."""

import re

import numpy as np
import pytest

from tests.support.devices import Outcome
from tests.support.kernels import make_launches

ITEM_COUNT = 32
# The new value, for a negative old value and a small positive operand.
INTEGER_OPERATIONS = {
    "add": lambda old, operand: old + operand,
    "sub": lambda old, operand: old - operand,
    "xor": lambda old, operand: old ^ operand,
    "or": lambda old, operand: old | operand,
    "and": lambda old, operand: old & operand,
    "nand": lambda old, operand: ~(old & operand),
    "xchg": lambda old, operand: operand,
    "min": min,
    "max": max,
    "umin": lambda old, operand: operand,
    "umax": lambda old, operand: old,
    "uinc_wrap": lambda old, operand: 0,
    "udec_wrap": lambda old, operand: operand,
    "usub_cond": lambda old, operand: old - operand,
    "usub_sat": lambda old, operand: old - operand,
}


def write_kernel_library(project, lines, **options):
    host = ["declare i64 @get_global_id(i32)", "define void @run(ptr %io) {", *lines, "ret void }"]
    project.write({"host.ll": "\n".join(host)})
    return project.write_library(host="host.ll", kernels=["run"], **{"target": {}} | options)


def test_every_operation_is_correct_at_every_width(project):
    """Each work-item updates its own element, so narrow neighbours contend for one word."""
    lines, initial_rows, expected_rows = ["%id = call i64 @get_global_id(i32 0)"], [], []

    def add_row(type, dtype, instruction, old, new):
        """Add a row that `instruction` updates, and a second row that receives its return value."""
        index, offset = len(initial_rows), sum(row.nbytes for row in initial_rows)
        lines.extend(
            [
                f"%row{index} = getelementptr i8, ptr %io, i64 {offset}",
                f"%p{index} = getelementptr {type}, ptr %row{index}, i64 %id",
                instruction.format(p=f"ptr %p{index}", old=f"%old{index}"),
                f"%q{index} = getelementptr {type}, ptr %p{index}, i64 {ITEM_COUNT}",
                f"store atomic {type} %old{index}, ptr %q{index} monotonic, align {dtype[1]}",
            ]
        )
        for rows, pair in ((initial_rows, [old, old * 0]), (expected_rows, [new, old])):
            rows.append(
                np.repeat(np.array(pair, dtype)[:, None], ITEM_COUNT, 1).view(np.uint8).ravel()
            )

    for bits in (8, 16, 32, 64):
        for name, update in INTEGER_OPERATIONS.items():
            instruction = f"{{old}} = atomicrmw {name} {{p}}, i{bits} 6 monotonic"
            add_row(f"i{bits}", f"i{bits // 8}", instruction, -45, update(-45, 6))
        for comparand, new in ((-45, 6), (45, -45)):
            instruction = f"""{{old}}.pair = cmpxchg {{p}}, i{bits} {comparand}, i{bits} 6 acq_rel acquire
              {{old}} = extractvalue {{{{i{bits}, i1}}}} {{old}}.pair, 0"""
            add_row(f"i{bits}", f"i{bits // 8}", instruction, -45, new)
    for type, dtype in (("half", "f2"), ("float", "f4"), ("double", "f8")):
        for name, new in (("fadd", 4), ("fsub", -1), ("fmin", 1.5), ("fmaximum", 2.5)):
            add_row(
                type, dtype, f"{{old}} = atomicrmw {name} {{p}}, {type} 2.5 monotonic", 1.5, new
            )
    write_kernel_library(project, lines).build()
    launches = make_launches(np.concatenate(initial_rows), size=ITEM_COUNT, group=(8,))
    project.assert_results(Outcome([[np.concatenate(expected_rows)]], ""), launches)


def test_contended_narrow_and_vector_updates_are_atomic(project):
    lines = [
        "%byte = getelementptr i8, ptr %io, i64 1",
        "%short = getelementptr i8, ptr %io, i64 2",
        "%pair = getelementptr i8, ptr %io, i64 4",
        "atomicrmw add ptr %byte, i8 9 seq_cst",
        'atomicrmw sub ptr %short, i16 1 syncscope("block") monotonic',
        "atomicrmw fadd ptr %pair, <2 x half> <half 1.0, half 0.5> monotonic",
    ]
    write_kernel_library(project, lines).build()
    halves = np.float16([ITEM_COUNT, ITEM_COUNT / 2]).view(np.uint8)
    expected = np.uint8([0, 9 * ITEM_COUNT % 256, 256 - ITEM_COUNT, 255, *halves])
    launches = make_launches(np.zeros(8, np.uint8), size=ITEM_COUNT, group=(8,))
    project.assert_results(Outcome([[expected]], ""), launches)


@pytest.mark.parametrize(
    ("scope", "atomic_scope", "fence_level"),
    [("", "sys", "sys"), ('syncscope("device")', "gpu", "gl")],
)
def test_scope_and_ordering_are_preserved_in_ptx(project, scope, atomic_scope, fence_level):
    lines = [
        f"atomicrmw add ptr %io, i32 1 {scope} release",
        f"cmpxchg ptr %io, i32 1, i32 2 {scope} acquire monotonic",
    ]
    write_kernel_library(project, lines).build()
    instructions = re.findall(
        r"\b(?:atom|membar)[\w.]+", project.get_artifact_path("cuda").read_text()
    )
    leading_fence, atomic_add, compare_exchange, trailing_fence = instructions
    assert leading_fence == trailing_fence == f"membar.{fence_level}"
    assert (".sys." in atomic_add) == (atomic_scope == "sys")
    assert f".{atomic_scope}." in compare_exchange
    assert f'"membar.{fence_level};"' in project.get_artifact_path("opencl").read_text()
    project.assert_results(Outcome([[np.int32([2])]], ""), make_launches(np.int32([0])))


@pytest.mark.parametrize(
    ("instruction", "expected_message"),
    [
        ("load atomic i128, ptr %io monotonic, align 16", "at most 64 bits"),
        ("store atomic i128 1, ptr %io monotonic, align 16", "at most 64 bits"),
        ("load atomic i64, ptr %io monotonic, align 4", "alignment 4"),
        ("atomicrmw add ptr %io, i32 1 monotonic, align 2", "alignment 2"),
    ],
)
def test_an_oversized_or_misaligned_atomic_is_rejected(project, instruction, expected_message):
    diagnostic = write_kernel_library(project, [instruction], targets=["cuda"]).get_single_error()
    assert expected_message in diagnostic.message
    assert "`run`" in diagnostic.message
