"""Every builtin appears in a test. This file tests those that no other file covers."""

import re

import numpy as np

from irtools.passes.builtins import intrinsics, libc, opencl
from tests.support import tools
from tests.support.devices import Outcome
from tests.support.kernels import generate_random_words, make_launches
from tests.test_legalise import INPUT_WORDS, check_ir

GLOBAL_SIZE, LOCAL_SIZE = (4, 6, 2), (2, 3, 1)
GLOBAL_IDS = np.indices(GLOBAL_SIZE[::-1]).reshape(3, -1).T[:, ::-1]  # in order of their linear id


def test_every_builtin_appears_in_a_test():
    text = " ".join(
        path.read_text() for path in (tools.REPOSITORY_ROOT / "tests").rglob("test_*.py")
    )
    names = (
        *opencl._FUNCTIONS,
        *libc._MATH_FUNCTIONS,
        *libc._FIXED_SIGNATURE_FUNCTIONS,
        *intrinsics._INTRINSICS,
    )
    words = set(re.findall(r"\w+", text))
    untested_names = [name for name in names if name not in (text if "." in name else words)]
    assert untested_names == []


def test_sycl_and_nvptx_work_item_builtins_return_the_launch_geometry(project):
    local_ids, group_ids = GLOBAL_IDS % LOCAL_SIZE, GLOBAL_IDS // LOCAL_SIZE
    group_counts = np.array(GLOBAL_SIZE) // LOCAL_SIZE
    sycl_builtins = {
        "__spirv_BuiltInGlobalInvocationId": GLOBAL_IDS,
        "__spirv_BuiltInGlobalSize": GLOBAL_SIZE,
        "__spirv_BuiltInGlobalOffset": 0,
        "__spirv_BuiltInLocalInvocationId": local_ids,
        "__spirv_BuiltInWorkgroupSize": LOCAL_SIZE,
        "__spirv_BuiltInWorkgroupId": group_ids,
        "__spirv_BuiltInNumWorkgroups": group_counts,
    }
    registers = """nvvm.read.ptx.sreg.tid.x nvvm.read.ptx.sreg.tid.y nvvm.read.ptx.sreg.tid.z
    nvvm.read.ptx.sreg.ntid.x nvvm.read.ptx.sreg.ntid.y nvvm.read.ptx.sreg.ntid.z
    nvvm.read.ptx.sreg.ctaid.x nvvm.read.ptx.sreg.ctaid.y nvvm.read.ptx.sreg.ctaid.z
    nvvm.read.ptx.sreg.nctaid.x nvvm.read.ptx.sreg.nctaid.y nvvm.read.ptx.sreg.nctaid.z""".split()
    declarations, queries, columns = ["declare i64 @_Z20get_global_linear_idv()"], [], []
    for name, values in sycl_builtins.items():
        function = f"@_Z{len(name)}{name}i"
        declarations += [f"declare i64 {function}(i32)", f"@{name} = external constant <3 x i64>"]
        queries += [f"$ = call i64 {function}(i32 {axis})" for axis in range(3)]
        queries += [
            f"$ = load i64, ptr getelementptr (i64, ptr @{name}, i64 {axis})" for axis in range(2)
        ]
        queries.append(
            f"$.v = load <3 x i64>, ptr @{name}\n$ = extractelement <3 x i64> $.v, i32 2"
        )
        columns += [values, values]
    queries += [f"$.r = call i32 @llvm.{name}()\n$ = zext i32 $.r to i64" for name in registers]
    columns += [local_ids, LOCAL_SIZE, group_ids, group_counts]
    lines = [
        "define void @run(ptr %output) {",
        "%id = call i64 @_Z20get_global_linear_idv()",
        "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)",
        "call void @llvm.nvvm.membar.cta()",
        "call void @llvm.nvvm.membar.gl()",
        "call void @llvm.nvvm.membar.sys()",
    ]
    for index, query in enumerate(queries):
        lines += [
            query.replace("$", f"%v{index}"),
            f"%p{index} = getelementptr [{len(queries)} x i64], ptr %output, i64 %id, i64 {index}",
            f"store i64 %v{index}, ptr %p{index}",
        ]
    project.write({"host.ll": "\n".join([*declarations, *lines, "ret void }"])})
    project.write_library(host="host.ll", kernels=["run"], target={}).build()
    expected = np.hstack([np.broadcast_to(column, GLOBAL_IDS.shape) for column in columns]).copy(
        "C"
    )
    launches = [("run", [np.full_like(expected, -1)], GLOBAL_SIZE, LOCAL_SIZE)]
    project.assert_results(Outcome([[expected]], ""), launches)


def test_opencl_2_work_group_functions_copy_and_synchronise(project):
    source = """
    #define DECLARE __attribute__((overloadable))
    DECLARE size_t get_global_linear_id(void), DECLARE get_local_linear_id(void), DECLARE get_enqueued_local_size(uint);
    DECLARE void work_group_barrier(cl_mem_fence_flags);
    DECLARE int ctz(int);
    kernel void run(global const int *input, global int *gathered, global int *scattered) {
        local int tile[6];
        size_t group = get_group_id(0) + 2 * (get_group_id(1) + 2 * get_group_id(2));
        prefetch(input, 48);
        event_t event = async_work_group_strided_copy(tile, input + group, 6, 8, 0);
        wait_group_events(1, &event);
        gathered[get_global_linear_id()] = tile[5 - get_local_linear_id()] + ctz(1 << get_enqueued_local_size(1));
        write_mem_fence(CLK_GLOBAL_MEM_FENCE);
        read_mem_fence(CLK_LOCAL_MEM_FENCE);
        work_group_barrier(CLK_LOCAL_MEM_FENCE);
        event = async_work_group_strided_copy(scattered + group, tile, 6, 8, 0);
        wait_group_events(1, &event);
    }"""
    project.write({"host.cl": source}).write_library(host="host.cl", target={}).build()
    values = generate_random_words(48, np.int16).astype(np.int32)
    local_ids, group_ids = GLOBAL_IDS % LOCAL_SIZE @ (1, 2, 6), GLOBAL_IDS // LOCAL_SIZE @ (1, 2, 4)
    gathered = values[group_ids + 8 * (5 - local_ids)] + 3
    launches = [("run", [values, values * 0, values * 0], GLOBAL_SIZE, LOCAL_SIZE)]
    project.assert_results(Outcome([[values, gathered, values]], ""), launches)


def test_expanded_intrinsics_match_llvms_native_lowering(project):
    bodies = [
        f"%n = and i64 %b, 63\n%r = call i64 @llvm.{name}.i64(i64 %a, i64 %n)"
        for name in ("sshl.sat", "ushl.sat")
    ]
    bodies += [f"%r = call i64 @llvm.{name}.i64.i64(i64 %a, i64 %b)" for name in ("scmp", "ucmp")]
    bodies += [
        f"""%p = call {{i64, i1}} @llvm.{name}.i64(i64 %a, i64 %b)
        %v = extractvalue {{i64, i1}} %p, 0
        %o = extractvalue {{i64, i1}} %p, 1
        %r = select i1 %o, i64 7, i64 %v"""
        for name in """sadd.with.overflow uadd.with.overflow ssub.with.overflow usub.with.overflow
        smul.with.overflow umul.with.overflow""".split()
    ]
    bodies += ["%r = call i64 @llvm.bswap.i64(i64 %a)"]
    vector_prologue = "%v = bitcast i64 %a to <4 x i16>\n"
    bodies += [
        f"{vector_prologue}%e = call i16 @llvm.{name}.v4i16(<4 x i16> %v)\n%r = zext i16 %e to i64"
        for name in """vector.reduce.mul vector.reduce.and vector.reduce.or vector.reduce.xor
        vector.reduce.smin vector.reduce.smax vector.reduce.umin vector.reduce.umax""".split()
    ]
    float_prologue = (
        vector_prologue
        + """%w = sitofp <4 x i16> %v to <4 x float>
        %x = extractelement <4 x float> %w, i32 0
        %y = extractelement <4 x float> %w, i32 3\n"""
    )
    calls = [
        f"{name}.v4f32(<4 x float> %w)"
        for name in "vector.reduce.fmin vector.reduce.fmax vector.reduce.fminimum vector.reduce.fmaximum".split()
    ]
    calls += [
        f"{name}.v4f32(float 0.5, <4 x float> %w)"
        for name in ("vector.reduce.fadd", "vector.reduce.fmul")
    ]
    calls += [f"{name}.f32(float %x, float %y)" for name in ("minnum", "maxnum", "maximumnum")]
    calls += [f"{name}.f32(float %x)" for name in ("canonicalize", "arithmetic.fence")]
    calls += ["fmuladd.f32(float %x, float 3.0, float %y)"]
    bodies += [
        f"{float_prologue}%z = call float @llvm.{call}\n%i = bitcast float %z to i32\n%r = zext i32 %i to i64"
        for call in calls
    ]
    bodies += [
        f"{float_prologue}%e = call i8 @llvm.{name}.i8.f32(float %x)\n%r = zext i8 %e to i64"
        for name in ("fptosi.sat", "fptoui.sat")
    ]
    check_ir(project, bodies, INPUT_WORDS)


def test_hint_intrinsics_do_not_change_results(project):
    host = """
    @text = private constant [2 x i8] c"a\\00"
    @first = private constant i32 11
    @second = private constant i32 22
    @table = private constant [2 x i32] [
      i32 trunc (i64 sub (i64 ptrtoint (ptr @first to i64), i64 ptrtoint (ptr @table to i64)) to i32),
      i32 trunc (i64 sub (i64 ptrtoint (ptr @second to i64), i64 ptrtoint (ptr @table to i64)) to i32)]
    define void @run(ptr %io) {
      %a = call ptr @llvm.launder.invariant.group.p0(ptr %io)
      %b = call ptr @llvm.strip.invariant.group.p0(ptr %a)
      %c = call ptr @llvm.ptr.annotation.p0.p0(ptr %b, ptr @text, ptr @text, i32 1, ptr null)
      call void @llvm.var.annotation.p0.p0(ptr %c, ptr @text, ptr @text, i32 1, ptr null)
      call void @llvm.prefetch.p0(ptr %c, i32 0, i32 3, i32 1)
      %token = call ptr @llvm.invariant.start.p0(i64 4, ptr %c)
      %loaded = load i32, ptr %c
      call void @llvm.invariant.end.p0(ptr %token, i64 4, ptr %c)
      %d = call i32 @llvm.expect.with.probability.i32(i32 %loaded, i32 0, double 0.5)
      %e = call i32 @llvm.ssa.copy.i32(i32 %d)
      %offset = call i32 @llvm.annotation.i32.p0(i32 %e, ptr @text, ptr @text, i32 1)
      %positive = icmp sgt i32 %offset, 0
      call void @llvm.assume(i1 %positive)
      call void @llvm.donothing()
      call void @llvm.sideeffect()
      call void (...) @llvm.fake.use(i32 %offset)
      %entry = call ptr @llvm.load.relative.i32(ptr @table, i32 %offset)
      %value = load i32, ptr %entry
      %size = call i32 @llvm.objectsize.i32.p0(ptr %io, i1 false, i1 true, i1 false)
      %is_constant = call i1 @llvm.is.constant.i32(i32 %offset)
      %sum = add i32 %value, %size
      %result = select i1 %is_constant, i32 0, i32 %sum
      store i32 %result, ptr %c
      ret void
    }"""
    project.write({"host.ll": host}).write_library(
        host="host.ll", kernels=["run"], target={}
    ).build()
    project.assert_results(Outcome([[np.int32([21])]], ""), make_launches(np.int32([4])))


def test_exponents_of_any_width_and_msvc_names_are_supported(project):
    calls = {
        "llvm.ldexp.f64.i64(double %x, i64 %large)": -np.inf,
        "llvm.ldexp.f64.i64(double %x, i64 %small)": -0.0,
        "llvm.ldexp.f64.i8(double %x, i8 %byte)": -0.375,
        "llvm.powi.f64.i8(double %x, i8 %byte)": -1 / 27,
        "llvm.powi.f64.i64(double %x, i64 %large)": -np.inf,
        "llvm.powi.f64.i64(double %x, i64 %small)": -0.0,
        "llvm.powi.f64.i64(double 0x3FF0000000100000, i64 %large)": (1 + 2**-32) ** (2**32 + 3),
        "_hypot(double %x, double 4.0)": 5,
    }
    lines = [
        "declare double @_hypot(double, double)",
        "define void @run(ptr %output, double %x, i64 %large) {",
        "%small = sub i64 0, %large",
        "%byte = trunc i64 %small to i8",
    ]
    for index, call in enumerate(calls):
        lines += [
            f"%v{index} = call double @{call}",
            f"%p{index} = getelementptr double, ptr %output, i64 {index}",
            f"store double %v{index}, ptr %p{index}",
        ]
    project.write({"host.ll": "\n".join([*lines, "ret void }"])})
    project.write_library(host="host.ll", kernels=["run"], target={}).build()
    scalars = np.float64(-3), np.int64(2**32 + 3)
    expected = Outcome([[np.float64([*calls.values()]), *scalars]], "")
    project.assert_results(
        expected, make_launches(np.zeros(len(calls)), *scalars, size=1), rtol=1e-14
    )


def test_a_builtin_name_with_another_signature_is_rejected(project):
    host = """declare i32 @_Z5isinfi(i32)
    define spir_kernel void @run(ptr addrspace(1) %out, i32 %x) {
      %result = call i32 @_Z5isinfi(i32 %x)
      store i32 %result, ptr addrspace(1) %out
      ret void
    }"""
    project.write({"host.ll": host}).write_library(host="host.ll", targets=["spirv"])
    diagnostic = project.get_single_error()
    assert (diagnostic.code, diagnostic.line) == ("unsupported", 3)
    assert "`isinf(int)` in `run`" in diagnostic.message
