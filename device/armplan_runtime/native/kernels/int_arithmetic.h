/* Sums, products and PReLUs of quantized tensors. */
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

/* The second input holds the slopes. */
typedef struct {
    ap_walk walk;
    int8_t zeros[2];
    int16_t slope_step, one; /* one step of the slopes, and a slope of 1, in the same unit */
    int32_t multiplier;
    ap_int_output output;
} ap_int_prelu_layer;

ap_kernel ap_int_prelu;

#endif
