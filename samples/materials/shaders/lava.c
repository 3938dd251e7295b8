#include <math.h>
#include "material.h"

void shade(Vec position, Surface *surface)
{
    float nearest, second_nearest;
    float displacement = fractal_noise(7 * position.x, 7 * position.y, 7 * position.z);
    voronoi_noise(position, 2.6f, &nearest, &second_nearest);
    float edge_distance = second_nearest - nearest + 0.25f * (displacement - 0.5f);
    float crack = 1 - smooth_step(0, 0.16f, edge_distance);
    surface->colour = lerp((Vec){0.025f, 0.02f, 0.02f},
                           (Vec){1, 0.03f + 0.2f * crack * crack, 0.005f},
                           crack);
    surface->emission = 3 * crack * crack;
    surface->height = 0.05f * displacement - 0.02f * crack;
    surface->roughness = 0.7f;
}
