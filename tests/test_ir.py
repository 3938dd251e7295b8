"""The IR model, parser and printer agree with LLVM."""

import re

import llvmlite.binding as binding
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irtools.diagnostics import Error
from irtools.ir import data_layout, mangling, types, values
from irtools.ir.text import function_scanner, offload_bundle
from irtools.ir.text.parser import parse_module
from irtools.ir.text.printer import print_module
from irtools.toolchain import llvm
from tests.support import tools
from tests.support.programs import Program

SYNTAX_COVERAGE_IR = r"""
%"class.a b" = type { i8, <{ i16, [2 x ptr addrspace(1)] }> }
%opaque = type opaque

@text = private unnamed_addr constant [4 x i8] c"a\22\5C\00", align 1
@"odd name" = addrspace(1) global { ptr, float, half } { ptr getelementptr (i8, ptr @text, i64 1), float 0x7FF8000020000000, half 0xH3C00 }
@foreign = external global %opaque
@vector = constant <2 x i1> <i1 true, i1 false>

define internal <2 x float> @f(ptr byval(%"class.a b") align 8 %p, i32 %n, <2 x float> %v, ...) noinline {
  %a = alloca [3 x i24], i32 %n, align 4
  %g = getelementptr inbounds nuw %"class.a b", ptr %p, i64 0, i32 1, i32 0
  %l = load atomic volatile i16, ptr %g acquire, align 2
  %x = cmpxchg weak ptr %a, i32 1, i32 %n acq_rel monotonic, align 4
  %o = extractvalue { i32, i1 } %x, 1
  %r = atomicrmw umax ptr %a, i32 2 seq_cst, align 4
  fence release
  switch i16 %l, label %end [
    i16 -1, label %loop
    i16 7, label %end
  ]
loop:
  %i = phi <2 x float> [ %v, %0 ], [ %s, %loop ]
  %m = fmul nnan contract <2 x float> %i, <float 1.5, float -0.0>
  %s = shufflevector <2 x float> %m, <2 x float> poison, <2 x i32> <i32 1, i32 0>
  %c = call i32 (ptr, ...) @g(ptr @text, double 1.0e+100)
  br i1 %o, label %loop, label %end
end:
  %z = phi <2 x float> [ zeroinitializer, %0 ], [ zeroinitializer, %0 ], [ %s, %loop ]
  ret <2 x float> %z
}

declare i32 @g(ptr, ...)
"""


def strip_value_names(text):
    """Return `text` as LLVM prints it, without the value names and comments that the model drops."""
    context = binding.create_context()
    with binding.parse_assembly(text, context) as module:
        for function in module.functions:
            for block in function.blocks:
                for value in (block, *block.instructions):
                    if value.name:
                        value.name = ""
        return re.sub(r" *; .*", "", str(module))


def test_all_syntax_forms_round_trip():
    printed = print_module(parse_module(llvm.canonicalise_ir(SYNTAX_COVERAGE_IR)))
    assert strip_value_names(printed) == strip_value_names(SYNTAX_COVERAGE_IR)
    assert print_module(parse_module(printed)) == printed


@pytest.mark.parametrize("flags", [["-O0", "-g"], ["-O3", "-march=x86-64-v3"]])
def test_round_trip_of_clang_output_preserves_every_opcode(flags):
    text = llvm.canonicalise_ir(
        tools.run_tool(
            "clang-22",
            "-x",
            "c",
            "-",
            "-w",
            "-S",
            "-emit-llvm",
            "-o",
            "-",
            *flags,
            input=str(Program(7)),
        )
    )
    printed = llvm.canonicalise_ir(print_module(parse_module(text)))
    opcode_pattern = re.compile(r"^  (?:%\S+ = )?(?:tail )?(\w+)", re.MULTILINE)
    assert opcode_pattern.findall(printed) == opcode_pattern.findall(text)


def test_function_bodies_are_parsed_lazily_and_clones_are_independent():
    module = parse_module(llvm.canonicalise_ir(SYNTAX_COVERAGE_IR))
    function = module.get_function("f")
    assert function.read_body
    module.rename(module.get_function("g"), "h")
    clone = module.add(function.clone("f"))
    count_parameter = clone.parameters[1]
    assert [user.opcode for user in clone.build_use_map()[count_parameter]] == ["alloca", "cmpxchg"]
    clone.replace_all_uses({count_parameter: values.get_int_constant(types.I32, -9)})
    original_text, clone_text = llvm.canonicalise_ir(print_module(module)).split("define")[1:]
    assert "@f.1" in clone_text
    assert clone_text.count("i32 -9") == 2
    assert "i32 -9" not in original_text
    assert "@h(" in original_text


def test_cached_instruction_templates_resolve_named_types_per_module():
    module_template = "%S = type {{ {} }}\ndefine ptr @f(ptr %p) {{\n  %q = getelementptr %S, ptr %p, i64 1\n  ret ptr %q\n}}\n"
    source_element_types = [
        parse_module(module_template.format(field))
        .get_function("f")
        .instructions()[0]
        .detail.pointee
        for field in ("i8", "i64")
    ]
    assert list(map(data_layout.get_alloc_size, source_element_types)) == [1, 8]


SCALAR_TYPES = st.sampled_from(
    [
        types.I1,
        types.I8,
        types.I16,
        types.get_int_type(24),
        types.I64,
        types.get_int_type(128),
        types.HALF,
        types.DOUBLE,
        types.PTR,
    ]
)
TYPES = st.recursive(
    SCALAR_TYPES
    | st.builds(
        types.get_vector_type,
        st.sampled_from([types.I8, types.FLOAT, types.DOUBLE]),
        st.integers(1, 16),
    ),
    lambda element_types: (
        st.builds(types.get_array_type, element_types, st.integers(0, 4))
        | st.builds(
            types.get_struct_type,
            st.lists(element_types, max_size=4).map(tuple),
            st.booleans(),
            st.just(""),
        )
    ),
)


@given(TYPES)
def test_data_layout_matches_llvm(ir_type):
    target_data = binding.create_target_data(data_layout.NEUTRAL_DATA_LAYOUT)
    with binding.parse_assembly(f"@x = external global {ir_type}") as module:
        llvm_type = module.get_global_variable("x").global_value_type
        assert (data_layout.get_alloc_size(ir_type), data_layout.get_alignment(ir_type)) == (
            target_data.get_abi_size(llvm_type),
            target_data.get_abi_alignment(llvm_type),
        )
        if isinstance(ir_type, types.StructType):
            for index in range(len(ir_type.fields)):
                expected_offset = target_data.get_element_offset(llvm_type, index)
                assert data_layout.get_element_offset(ir_type, index) == expected_offset


@given(st.integers(0, 2**32 - 1))
def test_float_bits_round_trip_through_llvm(bits):
    text = llvm.canonicalise_ir(f"@x = global float {values.ConstantFP(types.FLOAT, bits).ref}")
    assert parse_module(text).variables[0].initializer.bits == bits


@given(st.binary(max_size=40))
def test_strings_round_trip_through_llvm(data):
    constant = values.get_string_constant(data + b"x")
    variable = parse_module(llvm.canonicalise_ir(f"@x = global {constant!r}")).variables[0]
    assert data_layout.serialise_constant(variable.initializer)[0] == data + b"x"


@pytest.mark.parametrize(
    ("symbol", "expected_signedness"),
    [
        ("_Z3maxDv4_iS_", [True, True]),
        ("_Z6selectDv2_jS_Dv2_i", [False, False, True]),
        ("_Z10atomic_maxPU3AS1Vjj", [False, False]),
        ("_Z8atom_minPU7CLlocalVll", [True, True]),
        ("_Z8shuffle2Dv2_cS_Dv4_h", [True, True, False]),
    ],
)
def test_parameter_signedness_is_read_from_mangled_names(symbol, expected_signedness):
    assert mangling.get_parameter_signedness(symbol) == expected_signedness


TEXT_TOKENS = st.sampled_from(
    [
        *'_ZNESIL?@$0139{}()"\n,%*',
        "define ",
        "declare ",
        "void ",
        "Dv4_",
        "; __CLANG_OFFLOAD_BUNDLE____START__ a\n",
        "; __CLANG_OFFLOAD_BUNDLE____END__ a\n",
    ]
)


@given(st.lists(TEXT_TOKENS, max_size=20).map("".join))
def test_text_scanners_return_valid_spans_or_raise_a_diagnostic(text):
    assert mangling.get_base_name("_Z" + text)
    assert isinstance(mangling.get_parameter_signedness("_Z1f" + text), list)
    for scan_text in (function_scanner.scan_functions, offload_bundle.find_sections):
        try:
            assert all(0 <= span.start <= span.end <= len(text) for span in scan_text(text))
        except Error as error:
            assert error.report.render().line
