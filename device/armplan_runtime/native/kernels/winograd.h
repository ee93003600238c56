/* 3x3 convolution by Winograd's F(2x2) or F(4x4): 16 or 36 multiplications for 4 or 16 outputs.
 *
 * For a block of patches: transform the inputs; then, panel by panel, multiply at each of a patch's positions
 * with conv.h's tiles, and transform the sums back. In integers every step is exact modulo 2^32, and the host has
 * proved that the result fits, so the bytes are those of direct convolution. */
#ifndef ARMPLAN_WINOGRAD_H
#define ARMPLAN_WINOGRAD_H

#include "conv.h"
#include "int_output.h"

typedef struct {
    ap_conv_layer products; /* a group for each panel and position */
    int32_t height, width, inputs, outputs, pad_top, pad_left, dilation;
    int32_t block;       /* patches at a time */
    int32_t patch_bytes; /* of one patch's transformed inputs at one position */
    int32_t sums_offset; /* in the scratch, which starts with the transformed inputs */
    int32_t split_panels;
    ap_constant bias, multipliers;
    ap_int_output output;
    float low, high;
} ap_winograd_layer;

ap_kernel ap_winograd2_int8, ap_winograd4_int8, ap_winograd2_float32, ap_winograd4_float32;

#endif
