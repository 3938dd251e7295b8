"""Checks a small C library, whose kernel is `run`, against its native build on every runner."""

import numpy as np

from tests.support import devices

PRELUDE = """
#define _GNU_SOURCE
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
size_t get_global_id(unsigned);
"""


def make_launches(*arguments, size=None, group=None):
    return [("run", list(arguments), (size or len(arguments[0]),), group)]


def check_host(
    project,
    source,
    *arguments,
    flags=None,
    clang="clang-22",
    size=None,
    group=None,
    target=None,
    runners=devices.RUNNERS,
    **tolerance,
):
    """Compare with a native build. With `flags`, the host is the x86 IR that clang emits for them."""
    project.write({"host.c": PRELUDE + source})
    host = "host.c" if flags is None else project.compile_to_ir("host.c", "-w", *flags, clang=clang)
    project.write_library(
        host=host,
        kernels=["run"],
        target=target or {},
        targets=sorted({runner.split("-")[0] for runner in runners}),
    ).build()
    launches = make_launches(*arguments, size=size, group=group)
    expected = project.run_native(["-D_GNU_SOURCE", "host.c"], launches)
    project.assert_results(expected, launches, runners, **tolerance)
    return expected


def check_opencl(
    project,
    source,
    launches,
    runners=devices.RUNNERS,
    target=None,
    reference="pocl",
    include=(),
    correct_reference=None,
    **tolerance,
):
    """Compare with `source` as built by the driver `reference`.

    `correct_reference` changes the driver's outcome in place, where that driver has a bug.
    """
    project.write({"host.cl": source})
    project.write_library(
        host="host.cl",
        include=list(include),
        target=target or {},
        targets=sorted({runner.split("-")[0] for runner in runners}),
    ).build()
    project.write({"reference.cl": "#pragma OPENCL FP_CONTRACT OFF\n" + source})
    expected = devices.launch_kernels(
        project.get_reference_runtime(reference),
        "opencl",
        project / "reference.cl",
        launches,
        [f"-I{path}" for path in include],
    )
    if correct_reference:
        correct_reference(expected)
    project.assert_results(expected, launches, runners, **tolerance)
    return expected


def generate_random_words(count, dtype=np.uint64, seed=0):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(
        limits.min, limits.max, count, dtype, endpoint=True
    )
    boundary_values = np.array(
        [0, 1, 2, limits.max, limits.min, limits.max // 2, limits.max // 2 + 1, limits.max - 1],
        dtype,
    )
    values[: len(boundary_values)] = np.random.default_rng(seed).permutation(boundary_values)
    return values
