/* Finds a tensor's elements by their index in a nest of strided loops. */
#ifndef ARMPLAN_PLACES_H
#define ARMPLAN_PLACES_H

#include "kernel.h"

/* All the combinations of indices of some axes. */
typedef struct {
    int32_t count, rank;
    const int32_t *axes; /* pairs of size and stride in elements, innermost first */
} ap_places;

static inline ptrdiff_t place_at(const ap_places *places, int32_t index) {
    const int32_t *axis = places->axes;
    ptrdiff_t offset = 0;
    for (int32_t rank = places->rank; rank > 1; rank--, index /= axis[0], axis += 2)
        offset += index % axis[0] * axis[1];
    return offset + index * axis[1];
}

#endif
