"""Uniform values that are merged after a divergent branch stay distinct for each work-item.

Without `MarkDivergentJoins`, Intel's CPU vectoriser broadcasts one work-item's value to all lanes.
"""

import numpy as np
import pytest

from irtools.ir.text.parser import parse_module
from irtools.ir.text.printer import print_module
from irtools.passes.workarounds.divergent_joins import MarkDivergentJoins
from tests.support import branching_kernels, devices

ITEM_COUNT = 32
HEADER = """
typedef unsigned u32;
unsigned long get_global_id(unsigned);
/* A branch that no optimiser converts to a select. `t` is the work-item's column of a table. */
#define BRANCH(bit) if (x >> bit & 1) t[32 * bit] += x; else t[32 * (bit + 8)] *= x;
#define FIRST_ARM BRANCH(1) BRANCH(2)
#define SECOND_ARM BRANCH(3) BRANCH(4)
#define PARAMETERS u32 x, u32 *t, u32 u
u32 return_first(PARAMETERS), return_second(PARAMETERS), return_either(PARAMETERS);
void store_first(PARAMETERS, float *v), store_second(PARAMETERS, float *v);
void step(PARAMETERS, u32 *v);
"""
LIBRARY = """
u32 return_first(PARAMETERS) { FIRST_ARM return 11; }
u32 return_second(PARAMETERS) { SECOND_ARM return 77; }
u32 return_either(PARAMETERS) { if (x & 1) { FIRST_ARM return 11; } SECOND_ARM return u; }
void store_first(PARAMETERS, float *v) { FIRST_ARM *v = u * 0.5f; }
void store_second(PARAMETERS, float *v) { SECOND_ARM *v = u + 3.0f; }
void step(PARAMETERS, u32 *v) { *v = x & 1 ? *v * 3 : *v + u; }
"""


def make_if_else(type, then_value, else_value, result_expression="v"):
    return f"""{type} v; if (x & 1) {{ FIRST_ARM v = {then_value}; }} else {{ SECOND_ARM v = {else_value}; }}
               r = {result_expression};"""


# Each body sets `r`. `x` is divergent and `u` is uniform.
BODIES = {
    "constants": make_if_else("u32", 11, 77, "v / u"),
    "bytes": make_if_else("unsigned char", 11, 177, "v / (unsigned char)u"),
    "longs": make_if_else("unsigned long", "1ul << 40", 77, "v / u >> 3"),
    "arguments": make_if_else("u32", "u / 3", "u * u"),
    "floats": make_if_else("float", "0.25f", "u * 1.5f", "v * u"),
    "doubles": make_if_else("double", "u / 4.0", "u * 1.5", "v * u"),
    "pointers": make_if_else("u32 *", "io + 32", "io + 32 + u", "*v"),
    "switch": """u32 v; switch (x & 3) { case 0: FIRST_ARM v = 5; break;
                 case 1: SECOND_ARM v = 7; break; default: BRANCH(5) BRANCH(6) v = u; } r = v;""",
    "returned_by_arms": "r = x & 1 ? return_first(x, t, u) : return_second(x, t, u);",
    "returned_by_callee": "r = return_either(x, t, u);",
    "stored_by_arms": """float v; if (x & 1) store_first(x, t, u, &v); else store_second(x, t, u, &v);
                         r = v * u;""",
    "unswitched_branch": """r = 1; for (u32 i = 0; i < u; i++)
                            if (x & 1) { t[32] += i; r = r * 3 + 1; } else { t[64] ^= r; r += i; }""",
    "unswitched_select": "r = 1; for (u32 i = 0; i < u; i++) r = x & 1 ? r * 3 + i : r ^ i << 2;",
    "unswitched_callee": "u32 v = 1; for (u32 i = 0; i < u; i++) step(x, t, u, &v); r = v;",
    "loops_in_arms": """r = 1; if (x & 1) for (u32 i = 0; i < u; i++) r = r * 3 + i;
                        else for (u32 i = 0; i < u; i++) r = r * 5 ^ i;""",
    "inside_loop": """r = 1; for (u32 i = 0; i < u; i++, x = x >> 1 | x << 31)
                      if (x & 1) { FIRST_ARM r += 3; } else { SECOND_ARM r *= 5; }""",
}
KERNEL = """
void run_{name}(u32 *io, u32 *table, u32 u) {{
    unsigned long id = get_global_id(0);
    u32 x = io[id], *t = table + id, r;
    {body}
    io[id] = r * r + u;
}}"""


# On `opencl`, a private address that crosses units disables the vectoriser for the library.
@pytest.mark.parametrize(("opt", "is_address_passed"), [(0, False), (2, False), (2, True)])
def test_each_work_item_gets_the_value_of_the_branch_that_it_took(project, opt, is_address_passed):
    bodies = {name: body for name, body in BODIES.items() if ("&v" in body) == is_address_passed}
    kernels = [KERNEL.format(name=name, body=body) for name, body in bodies.items()]
    project.write({"host.c": HEADER + "".join(kernels), "arms.c": HEADER + LIBRARY})
    kernel_names = [f"run_{name}" for name in bodies]
    project.write_library(
        host="host.c",
        libraries=["arms.c"],
        kernels=kernel_names,
        targets=["spirv", "opencl"],
        target={"opt": opt},
    ).build()
    rng = np.random.default_rng(0)
    inputs, table = (rng.integers(0, 1 << 32, n * ITEM_COUNT, np.uint32) for n in (2, 16))
    launches = [(name, [inputs, table, np.uint32(9)], (ITEM_COUNT,), None) for name in kernel_names]
    expected = project.run_native(["host.c", "arms.c"], launches)
    project.assert_results(expected, launches, devices.OPENCL_RUNNERS)


def test_generated_kernels_match_gcc(project):
    # Each of these seeds gives a wrong result without the pass, if the kernel is vectorised.
    assert branching_kernels.find_wrong_results(project, [0, 18, 65, 75, 84]) == []


NESTED_BRANCHES = """
define i32 @choose(i32 %x, i32 %y) {{
  %outer = icmp eq i32 {condition}, 0
  br i1 %outer, label %left, label %right
left:
  %inner = icmp eq i32 {condition}, 1
  br i1 %inner, label %right, label %join
right:
  %last = icmp eq i32 {condition}, 2
  br i1 %last, label %other, label %join
other:
  br label %join
join:
  %v = phi i32 [ {first}, %left ], [ %x, %right ], [ %x, %other ]
  ret i32 %v
}}"""


@pytest.mark.parametrize(
    ("condition", "incoming_value", "is_changed"),
    [("%x", "%x", False), ("7", "1", False), ("%x", "1", True), ("%y", "%x", True)],
)
def test_only_values_that_may_be_more_uniform_than_the_branch_are_marked(
    condition, incoming_value, is_changed
):
    module = parse_module(NESTED_BRANCHES.format(condition=condition, first=incoming_value))
    MarkDivergentJoins().apply(module)
    assert ("get_local_id" in print_module(module)) == is_changed
