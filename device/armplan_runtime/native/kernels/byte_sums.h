/* The sum of a run of int8 values, which undoes a zero point of the weights that multiply them. */
#ifndef ARMPLAN_BYTE_SUMS_H
#define ARMPLAN_BYTE_SUMS_H

#include "vector.h"

static inline int32_t sum_bytes(const int8_t *bytes, int32_t count) {
#ifdef __ARM_NEON
    int32x4_t sums = vdupq_n_s32(0);
    AP_ROLLED for (; count >= 16; count -= 16, bytes += 16) sums = vpadalq_s16(sums, vpaddlq_s8(vld1q_s8(bytes)));
    static const int8_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    int8x16_t wanted = vreinterpretq_s8_u8(vcltq_s8(vld1q_s8(lanes), vdupq_n_s8((int8_t)count)));
    sums = vpadalq_s16(sums, vpaddlq_s8(vandq_s8(vld1q_s8(bytes), wanted)));
#ifdef __aarch64__
    return vaddvq_s32(sums);
#else
    const int32x2_t half = vadd_s32(vget_low_s32(sums), vget_high_s32(sums));
    return vget_lane_s32(vpadd_s32(half, half), 0);
#endif
#else
    int32_t total = 0;
    while (count--) total += *bytes++;
    return total;
#endif
}

#endif
