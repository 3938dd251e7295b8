"""Runs PTX, cubins and OpenCL C on an NVIDIA GPU. Only these tests may be skipped in CI."""

import numpy as np
import pytest

from tests.support import devices, differential
from tests.support.gpu import ARCH, RUNNERS
from tests.support.kernels import PRELUDE, make_launches
from tests.support.small_library import write_small_library
from tests.test_reductions import ITEM_DTYPES, JOIN_SOURCE, make_reduction_cases

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not ARCH, reason="needs an NVIDIA GPU")]


def test_fragments_compute_the_expected_values(project):
    write_small_library(project, targets=["cuda", "opencl"]).build()
    project.assert_results(
        devices.Outcome([[np.float32([5, 11, 3])]], ""), make_launches(np.zeros(3, np.float32))
    )


def test_printf_and_math_functions_match_the_native_build(project):
    source = r"""
    static const char *const signs[] = {"plus", "minus"};
    static const float a[2] = {1, 2}, b[2] = {3, 4};
    static const float *const rows[2] = {a, b + 1};
    void run(float *io) {
        int n = *io;
        printf("%d %lld %.2f %s %hhu\n", n, n * 5000000000LL, *io, signs[n < 0], n);
        *io = sinf(*io) + powf(2, *io) + *rows[n & 1];
    }"""
    project.write({"host.c": PRELUDE + source}).write_library(
        host="host.c", kernels=["run"], targets=["cuda", "opencl"]
    ).build()
    launches = make_launches(np.float32([-3.25]))
    project.assert_results(project.run_native(["host.c"], launches), launches, rtol=1e-6)


def test_reductions_match_the_native_joins(project):
    sizes = {name: {"size": dtype.itemsize} for name, dtype in ITEM_DTYPES.items()}
    project.write({"joins.c": JOIN_SOURCE}).write_library(
        host="joins.c", reductions=sizes, targets=["cuda", "opencl"]
    ).build()
    launches, expected = make_reduction_cases(project, ITEM_DTYPES)
    project.assert_results(expected, launches)


def test_generated_programs_match_gcc(project):
    assert differential.check_batch(project, list(range(20)), RUNNERS) == ({}, {})
