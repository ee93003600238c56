/* Gathers rows of an embedding table from the packed weights of the dense layer that shares it. */
#ifndef ARMPLAN_GATHER_WEIGHTS_H
#define ARMPLAN_GATHER_WEIGHTS_H

#include "kernel.h"

typedef struct {
    int32_t channels;           /* with their padding */
    int32_t start, block_bytes; /* where the first block's weights are in a panel, and how far apart blocks are */
} ap_panel_layout;

/* Within a block, the weights are [k / k_group][channel][k_group]. */
typedef struct {
    ap_constant weights;
    int32_t rows, depth, block, k_group, bits;
    int32_t load_bytes; /* of 4-bit weights: the low halves of this many bytes come before their high halves */
    int32_t offset;     /* added to an integer weight, to give the table's byte */
    int32_t wide_indices;
    int32_t panel_rows, panel_bytes, full_panels;
    ap_panel_layout full, narrow;
} ap_gather_weights_layer;

/* A unit of work is one index. */
ap_kernel ap_gather_weights;

#endif
