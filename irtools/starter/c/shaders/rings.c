#include <math.h>

void shade(float u, float v, float *rgb)
{
    float radius = sqrtf((u - 0.5f) * (u - 0.5f) + (v - 0.5f) * (v - 0.5f));
    float ring_phase = 9 * radius - floorf(9 * radius);
    rgb[0] = radius;
    rgb[1] = 0.6f * ring_phase * ring_phase;
    rgb[2] = 0.3f;
}
