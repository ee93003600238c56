/* Convolution as a matrix product that reads the image where it lies.
 *
 * The weights are cut into panels of a few output channels. A tile routine multiplies a few pixels by one panel in
 * registers. It finds each pixel through a table of offsets, so strides, halos and concatenations cost nothing. */
#ifndef ARMPLAN_CONV_H
#define ARMPLAN_CONV_H

#include "kernel.h"

typedef struct {
    int32_t input, output; /* bytes from the first pixel of a block of rows */
} ap_pixel_offsets;

/* What one output pixel reads: rows x columns runs of contiguous bytes. */
typedef struct {
    int32_t rows, row_stride;
    int32_t columns, column_stride;
    int32_t bytes;
} ap_runs;

/* Generated tiles read these members by position: keep them in order, and all the size of a pointer. */
typedef struct {
    const uint8_t *input;
    uint8_t *output;
    const uint8_t *panel;
    const ap_pixel_offsets *offsets;
    intptr_t tiles;
    const int32_t *corrections;
    intptr_t depth_steps; /* for a tile whose depth varies */
    const uint8_t *addends;
    uint8_t *wide_panel; /* room to widen a panel of narrow weights */
} ap_tile_job;

typedef void ap_tile(const ap_tile_job *job);

typedef struct {
    ap_routine *tile;  /* an ap_tile for `tile_pixels` pixels at a time */
    ap_routine *pixel; /* and one for the pixels left over */
    /* Narrow weights are widened from the job's panel to its output, for the two above to read. For a few pixels,
     * it is faster to widen them in registers. */
    ap_routine *widen, *narrow_pixel;
    int32_t channels, bytes;
} ap_panel_kind;

typedef struct {
    ap_constant weights;
    ap_constant offsets; /* for `block_rows` rows */
    int32_t height, width, block_rows, tile_pixels;
    int32_t row_step, pad_top, pad_left;
    int32_t groups, group_input_bytes, element_bytes;
    int32_t full_panels; /* in each group, before the narrow one, if any */
    ap_panel_kind full, narrow;
    int32_t widen_from;    /* if the weights are narrow, the fewest pixels that repay widening a panel */
    int32_t split_panels;  /* units of work are panels rather than rows */
    int32_t weight_offset; /* subtracted from the weights to fit them in int8; tiles add it back per pixel */
    int32_t addend_bytes;  /* if not 0, the size of a pixel of a second input: dense 32-bit sums that tiles add */
    ap_runs runs;
} ap_conv_layer;

ap_kernel ap_conv;

/* Panels [first, last), counted through all groups, for the first `pixels` entries of the job's offsets. */
void ap_multiply_panels(const ap_conv_layer *layer, const ap_tile_job *block, int32_t pixels, int32_t first,
                        int32_t last);

#endif
