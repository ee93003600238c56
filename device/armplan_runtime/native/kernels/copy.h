/* Kernels that move bytes. */
#ifndef ARMPLAN_COPY_H
#define ARMPLAN_COPY_H

#include "walk.h"

/* Copies, slices, broadcasts and any transposition. Takes an ap_walk whose elements are bytes. */
ap_kernel ap_copy;

typedef struct {
    int32_t input_count;
    const int32_t *widths; /* the bytes that each input adds to a unit of the output */
    int32_t output_width;
} ap_concat_layer;

ap_kernel ap_concat;

typedef struct {
    int32_t top, left, input_height, input_width, width;
    int32_t before, input_pixel_bytes, pixel_bytes; /* within a pixel, in bytes */
    uint8_t pattern[16];
} ap_pad_image_layer;

ap_kernel ap_pad_image;

/* One unit of work. */
typedef struct {
    ap_walk interior;
    int32_t interior_units, bytes;
    uint8_t pattern[16];
} ap_pad_layer;

ap_kernel ap_pad;

/* Writes values that the plan has computed from the run's lengths. */
typedef struct {
    const void *values;
    int32_t bytes;
} ap_store_layer;

ap_kernel ap_store;

#endif
