/* Operators that give the indices of the best elements. */
#ifndef ARMPLAN_RANKING_H
#define ARMPLAN_RANKING_H

#include <stdbool.h>

#include "kernel.h"

typedef struct {
    int32_t length, inner; /* of the axis, and of all after it */
    bool smallest;
} ap_arg_max_layer;

ap_kernel ap_arg_max_f32, ap_arg_max_i32, ap_arg_max_i64, ap_arg_max_i8, ap_arg_max_u8;

/* Scratch holds 16 bytes for each of `count`. */
typedef struct {
    int32_t length, count;
    bool smallest;
} ap_top_k_layer;

ap_kernel ap_top_k_f32, ap_top_k_i32, ap_top_k_i64, ap_top_k_i8, ap_top_k_u8;

#endif
