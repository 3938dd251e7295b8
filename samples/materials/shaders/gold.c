#include <math.h>
#include "material.h"

void shade(Vec position, Surface *surface)
{
    float nearest, second_nearest;
    voronoi_noise(position, 5, &nearest, &second_nearest);
    *surface = (Surface){{1, 0.68f, 0.22f}, .roughness = 0.25f, .metallic = 1};
    surface->height = 0.022f * nearest * nearest;
}
