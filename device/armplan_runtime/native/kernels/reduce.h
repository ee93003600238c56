/* Reductions and running sums. */
#ifndef ARMPLAN_REDUCE_H
#define ARMPLAN_REDUCE_H

#include "places.h"

/* A unit of work is one index of the kept axes.
 * For each reduced index, it combines `length` rows of `inner` elements. */
typedef struct {
    ap_places kept, reduced;
    int32_t length, inner;
} ap_reduce_layer;

ap_kernel ap_reduce_sum_f32, ap_reduce_prod_f32, ap_reduce_max_f32, ap_reduce_min_f32, ap_reduce_mean_f32;
ap_kernel ap_reduce_sum_i32, ap_reduce_prod_i32, ap_reduce_max_i32, ap_reduce_min_i32;
ap_kernel ap_reduce_sum_i64, ap_reduce_prod_i64, ap_reduce_max_i64, ap_reduce_min_i64;

typedef struct {
    int32_t length, inner; /* of the axis, and of all after it */
} ap_cumulative_sum_layer;

ap_kernel ap_cumulative_sum_f32, ap_cumulative_sum_i32, ap_cumulative_sum_i64;

#endif
