/* Between float32 and 8-bit integers. */
#ifndef ARMPLAN_QUANTIZE_H
#define ARMPLAN_QUANTIZE_H

#include "quantize_vectors.h"
#include "walk.h"

typedef struct {
    ap_walk walk;
    float reciprocal;
    ap_levels levels;
} ap_quantize_layer;

ap_kernel ap_quantize;

typedef struct {
    ap_walk walk;
    float scale;
    uint8_t flip; /* 0x80 makes int8 of uint8 */
    int8_t zero_point;
} ap_dequantize_layer;

ap_kernel ap_dequantize;

/* Bytes times a scale plus a shift, as floats or rounded to bytes again. The scales and shifts are inputs 1 and 2. */
typedef struct {
    ap_walk walk;
    uint8_t flip;
    ap_levels levels;
} ap_scale_bytes_layer;

typedef ap_scale_bytes_layer ap_rescale_bytes_layer;

ap_kernel ap_scale_bytes, ap_rescale_bytes;

#endif
