/* The product of two float matrices that are both computed at run time, for MatMul and attention. */
#ifndef ARMPLAN_PRODUCT_H
#define ARMPLAN_PRODUCT_H

#include "places.h"

/* Where a stack of matrices lies in a tensor, in elements. */
typedef struct {
    int32_t start, row_stride, column_stride;
    ap_places matrices;
} ap_matrix_stack;

static inline ptrdiff_t ap_row_start(const ap_matrix_stack *stack, int32_t matrix, int32_t row) {
    return stack->start + place_at(&stack->matrices, matrix) + (ptrdiff_t)row * stack->row_stride;
}

/* Strides are in elements, and one of them is 1. */
typedef struct {
    const float *data;
    ptrdiff_t row_stride, column_stride;
    int32_t rows, columns;
} ap_matrix;

/* Rows of the first operand, and those of the result. Each row is contiguous. */
typedef struct {
    const float *in;
    float *out;
    ptrdiff_t in_stride, out_stride;
    int32_t count;
} ap_product_rows;

/* Reads the second operand where it lies, which is fastest for a few rows. */
void ap_multiply_in_place(const ap_product_rows *rows, const ap_matrix *b);

/* A generated `ap_tile` whose panels have no bias. */
typedef struct {
    ap_routine *routine;
    int32_t rows, columns;
} ap_product_tile;

/* A matrix in panels as wide as the tile, with zeros after its rows up to a whole step. */
typedef struct {
    const float *data;
    ptrdiff_t panel_stride;
    int32_t rows, columns;
} ap_panels;

enum { AP_DEPTH_STEP = 8, AP_MOST_PRODUCT_ROWS = 64 };

ap_panels ap_pack_panels(float *memory, const ap_matrix *b, const ap_product_tile *tile);

/* Writes whole panels, so the result needs room for that many columns. Neither stride may be negative.
 * A tile whose depth varies reads the first operand's rows up to a whole step too, and needs zeros there. */
void ap_multiply_packed(const ap_product_rows *rows, const ap_panels *b, const ap_product_tile *tile);

static inline int32_t ap_round_up(int32_t count, int32_t multiple) {
    return (count + multiple - 1) / multiple * multiple;
}

#endif
