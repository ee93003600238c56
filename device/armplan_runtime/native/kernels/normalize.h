/* Layer and RMS normalization of each pixel's channels, with the operators before and after it. */
#ifndef ARMPLAN_NORMALIZE_H
#define ARMPLAN_NORMALIZE_H

#include "quantize_vectors.h"

typedef enum { AP_FROM_FLOATS, AP_FROM_SUM, AP_FROM_BYTES } ap_normalize_source;
typedef enum { AP_TO_FLOATS, AP_TO_SCALED_FLOATS, AP_TO_BYTES } ap_normalize_target;

typedef struct {
    int32_t length, width;
    int32_t unit_pixels; /* in a unit of work: a row's, or one */
    bool centred;
    float epsilon; /* for bytes, in units of their scale squared */
    ap_normalize_source source;
    int8_t input_zero;
    ap_normalize_target target;
    ap_constant scales, shifts; /* float [length]; for bytes, in units of their scale */
    ap_levels levels;
} ap_normalize_layer;

/* For a target of bytes, its scratch holds four pixels of floats, each rounded up to a multiple of 16. */
ap_kernel ap_normalize;

#endif
