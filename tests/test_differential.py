"""Generated C programs give gcc's results on every back end."""

import pytest

from tests.support import devices, differential, tools

# These seeds, like 9 and 33, triggered driver bugs. docs/backends.md lists the bugs.
REGRESSION_SEEDS = [338, 555, 807, 1029, 1055, 1619]


@pytest.mark.parametrize("seeds", [*[range(n, n + 10) for n in range(0, 40, 10)], REGRESSION_SEEDS])
def test_generated_programs_match_gcc(project, seeds):
    for runtime in ("intel", "pocl"):
        tools.get_opencl_driver(runtime)
    assert differential.check_batch(project, seeds, devices.RUNNERS) == ({}, {})
