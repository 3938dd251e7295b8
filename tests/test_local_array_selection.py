"""Selecting a local array is correct in each form that a driver can convert to a lookup table."""

import numpy as np
import pytest

from tests.support import devices

# Each statement sets `value` to element `i` of array number `choice`.
SELECTIONS = {
    "by_switch": """local int *p;
        switch (choice) { case 0: p = a; break; case 1: p = b; break; case 2: p = c; break;
                          default: p = d; }
        value = p[i];""",
    "by_conditional": "value = (choice == 0 ? a : choice == 1 ? b : choice == 2 ? c : d)[i];",
    "by_row": """local int *p;
        switch (choice) { case 0: p = rows[0]; break; case 1: p = rows[1]; break;
                          case 2: p = rows[2]; break; default: p = rows[3]; }
        value = p[i];""",
    "by_load": """switch (choice) { case 0: value = a[i]; break; case 1: value = b[i]; break;
                                    case 2: value = c[i]; break; default: value = d[i]; }""",
    "by_other_unit": "value = select_array(choice, a, b, c, d)[i];",
    "by_integer": """size_t address;
        switch (choice) { case 0: address = (size_t)a; break; case 1: address = (size_t)b; break;
                          case 2: address = (size_t)c; break; default: address = (size_t)d; }
        value = ((local int *)address)[i];""",
}
PROTOTYPE = (
    "local int *select_array(int choice, local int *a, local int *b, local int *c, local int *d)"
)
LIBRARY = """{
    switch (choice) { case 0: return a; case 1: return b; case 2: return c; default: return d; }
}"""
KERNEL = """
kernel void {name}(global int *values) {{
    local int a[4], b[4], c[4], d[4], rows[4][4];
    size_t id = get_global_id(0), i = get_local_id(0);
    rows[0][i] = a[i] = 100 + id; rows[1][i] = b[i] = 200 + id;
    rows[2][i] = c[i] = 300 + id; rows[3][i] = d[i] = 400 + id;
    barrier(CLK_LOCAL_MEM_FENCE);
    int choice = values[id] & 3, value;
    i = 3 - i;
    {statement}
    values[id] = value;
}}"""


@pytest.mark.parametrize("opt", [0, 2])
def test_the_selected_local_array_belongs_to_the_current_work_group(project, opt):
    kernels = [KERNEL.format(name=name, statement=text) for name, text in SELECTIONS.items()]
    project.write({"host.cl": f"{PROTOTYPE};{''.join(kernels)}", "select.cl": PROTOTYPE + LIBRARY})
    project.write_library(
        host="host.cl", libraries=["select.cl"], targets=["spirv", "opencl"], target={"opt": opt}
    ).build()
    choices = np.random.default_rng(0).integers(0, 4, 16, np.int32)
    expected = (100 * (choices + 1) + (np.arange(16) ^ 3)).astype(np.int32)
    # Work-groups of 4 run Intel's scalar kernel, which contains the lookup table.
    launches = [(name, [choices], (16,), (4,)) for name in SELECTIONS]
    outcome = devices.Outcome([[expected]] * len(launches), "")
    project.assert_results(outcome, launches, devices.OPENCL_RUNNERS)
