/* Exponentials and related functions in vectors, good to a few units in the last place. NaN gives NaN.
 * The polynomials are minimax fits, highest power first. */
#ifndef ARMPLAN_VECTOR_MATH_H
#define ARMPLAN_VECTOR_MATH_H

#include "vector.h"

#define POLYNOMIAL(x, ...) horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

AP_TEMPLATE f32x4 horner(f32x4 x, const float *coefficients, int count) {
    f32x4 sum = splat(coefficients[0]);
    AP_UNROLL for (int i = 1; i < count; i++) sum = sum * x + coefficients[i];
    return sum;
}

/* For a divisor from 1 to 2^126. ARMv7 cannot divide vectors, and the Cortex-A53 is slow to. */
AP_TEMPLATE f32x4 quotient(f32x4 dividend, f32x4 divisor) {
#ifdef __ARM_NEON
    f32x4 reciprocal = vrecpeq_f32(divisor);
    AP_UNROLL for (int i = 0; i < 2; i++) reciprocal *= vrecpsq_f32(divisor, reciprocal);
    return dividend * reciprocal;
#else
    return dividend / divisor;
#endif
}

AP_TEMPLATE f32x4 with_sign_of(f32x4 magnitude, f32x4 x) { return SELECT(splat_int(INT32_MIN), x, magnitude); }

/* 2^n, from n + 127 in the low bits of each lane. */
AP_TEMPLATE f32x4 power_of_two(i32x4 biased) { return (f32x4)((u32x4)biased << 23); }

/* Splits exp(x) into 2^n * (1 + result), and leaves n + 127 in the low bits of `biased`. */
AP_TEMPLATE f32x4 split_exp(f32x4 x, i32x4 *biased) {
    const f32x4 sum = x * 1.44269504f + (ROUNDING_BIAS + 127), n = sum - (ROUNDING_BIAS + 127);
    const f32x4 rest = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f; /* ln 2 in two parts: the first product is exact */
    *biased = (i32x4)sum;
    return rest * POLYNOMIAL(rest, 0.00829030573f, 0.0418979637f, 0.166676372f, 0.499991506f, 0.999999702f);
}

/* For x <= 0. What would be subnormal may be 0. */
AP_TEMPLATE f32x4 exp_of_negative(f32x4 x) {
    i32x4 biased;
    const f32x4 fraction = split_exp(max_f32(x, splat(-88)), &biased), scale = power_of_two(biased);
    return scale * fraction + scale;
}

/* Scales in two steps, so that overflow and underflow happen where they should. */
AP_TEMPLATE f32x4 exp_f32(f32x4 x) {
    i32x4 biased;
    const f32x4 fraction = split_exp(clamp_f32(x, splat(-104), splat(89)), &biased);
    const i32x4 twice_biased = (biased + 127) & 511, half = twice_biased >> 1;
    return (fraction + 1) * power_of_two(half) * power_of_two(twice_biased - half);
}

AP_TEMPLATE f32x4 sigmoid_f32(f32x4 x) {
    const f32x4 small = exp_of_negative(-abs_f32(x));
    return quotient(SELECT(x < splat(0), small, splat(1)), small + 1);
}

AP_TEMPLATE f32x4 tanh_f32(f32x4 x) {
    const f32x4 size = abs_f32(x), square = x * x, small = exp_of_negative(size * -2);
    const f32x4 series =
        POLYNOMIAL(square, -0.00571703678f, 0.0206505787f, -0.0537434965f, 0.133314908f, -0.333332837f);
    const f32x4 near_zero = size * square * series + size;
    return with_sign_of(SELECT(size < splat(0.625f), near_zero, 1 - quotient(small + small, small + 1)), x);
}

/* For x >= 0, to an absolute error. */
AP_TEMPLATE f32x4 erfc_of_positive(f32x4 x) {
    const f32x4 slope = POLYNOMIAL(min_f32(x, splat(4)), -1.75372043e-05f, 0.000199692426f, -0.00070000015f,
                                   -0.00103942899f, 0.0199830234f, -0.103081279f, -0.636568189f, -1.12838197f);
    return exp_of_negative(x * slope);
}

AP_TEMPLATE f32x4 erf_f32(f32x4 x) {
    const f32x4 size = abs_f32(x);
    const f32x4 near_zero = size * POLYNOMIAL(x * x, 7.8891193e-05f, -0.000802084105f, 0.00518953521f, -0.0268544443f,
                                              0.112836003f, -0.37612626f, 1.12837917f);
    return with_sign_of(SELECT(size < splat(1), near_zero, 1 - erfc_of_positive(size)), x);
}

#endif
