/* Between sixteen 8-bit integers and four vectors of floats. */
#ifndef ARMPLAN_QUANTIZE_VECTORS_H
#define ARMPLAN_QUANTIZE_VECTORS_H

#include "vector.h"

/* The limits are the output type's, less the zero point. */
typedef struct {
    float low, high;
    int32_t zero_point;
} ap_levels;

/* NaN gives `low`. */
AP_TEMPLATE f32x4 at_least(f32x4 x, f32x4 low) {
#ifdef __aarch64__
    return vmaxnmq_f32(x, low);
#else
    return SELECT(x > low, x, low);
#endif
}

/* Rounds values that are in units of the output's scale. */
AP_TEMPLATE u8x16 round_to_bytes(const f32x4 steps[4], ap_levels levels) {
    i32x4 rounded[4];
    EACH(i, 4) rounded[i] = (i32x4)(min_f32(at_least(steps[i], splat(levels.low)), splat(levels.high)) + ROUNDING_BIAS);
    return low_bytes(rounded) + splat_byte((uint8_t)levels.zero_point);
}

AP_TEMPLATE void steps_from_zero(f32x4 steps[4], i8x16 x, int8_t zero_point) {
    EACH(i, 4) {
#ifdef __ARM_NEON
        const int16x8_t half = vsubl_s8(i / 2 ? vget_high_s8(x) : vget_low_s8(x), vdup_n_s8(zero_point));
        steps[i] = to_floats(vmovl_s16(i % 2 ? vget_high_s16(half) : vget_low_s16(half)));
#else
        steps[i] = to_floats((i32x4){x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]} - zero_point);
#endif
    }
}

#endif
