#include <math.h>
#include "material.h"

/* Hash the cell (x, y, z) and `seed` to a float in the range [0, 1). */
static float hash_cell(int x, int y, int z, unsigned seed)
{
    unsigned hash = x * 0x8da6b343u ^ y * 0xd8163841u ^ z * 0xcb1ab31fu ^ seed * 0x9e3779b9u;
    hash = (hash ^ hash >> 15) * 0x2c1b3c6du;
    return ((hash ^ hash >> 13) * 0x297a2d39u >> 8) * 0x1p-24f;
}

float value_noise(float x, float y, float z)
{
    float i = floorf(x), j = floorf(y), k = floorf(z), sum = 0;
    float s = smooth_step(0, 1, x - i), t = smooth_step(0, 1, y - j), r = smooth_step(0, 1, z - k);
    for (int corner = 0; corner < 8; corner++) {
        int a = corner & 1, b = corner >> 1 & 1, c = corner >> 2;
        float weight = (a ? s : 1 - s) * (b ? t : 1 - t) * (c ? r : 1 - r);
        sum += weight * hash_cell((int)i + a, (int)j + b, (int)k + c, 0);
    }
    return sum;
}

float fractal_noise(float x, float y, float z)
{
    float sum = 0, scale = 1;
    for (int octave = 0; octave < OCTAVES; octave++, scale *= 2.03f)
        sum += value_noise(x * scale + octave, y * scale, z * scale) * 0.5f / scale;
    return sum;
}

float voronoi_noise(Vec position, float scale, float *nearest, float *second_nearest)
{
    float x = position.x * scale, y = position.y * scale, z = position.z * scale;
    float nearest_hash = 0;
    *nearest = *second_nearest = 9;
    for (int neighbour = 0; neighbour < 27; neighbour++) {
        int i = (int)floorf(x) + neighbour % 3 - 1;
        int j = (int)floorf(y) + neighbour / 3 % 3 - 1;
        int k = (int)floorf(z) + neighbour / 9 - 1;
        float dx = i + hash_cell(i, j, k, 1) - x;
        float dy = j + hash_cell(i, j, k, 2) - y;
        float dz = k + hash_cell(i, j, k, 3) - z;
        float distance = sqrtf(dx * dx + dy * dy + dz * dz);
        *second_nearest = fminf(*second_nearest, fmaxf(*nearest, distance));
        if (distance < *nearest) {
            *nearest = distance;
            nearest_hash = hash_cell(i, j, k, 4);
        }
    }
    return nearest_hash;
}
