"""Functions on halves, which are computed in float, match half arithmetic."""

import numpy as np

from tests.support.devices import Outcome
from tests.support.kernels import make_launches

ITEM_COUNT = 4096


def test_half_functions_match_half_precision_arithmetic(project):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(0, 1 << 16, (3, ITEM_COUNT), np.uint16).view(np.float16)
    edge_values = np.float16([0, -0.0, 6e-8, -6e-8, 1, 65504, np.inf, -np.inf, np.nan])
    a[:81], b[:81] = np.repeat(edge_values, 9), np.tile(edge_values, 9)
    # Products that are ties between two halves, with an addend that a float addition rounds away.
    a[100:400], b[100:400] = 1025 + 2 * np.arange(300), 1.5
    c[100:400] = rng.choice([-6e-8, 6e-8], 300)
    with np.errstate(all="ignore"):
        x, y, z = (values.astype(np.longdouble) for values in (a, b, c))
        # The sum can need more than a double's 53 bits, so round it to odd for the conversion.
        fused_sum = x * y + z
        rounded_sum = fused_sum.astype(np.float64)
        odd_neighbour = np.nextafter(
            rounded_sum, np.where(fused_sum > rounded_sum, np.inf, -np.inf)
        )
        is_even_and_inexact = (rounded_sum != fused_sum) & (rounded_sum.view(np.uint64) % 2 == 0)
        is_finite = np.isfinite(a)
        exact_results = {
            "fma(a, b, c)": np.where(is_even_and_inexact, odd_neighbour, rounded_sum),
            "nextafter(a, b)": np.where(a == b, b, np.nextafter(a, b)),
            "frexp(a, &exponent)": np.frexp(a)[0],
            "exponent": np.frexp(a)[1] * is_finite,
            "ldexp(a, -7)": np.ldexp(a, -7),
            "fmod(a, b)": np.fmod(a, b),
            "sqrt(a)": np.sqrt(a),
        }
        approximate_results = {
            "length((half2)(a, b))": np.sqrt(x * x + y * y),
            "distance(a, b)": abs(x - y),
            "mix(a, b, 0.5h)": x + (y - x) / 2,
        }
        expected_exact, expected_approximate = (
            np.stack([values.astype(np.float16) for values in table.values()], 1)
            for table in (exact_results, approximate_results)
        )
    statements = [
        f"output[{len(exact_results) + len(approximate_results)} * i + {index}] = {expression};"
        for index, expression in enumerate(exact_results | approximate_results)
    ]
    source = f"""#pragma OPENCL EXTENSION cl_khr_fp16 : enable
    kernel void run(global half *x, global half *y, global half *z, global half *output, global ushort *bits) {{
        int i = get_global_id(0), exponent;
        half a = x[i], b = y[i], c = z[i];
        {" ".join(statements)}
        bits[i] = as_ushort(copysign(-fabs(a), b));
    }}"""
    project.write({"host.cl": source}).write_library(host="host.cl", target={}).build()
    expected = np.hstack([expected_exact, expected_approximate])
    expected_bits = a.view(np.uint16) & 0x7FFF | b.view(np.uint16) & 0x8000
    is_exact = np.broadcast_to(np.arange(expected.shape[1]) < len(exact_results), expected.shape)
    project.assert_results(
        Outcome([[a, b, c, expected, expected_bits]], ""),
        make_launches(a, b, c, np.zeros_like(expected), expected_bits * 0),
        exact=is_exact,
        rtol=1e-3,
        atol=6e-8,
    )
