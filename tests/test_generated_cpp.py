"""Generated multi-file C++ programs match a native build on every back end."""

import pytest

from tests.support import cpp_differential, tools


# Seed 0 uses source files. Seed 110 uses optimised x86-64 IR, mutable globals and `fp64: demote`.
@pytest.mark.parametrize("seeds", [[0, 1], [110, 116]], ids=str)
def test_programs_match_a_native_build(project, seeds):
    for runtime in ("intel", "pocl"):
        tools.get_opencl_driver(runtime)
    assert cpp_differential.check_batch(project, seeds) == {}
