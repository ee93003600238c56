/* The smooth activations, in vectors. Each takes an ap_walk. */
#ifndef ARMPLAN_ACTIVATION_H
#define ARMPLAN_ACTIVATION_H

#include "walk.h"

ap_kernel ap_exp_f32, ap_erf_f32, ap_tanh_f32, ap_sigmoid_f32;
ap_kernel ap_silu_f32, ap_hard_swish_f32, ap_gelu_f32, ap_gelu_tanh_f32;

/* The activation of the first input, times the second. Neither repeats one element along a run. */
ap_kernel ap_gated_sigmoid, ap_gated_silu, ap_gated_gelu, ap_gated_gelu_tanh;

#endif
