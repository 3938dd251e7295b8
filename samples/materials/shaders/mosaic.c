#include <math.h>
#include "material.h"

void shade(Vec position, Surface *surface)
{
    static const Vec palette[] = {
        {0.01f, 0.1f, 0.4f},
        {0.02f, 0.4f, 0.5f},
        {0.8f, 0.8f, 0.7f},
        {0.02f, 0.2f, 0.55f},
        {0.85f, 0.4f, 0.04f},
    };
    float nearest, second_nearest;
    float cell_hash = voronoi_noise(position, 5.5f, &nearest, &second_nearest);
    float tile_mask = smooth_step(0.03f, 0.12f, second_nearest - nearest);
    surface->colour = lerp((Vec){0.12f, 0.11f, 0.1f}, palette[(int)(cell_hash * 5)], tile_mask);
    surface->height = 0.008f * tile_mask;
    surface->roughness = 0.9f - 0.8f * tile_mask;
}
