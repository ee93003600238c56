/* Sums and products of quantized tensors. */
#ifndef ARMPLAN_INT_ARITHMETIC_H
#define ARMPLAN_INT_ARITHMETIC_H

#include "int_output.h"
#include "walk.h"

typedef struct {
    ap_walk walk;
    int16_t factors[2];
    int32_t bias; /* what the inputs' zero points add, and the half that rounds */
    int32_t shift;
    ap_int_output output;
} ap_int_add_layer;

ap_kernel ap_int_add;

typedef struct {
    ap_walk walk;
    int8_t zeros[2];
    int32_t multiplier;
    ap_int_output output;
} ap_int_mul_layer;

ap_kernel ap_int_mul;

#endif
