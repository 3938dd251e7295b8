"""An input's data layout determines its sizes, offsets and strides."""

import llvmlite.binding as binding
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irtools.diagnostics import Error
from irtools.ir import data_layout, types
from irtools.ir.layout_specification import parse_data_layout
from irtools.passes.kernels import MarkKernels
from irtools.steps.neutral_form import load_module
from tests.support import devices, tools
from tests.support.kernels import make_launches

LAYOUTS = st.lists(
    st.sampled_from(
        "i1:32 i16:64 i64:64 i128:64 i128:128 i256:256 f64:32 f32:64 v96:32 v128:64 a:32 a:0:64".split()
    ),
    min_size=1,
).map("-".join)
TYPES = st.recursive(
    st.sampled_from(
        [
            *map(types.get_int_type, (1, 8, 16, 24, 64, 65, 128, 192)),
            *[types.get_vector_type(types.FLOAT, count) for count in (3, 4)],
            types.FLOAT,
            types.DOUBLE,
            types.PTR,
        ]
    ),
    lambda element_types: (
        st.builds(types.get_array_type, element_types, st.integers(0, 3))
        | st.builds(
            types.get_struct_type,
            st.lists(element_types, max_size=4).map(tuple),
            st.booleans(),
            st.just(""),
        )
    ),
)


@given(LAYOUTS, TYPES)
def test_sizes_and_offsets_match_llvm(layout_string, type):
    expected, actual = binding.create_target_data(layout_string), parse_data_layout(layout_string)
    source = f'target datalayout = "{layout_string}"\n@x = global {type} zeroinitializer'
    with binding.parse_assembly(source) as module:
        llvm_type = module.get_global_variable("x").global_value_type
        assert actual.get_alignment(type) == expected.get_abi_alignment(llvm_type)
        assert actual.get_size(type) == expected.get_abi_size(llvm_type)
        if isinstance(type, types.StructType):
            offsets = [expected.get_element_offset(llvm_type, i) for i in range(len(type.fields))]
            assert list(actual.get_offsets(type)[:-1]) == offsets
    (variable,) = load_module(source.encode()).variables
    assert data_layout.get_alloc_size(variable.value_type) == actual.get_size(type)


# In this layout, %Record has 40 bytes, with fields at 0, 4, 12 and 36.
HOST = """
target datalayout = "e-i64:32-f64:32"
%Record = type { i8, i64, i192, i32 }
@table = internal constant [2 x %Record] [%Record { i8 1, i64 2, i192 3, i32 4 }, %Record { i8 5, i64 -6, i192 -7, i32 8 }]
@last = internal constant ptr getelementptr ([2 x %Record], ptr @table, i64 0, i64 1, i32 3)

define internal i32 @get_last(ptr byval(%Record) %record) noinline {
  %field = getelementptr %Record, ptr %record, i64 0, i32 3
  %value = load i32, ptr %field
  ret i32 %value
}

define spir_kernel void @run(ptr %words) {
  %index = load i32, ptr %words
  %source = getelementptr [2 x %Record], ptr @table, i32 0, i32 %index
  %record = load %Record, ptr %source
  %copies = alloca %Record, i32 2
  %copy = getelementptr %Record, ptr %copies, i32 %index
  store %Record %record, ptr %copy
  %output = getelementptr %Record, ptr %words, i32 1
  store %Record %record, ptr %output
  %by_value = call i32 @get_last(ptr byval(%Record) %copy)
  store i32 %by_value, ptr %words
  %address = load ptr, ptr @last
  %indirect = load i32, ptr %address
  %second = getelementptr i32, ptr %words, i32 1
  store i32 %indirect, ptr %second
  %third = getelementptr i32, ptr %words, i32 2
  store i32 ptrtoint (ptr getelementptr (%Record, ptr null, i32 1) to i32), ptr %third
  ret void
}
"""


def test_variables_allocas_addresses_and_aggregate_accesses_follow_the_layout(project):
    project.write({"host.ll": HOST}).write_library({}, host="host.ll").build()
    expected = np.int32([8, 8, 40, *[0] * 7, 5, -6, -1, -7, *[-1] * 5, 8])
    launches = make_launches(np.int32([1, *[0] * 19]), size=1)
    project.assert_results(devices.Outcome([[expected]], ""), launches)


@pytest.mark.parametrize("output_flag", ["-S", "-c"])
def test_clang_14_x86_ir_keeps_its_alignment_of_wide_integers(project, output_flag):
    source = """
    typedef struct { long id; unsigned long a : 64, b : 64; long weight; } Record;
    void run(Record *records) { records[1].weight = records[0].b + records[1].id; }
    """
    name = "host.ll" if output_flag == "-S" else "host.bc"
    project.write({"host.c": source})
    tools.run_tool(
        "clang-14", output_flag, "-emit-llvm", "host.c", "-o", name, cwd=project.directory
    )
    project.write_library(host=name, kernels=["run"], targets=["cpu"]).build()
    launches = make_launches(np.arange(12, dtype=np.int64), size=1)
    project.assert_results(project.run_native(["host.c"], launches), launches, ["cpu-jit"])


def test_a_kernel_parameter_whose_layout_differs_is_rejected():
    module = load_module(
        b'target datalayout = "i64:32"\ndefine spir_kernel void @run({ i8, i64 } %p) { ret void }'
    )
    with pytest.raises(Error, match="depend on the data layout"):
        MarkKernels().apply(module)
