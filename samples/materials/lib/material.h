/* Shared by the OpenCL C host and the C fragments. */
typedef struct { float x, y, z; } Vec;
typedef struct { Vec colour; float roughness, metallic, height, emission; } Surface;

/* Return smooth value noise in the range 0 to 1. */
float value_noise(float x, float y, float z);
/* Return the weighted sum of OCTAVES octaves of value noise. */
float fractal_noise(float x, float y, float z);
/* Store the distances to the two nearest feature points in `nearest` and `second_nearest`.
   Return the hash of the nearest point's cell, in the range 0 to 1. */
float voronoi_noise(Vec position, float scale, float *nearest, float *second_nearest);

static inline float smooth_step(float lower_edge, float upper_edge, float x)
{
    float t = (x - lower_edge) / (upper_edge - lower_edge);
    if (t < 0)
        t = 0;
    else if (t > 1)
        t = 1;
    return t * t * (3 - 2 * t);
}

static inline Vec lerp(Vec a, Vec b, float t)
{
    return (Vec){a.x + (b.x - a.x) * t, a.y + (b.y - a.y) * t, a.z + (b.z - a.z) * t};
}
