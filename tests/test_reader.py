"""The IR reader honours each construct of its input, or rejects it by name."""

import re
from pathlib import Path

import pytest

from irtools.backends.kernels import get_work_group_size
from irtools.diagnostics import Error
from irtools.ir.data_layout import serialise_constant
from irtools.ir.text import allowlist
from irtools.ir.text.parser import parse_module
from irtools.ir.text.printer import print_module
from irtools.steps.neutral_form import load_module
from irtools.steps.optimiser import optimise_module
from irtools.steps.reading import read_module
from irtools.toolchain import llvm
from tests.support import tools


def test_the_syncscope_of_atomics_and_fences_round_trips():
    module = read_module(b"""
define void @f(ptr %p) {
  %a = load atomic i32, ptr %p syncscope("workgroup") acquire, align 4
  store atomic i32 %a, ptr %p syncscope("singlethread") release, align 4
  %b = atomicrmw add ptr %p, i32 1 syncscope("device") monotonic
  %c = cmpxchg weak ptr %p, i32 1, i32 2 syncscope("block") acq_rel monotonic
  fence syncscope("agent") seq_cst
  fence seq_cst
  ret void
}""")
    instructions = read_module(print_module(module).encode()).definitions[0].instructions()
    scopes = [instruction.detail.scope for instruction in instructions[:-1]]
    assert scopes == ["workgroup", "singlethread", "device", "block", "agent", ""]


def test_a_module_records_that_it_was_compiled_from_opencl():
    module = read_module(b"!opencl.ocl.version = !{!0}\n!0 = !{i32 1, i32 2}")
    assert module.is_opencl
    assert read_module(print_module(module).encode()).is_opencl
    assert not parse_module("declare void @f()").is_opencl


def get_error_message(text):
    with pytest.raises(Error) as raised:
        load_module(text.encode())
    return raised.value.report.render().message


def test_the_allowlist_classifies_every_llvm_attribute():
    include_directory = Path(tools.run_tool("llvm-config-22", "--includedir").strip())
    definitions = (include_directory / "llvm/IR/Attributes.td").read_text()
    attributes = re.findall(r'(?<!Str)(?<!StrBool)Attr<"(\w+)",\s*\w+,\s*\[([^]]*)\]', definitions)
    assert len(attributes) > 90
    function_attributes = {name for name, positions in attributes if "FnAttr" in positions}
    parameter_attributes = {name for name, positions in attributes if "ParamAttr" in positions}
    rejected_attributes = function_attributes - allowlist.FUNCTION_ATTRIBUTES
    assert rejected_attributes == {"naked", "preallocated", "presplitcoroutine"}
    rejected_attributes = parameter_attributes - allowlist.PARAMETER_ATTRIBUTES
    assert rejected_attributes == {"elementtype", "inalloca", "preallocated"}


BODY = " {\n  ret void\n}\n"
KERNEL = "define spir_kernel void @f() !reqd_work_group_size !0" + BODY


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("define void @f() naked" + BODY, "naked"),
        ("define void @f() presplitcoroutine" + BODY, "presplitcoroutine"),
        ('define ptx_kernel void @f() "nvvm.cluster_dim"="2"' + BODY, "nvvm.cluster_dim"),
        ("define void @f() prefix i32 1" + BODY, "prefix"),
        ("define void @f() prologue { i8 } { i8 1 }" + BODY, "prologue"),
        ('define void @f() gc "shadow-stack"' + BODY, "gc"),
        ("define void @f() addrspace(1)" + BODY, "addrspace(1)"),
        ("define void @f(ptr inalloca(i32) %p)" + BODY, "inalloca"),
        ("define amdgpu_kernel void @f()" + BODY, "amdgpu_kernel"),
        ("define cc 500 void @f()" + BODY, "cc500"),
        ('define void @f() {\n call void @f() [ "deopt"(i32 1) ]\n ret void\n}', "deopt"),
        ("@g = ifunc void (), ptr @f\ndefine ptr @f() {\n ret ptr null\n}", "ifunc"),
        ('@g = internal global ptr @f, section ".init_array"\ndeclare void @f()', ".init_array"),
        ("$g = comdat largest\n@g = global i32 0, comdat", "largest"),
        ("@g = global ptr ptrauth (ptr @g, i32 0)", "ptrauth"),
        ('module asm ".globl _ZSt1f; _ZSt1f: ret"', "assembly"),
        ('target datalayout = "E"', "big-endian"),
        ('target datalayout = "p:32:32"', "p:32:32"),
        ('target datalayout = "p:64:64:64:32"', "p:64:64:64:32"),
        ('target datalayout = "P1"', "P1"),
        ('target datalayout = "p3:32:32"\n@g = global ptr addrspace(3) null', "p3:32:32"),
        ('target triple = "x86_64-linux"\n@g = global ptr addrspace(256) null', "256"),
        (
            '@g = global i64 0\n!nvvm.annotations = !{!0}\n!0 = !{ptr @g, !"texture", i32 1}',
            "texture",
        ),
        (
            f"define void @f(){BODY}!spirv.ExecutionMode = !{{!0}}\n!0 = !{{ptr @f, i32 4463}}",
            "4463",
        ),
        (
            "define i64 @f() {\n %r = call i64 @llvm.read_register.i64(metadata !0)\n ret i64 %r\n}"
            '\n!0 = !{!"sp"}',
            "llvm.read_register",
        ),
        *[
            (f"{KERNEL}!0 = !{{{operands}}}", "reqd_work_group_size")
            for operands in ("", "i32 0", "i32 -1", '!"8"', "!0", "i8 1, i8 1, i8 1, i8 1")
        ],
    ],
)
def test_a_construct_outside_the_allowlist_is_rejected_by_name(text, name):
    assert name in get_error_message(text)


def test_constructs_without_an_effect_are_accepted():
    module = load_module(b"""
$f = comdat any
@g = hidden global i32 1, section "data", partition "p", code_model "large", no_sanitize_address, !x !0
@text = global ptr no_cfi @f
define internal void @unused() naked { unreachable }
define protected win64cc signext range(i8 0, 2) i8 @f(ptr nest %p) "x"="y" section "t" comdat align 16 !x !0 {
  call void @llvm.assume(i1 true) [ "align"(ptr %p, i64 4), "nonnull"(ptr %p) ]
  store [4 x i8] c"a, !", ptr %p, !x !0
  ret i8 1
}
!x = !{!0}
!0 = !{}""")
    text = llvm.canonicalise_ir(print_module(module))
    assert 'c"a, !"' in text and "@text = global ptr @f" in text


@pytest.mark.parametrize(
    "text",
    [
        KERNEL + "!0 = distinct !{i64 8, i16 2}",
        'define ptx_kernel void @f() "nvvm.reqntid"="8,2" "nvvm.maxnreg"="32"' + BODY,
        f"define void @f(){BODY}!nvvm.annotations = !{{!0}}\n"
        '!0 = !{ptr @f, !"kernel", i32 1, !"reqntidx", i32 8, !"reqntidy", i32 2}',
        f"define void @f(){BODY}!opencl.kernels = !{{!0}}\n!0 = !{{ptr @f, !1}}\n"
        '!1 = !{!"reqd_work_group_size", i32 8, i32 2, i32 1}',
        f"define spir_kernel void @f(){BODY}!spirv.ExecutionMode = !{{!0}}\n"
        "!0 = !{ptr @f, i32 17, i32 8, i32 2, i32 1}",
    ],
)
def test_every_form_of_a_required_work_group_size_is_honoured(text):
    (kernel,) = load_module(text.encode()).kernels
    assert get_work_group_size(kernel) == [8, 2, 1]


def test_bytes_that_are_not_utf8_are_kept_in_strings_and_ignored_in_comments():
    module = read_module(b'; 90\xb0 "\n@s = constant [3 x i8] c"\xe9\xc3\xa9"')
    assert serialise_constant(module.variables[0].initializer)[0] == b"\xe9\xc3\xa9"
    for data in (b'target triple = "\xe9"', b'@p = global ptr @"\xe9"'):
        with pytest.raises(Error, match=r"not UTF-8.*\\xe9"):
            read_module(data)
    for encoding in ("utf-16", "utf-16-be", "utf-32"):
        with pytest.raises(Error, match="UTF-16 and UTF-32"):
            read_module("declare void @f()".encode(encoding))


def test_a_null_check_is_kept_if_null_is_a_valid_address():
    text = """define i1 @f(ptr %p) {} {{
  store i8 0, ptr %p
  %n = icmp eq ptr %p, null
  ret i1 %n
}}"""
    for attribute, has_check in (("null_pointer_is_valid", True), ("", False)):
        module = optimise_module(load_module(text.format(attribute).encode()), 2)
        assert ("icmp" in print_module(module)) == has_check


def test_a_directed_rounding_mode_is_rejected():
    assert "round.upward" in get_error_message("""define float @f(float %x) strictfp {
  %y = call float @llvm.experimental.constrained.sqrt.f32(float %x, metadata !"round.upward", metadata !"fpexcept.ignore") strictfp
  ret float %y
}""")


def test_comparing_an_alias_with_its_target_is_rejected():
    assert "alias `g`" in get_error_message("""@g = alias i1 (), ptr @f
define i1 @f() {
  %same = icmp eq ptr @f, @g
  ret i1 %same
}""")


def test_opencl_with_debug_information_from_an_older_clang_is_read():
    source = 'constant char text[] = "a inrange i32"; kernel void run(global int *p) { *p = 1; }'
    options = "--target=spir64", "-g", "-S", "-emit-llvm", "-o", "-"
    module = read_module(
        tools.run_tool("clang-16", "-x", "cl", "-", *options, input=source).encode()
    )
    assert [kernel.name for kernel in module.kernels] == ["run"]
    assert serialise_constant(module.variables[0].initializer)[0] == b"a inrange i32\0"


def test_a_removed_constant_expression_has_help_that_works(tmp_path):
    source = "__attribute__((weak)) int hook(void); int f(void) { return hook ? hook() : 0; }"
    options = "-x", "c", "-", "-emit-llvm", "-o"
    with pytest.raises(Error, match="give irtools bitcode"):
        read_module(tools.run_tool("clang-16", "-S", *options, "-", input=source).encode())
    tools.run_tool("clang-16", "-c", *options, tmp_path / "f.bc", input=source)
    assert load_module((tmp_path / "f.bc").read_bytes()).get_function("f").is_defined
