/* Softmax. A unit of work is one index of the axes before its own. */
#ifndef ARMPLAN_SOFTMAX_H
#define ARMPLAN_SOFTMAX_H

#include "kernel.h"

typedef struct {
    int32_t length, inner; /* of the axis, and of all after it */
} ap_softmax_layer;

ap_kernel ap_softmax, ap_softmax_pairs, ap_softmax_columns;

typedef struct {
    int32_t length, zero_point;
    float levels;
    ap_constant powers; /* uint32 [256], ending with that of the largest element */
} ap_int_softmax_layer;

ap_kernel ap_int_softmax;

#endif
