#include <math.h>
#include "material.h"

void shade(Vec position, Surface *surface)
{
    float oxidation = fractal_noise(3 * position.x + 4, 3 * position.y, 3 * position.z)
        + 0.1f * value_noise(40 * position.x, 40 * position.y, 40 * position.z);
    float patina = smooth_step(0.5f, 0.62f, oxidation);
    surface->colour = lerp((Vec){0.93f, 0.42f, 0.24f}, (Vec){0.1f, 0.42f, 0.34f}, patina);
    surface->metallic = 1 - patina;
    surface->roughness = 0.3f + 0.6f * patina;
    surface->height = 0.004f * patina;
}
