/* Standard C with unqualified pointers: irtools infers address spaces and lowers printf per target. */
#include <stddef.h>
#include <stdio.h>

size_t get_global_id(unsigned axis);

static const float limits[4] = {0, 1, 0, 2};

__attribute__((noinline)) static float get_width(const float *pair) { return pair[1] - pair[0]; }

void report(const float *pairs)
{
    size_t index = get_global_id(0);
    float width = get_width(pairs + 2 * index);
    printf("pair %zu is %s: %.2f\n", index,
           width > get_width(limits + 2 * (index % 2)) ? "wide" : "narrow", width);
}
