#include <math.h>
#include "material.h"

void shade(Vec position, Surface *surface)
{
    float ring_coordinate = 11 * hypotf(position.x + 0.4f * position.y + 0.9f, position.z - 0.3f)
        + 3 * fractal_noise(2 * position.x, position.y, 2 * position.z);
    float latewood = smooth_step(0.3f, 1, ring_coordinate - floorf(ring_coordinate));
    float grain = value_noise(90 * position.x, 6 * position.y, 90 * position.z);
    surface->colour = lerp((Vec){0.5f, 0.22f, 0.07f},
                           (Vec){0.12f, 0.035f, 0.01f},
                           0.7f * latewood + 0.3f * grain);
    surface->roughness = 0.25f;
}
