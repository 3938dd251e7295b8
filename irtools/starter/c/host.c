#include <stddef.h>

size_t get_global_id(unsigned axis);
size_t get_global_size(unsigned axis);

/* The slots. To add a material, append its name to MATERIALS and create shaders/<name>.c. */
#define MATERIALS(X) X(checker) X(rings)

#define DEFINE_INDEX(id) index_##id,
#define DEFINE_SLOT(id) void material_##id(float u, float v, float *rgb) { rgb[0] = rgb[2] = 1; }
#define CALL_SLOT(id) case index_##id: material_##id(u, v, rgb); break;
enum { MATERIALS(DEFINE_INDEX) };
MATERIALS(DEFINE_SLOT)

void render(float *image, unsigned material)
{
    size_t x = get_global_id(0), y = get_global_id(1), width = get_global_size(0);
    float u = (x + 0.5f) / width, v = (y + 0.5f) / width, *rgb = image + 3 * (y * width + x);
    rgb[0] = rgb[1] = rgb[2] = 0;
    switch (material) { MATERIALS(CALL_SLOT) }
}
