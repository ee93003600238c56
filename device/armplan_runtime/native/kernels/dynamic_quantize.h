/* Quantization with a scale that each run takes from the values themselves. */
#ifndef ARMPLAN_DYNAMIC_QUANTIZE_H
#define ARMPLAN_DYNAMIC_QUANTIZE_H

#include "kernel.h"

typedef struct {
    int32_t count, parts;
} ap_tensor_range_layer;

/* A unit of work is one part of a dense tensor. It writes that part's least and largest value, 0 included. */
ap_kernel ap_tensor_range;

/* Generated tiles read these as one vector, after a row's values. */
typedef struct {
    int32_t negated_zero_point, sum;
    float scale;
    int32_t unused;
} ap_row_parameters;

typedef struct {
    int32_t width; /* of the output */
    int32_t input_height, input_width, channels;
    int32_t size[2], strides[2], dilations[2], pads[2];
    int32_t depth;       /* of an output row, which ends in zeros where it is longer than the window's values */
    int32_t block;       /* if not 0, how many values share a scale */
    int32_t range_parts; /* if not 0, the second input is the whole tensor's range, from ap_tensor_range */
    int32_t symmetric, needs_sum;
    int32_t zero_point; /* with `scale`, of an input that is int8 already */
    float scale;
} ap_dynamic_quantize_layer;

/* These write, for each output pixel, the int8 values under its window and then an ap_row_parameters. */
ap_kernel ap_quantize_rows, ap_copy_rows;

/* This writes each block's int8 values, its scale, and 4 unused bytes. */
ap_kernel ap_quantize_blocks;

/* This writes the rounded values as floats, in the input's own shape. */
ap_kernel ap_fake_quantize;

#endif
