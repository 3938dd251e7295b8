#include <math.h>
#include "material.h"

void shade(Vec position, Surface *surface)
{
    float u = 9 * atan2f(position.x, position.z);
    float v = 9 * asinf(fminf(fmaxf(position.y, -1), 1));
    int is_warp = ((int)floorf(u) + (int)floorf(v)) & 2;
    float fibre_coordinate = is_warp ? u : v;
    float fibre_height = sinf(3.14159f * (fibre_coordinate - floorf(fibre_coordinate)));
    surface->colour = lerp((Vec){0.01f, 0.01f, 0.012f},
                           is_warp ? (Vec){0.16f, 0.17f, 0.2f} : (Vec){0.45f, 0.03f, 0.03f},
                           fibre_height);
    surface->metallic = 0.7f;
    surface->roughness = 0.35f;
    surface->height = 0.007f * fibre_height;
}
