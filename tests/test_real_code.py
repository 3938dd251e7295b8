"""Third-party code from installed packages compiles and gives correct results."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

from tests.support import tools
from tests.support.kernels import check_host, check_opencl


def find_package_directory(name):
    spec = importlib.util.find_spec(name) or tools.report_missing_tool(f"the {name} package")
    return Path(spec.submodule_search_locations[0])


@pytest.mark.parametrize("flags", [None, ["-O2"]])
def test_stb_perlin_matches_the_native_build(project, flags):
    header = tools.require_file("/usr/include/stb/stb_perlin.h", "Debian's libstb-dev")
    source = f"""#define STB_PERLIN_IMPLEMENTATION
    #include "{header}"
    void run(float *io) {{
        float *p = io + 4 * get_global_id(0), x = p[0], y = p[1], z = p[2];
        p[0] = stb_perlin_noise3_seed(x, y, z, 0, 4, 0, 7) + stb_perlin_noise3_wrap_nonpow2(x, y, z, 3, 5, 7, 1);
        p[1] = stb_perlin_ridge_noise3(x, y, z, 2, 0.5f, 1, 4);
        p[2] = stb_perlin_fbm_noise3(x, y, z, 2, 0.5f, 5);
        p[3] = stb_perlin_turbulence_noise3(x, y, z, 2, 0.5f, 3);
    }}"""
    check_host(
        project,
        source,
        np.random.default_rng(0).uniform(-9, 9, (64, 4)).astype(np.float32),
        flags=flags,
    )


@pytest.mark.parametrize(
    ("headers", "statements"),
    [
        (
            ["pyopencl-complex.h"],
            "cdouble_t z = cdouble_new(x, 0.5); z = cdouble_divide(cdouble_sqrt(z), cdouble_exp(cdouble_pow(z, cdouble_tanh(z))));"
            "out[0] = z.real; out[1] = z.imag; out[2] = cdouble_abs(cdouble_log(z));",
        ),
        (
            ["pyopencl-bessel-j.cl", "pyopencl-bessel-y.cl"],
            "out[0] = bessel_jv(2.5, x); out[1] = bessel_yn(3, x); out[2] = bessel_j1(x);",
        ),
        (["pyopencl-airy.cl"], "airy(x - 6, out, out + 1, out + 2, out + 3);"),
        (
            ["pyopencl-complex.h", "pyopencl-bessel-j-complex.cl", "pyopencl-hankel-complex.cl"],
            "cdouble_t a, b; bessel_j_complex(2, cdouble_new(x, 0.25), &a, &b); out[0] = a.real; out[1] = b.imag;"
            "hankel_01_complex(cdouble_new(x, 0.25), &a, &b, 1); out[2] = a.real; out[3] = b.imag;",
        ),
        (
            ["pyopencl-random123/philox.cl", "pyopencl-random123/threefry.cl"],
            "philox4x32_ctr_t c = {{i, 1, 2, 3}}; philox4x32_key_t k = {{7, 9}}; c = philox4x32(c, k); out[0] = c.v[0]; out[1] = c.v[3];"
            "threefry2x64_ctr_t d = {{i, 5}}; threefry2x64_key_t l = {{1, 2}}; out[2] = threefry2x64(d, l).v[1] >> 12;"
            "out[3] = threefry2x64(d, l).v[0] >> 12;",
        ),
    ],
    ids=["complex", "bessel", "airy", "hankel", "random"],
)
def test_pyopencl_headers_match_the_driver(project, headers, statements):
    include_directory = find_package_directory("pyopencl") / "cl"
    source = "#define PYOPENCL_DEFINE_CDOUBLE\n" + "".join(
        f"#include <{name}>\n" for name in headers
    )
    source += f"""kernel void run(global double *io) {{
        size_t i = get_global_id(0); double x = io[4 * i], out[4] = {{0}};
        {statements}
        vstore4(vload4(0, out), i, io);
    }}"""
    launches = [("run", [np.repeat(np.linspace(0.5, 30, 32), 4)], (32,), None)]
    check_opencl(project, source, launches, include=[str(include_directory)], rtol=1e-9, atol=1e-13)
