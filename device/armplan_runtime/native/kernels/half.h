/* Elementwise operators in float16, for cores with its arithmetic. All but clip take an ap_walk. */
#ifndef ARMPLAN_HALF_H
#define ARMPLAN_HALF_H

#include "walk.h"

ap_kernel ap_add_f16, ap_mul_f16, ap_prelu_f16, ap_to_half, ap_from_half;

typedef struct {
    ap_walk walk;
    float low, high;
} ap_clip_f16_layer;

ap_kernel ap_clip_f16;

#endif
