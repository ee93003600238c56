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

#endif
