/* Rotary positions: x cos + x' sin, where x' has each pair of x's channels turned by a quarter. */
#ifndef ARMPLAN_ROTARY_H
#define ARMPLAN_ROTARY_H

#include "product.h"

/* The inputs are x, cos and sin, with contiguous rows. A unit of work is one matrix. */
typedef struct {
    int32_t rows, pairs;
    ap_matrix_stack operands[3];
} ap_rotary_layer;

/* A pair is one channel from each half of the row, or two neighbours. */
ap_kernel ap_rotary_halves, ap_rotary_interleaved;

#endif
