/* Convolution that leaves out the taps which fall on padding.
 *
 * The pixels of a region have the same taps inside the image, and its tiles multiply only those. */
#ifndef ARMPLAN_CONV_REGIONS_H
#define ARMPLAN_CONV_REGIONS_H

#include "conv.h"

enum { AP_MOST_REGIONS = 9 };

typedef struct {
    int32_t first_row, end_row, width, tile_pixels;
    ap_constant offsets;            /* for as many of its rows as a block has */
    ap_routine *tile[2], *pixel[2]; /* as in ap_panel_kind: for the full panels, and for a narrow last one */
} ap_conv_region;

typedef struct {
    ap_constant weights;
    int32_t height, block_rows, row_step, pad_top, pad_left;
    int32_t panels, full_panels, panel_bytes;
    int32_t output_step;  /* bytes from one panel's channels to the next's */
    int32_t split_panels; /* units of work are panels rather than rows */
    int32_t region_count;
    ap_conv_region regions[AP_MOST_REGIONS];
} ap_conv_regions_layer;

ap_kernel ap_conv_regions;

#endif
