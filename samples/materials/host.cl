/* Render a lit sphere with the material whose index is `tile`. */
#include "material.h"

#define MATERIALS(X) X(0, marble) X(1, wood) X(2, gold) X(3, lava) \
                     X(4, planet) X(5, mosaic) X(6, copper) X(7, carbon)
#define DECLARE_SLOT(index, id) void material_##id(Vec position, Surface *surface);
#define CALL_SLOT(index, id) case index: material_##id(position, &surface); break;
MATERIALS(DECLARE_SLOT)

static Surface evaluate_surface(uint tile, float3 point)
{
    Vec position = {point.x, point.y, point.z};
    Surface surface = {{0.5f, 0.5f, 0.5f}, 0.5f};
    switch (tile) { MATERIALS(CALL_SLOT) }
    return surface;
}

/* Return the radiance from `direction` of a key light, a blue rim light and a dim dome light,
   blurred by `roughness`. */
static float3 sample_environment(float3 direction, float roughness)
{
    float sharpness = 2 / (roughness * roughness + 0.02f);
    float key_light = exp(sharpness * (dot(direction, (float3)(-0.55f, 0.65f, 0.52f)) - 1));
    float rim_light = exp(sharpness * (dot(direction, (float3)(0.9f, 0.1f, -0.42f)) - 1));
    float3 dome_light = mix((float3)(0.05f, 0.04f, 0.035f), (float3)(0.3f, 0.35f, 0.45f),
                            smoothstep(-0.1f - roughness, 0.3f + roughness, direction.y));
    return dome_light + sharpness * 0.55f * (key_light * (float3)(1, 0.93f, 0.82f)
                                             + rim_light * (float3)(0.3f, 0.4f, 0.6f));
}

static float3 shade_sphere(uint tile, float3 point)
{
    float3 tangent = normalize(cross((float3)(0, 1, 0.01f), point));
    float3 bitangent = cross(point, tangent);
    float heights[3];
    Surface surface;
    /* Sample the height for finite differences. `point` is last, so `surface` keeps its value. */
    for (int index = 2; index >= 0; index--) {
        float3 offset = 0;
        if (index == 1)
            offset = tangent;
        else if (index == 2)
            offset = bitangent;
        surface = evaluate_surface(tile, point + 0.004f * offset);
        heights[index] = surface.height;
    }
    float3 gradient = (heights[1] - heights[0]) * tangent + (heights[2] - heights[0]) * bitangent;
    float3 normal = normalize(point - gradient / 0.004f);
    float3 colour = (float3)(surface.colour.x, surface.colour.y, surface.colour.z);
    float3 fresnel = mix(mix((float3)0.04f, colour, surface.metallic), (float3)1,
                         pown(1 - fmax(normal.z, 0), 5) * (1 - surface.roughness));
    float3 reflected = 2 * normal.z * normal - (float3)(0, 0, 1);
    return colour * ((1 - surface.metallic) * sample_environment(normal, 0.9f) + surface.emission)
        + fresnel * sample_environment(reflected, surface.roughness);
}

kernel void render(global float *image, uint tile)
{
    size_t x = get_global_id(0), y = get_global_id(1), width = get_global_size(0);
    float2 position = ((float2)(x, width - 1 - y) + 0.5f) * (2.3f / width) - 1.15f;
    float radius = length(position);
    float coverage = clamp((1 - radius) * width / 2.3f, 0.0f, 1.0f);
    float3 radiance = (float3)(0.012f, 0.013f, 0.017f);
    if (coverage > 0) {
        float3 point = (float3)(position, sqrt(1 - radius * radius));
        radiance = mix(radiance, shade_sphere(tile, point), coverage);
    }
    vstore3(1 - exp(-1.3f * radiance), y * width + x, image);
}
