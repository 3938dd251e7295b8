"""Operations that the input defines stay defined after a driver has optimised them again."""

import re

import numpy as np
import pytest

from irtools.ir.builder import Builder
from irtools.ir.model import Module, Parameter
from irtools.ir.term import Term
from irtools.ir.types import I32
from tests.support.devices import Outcome
from tests.support.kernels import make_launches

# Each body defines %value as poison or undef, given constants that only the driver's inliner sees.
POISON_SOURCES = [
    "%value = fptosi float %large to i32",
    "%negative = fneg float %large\n%value = fptoui float %negative to i32",
    "%value = shl i32 1, %forty",
    "%value = ashr i32 %forty, %forty",
    "%value = add nsw i32 %forty, 2147483647",
    "%value = lshr exact i32 %forty, 4",
    "%value = load i32, ptr %uninitialised",
    "%value = add i32 undef, 0",
]
PARAMETERS = "float %large, i32 %forty, ptr %uninitialised"


def test_all_uses_of_freeze_see_one_value(project):
    host, library, calls = [], [], []
    for index, source in enumerate(POISON_SOURCES):
        freeze_and_uses = """%frozen = freeze i32 %value
          %masked = and i32 %frozen, %zero
          %result = add i32 %masked, 7
          store i32 %result, ptr %output
          %copy = add i32 %frozen, %zero
          %difference = sub i32 %copy, %frozen
          %second = getelementptr i32, ptr %output, i64 1
          store i32 %difference, ptr %second
          ret void"""
        library += [
            f"define void @local{index}({PARAMETERS}, i32 %zero, ptr %output) {{\n{source}\n{freeze_and_uses} }}",
            f"define i32 @produce{index}({PARAMETERS}) {{\n{source}\nret i32 %value }}",
        ]
        host += [
            f"declare void @local{index}({PARAMETERS}, i32, ptr)",
            f"declare i32 @produce{index}({PARAMETERS})",
            f"""define internal void @remote{index}({PARAMETERS}, i32 %zero, ptr %output) {{
              %value = call i32 @produce{index}({PARAMETERS})\n{freeze_and_uses} }}""",
        ]
        calls.append(f"local{index}")
        # An undef that is loaded in one unit and frozen in another is not covered.
        if "load" not in source:
            calls.append(f"remote{index}")
    host.append("define void @run(ptr %io) {\n%slot = alloca i32\n%zero = load i32, ptr %io")
    for index, name in enumerate(calls):
        host += [
            f"%output{index} = getelementptr [2 x i32], ptr %io, i64 {index + 1}",
            f"call void @{name}(float 1.0e10, i32 40, ptr %slot, i32 %zero, ptr %output{index})",
        ]
    project.write({"host.ll": "\n".join([*host, "ret void }"]), "poison.ll": "\n".join(library)})
    project.write_library(
        host="host.ll", libraries=["poison.ll"], kernels=["run"], target={}
    ).build()
    values = np.int32([0, 0, *[-1, -1] * len(calls)])
    expected = np.int32([0, 0, *[7, 0] * len(calls)])
    project.assert_results(Outcome([[expected]], ""), make_launches(values, size=1))


def test_opencl_c_division_by_zero_does_not_trap_or_remove_code(project):
    source = """kernel void run(global int *io) {
        int zero = io[0], minus_one = io[1], lowest = io[2], literal_zero = 0;
        volatile private long ignored;
        ignored = lowest / zero; ignored = (uint)lowest % (uint)zero; ignored = (long)lowest % zero;
        ignored = lowest / minus_one; ignored = lowest % minus_one; ignored = lowest / -1;
        ignored = ((long)lowest << 32) / minus_one;
        if (minus_one < 0) { ignored = lowest / literal_zero; io[3] = 1; }
        io[4] = zero ? 2 : 3;
        int4 quotients = (int4)(-7, 7, lowest, 9) / (int4)(2, zero, minus_one, minus_one);
        ignored = quotients.y + quotients.z;
        io[5] = quotients.x; io[6] = quotients.w; io[7] = lowest % (minus_one * 7);
    }"""
    project.write({"host.cl": source}).write_library(host="host.cl", target={}).build()
    values = np.int32([0, -1, -(2**31), 0, 0, 0, 0, 0])
    expected = np.int32([0, -1, -(2**31), 1, 3, -3, -9, -2])
    project.assert_results(Outcome([[expected]], ""), make_launches(values, size=1))


def test_memmove_overlaps_across_address_spaces_and_keeps_volatile(project):
    host = """target triple = "spir64"
    @tile = internal addrspace(3) global [8 x i8] undef
    define spir_kernel void @run(ptr addrspace(1) %a, ptr addrspace(1) %b, ptr addrspace(1) %c, i64 %size) {
      %a.1 = getelementptr i8, ptr addrspace(1) %a, i64 1
      %a.generic = addrspacecast ptr addrspace(1) %a.1 to ptr addrspace(4)
      call void @llvm.memmove.p4.p1.i64(ptr addrspace(4) %a.generic, ptr addrspace(1) %a, i64 %size, i1 false)
      call void @llvm.memmove.p1.p4.i64(ptr addrspace(1) %a, ptr addrspace(4) %a.generic, i64 %size, i1 false)
      %b.2 = getelementptr i8, ptr addrspace(1) %b, i64 2
      %b.generic = addrspacecast ptr addrspace(1) %b to ptr addrspace(4)
      call void @llvm.memmove.p1.p4.i64(ptr addrspace(1) %b.2, ptr addrspace(4) %b.generic, i64 %size, i1 false)
      call void @llvm.memmove.p3.p1.i64(ptr addrspace(3) @tile, ptr addrspace(1) %c, i64 %size, i1 false)
      %tile.1 = getelementptr i8, ptr addrspace(3) @tile, i64 1
      %tile.generic = addrspacecast ptr addrspace(3) %tile.1 to ptr addrspace(4)
      call void @llvm.memmove.p4.p3.i64(ptr addrspace(4) %tile.generic, ptr addrspace(3) @tile, i64 %size, i1 false)
      call void @llvm.memcpy.p1.p3.i64(ptr addrspace(1) %c, ptr addrspace(3) @tile, i64 %size, i1 true)
      ret void
    }"""
    project.write({"host.ll": host}).write_library(host="host.ll", target={}).build()
    values, size = np.uint8([1, 2, 3, 4, 5, 6]), np.int64(4)
    expected = np.uint8([[1, 2, 3, 4, 4, 6], [1, 2, 1, 2, 3, 4], [1, 1, 2, 3, 5, 6]])
    project.assert_results(
        Outcome([[*expected, size]], ""), make_launches(values, values, values, size, size=1)
    )
    volatile_accesses = re.findall(
        r"\w+\.volatile\.\w+", project.get_artifact_path("cuda").read_text()
    )
    assert set(volatile_accesses) == {"ld.volatile.shared", "st.volatile.global"}


def test_a_term_has_no_truth_value():
    builder = Builder(Module())
    a, b = Term(builder, Parameter(I32)), Term(builder, Parameter(I32))
    for condition in (a < b, a == b, a != 0, a):
        with pytest.raises(TypeError, match=r"condition\.select"):
            bool(condition)
    assert [i.detail.predicate for i in builder.instructions] == ["ult", "eq", "ne"]
    assert {a: 1, b: 2}[b] == 2
