/* Transposing a stack of matrices, which also converts between NCHW and NHWC. */
#ifndef ARMPLAN_TRANSPOSE_H
#define ARMPLAN_TRANSPOSE_H

#include "kernel.h"

/* A unit of work is one strip of one matrix's longer side. */
typedef struct {
    int32_t rows, columns; /* of the input */
    int32_t strip, strips;
} ap_transpose_layer;

/* There is one kernel for each size of element. */
ap_kernel ap_transpose_8, ap_transpose_32;

/* An image kernel from NCHW to NHWC, with which a chain can start. */
typedef struct {
    int32_t width, channels;
} ap_interleave_layer;

ap_kernel ap_interleave_8, ap_interleave_32;

#endif
