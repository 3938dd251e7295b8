"""A work-item id is correct at any call depth, where Intel's runtime would not inline the calls."""

import numpy as np
import pytest

from tests.support import devices

# The driver cannot vectorise a function with a loop that has no exit.
FUNCTIONS = {
    "inner": "{ return get_global_id(0) + 100 * get_local_id(0) + x; }",
    "middle": "{ return inner(x) + inner(x + 1); }",
    "outer": "{ if (x == 12345) for (;;) *flag = x; return middle(x) + middle(x + 2); }",
}
PROTOTYPES = {
    "inner": "uint inner(uint x)",
    "middle": "uint middle(uint x)",
    "outer": "uint outer(uint x, volatile global uint *flag)",
}
KERNEL = """kernel void run(global uint *values) {
    size_t i = get_global_id(0);
    values[i] = outer(values[i], values) + outer(values[i] + 4, values);
}"""
# The driver inlines small functions, and the `opencl` back end does not forward `noinline`.
PADDING = "".join(f"y = y * {2 * i + 3} + (y >> {i % 13 + 1});" for i in range(300))


@pytest.mark.parametrize("library_functions", [[], ["inner", "middle"]], ids=len)
def test_each_work_item_reads_its_own_id(project, library_functions):
    declarations = "".join(f"{prototype};\n" for prototype in PROTOTYPES.values())
    sources = {"host.cl": declarations + KERNEL}
    for name, body in FUNCTIONS.items():
        padded_body = f"{{ uint y = x; {PADDING} if (y == 1) return 0; {body} }}"
        path = f"{name}.cl" if name in library_functions else "host.cl"
        definition = f"__attribute__((noinline)) {PROTOTYPES[name]} {padded_body}\n"
        sources[path] = sources.get(path, declarations) + definition
    project.write(sources).write_library(
        host="host.cl",
        libraries=[f"{name}.cl" for name in library_functions],
        targets=["spirv", "opencl"],
    ).build()
    ids = np.arange(32, dtype=np.uint32)
    values = ids * 3 + 10
    expected = 8 * (ids + 100 * (ids % 16) + values) + sum(range(8))
    launches = [("run", [values], (32,), (16,))]
    project.assert_results(devices.Outcome([[expected]], ""), launches, devices.OPENCL_RUNNERS)


def test_a_nested_function_with_unreachable_can_query_the_launch(project):
    source = """
    __attribute__((noinline)) uint inner(uint x) {
        switch (x) {
        case 1: return x + get_work_dim();
        case 2: return x * get_num_groups(0);
        case 7: return x + get_local_size(0);
        default: __builtin_unreachable();
        }
    }
    __attribute__((noinline)) uint outer(uint x) { return inner(x) * 3; }
    kernel void run(global uint *values) { values[get_global_id(0)] = outer(values[16]); }"""
    project.write({"host.cl": source})
    project.write_library(host="host.cl", targets=["spirv", "opencl"]).build()
    expected = np.array([69] * 16 + [7], np.uint32)
    launches = [("run", [np.full(17, 7, np.uint32)], (16,), (16,))]
    project.assert_results(devices.Outcome([[expected]], ""), launches, devices.OPENCL_RUNNERS)
