#include <math.h>
#include "material.h"

void shade(Vec position, Surface *surface)
{
    float turbulence = fractal_noise(2 * position.x, 2 * position.y, 2 * position.z);
    float vein = powf(1 - fabsf(sinf(3 * position.x + 2 * position.y + 11 * turbulence)), 5);
    Vec base_colour = lerp((Vec){0.85f, 0.84f, 0.8f},
                           (Vec){0.55f, 0.58f, 0.62f},
                           smooth_step(0.4f, 0.7f, turbulence));
    surface->colour = lerp(base_colour, (Vec){0.05f, 0.06f, 0.08f}, vein);
    surface->roughness = 0.08f;
}
