/* Functions from one byte to another. */
#ifndef ARMPLAN_LOOKUP_H
#define ARMPLAN_LOOKUP_H

#include "walk.h"

typedef struct {
    ap_walk walk;
    ap_constant table;
} ap_lookup_layer;

ap_kernel ap_lookup;

/* For other kernels. `count` is a multiple of 32, and `out` may be `in`. */
void ap_look_up(uint8_t *out, const uint8_t *in, int32_t count, const uint8_t *table);

/* clamp(x ^ flip_input, low, high) ^ flip_output: ReLU, and the change between int8 and uint8. */
typedef struct {
    ap_walk walk;
    uint8_t flip_input, flip_output;
    int8_t low, high;
} ap_clamp_bytes_layer;

ap_kernel ap_clamp_bytes;

/* Flips each top bit. Takes an ap_walk. */
ap_kernel ap_flip_sign;

#endif
