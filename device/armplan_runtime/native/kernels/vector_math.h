/* Exponentials and related functions in vectors, good to a few units in the last place. NaN gives NaN.
 *
 * Each is one long chain of dependent instructions. So a function replaces `count` vectors in place, and takes them
 * through each step together. The count must be a constant, of at most CHAINS. */
#ifndef ARMPLAN_VECTOR_MATH_H
#define ARMPLAN_VECTOR_MATH_H

#include "vector.h"

#ifdef __aarch64__
enum { CHAINS = 6, TAIL_CHAINS = 3 };
#else
enum { CHAINS = 3, TAIL_CHAINS = 2 };
#endif

#define LANES(value) {value, value, value, value}

/* Clang would finish one vector before it starts the next on ARMv7, and each instruction would wait for the last. */
AP_TEMPLATE void keep_in_step(f32x4 *x, int count) {
#if defined(__ARM_NEON) && !defined(__aarch64__)
    if (count == 2) __asm__("" : "+w"(x[0]), "+w"(x[1]));
    if (count == 3) __asm__("" : "+w"(x[0]), "+w"(x[1]), "+w"(x[2]));
#endif
    (void)x, (void)count;
}

/* Sets each x[i] to an expression of i. */
#define STEP(x, count, expression)          \
    do {                                    \
        EACH(i, count) x[i] = (expression); \
        keep_in_step(x, count);             \
    } while (0)

/* x = x * y + constant. A multiply-add overwrites its addend, so the constant must be copied first.
 * An out-of-order core can load it instead, which leaves its vector units to the arithmetic. */
AP_TEMPLATE void multiply_add(f32x4 *x, const f32x4 *y, const f32x4 *constant, int count) {
#if defined(AP_OUT_OF_ORDER)
    STEP(x, count, x[i] * y[i] + *(const volatile f32x4 *)constant);
#elif defined(__aarch64__)
    STEP(x, count, x[i] * y[i] + *constant);
#else
    STEP(x, count, x[i] * y[i]);
    STEP(x, count, x[i] + *constant);
#endif
}

/* The coefficients are minimax fits, highest power first. */
#define POLYNOMIAL(sums, x, count, coefficients) \
    horner(sums, x, count, coefficients, sizeof coefficients / sizeof *coefficients)

AP_TEMPLATE void horner(f32x4 *sums, const f32x4 *x, int count, const f32x4 *coefficients, int terms) {
    EACH(i, count) sums[i] = coefficients[0];
    EACH(term, terms - 1) multiply_add(sums, x, &coefficients[term + 1], count);
}

/* For divisors of at least 1. One above 2^126 may count as infinite.
 * ARMv7 cannot divide vectors, and of the 64-bit cores only those from the Cortex-A76 on are quick to. */
AP_TEMPLATE void divide(f32x4 *x, const f32x4 *divisors, int count) {
#if defined(__ARM_NEON) && !(defined(AP_OUT_OF_ORDER) && defined(__ARM_FEATURE_DOTPROD))
    f32x4 reciprocals[CHAINS], steps[CHAINS];
    STEP(reciprocals, count, vrecpeq_f32(divisors[i]));
    STEP(steps, count, vrecpsq_f32(divisors[i], reciprocals[i]));
    STEP(reciprocals, count, reciprocals[i] * steps[i]);
    STEP(steps, count, vrecpsq_f32(divisors[i], reciprocals[i]));
    STEP(x, count, x[i] * reciprocals[i]);
    STEP(x, count, x[i] * steps[i]);
#else
    EACH(i, count) x[i] /= divisors[i];
#endif
}

AP_TEMPLATE f32x4 quotient(f32x4 dividend, f32x4 divisor) {
    divide(&dividend, &divisor, 1);
    return dividend;
}

AP_TEMPLATE f32x4 with_sign_of(f32x4 magnitude, f32x4 x) { return SELECT(splat_int(INT32_MIN), x, magnitude); }

/* 2^n, from n + 127 in the low bits of each lane. */
AP_TEMPLATE f32x4 power_of_two(i32x4 biased) { return (f32x4)((u32x4)biased << 23); }

/* Splits exp(-x) into 2^n times a factor near 1, which replaces x. n + 127 is left in the low bits of `biased`. */
AP_TEMPLATE void split_decay(f32x4 *x, f32x4 *biased, int count) {
    static const f32x4 bias = LANES(ROUNDING_BIAS + 127);
    static const f32x4 series[] = {LANES(-0.00829030573f), LANES(0.0418979637f), LANES(-0.166676372f),
                                   LANES(0.499991506f),    LANES(-0.999999702f), LANES(1)};
    f32x4 n[CHAINS], rest[CHAINS];
    EACH(i, count) biased[i] = splat(-1.44269504f);
    multiply_add(biased, x, &bias, count);
    STEP(n, count, biased[i] - bias);
#ifdef __aarch64__
    STEP(rest, count, vfmaq_f32(x[i], n[i], splat(0.693147181f)));
#else
    /* Without a fused multiply-add, ln 2 comes in two parts, so that the first product is exact. */
    STEP(rest, count, x[i] + n[i] * 0x1.62e4p-1f);
    STEP(rest, count, rest[i] + n[i] * 0x1.7f7d1cp-20f);
#endif
    POLYNOMIAL(x, rest, count, series);
}

/* exp(-x), for x >= 0. What would be subnormal may be 0. */
AP_TEMPLATE void decay(f32x4 *x, int count) {
    f32x4 biased[CHAINS];
    STEP(x, count, min_f32(x[i], splat(88)));
    split_decay(x, biased, count);
    STEP(x, count, x[i] * power_of_two((i32x4)biased[i]));
}

/* For x <= 0. */
AP_TEMPLATE f32x4 exp_of_negative(f32x4 x) {
    x = -x;
    decay(&x, 1);
    return x;
}

/* Scales in two steps, so that overflow and underflow happen where they should. */
AP_TEMPLATE void exp_f32(f32x4 *x, int count) {
    f32x4 biased[CHAINS];
    STEP(x, count, clamp_f32(-x[i], splat(-89), splat(104)));
    split_decay(x, biased, count);
    EACH(i, count) {
        const i32x4 twice_biased = ((i32x4)biased[i] + 127) & 511, half = twice_biased >> 1;
        x[i] = x[i] * power_of_two(half) * power_of_two(twice_biased - half);
    }
}

/* Multiplies x by the sigmoid of `logits`, which it overwrites. */
AP_TEMPLATE void times_sigmoid(f32x4 *x, f32x4 *logits, int count) {
    static const f32x4 one = LANES(1);
    f32x4 scales[CHAINS];
    STEP(logits, count, max_f32(logits[i], splat(-89)));
    STEP(logits, count, min_f32(logits[i], splat(88)));
    split_decay(logits, scales, count);
    STEP(scales, count, power_of_two((i32x4)scales[i]));
    multiply_add(logits, scales, &one, count);
    divide(x, logits, count);
}

AP_TEMPLATE void tanh_f32(f32x4 *x, int count) {
    static const f32x4 series[] = {LANES(-0.00571703678f), LANES(0.0206505787f), LANES(-0.0537434965f),
                                   LANES(0.133314908f), LANES(-0.333332837f)};
    f32x4 far[CHAINS], logits[CHAINS], squares[CHAINS], near[CHAINS];
    EACH(i, count) far[i] = splat(2), logits[i] = abs_f32(x[i]) * -2;
    times_sigmoid(far, logits, count);
    EACH(i, count) squares[i] = x[i] * x[i];
    POLYNOMIAL(near, squares, count, series);
    EACH(i, count) {
        const f32x4 size = abs_f32(x[i]);
        x[i] = with_sign_of(SELECT(size < splat(0.625f), size * squares[i] * near[i] + size, 1 - far[i]), x[i]);
    }
}

/* The chance that a standard normal variable exceeds x >= 0, to an absolute error of 2.2e-7.
 * Its eighth root is nearly a polynomial, so no exponential is needed. That polynomial is negative from 8.6 on. */
AP_TEMPLATE void normal_tail(f32x4 *tails, const f32x4 *x, int count) {
    static const f32x4 root[] = {LANES(-2.88881694e-07f), LANES(7.37533537e-06f), LANES(-5.96296559e-05f),
                                 LANES(3.23192144e-05f),  LANES(0.00150785386f),  LANES(-0.000675421383f),
                                 LANES(-0.0319262557f),   LANES(-0.0914578512f),  LANES(0.917004049f)};
    POLYNOMIAL(tails, x, count, root);
    STEP(tails, count, max_f32(tails[i], splat(0)));
    EACH(step, 3) STEP(tails, count, tails[i] * tails[i]);
}

AP_TEMPLATE void erf_f32(f32x4 *x, int count) {
    static const f32x4 series[] = {LANES(7.8891193e-05f), LANES(-0.000802084105f), LANES(0.00518953521f),
                                   LANES(-0.0268544443f), LANES(0.112836003f),     LANES(-0.37612626f),
                                   LANES(1.12837917f)};
    f32x4 arguments[CHAINS], tails[CHAINS], near[CHAINS];
    EACH(i, count) arguments[i] = abs_f32(x[i]) * 1.41421356f;
    normal_tail(tails, arguments, count);
    EACH(i, count) arguments[i] = x[i] * x[i];
    POLYNOMIAL(near, arguments, count, series);
    EACH(i, count) {
        const f32x4 size = abs_f32(x[i]);
        x[i] = with_sign_of(SELECT(size < splat(1), size * near[i], 1 - 2 * tails[i]), x[i]);
    }
}

#endif
