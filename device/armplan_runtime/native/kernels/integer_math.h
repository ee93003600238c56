/* Operators on int32, int64 and bool. Each takes an ap_walk. */
#ifndef ARMPLAN_INTEGER_MATH_H
#define ARMPLAN_INTEGER_MATH_H

#include "walk.h"

#define AP_INTEGER_KERNELS(type)                                                                       \
    ap_abs_##type, ap_neg_##type, ap_sign_##type, ap_add_##type, ap_sub_##type, ap_mul_##type,         \
    ap_div_##type, ap_floor_div_##type, ap_mod_##type, ap_fmod_##type, ap_max_##type, ap_min_##type
#define AP_BITWISE_KERNELS(type) ap_not_##type, ap_and_##type, ap_or_##type, ap_xor_##type

ap_kernel AP_INTEGER_KERNELS(i32), AP_INTEGER_KERNELS(i64);
ap_kernel AP_BITWISE_KERNELS(i32), AP_BITWISE_KERNELS(i64), AP_BITWISE_KERNELS(bool);
ap_kernel ap_equal_i64, ap_less_i64, ap_less_equal_i64;

#endif
