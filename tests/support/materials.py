"""A seeded library of C materials, with an OpenCL host that switches between them."""

import random

_MATERIAL_TEMPLATE = """
static const unsigned char permutation[64] = {{{permutation}}};
static const float palette[4][3] = {{{palette}}};

static float lattice(int x, int y)
{{
    return permutation[(permutation[x & 63] + y) & 63] * (1.0f / 63);
}}

static float blend(float a, float b, float t) {{ return a + (b - a) * t; }}

static float noise(float x, float y)
{{
    int i = (int)x, j = (int)y;
    float s = x - i, t = y - j;
    s = s * s * (3 - 2 * s);
    t = t * t * (3 - 2 * t);
    return blend(blend(lattice(i, j), lattice(i + 1, j), s),
                 blend(lattice(i, j + 1), lattice(i + 1, j + 1), s), t);
}}

void shade(float u, float v, float *rgb)
{{
    float sum = 0, weight = 0.5f, scale = {scale}f;
    for (int octave = 0; octave < {octaves} + (u > v); octave++) {{
        sum += weight * {shape};
        weight *= {gain}f;
        scale *= 2;
    }}
    float place = sum < 0.999f ? sum * 3 : 2.997f;
    int band = (int)place;
    for (int channel = 0; channel < 3; channel++)
        rgb[channel] = blend(palette[band][channel], palette[band + 1][channel], place - band);
}}
"""
_NOISE_EXPRESSIONS = [
    "noise(u * scale, v * scale)",
    "noise(u * scale + sum, v * scale * 0.25f)",
    "__builtin_fabsf(2 * noise(v * scale, u * scale) - 1)",
]


def generate_material(seed):
    rng = random.Random(seed)
    colours = [", ".join(f"{rng.random():.3f}f" for _ in range(3)) for _ in range(4)]
    return _MATERIAL_TEMPLATE.format(
        permutation=", ".join(map(str, rng.sample(range(64), 64))),
        palette=", ".join(f"{{{colour}}}" for colour in colours),
        scale=f"{rng.uniform(2, 9):.2f}",
        octaves=rng.randint(2, 5),
        shape=rng.choice(_NOISE_EXPRESSIONS),
        gain=f"{rng.uniform(0.35, 0.5):.2f}",
    )


def generate_host(count):
    """Return a host with `count` slots. It compiles as OpenCL C, or as C with -DNATIVE."""
    slots = [
        f"__attribute__((weak)) void asl_shade{index}_(float u, float v, float *rgb) {{ rgb[0] = 1; }}"
        for index in range(count)
    ]
    cases = [f"    case {index}: asl_shade{index}_(u, v, rgb); break;" for index in range(count)]
    return "\n".join(
        [
            "#ifdef NATIVE",
            "#define kernel",
            "#define global",
            "unsigned long get_global_id(unsigned);",
            "#endif",
            *slots,
            "kernel void render(global float *image, unsigned side)",
            "{",
            "    unsigned pixel = get_global_id(0);",
            "    float u = (pixel % side) * 0.125f, v = (pixel / side % side) * 0.125f;",
            "    float rgb[3] = {0, 0, 0};",
            "    switch (pixel / (side * side)) {",
            *cases,
            "    }",
            "    for (int channel = 0; channel < 3; channel++)",
            "        image[3 * pixel + channel] = rgb[channel];",
            "}",
            "",
        ]
    )
