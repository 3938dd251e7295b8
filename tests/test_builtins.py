"""OpenCL C and libm builtins match a driver's or libm's results on every back end."""

import re

import numpy as np
import pytest

from tests.support import devices
from tests.support.kernels import check_host, check_opencl, generate_random_words

ELEMENT_COUNT = 64


def generate_kernel(type_name, expressions, result_type=None, width=""):
    """Return a kernel that stores each expression of `a`, `b` and `c`."""
    result_type = result_type or type_name
    load_format = f"vload{width}(i, {{}})" if width else "{}[i]"
    lines = [
        f"kernel void run(global {type_name} *x, global {type_name} *y, global {type_name} *z, global {result_type} *out) {{"
    ]
    lines += [
        "size_t i = get_global_id(0);",
        f"{type_name}{width} a = {load_format.format('x')}, b = {load_format.format('y')}, c = {load_format.format('z')};",
    ]
    for index, expression in enumerate(expressions):
        offset, value = (
            f"i * {len(expressions)} + {index}",
            f"convert_{result_type}{width}({expression})",
        )
        lines.append(
            f"vstore{width}({value}, {offset}, out);" if width else f"out[{offset}] = {value};"
        )
    return "\n".join([*lines, "}"])


def make_expression_launches(inputs, expressions, result_dtype, width=""):
    lane_count = int(width or 1)
    output = np.zeros((ELEMENT_COUNT // lane_count, len(expressions), lane_count), result_dtype)
    return [("run", [*inputs, output], (ELEMENT_COUNT // lane_count,), None)]


def generate_floats(dtype, seed, has_special_values=True):
    values = np.random.default_rng(seed).uniform(-6, 6, ELEMENT_COUNT)
    edge_cases = [0.0, -0.0, 1, -1, 0.5, 2.5, -3, 3]
    if has_special_values:
        edge_cases += [np.inf, -np.inf, np.nan, 1e30, 1e-30]
    values[: len(edge_cases)] = np.random.default_rng(seed).permutation(edge_cases)
    return values.astype(dtype)


@pytest.mark.parametrize(
    ("type_name", "dtype", "width"),
    [
        ("char", np.int8, "4"),
        ("ushort", np.uint16, ""),
        ("int", np.int32, "2"),
        ("uint", np.uint32, ""),
        ("long", np.int64, ""),
        ("ulong", np.uint64, "2"),
    ],
)
def test_integer_functions_match_the_driver(project, type_name, dtype, width):
    expressions = [f"{name}(a)" for name in ("abs", "clz", "popcount")]
    expressions += [
        f"{name}(a, b)"
        for name in "abs_diff add_sat sub_sat hadd rhadd min max mul_hi rotate".split()
    ]
    expressions += [f"{name}(a, b, c)" for name in "mad_hi mad_sat bitselect select".split()]
    expressions += ["clamp(a, min(b, c), max(b, c))"]
    expressions += [
        f"convert_{target_type}{width}_sat(a)"
        for target_type in ("char", "uchar", "short", "uint", "long", "ulong")
    ]
    expressions += [
        f"as_int{width}(convert_float{width}_{mode}(a))" for mode in ("rte", "rtz", "rtp", "rtn")
    ]
    expressions += [
        f"({type_name}{width})({name}(a))" for name in ("any", "all") if type_name[0] != "u"
    ]
    if type_name in ("int", "uint"):
        expressions += ["mul24(a >> 10, b >> 23)", "mad24(a >> 20, b >> 20, c >> 1)"]
    if "long" not in type_name:
        expressions += [f"upsample(a, convert_u{type_name.removeprefix('u')}{width}(b)) >> 3"]
    inputs = [generate_random_words(ELEMENT_COUNT, dtype, seed) for seed in range(3)]

    def compute_mad_sat(outcome):
        """Replace the driver's results, because NVIDIA's mad_sat on long is incorrect."""
        a, b, c = (values.astype(object) for values in inputs)
        column = outcome.arguments[0][-1][:, expressions.index("mad_sat(a, b, c)")]
        column[:] = np.clip(a * b + c, np.iinfo(dtype).min, np.iinfo(dtype).max).reshape(
            column.shape
        )

    check_opencl(
        project,
        generate_kernel(type_name, expressions, width=width),
        make_expression_launches(inputs, expressions, dtype, width),
        correct_reference=compute_mad_sat,
    )


UNARY_FUNCTIONS = """acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt ceil cos cosh cospi erf erfc exp exp2
    exp10 expm1 fabs floor log log2 log10 log1p logb rint round rsqrt sin sinh sinpi sqrt tan tanh tanpi
    tgamma trunc degrees radians sign isnan isinf isfinite isnormal signbit""".split()
BINARY_FUNCTIONS = """atan2 atan2pi copysign fdim fmax fmin fmod hypot maxmag minmag nextafter pow powr remainder
    isequal isnotequal isless islessequal isgreater isgreaterequal islessgreater isordered isunordered""".split()
INEXACT_FUNCTION_PATTERN = re.compile(
    r"\b(a?(sin|cos|tan)|cbrt|erf|exp|log(?!b)|r?sqrt|[lt]gamma|degrees|radians|hypot|pow|rootn)"
)


def get_exact_mask(expressions, shape):
    """Return a mask of the outputs that must be exact. `shape` has the expressions on its second axis."""
    mask = np.zeros(shape, bool)
    mask[:, [not INEXACT_FUNCTION_PATTERN.search(expression) for expression in expressions]] = True
    return mask


@pytest.mark.parametrize(
    ("type_name", "dtype", "width", "tolerance"),
    [
        ("float", np.float32, "", 2e-6),
        ("float", np.float32, "4", 2e-6),
        ("double", np.float64, "", 4e-15),
    ],
)
def test_math_common_and_relational_functions_match_the_driver(
    project, type_name, dtype, width, tolerance
):
    int_operand, float_type = (
        f"convert_int{width}_sat(clamp(b, ({type_name})-9, ({type_name})9))",
        type_name + width,
    )
    expressions = [f"{name}(a)" for name in UNARY_FUNCTIONS] + [
        f"{name}(a, b)" for name in BINARY_FUNCTIONS
    ]
    expressions += [f"{name}(a, {int_operand})" for name in ("ldexp", "pown", "rootn")]
    expressions += [
        "fma(a, b, c)",
        "fma(a, b, -(a * b))",
        "lgamma(fabs(a) + 3)",
        f"({{ int{width} o; lgamma_r(fabs(a) + 3, &o); }})",
        f"({{ int{width} o; lgamma_r(rint(clamp(a, ({type_name})-9, ({type_name})9)) + ({type_name})0.5, &o); o; }})",
        "(ilogb(a) == FP_ILOGB0) + (ilogb(a) == FP_ILOGBNAN) * 2",
        f"fmax(a, ({type_name})1)",
        f"ilogb(fmin(fabs(a), ({type_name})9) + ({type_name})0.1)",
    ]
    for name in ("fract", "modf", "sincos"):
        expressions += [
            f"({{ {float_type} o; {name}(a, &o); }})",
            f"({{ {float_type} o; {name}(a, &o); o; }})",
        ]
    format_clamp = f"clamp({{}}, ({type_name})-99, ({type_name})99)".format
    expressions += [
        f"({{ int{width} o; frexp(a, &o); }})",
        f"({{ int{width} o; frexp({format_clamp('a')}, &o); o; }})",
    ]
    expressions += [
        f"({{ int{width} o; remquo({format_clamp('a')}, ({float_type})0.75, &o); o % 8; }})"
    ]
    expressions += [
        f"convert_{target_type}{width}_sat_{mode}({format_clamp('a')} * 3)"
        for target_type, mode in (
            ("int", "rte"),
            ("uchar", "rtp"),
            ("char", "rtn"),
            ("ulong", "rtz"),
        )
    ]
    expressions += [f"convert_float{width}_{mode}(a)" for mode in ("rtz", "rtp", "rtn")]
    inputs = [generate_floats(dtype, seed) for seed in range(3)]
    launches = make_expression_launches(inputs, expressions, dtype, width)
    check_opencl(
        project,
        generate_kernel(type_name, expressions, width=width),
        launches,
        reference="intel",
        exact=get_exact_mask(expressions, launches[0][1][-1].shape),
        rtol=tolerance,
        atol=1e-37,
    )


def test_geometric_and_blending_functions_match_the_driver(project):
    expressions = [
        "cross(a, b)",
        "normalize(a * 1e25f)",
        "normalize(a * 1e-25f)",
        "normalize(a * 0)",
        "mix(a, b, c)",
        "smoothstep(-2.0f, 3.0f, a)",
        "step(a, b)",
        "mad(a, b, c)",
    ]
    expressions += [
        f"(float4)({expression})"
        for expression in (
            "dot(a, b)",
            "dot(a.xyz, b.xyz)",
            "length(a * 1e25f) * 1e-25f",
            "distance(a.xy, b.xy)",
            "length(a.x)",
        )
    ]
    expressions += [
        "shuffle(a, as_uint4(b))",
        "shuffle2(a.xy, b.zw, as_uint4(c))",
        "select(a, b, a < c)",
    ]
    inputs = [generate_floats(np.float32, seed, has_special_values=False) for seed in range(3)]
    check_opencl(
        project,
        generate_kernel("float", expressions, width="4"),
        make_expression_launches(inputs, expressions, np.float32, "4"),
        rtol=1e-5,
        atol=1e-5,
    )


@pytest.mark.parametrize("fast_math", [False, True])
def test_approximate_functions_are_within_tolerance(project, fast_math):
    names = """sin cos exp2 log2 sqrt rsqrt native_sin native_cos native_exp native_exp2 native_exp10
    native_log native_log2 native_log10 native_sqrt native_rsqrt native_recip half_sin half_cos half_exp
    half_exp2 half_exp10 half_log half_log2 half_log10 half_sqrt half_rsqrt half_recip""".split()
    expressions = [f"{name}(fabs(a) + 0.5f)" for name in names]
    expressions += [
        "native_tan(a / 8)",
        "half_tan(a / 8)",
        "half_powr(fabs(a) + 1, b)",
        "half_divide(a, 3.0f)",
        "fast_distance(a, b)",
        "native_powr(fabs(a) + 1, b)",
        "native_divide(a, 3.0f)",
        "fast_length(a)",
        "fast_normalize(a + 9)",
        "a * b + c",
    ]
    inputs = [generate_floats(np.float32, seed, has_special_values=False) for seed in range(3)]
    check_opencl(
        project,
        generate_kernel("float", expressions),
        make_expression_launches(inputs, expressions, np.float32),
        target={"fast_math": fast_math},
        rtol=4e-3,
        atol=4e-3,
    )
    ptx = project.get_artifact_path("cuda").read_text()
    kernel_body = ptx.partition(".entry run")[2].partition("\n}")[0]
    assert ("fma.rn.f32" in kernel_body) == fast_math


def test_half_loads_and_stores_match_the_driver(project):
    source = """kernel void run(global float *in, global half *halves, global float *out) {
        size_t i = get_global_id(0);
        global half *own = halves + 16 * i;
        vstore_half(in[i], 0, own); vstore_half_rtz(in[i], 1, own); vstore_half_rtp(in[i], 2, own); vstore_half_rtn((double)in[i], 3, own);
        vstorea_half3((float3)(in[i] * 1e-5f, in[i] * 1e4f, 1), 1, own);
        vstore_half4(vload_half4(0, own) * 3, 2, own);
        vstore4(vload_half4(0, own), 3 * i, out); vstore3(vloada_half3(1, own), 0, out + 12 * i + 4); vstore4(vload_half4(2, own), 3 * i + 2, out);
    }"""
    arguments = [
        generate_floats(np.float32, 0),
        np.zeros(16 * ELEMENT_COUNT, np.float16),
        np.zeros(12 * ELEMENT_COUNT, np.float32),
    ]
    check_opencl(project, source, [("run", arguments, (ELEMENT_COUNT,), None)], reference="intel")


def test_work_item_functions_barriers_copies_and_atomics_match_the_driver(project):
    source = """
    #pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
    kernel void ids(global uint *out, uint axis) {
        out += 8 * (get_global_id(0) + get_global_size(0) * (get_global_id(1) + get_global_size(1) * get_global_id(2)));
        out[0] = get_local_id(axis); out[1] = get_group_id(axis); out[2] = get_num_groups(axis); out[3] = get_local_size(2);
        out[4] = get_global_offset(0); out[5] = get_work_dim(); out[6] = get_global_size(axis); out[7] = get_local_id(0);
    }
    kernel void count(global int *totals, global uint *bits, global long *wide, global int *sums) {
        local int sum, tile[16];
        int i = get_global_id(0), lane = get_local_id(0);
        if (!lane) sum = 0;
        event_t copied = async_work_group_copy(tile, sums + 16 * get_group_id(0), 16, 0);
        wait_group_events(1, &copied);
        barrier(CLK_LOCAL_MEM_FENCE);
        atomic_add(&sum, tile[15 - lane] * lane);
        atomic_inc(totals); atomic_sub(totals + 1, i); atomic_min(totals + 2, 5 - i); atomic_max(bits, (uint)-i);
        atomic_or(bits + 1, 1u << i % 32); atomic_xor(bits + 2, i * 77); atomic_and(bits + 3, ~(1u << i % 8)); atom_add(wide, (long)i << 33);
        for (int old = 0, seen; (seen = atomic_cmpxchg(totals + 3, old, old + 2)) != old;) old = seen;
        atomic_xchg(totals + 4, 9);
        mem_fence(CLK_GLOBAL_MEM_FENCE);
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        sums[i] = sum;
    }"""
    counters = [
        np.zeros(5, np.int32),
        np.uint32([0, 0, 0, 0xFFFF]),
        np.zeros(1, np.int64),
        np.arange(64, dtype=np.int32),
    ]
    launches = [
        ("ids", [np.zeros(8 * 96, np.uint32), np.uint32(axis)], (4, 6, 4), (2, 3, 2))
        for axis in (1, 2)
    ]
    check_opencl(project, source, [*launches, ("count", counters, (64,), (16,))])


def test_c_atomics_work_unless_the_address_space_is_unknown(project):
    source = """
    __attribute__((noinline)) static void add(float *where, int i) { __atomic_fetch_add((int *)where, i, __ATOMIC_SEQ_CST); }
    void run(float *io) {
        add(io + get_global_id(0) % 2, get_global_id(0));
        float old = 0, more;
        do more = old + 1; while (!__atomic_compare_exchange(io + 2, &old, &more, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
    }"""
    check_host(project, source, np.zeros(32, np.float32))
    project.write({"host.c": "void run(int **at) { __atomic_fetch_add(*at, 1, 0); }"})
    assert "not known to be global or local" in project.get_single_error().message


IMAGE_SOURCE = """
constant sampler_t smooth = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_REPEAT | CLK_FILTER_LINEAR;
float4 at(read_only image2d_t image, float2 place) { return read_imagef(image, smooth, place); }
kernel void run(read_only image2d_t in, write_only image2d_t out, read_only image2d_t whole, global uint *facts) {
    int2 xy = (int2)(get_global_id(0), get_global_id(1));
    const sampler_t exact = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
    write_imagef(out, xy, at(in, convert_float2(xy) * 0.3f) + read_imagef(in, exact, xy - 1) + read_imagef(in, xy));
    if (xy.x == 1 && xy.y == 2)
        vstore8((uint8)(read_imageui(whole, exact, xy), get_image_width(in), get_image_dim(out).y, get_image_channel_order(in), get_image_channel_data_type(in)), 0, facts);
}"""


def test_images_and_samplers_work_on_opencl_and_are_rejected_on_cuda(project):
    pixels = np.random.default_rng(0).random((4, 8, 4), np.float32)
    images = [
        ("image", pixels, False),
        ("image", pixels * 0, True),
        ("image", (pixels * 255).astype(np.uint8), False),
    ]
    check_opencl(
        project,
        IMAGE_SOURCE,
        [("run", [*images, np.zeros(8, np.uint32)], (8, 4), None)],
        devices.OPENCL_RUNNERS,
        atol=2e-2,
    )
    # Intel's runtime and PoCL also accept SPIR's numeric sampler values, but NVIDIA's does not.
    assert set(
        re.findall(r"const sampler_t \w+ = (.*);", project.get_artifact_path("opencl").read_text())
    ) == {
        "CLK_ADDRESS_REPEAT | CLK_NORMALIZED_COORDS_TRUE | CLK_FILTER_LINEAR",
        "CLK_ADDRESS_CLAMP_TO_EDGE | CLK_NORMALIZED_COORDS_FALSE | CLK_FILTER_NEAREST",
    }
    diagnostic = project.write_library(host="host.cl", targets=["cuda"]).get_single_error()
    assert "an image or sampler in" in diagnostic.message
    assert "is not supported on target `cuda`" in diagnostic.message


@pytest.mark.parametrize("target", ["spirv", "opencl"])
@pytest.mark.parametrize(
    ("bits", "expected_message"), [("%bits", "not a constant"), ("30", "invalid addressing mode 7")]
)
def test_non_constant_or_invalid_sampler_is_rejected(project, target, bits, expected_message):
    image_type, sampler_type = (
        'target("spirv.Image", void, 1, 0, 0, 0, 0, 0, 0)',
        'target("spirv.Sampler")',
    )
    read_function = "@_Z11read_imagef14ocl_image2d_ro11ocl_samplerDv2_i"
    host = f"""target triple = "spir64"
    declare spir_func {sampler_type} @__translate_sampler_initializer(i32)
    declare spir_func <4 x float> {read_function}({image_type}, {sampler_type}, <2 x i32>)
    define spir_kernel void @run({image_type} %in, ptr addrspace(1) %out, i32 %bits) {{
      %sampler = call spir_func {sampler_type} @__translate_sampler_initializer(i32 {bits})
      %pixel = call spir_func <4 x float> {read_function}({image_type} %in, {sampler_type} %sampler, <2 x i32> zeroinitializer)
      store <4 x float> %pixel, ptr addrspace(1) %out
      ret void
    }}"""
    diagnostic = (
        project.write({"host.ll": host})
        .write_library(host="host.ll", targets=[target])
        .get_single_error()
    )
    assert expected_message in diagnostic.message
    assert "`run`" in diagnostic.message


@pytest.mark.parametrize(
    ("type_name", "suffix", "tolerance"), [("float", "f", 2e-6), ("double", "", 4e-15)]
)
@pytest.mark.parametrize("flags", [None, ["-O2", "-fno-math-errno"]])
def test_libm_functions_match_the_native_build(project, type_name, suffix, tolerance, flags):
    unary_functions = "sin cos tan asin atan sinh tanh exp exp2 exp10 expm1 log log2 log10 log1p cbrt sqrt erf floor ceil round nearbyint trunc fabs".split()
    expressions = [f"{name}{suffix}(a)" for name in unary_functions] + [
        f"{name}{suffix}(a, b)"
        for name in "pow atan2 fmod hypot fmin fmax copysign remainder fdim".split()
    ]
    expressions += [
        f"lround{suffix}(a)",
        f"llrint{suffix}(a)",
        f"ldexp{suffix}(a, 3)",
        f"scalbn{suffix}(a, -2)",
        f"fma{suffix}(a, b, a)",
        f"pow{suffix}(2, (int)b)",
        f"fma{suffix}(a, b, -(a * b))",
        f"llround{suffix}(a)",
        f"lrint{suffix}(a)",
        f"scalbln{suffix}(a, (long)b * (b > 4 ? 1L << 33 : 1))",
        f"ilogb{suffix}(a) + ilogb{suffix}(a / a) / 2.0",
        f"__isnan{suffix}(a / a) + 2 * !__finite{suffix}(1 / a) + 4 * !__signbit{suffix}(a) + 8 * __fpclassify{suffix}(a)",
        "!strncmp((char *)(x + i), (char *)(y + i), 1 + (i & 1))",
        "llabs((long long)a)",
        "!bcmp(x + i, y + i, 2 + (i & 1))",
        "fpclassify(a)",
        "!!signbit(a)",
    ]
    expressions += [
        f"({{ int e; frexp{suffix}(a, &e) + e; }})",
        f"({{ {type_name} w; modf{suffix}(a, &w) - w; }})",
        f"({{ {type_name} s, c; sincos{suffix}(a, &s, &c); s * 9 + c * 99; }})",
    ]
    body = "".join(
        f"out[{index}] = {expression};\n" for index, expression in enumerate(expressions)
    )
    source = f"#include <stdlib.h>\nvoid run({type_name} *x, {type_name} *y, {type_name} *out) {{ size_t i = get_global_id(0); {type_name} a = x[i], b = y[i]; out += i * {len(expressions)};\n{body}}}"
    dtype = np.float32 if suffix else np.float64
    arguments = (
        generate_floats(dtype, 0, has_special_values=False),
        generate_floats(dtype, 1, has_special_values=False),
        np.zeros((ELEMENT_COUNT, len(expressions)), dtype),
    )
    exact = get_exact_mask(expressions, arguments[-1].shape)
    check_host(
        project, source, *arguments, flags=flags, exact=exact, rtol=tolerance, atol=20 * tolerance
    )
