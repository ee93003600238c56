/* Products of two stacks of matrices, neither of them constant. */
#ifndef ARMPLAN_MATMUL_H
#define ARMPLAN_MATMUL_H

#include "places.h"

/* Where an operand's matrices lie, in elements. Within one, only `stride` is not 1. */
typedef struct {
    int32_t start;
    int32_t stride; /* between rows, or between the columns of a transposed operand */
    ap_places matrices;
} ap_matmul_operand;

/* A unit of work is one tile of four rows, or fewer at the end, of one product. */
typedef struct {
    int32_t rows, columns, depth;
    int32_t tiles; /* in each product */
    ap_matmul_operand a, b;
} ap_matmul_layer;

ap_kernel ap_matmul_f32, ap_matmul_i32, ap_matmul_i64;

/* For a second operand whose columns are contiguous. */
ap_kernel ap_matmul_transposed_f32;

#endif
