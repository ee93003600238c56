/* Products of two stacks of matrices, neither of them constant. */
#ifndef ARMPLAN_MATMUL_H
#define ARMPLAN_MATMUL_H

#include "kernel.h"

/* A unit of work is one tile of four rows, or fewer at the end, of one product. */
typedef struct {
    int32_t rows, columns, depth;
    int32_t tiles; /* in each product */
} ap_matmul_layer;

ap_kernel ap_matmul_f32, ap_matmul_i32, ap_matmul_i64;

#endif
