/* Convolution in portable C, for the machine that compiles. */
#ifndef ARMPLAN_CONV_PORTABLE_H
#define ARMPLAN_CONV_PORTABLE_H

#include "kernel.h"

#define AP_PORTABLE_LANES 16

typedef struct {
    /* [group][block of AP_PORTABLE_LANES outputs][tap][input channel][lane], where depthwise is one group of depth 1.
     * Weights are float or int16. Biases and multipliers are padded to whole blocks too. */
    ap_constant weights, bias, multipliers;
    ap_constant leaks; /* if not 0, the multipliers of negative sums */
    int32_t width, groups, depth, outputs; /* depth and outputs are per group */
    int32_t size[2], strides[2], dilations[2], pads[2];
    int32_t shift, zero_point;
    float low, high;
    /* If not 0, the weights are float16 or integers of this many bits, and each block of outputs is widened into the
     * scratch memory. The low halves of 16 bytes come before their high halves. */
    int32_t stored_bits;
    int32_t scale_depth;             /* how many of an output's weights share a scale */
    ap_constant scales, zero_points; /* floats, laid out as the weights are; the zero points may be 0 */
} ap_portable_conv_layer;

ap_kernel ap_portable_conv_f32, ap_portable_conv_int8, ap_portable_depthwise_f32, ap_portable_depthwise_int8;

#endif
