#include <math.h>

typedef struct { float min[3], max[3]; } Bounds;

void merge_bounds(Bounds *into, const Bounds *other)
{
    for (int axis = 0; axis < 3; axis++) {
        into->min[axis] = fminf(into->min[axis], other->min[axis]);
        into->max[axis] = fmaxf(into->max[axis], other->max[axis]);
    }
}
