#include <math.h>
#include "material.h"

void shade(Vec position, Surface *surface)
{
    static const Vec land_palette[] = {
        {0.45f, 0.38f, 0.18f},
        {0.05f, 0.2f, 0.03f},
        {0.1f, 0.12f, 0.04f},
        {0.3f, 0.25f, 0.2f},
    };
    float elevation = fractal_noise(2 * position.x + 7, 2 * position.y, 2 * position.z) - 0.5f;
    float band = fminf(fmaxf(elevation * 22, 0), 2.99f);
    float cloud_cover = smooth_step(0.52f, 0.72f,
        fractal_noise(3 * position.x + 2 * elevation, 7 * position.y + 3, 3 * position.z));
    Vec sea_colour = lerp((Vec){0.003f, 0.025f, 0.14f},
                          (Vec){0.02f, 0.2f, 0.32f},
                          smooth_step(-0.07f, 0, elevation));
    Vec land_colour = lerp(land_palette[(int)band],
                           land_palette[(int)band + 1],
                           band - floorf(band));
    surface->colour = lerp(elevation > 0 ? land_colour : sea_colour,
                           (Vec){0.95f, 0.95f, 0.95f},
                           cloud_cover);
    surface->height = 0.2f * fmaxf(elevation, 0) * (1 - cloud_cover);
    surface->roughness = elevation > 0 ? 0.9f : 0.3f + 0.6f * cloud_cover;
}
