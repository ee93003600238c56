/* From sixteen 32-bit sums to int8, by the rule of ops/rounding.py. */
#ifndef ARMPLAN_INT_OUTPUT_H
#define ARMPLAN_INT_OUTPUT_H

#include "vector.h"

typedef struct {
    int32_t shift, zero_point, low, high;
} ap_int_output;

#ifdef __ARM_NEON

typedef struct {
    int32x4_t shift;
    int16x8_t zero_point;
    int8x16_t low, high;
} output_constants;

AP_TEMPLATE output_constants prepare_output(const ap_int_output *output) {
    return (output_constants){vdupq_n_s32(output->shift), vdupq_n_s16((int16_t)output->zero_point),
                              vdupq_n_s8((int8_t)output->low), vdupq_n_s8((int8_t)output->high)};
}

AP_TEMPLATE u8x16 clamp_output(int8x8_t first, int8x8_t second, const output_constants *output) {
    return (u8x16)vminq_s8(vmaxq_s8(vcombine_s8(first, second), output->low), output->high);
}

/* Adds the zero point, and clamps. */
AP_TEMPLATE u8x16 narrow_output(const i32x4 values[4], const output_constants *output) {
    int8x8_t halves[2];
    AP_UNROLL for (int i = 0; i < 2; i++) {
        int16x8_t half = vcombine_s16(vqmovn_s32(values[2 * i]), vqmovn_s32(values[2 * i + 1]));
        halves[i] = vqmovn_s16(vqaddq_s16(half, output->zero_point));
    }
    return clamp_output(halves[0], halves[1], output);
}

AP_TEMPLATE u8x16 rescale_output(const i32x4 sums[4], int32_t multiplier, bool shifts, const output_constants *output) {
    i32x4 values[4];
    AP_UNROLL for (int i = 0; i < 4; i++)
        values[i] = vqrdmulhq_n_s32(shifts ? vqshlq_s32(sums[i], output->shift) : sums[i], multiplier);
    return narrow_output(values, output);
}

#else

typedef ap_int_output output_constants;

AP_TEMPLATE output_constants prepare_output(const ap_int_output *output) { return *output; }

AP_TEMPLATE int8_t narrow_one(int32_t value, const output_constants *output) {
    return (int8_t)(ap_min(ap_max(value, output->low - output->zero_point), output->high - output->zero_point) +
                    output->zero_point);
}

AP_TEMPLATE int8_t rescale_one(int32_t sum, int32_t multiplier, const output_constants *output) {
    int64_t shifted = sum * ((int64_t)1 << output->shift);
    shifted = shifted < INT32_MIN ? INT32_MIN : shifted > INT32_MAX ? INT32_MAX : shifted;
    return narrow_one((int32_t)((shifted * multiplier + (1 << 30)) >> 31), output);
}

AP_TEMPLATE u8x16 rescale_output(const i32x4 sums[4], int32_t multiplier, bool shifts, const output_constants *output) {
    (void)shifts;
    int8_t results[16];
    for (int i = 0; i < 16; i++) results[i] = rescale_one(sums[i / 4][i % 4], multiplier, output);
    return load_bytes(results);
}

#endif

#endif
