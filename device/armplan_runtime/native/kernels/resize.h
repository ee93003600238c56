/* Resizing images. The host lists where each output row and column comes from. */
#ifndef ARMPLAN_RESIZE_H
#define ARMPLAN_RESIZE_H

#include "kernel.h"

typedef struct {
    int32_t width, pixel_bytes;
    ap_constant rows;    /* int32 */
    ap_constant columns; /* int32, in bytes */
} ap_resize_nearest_layer;

ap_kernel ap_resize_nearest;

/* The two neighbours of a place, and the share of the latter. Columns count elements of the blended row. */
typedef struct {
    int32_t before, after;
    union {
        float real;
        int32_t fixed;
    } share;
} ap_neighbours;

/* Scratch holds one input row, blended from two, in 32-bit elements. */
typedef struct {
    int32_t width, input_width, channels;
    ap_constant rows, columns; /* ap_neighbours */
} ap_resize_linear_layer;

ap_kernel ap_resize_linear, ap_int_resize;

#endif
