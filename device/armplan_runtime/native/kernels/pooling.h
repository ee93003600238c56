/* Pooling. Windows are cut to the image, so the input needs no halo. */
#ifndef ARMPLAN_POOLING_H
#define ARMPLAN_POOLING_H

#include "int_output.h"

/* The taps of one output row or column that are inside the image. */
typedef struct {
    int32_t first, count;
} ap_pool_taps;

typedef struct {
    int32_t width, pixel_bytes; /* of the output */
    int32_t dilations[2];
    ap_constant rows, columns; /* ap_pool_taps, for an input of the greatest height */
    int32_t input_height;
} ap_pool_layer;

ap_kernel ap_max_pool_f32, ap_max_pool_i32, ap_max_pool_i8, ap_max_pool_u8;

typedef struct {
    ap_pool_layer pool;
    int32_t divisor; /* or 0 to count the taps inside the image */
} ap_average_pool_layer;

ap_kernel ap_average_pool;

typedef struct {
    ap_pool_layer pool;
    int32_t input_zero;
    ap_constant multipliers; /* int32 */
    int32_t multiplier_step; /* 1 where each output pixel has its own, else 0 */
    ap_int_output output;
} ap_int_average_pool_layer;

ap_kernel ap_int_average_pool;

#endif
