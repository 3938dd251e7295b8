"""Chained builders honour every construction variable and every key of the target."""

import re

import numpy as np
import pytest

from tests.support import devices, tools
from tests.support.kernels import make_launches
from tests.support.small_library import write_small_library
from tests.test_user_code import write_library_with_pass

CHAIN_SCONSTRUCT = """
env = Environment(tools=["irtools"], IRTOOLS_TARGET="{target}", IRTOOLS_HOST="host.ll", IRTOOLS_FILLED=[0, 1])
env.IRPass("scale", "passes/scale.py")
units = env.IRSplice(["host.ll", "shaders/0.ll", "shaders/1.ll"])
env.IRLink("chain/lib", env.IREmit(env.IRLowerPointers(env.IRFixPrintf(units))))
"""


@pytest.mark.parametrize(
    ("target", "keys"),
    [
        ("opencl", {"passes": ["scale"], "emit": ["h"], "validate": True}),
        ("cuda", {"link": "whole-program", "emit": ["ll", "cubin"]}),
    ],
)
def test_a_chain_produces_the_outputs_of_shader_library(project, target, keys):
    tools.require_tool("ptxas" if target == "cuda" else "clang-22")
    write_library_with_pass(project, "import tuning").write({"passes/tuning.py": "FACTOR = 3"})
    write_small_library(project, targets=[target], target=keys, passes={"scale": "passes/scale.py"})
    project.build()
    project.write({"SConstruct": CHAIN_SCONSTRUCT.format(target=target)}).run_scons()
    for expected_path in (project / "build" / target).iterdir():
        actual_path = project / "chain" / expected_path.name
        if expected_path.suffix != ".json":
            # A chain's link has no slot table.
            assert actual_path.read_bytes() == re.sub(
                rb"#define \w+_slot_.*\n", b"", expected_path.read_bytes()
            )
    assert "up to date" in project.run_scons().stdout


def test_every_construction_variable_takes_effect(project):
    script = """
env = Environment(tools=["irtools"], IRTOOLS_TARGET="cpu", IRTOOLS_CLANG="clang-16", IRTOOLS_INCLUDE=["include"])
host, gain, paint = env.IRCompile(["host.c", "gain.c", "paint.c"])
env.Replace(IRTOOLS_HOST=host, IRTOOLS_LIBRARIES=[gain], IRTOOLS_SLOTS="material_{id}", IRTOOLS_KERNELS=["run"])
units = env.IRSplice([host, gain], IRTOOLS_FILLED=["red"])
units += env.IRSplice(paint, IRTOOLS_ID="red", IRTOOLS_ENTRY="second")
env.IRLink("lib", env.IREmit(env.IRLowerPointers(units)))
"""
    tools.require_tool("clang-16")
    project.write(
        {
            "SConstruct": script,
            "include/gain.h": "#define GAIN 100\nint get_gain(void);",
            "gain.c": '#include "gain.h"\nint get_gain(void) { return GAIN; }',
            "paint.c": '#include "gain.h"\nint first(void) { return 1; }\nint second(void) { return get_gain() + __clang_major__; }',
            "host.c": "int material_red(void);\nvoid run(int *result) { *result = material_red(); }",
        }
    ).run_scons()
    outcome = devices.run_artifact("cpu-jit", project / "lib.o", make_launches(np.int32([0])))
    assert outcome.arguments[0][0] == [116]
