"""A variable alias is visible to other files."""

import numpy as np

from tests.support import devices
from tests.support.kernels import make_launches

HOST = """
static int storage = 1;
extern int counter __attribute__((alias("storage")));
extern int third;
int shade_a(void);
void run(int *values) { storage = values[0]; values[0] = shade_a(); values[1] = storage + third; }
"""
LIBRARY = """
@array = constant [3 x i32] [i32 10, i32 20, i32 30]
@third = alias i32, getelementptr (i32, ptr @array, i64 2)
"""
FRAGMENT = "extern int counter, third; int shade_a(void) { return ++counter * third; }"


def test_a_variable_alias_resolves_to_its_aliasee_in_other_files(project):
    project.write(
        {"host.c": HOST, "table.ll": LIBRARY, "a.c": FRAGMENT, "other.c": "int third = 1;"}
    )
    keys = {"host": "host.c", "kernels": ["run"], "slots": "shade_{id}", "fragments": ["a.c"]}
    project.write_library(
        {}, **keys, libraries=["table.ll"], targets=["spirv", "cuda", "cpu"]
    ).build()
    expected = devices.Outcome([[np.int32([150, 35])]], "")
    runners = ["spirv-intel", "cuda-ir", "cpu-jit"]
    project.assert_results(expected, make_launches(np.int32([4, 0]), size=1), runners)
    diagnostic = project.write_library(
        **keys, libraries=["table.ll", "other.c"], targets=["cpu"]
    ).get_single_error()
    assert diagnostic.code == "duplicate" and "`third`" in diagnostic.message
