/* Products of two stacks of matrices, neither of them constant. */
#ifndef ARMPLAN_MATMUL_H
#define ARMPLAN_MATMUL_H

#include "product.h"

/* A unit of work is one strip of rows of one product. The rows of `a` are contiguous. */
typedef struct {
    int32_t rows, columns, depth;
    int32_t strip_rows, strips;
    ap_matrix_stack a, b;
    ap_product_tile tile;
    int32_t block_columns; /* how many are packed at a time; 0 if none are */
} ap_matmul_layer;

ap_kernel ap_matmul_f32, ap_matmul_i32, ap_matmul_i64;

#endif
