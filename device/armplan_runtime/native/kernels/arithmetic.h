/* The common float operators, in vectors. All but clip take an ap_walk. */
#ifndef ARMPLAN_ARITHMETIC_H
#define ARMPLAN_ARITHMETIC_H

#include "walk.h"

ap_kernel ap_add_f32, ap_sub_f32, ap_mul_f32, ap_div_f32, ap_max_f32, ap_min_f32, ap_prelu_f32;
ap_kernel ap_abs_f32, ap_neg_f32;

typedef struct {
    ap_walk walk;
    float low, high;
} ap_clip_layer;

ap_kernel ap_clip;

#endif
