/* 16-byte vectors: the compiler's own operators, and the few operations that need a NEON instruction by name. */
#ifndef ARMPLAN_VECTOR_H
#define ARMPLAN_VECTOR_H

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "kernel.h"

/* For templates: functions whose constant arguments, other functions among them, must fold away. */
#define AP_TEMPLATE static inline __attribute__((always_inline))
#define AP_UNROLL _Pragma("GCC unroll 16")
#define EACH(i, count) AP_UNROLL for (int i = 0; i < (count); i++)

/* For loops that are short, or unrolled already. Left alone, Clang unrolls them again for in-order cores. */
#ifdef __clang__
#define AP_ROLLED _Pragma("nounroll")
#else
#define AP_ROLLED
#endif

#ifdef __ARM_NEON
#include <arm_neon.h>
typedef uint8x16_t u8x16;
typedef int8x16_t i8x16;
typedef int32x4_t i32x4;
typedef uint32x4_t u32x4;
typedef float32x4_t f32x4;
#else
typedef uint8_t u8x16 __attribute__((vector_size(16)));
typedef int8_t i8x16 __attribute__((vector_size(16)));
typedef int32_t i32x4 __attribute__((vector_size(16)));
typedef uint32_t u32x4 __attribute__((vector_size(16)));
typedef float f32x4 __attribute__((vector_size(16)));
#endif

AP_TEMPLATE u8x16 load_bytes(const void *from) {
    u8x16 value;
    memcpy(&value, from, sizeof value);
    return value;
}

/* Only the first `room` bytes matter. NEON reads past them, but in C that would race with a writer there. */
AP_TEMPLATE u8x16 load_up_to(const void *from, int32_t room) {
#ifdef __ARM_NEON
    (void)room;
#else
    if (__builtin_expect(room < 16, 0)) {
        u8x16 value = {0};
        if (room > 0) memcpy(&value, from, (size_t)room);
        return value;
    }
#endif
    return load_bytes(from);
}

AP_TEMPLATE void store_bytes(void *to, u8x16 value) { memcpy(to, &value, sizeof value); }

/* Stores as much of the vector as fits in `room` bytes. */
AP_TEMPLATE void store_up_to(void *to, u8x16 value, int32_t room) {
    uint8_t *out = to;
    if (__builtin_expect(room >= 16, 1)) {
        store_bytes(out, value);
        return;
    }
#ifdef __ARM_NEON
    uint8x8_t rest = vget_low_u8(value);
    if (room & 8) {
        vst1_u8(out, rest);
        rest = vget_high_u8(value);
        out += 8;
    }
    if (room & 4) {
        uint32_t word = vget_lane_u32(vreinterpret_u32_u8(rest), 0);
        memcpy(out, &word, 4);
        rest = vext_u8(rest, rest, 4);
        out += 4;
    }
    if (room & 2) {
        uint16_t pair = vget_lane_u16(vreinterpret_u16_u8(rest), 0);
        memcpy(out, &pair, 2);
        rest = vext_u8(rest, rest, 2);
        out += 2;
    }
    if (room & 1) vst1_lane_u8(out, rest, 0);
#else
    memcpy(out, &value, (size_t)room);
#endif
}

AP_TEMPLATE u8x16 splat_byte(uint8_t value) { return (u8x16){0} + value; }
AP_TEMPLATE i32x4 splat_int(int32_t value) { return (i32x4){value, value, value, value}; }
AP_TEMPLATE f32x4 splat(float value) { return (f32x4){value, value, value, value}; }
AP_TEMPLATE f32x4 load_floats(const void *from, int32_t room) { return (f32x4)load_up_to(from, 4 * room); }
AP_TEMPLATE void store_floats(float *to, f32x4 value, int32_t room) { store_up_to(to, (u8x16)value, 4 * room); }

/* Stores the first `room` elements of `count` vectors. */
AP_TEMPLATE void store_vectors(float *to, const f32x4 *values, int count, int32_t room) {
    if (__builtin_expect(room >= 4 * count, 1)) {
        EACH(i, count) store_floats(to + 4 * i, values[i], 4);
    } else {
        EACH(i, count) if (room > 4 * i) store_floats(to + 4 * i, values[i], room - 4 * i);
    }
}

/* The mask is a comparison's result. */
#define SELECT(mask, chosen, otherwise) \
    ((__typeof__(chosen))(((u8x16)(mask) & (u8x16)(chosen)) | (~(u8x16)(mask) & (u8x16)(otherwise))))

/* Float minima and maxima give NaN where either operand is NaN, as NumPy's do. */
#ifdef __ARM_NEON
AP_TEMPLATE f32x4 max_f32(f32x4 a, f32x4 b) { return vmaxq_f32(a, b); }
AP_TEMPLATE f32x4 min_f32(f32x4 a, f32x4 b) { return vminq_f32(a, b); }
AP_TEMPLATE f32x4 abs_f32(f32x4 x) { return vabsq_f32(x); }
AP_TEMPLATE i8x16 max_i8(i8x16 a, i8x16 b) { return vmaxq_s8(a, b); }
AP_TEMPLATE i8x16 min_i8(i8x16 a, i8x16 b) { return vminq_s8(a, b); }
#else
AP_TEMPLATE f32x4 max_f32(f32x4 a, f32x4 b) { return SELECT((a > b) | (a != a), a, b); }
AP_TEMPLATE f32x4 min_f32(f32x4 a, f32x4 b) { return SELECT((a < b) | (a != a), a, b); }
AP_TEMPLATE f32x4 abs_f32(f32x4 x) { return (f32x4)((i32x4)x & INT32_MAX); }
AP_TEMPLATE i8x16 max_i8(i8x16 a, i8x16 b) { return SELECT(a > b, a, b); }
AP_TEMPLATE i8x16 min_i8(i8x16 a, i8x16 b) { return SELECT(a < b, a, b); }
#endif

AP_TEMPLATE f32x4 to_floats(i32x4 x) { return __builtin_convertvector(x, f32x4); }
AP_TEMPLATE f32x4 unsigned_to_floats(u32x4 x) { return __builtin_convertvector(x, f32x4); }
AP_TEMPLATE f32x4 add_f32(f32x4 a, f32x4 b) { return a + b; }
AP_TEMPLATE f32x4 clamp_f32(f32x4 x, f32x4 low, f32x4 high) { return min_f32(max_f32(x, low), high); }

/* The first `count` lanes of x, then those of `filler`. */
AP_TEMPLATE f32x4 first_lanes(f32x4 x, int32_t count, f32x4 filler) {
    return SELECT(((i32x4){0, 1, 2, 3}) < splat_int(count), x, filler);
}

/* Combines the four lanes, and leaves the result in each. */
AP_TEMPLATE f32x4 across_lanes(f32x4 x, f32x4 (*combine)(f32x4, f32x4)) {
    x = combine(x, (f32x4){x[2], x[3], x[0], x[1]});
    return combine(x, (f32x4){x[1], x[0], x[3], x[2]});
}

AP_TEMPLATE int8_t largest_lane(i8x16 x) {
#if defined(__aarch64__)
    return vmaxvq_s8(x);
#elif defined(__ARM_NEON)
    int8x8_t half = vmax_s8(vget_low_s8(x), vget_high_s8(x));
    AP_UNROLL for (int step = 0; step < 3; step++) half = vpmax_s8(half, half);
    return vget_lane_s8(half, 0);
#else
    int8_t largest = x[0];
    for (int lane = 1; lane < 16; lane++) largest = x[lane] > largest ? x[lane] : largest;
    return largest;
#endif
}

AP_TEMPLATE bool any_bit(u8x16 x) {
#if defined(__aarch64__)
    return vgetq_lane_u64((uint64x2_t)vpmaxq_u32((u32x4)x, (u32x4)x), 0);
#elif defined(__ARM_NEON)
    const uint32x2_t half = vorr_u32(vget_low_u32((u32x4)x), vget_high_u32((u32x4)x));
    return vget_lane_u32(vpmax_u32(half, half), 0);
#else
    uint64_t halves[2];
    memcpy(halves, &x, sizeof halves);
    return halves[0] | halves[1];
#endif
}

AP_TEMPLATE u8x16 low_bytes(const i32x4 values[4]) {
#ifdef __ARM_NEON
    int16x8_t first = vcombine_s16(vmovn_s32(values[0]), vmovn_s32(values[1]));
    int16x8_t second = vcombine_s16(vmovn_s32(values[2]), vmovn_s32(values[3]));
    return (u8x16)vcombine_s8(vmovn_s16(first), vmovn_s16(second));
#else
    u8x16 bytes = {0};
    AP_UNROLL for (int i = 0; i < 16; i++) bytes[i] = (uint8_t)values[i / 4][i % 4];
    return bytes;
#endif
}

/* Adding this to a float below 2^22 rounds it, half to even, and leaves the integer in the sum's low bits. */
#define ROUNDING_BIAS 0x1.8p23f

#endif
