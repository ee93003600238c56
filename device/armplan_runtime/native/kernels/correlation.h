/* Depthwise convolution in float32, with weights that are an operand and so cannot be packed when compiling. */
#ifndef ARMPLAN_CORRELATION_H
#define ARMPLAN_CORRELATION_H

#include "kernel.h"

/* The steps are in floats of the input. */
typedef struct {
    int32_t height, width, channels; /* of the output */
    int32_t rows, columns;           /* of the window */
    int32_t image_step, row_step, pixel_step;
    int32_t tap_row_step, tap_step;
} ap_correlation_layer;

/* A unit of work is one output row. */
ap_kernel ap_correlation;

#endif
