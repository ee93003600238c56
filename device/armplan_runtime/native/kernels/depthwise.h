/* Depthwise convolution: one generated routine makes a whole output row, all taps in one pass. */
#ifndef ARMPLAN_DEPTHWISE_H
#define ARMPLAN_DEPTHWISE_H

#include "kernel.h"

typedef void ap_depthwise_row(const uint8_t *input, uint8_t *output, const uint8_t *weights);

typedef struct {
    ap_routine *row; /* an ap_depthwise_row */
    ap_constant weights;
    int32_t row_step, pad_top, pad_left;
} ap_depthwise_layer;

ap_kernel ap_depthwise;

#endif
