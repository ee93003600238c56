/* The rarer float operators, an element at a time. Each takes an ap_walk. */
#ifndef ARMPLAN_FLOAT_MATH_H
#define ARMPLAN_FLOAT_MATH_H

#include "walk.h"

ap_kernel ap_sign_f32, ap_floor_f32, ap_ceil_f32, ap_round_f32, ap_log_f32, ap_sqrt_f32, ap_rsqrt_f32, ap_softplus_f32;
ap_kernel ap_sin_f32, ap_cos_f32, ap_tan_f32, ap_asin_f32, ap_acos_f32, ap_atan_f32;
ap_kernel ap_sinh_f32, ap_cosh_f32, ap_asinh_f32, ap_acosh_f32, ap_atanh_f32;
ap_kernel ap_pow_f32, ap_atan2_f32, ap_floor_div_f32, ap_mod_f32, ap_fmod_f32;

#endif
