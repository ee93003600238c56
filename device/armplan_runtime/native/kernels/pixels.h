/* Arithmetic on vectors of 16 pixel levels. */
#ifndef ARMPLAN_PIXELS_H
#define ARMPLAN_PIXELS_H

#include "frame.h"
#include "vector.h"

enum { GRAY_RED = 77, GRAY_GREEN = 150, GRAY_BLUE = 29 };

#ifdef __ARM_NEON

#define LOW(x) vget_low_u8(x)
#define HIGH(x) vget_high_u8(x)
#define HALF(x, upper) ((upper) ? HIGH(x) : LOW(x))

#ifdef __aarch64__
typedef uint8x16x2_t byte_window;

AP_TEMPLATE byte_window load_window(const uint8_t *from) { return vld1q_u8_x2(from); }
AP_TEMPLATE u8x16 pick(byte_window window, u8x16 indices) { return vqtbl2q_u8(window, indices); }
AP_TEMPLATE u8x16 pick_more(u8x16 x, byte_window window, u8x16 indices) { return vqtbx2q_u8(x, window, indices); }
#else
typedef uint8x8x4_t byte_window;

AP_TEMPLATE byte_window load_window(const uint8_t *from) {
    const u8x16 first = load_bytes(from), second = load_bytes(from + 16);
    return (byte_window){{LOW(first), HIGH(first), LOW(second), HIGH(second)}};
}

AP_TEMPLATE u8x16 pick(byte_window window, u8x16 indices) {
    return vcombine_u8(vtbl4_u8(window, LOW(indices)), vtbl4_u8(window, HIGH(indices)));
}

AP_TEMPLATE u8x16 pick_more(u8x16 x, byte_window window, u8x16 indices) {
    return vcombine_u8(vtbx4_u8(LOW(x), window, LOW(indices)), vtbx4_u8(HIGH(x), window, HIGH(indices)));
}
#endif

AP_TEMPLATE uint8x8_t weigh(uint8x8_t a, uint8x8_t a_weight, uint8x8_t b, uint8x8_t b_weight) {
    return vrshrn_n_u16(vmlal_u8(vmull_u8(a, a_weight), b, b_weight), 8);
}

AP_TEMPLATE void store_blended_halves(uint8_t *to, u8x16 x, u8x16 weights) {
    vst1_u8(to, weigh(LOW(x), LOW(weights), HIGH(x), HIGH(weights)));
}

AP_TEMPLATE u8x16 blend(u8x16 a, u8x16 b, uint8_t share) {
    const uint8x8_t of_a = vdup_n_u8((uint8_t)-share), of_b = vdup_n_u8(share);
    return vcombine_u8(weigh(LOW(a), of_a, LOW(b), of_b), weigh(HIGH(a), of_a, HIGH(b), of_b));
}

AP_TEMPLATE u8x16 to_gray(const u8x16 rgb[3]) {
    uint8x8_t halves[2];
    AP_UNROLL for (int i = 0; i < 2; i++) {
        const uint16x8_t sum = vmlal_u8(vmull_u8(HALF(rgb[0], i), vdup_n_u8(GRAY_RED)), HALF(rgb[1], i),
                                        vdup_n_u8(GRAY_GREEN));
        halves[i] = vrshrn_n_u16(vmlal_u8(sum, HALF(rgb[2], i), vdup_n_u8(GRAY_BLUE)), 8);
    }
    return vcombine_u8(halves[0], halves[1]);
}

/* Unsigned sums with saturating subtraction keep everything in 16 bits. With one component, it makes grey. */
AP_TEMPLATE void yuv_to_rgb(u8x16 *x, int components, ap_yuv_gains gain) {
    const u8x16 above_black = vqsubq_u8(x[0], vdupq_n_u8(gain.black));
    uint8x8_t halves[3][2];
    AP_UNROLL for (int i = 0; i < 2; i++) {
        const uint16x8_t luma = vshrq_n_u16(vmull_u8(HALF(above_black, i), vdup_n_u8(gain.luma)), 1);
        uint16x8_t sums[3] = {luma};
        if (components == 3) {
            const uint8x8_t u = HALF(x[1], i), v = HALF(x[2], i);
            const uint16x8_t not_green = vmlal_u8(vmull_u8(u, vdup_n_u8(gain.green_u)), v, vdup_n_u8(gain.green_v));
            sums[0] = vqsubq_u16(vmlal_u8(luma, v, vdup_n_u8(gain.red_v)), vdupq_n_u16(128 * gain.red_v));
            sums[1] = vqsubq_u16(luma + vdupq_n_u16(128 * (gain.green_u + gain.green_v)), not_green);
            sums[2] = vqsubq_u16(vmlal_u8(luma, u, vdup_n_u8(gain.blue_u)), vdupq_n_u16(128 * gain.blue_u));
        }
        AP_UNROLL for (int c = 0; c < components; c++) halves[c][i] = vqrshrn_n_u16(sums[c], 6);
    }
    AP_UNROLL for (int c = 0; c < components; c++) x[c] = vcombine_u8(halves[c][0], halves[c][1]);
}

AP_TEMPLATE f32x4 quarter_to_floats(u8x16 x, int quarter) {
    const uint16x8_t half = vmovl_u8(HALF(x, quarter / 2));
    return unsigned_to_floats(vmovl_u16(quarter % 2 ? vget_high_u16(half) : vget_low_u16(half)));
}

AP_TEMPLATE void interleave_bytes(uint8_t *to, const u8x16 x[3]) {
    const uint8x16x3_t channels = {{x[0], x[1], x[2]}};
    vst3q_u8(to, channels);
}

AP_TEMPLATE void interleave_floats(float *to, const f32x4 x[3]) {
    const float32x4x3_t channels = {{x[0], x[1], x[2]}};
    vst3q_f32(to, channels);
}

#else

#define EACH_LANE for (int i = 0; i < 16; i++)

typedef const uint8_t *byte_window;

AP_TEMPLATE byte_window load_window(const uint8_t *from) { return from; }

AP_TEMPLATE u8x16 pick_more(u8x16 x, byte_window window, u8x16 indices) {
    EACH_LANE if (indices[i] < 32) x[i] = window[indices[i]];
    return x;
}

AP_TEMPLATE u8x16 pick(byte_window window, u8x16 indices) { return pick_more(splat_byte(0), window, indices); }

AP_TEMPLATE void store_blended_halves(uint8_t *to, u8x16 x, u8x16 weights) {
    for (int i = 0; i < 8; i++) to[i] = (uint8_t)((x[i] * weights[i] + x[i + 8] * weights[i + 8] + 128) >> 8);
}

AP_TEMPLATE u8x16 blend(u8x16 a, u8x16 b, uint8_t share) {
    EACH_LANE a[i] = (uint8_t)((a[i] * (256 - share) + b[i] * share + 128) >> 8);
    return a;
}

AP_TEMPLATE u8x16 to_gray(const u8x16 rgb[3]) {
    u8x16 gray = {0};
    EACH_LANE gray[i] = (uint8_t)((rgb[0][i] * GRAY_RED + rgb[1][i] * GRAY_GREEN + rgb[2][i] * GRAY_BLUE + 128) >> 8);
    return gray;
}

AP_TEMPLATE void yuv_to_rgb(u8x16 *x, int components, ap_yuv_gains gain) {
    EACH_LANE {
        const int32_t luma = ap_max(x[0][i] - gain.black, 0) * gain.luma >> 1;
        const int32_t u = components == 3 ? x[1][i] - 128 : 0, v = components == 3 ? x[2][i] - 128 : 0;
        const int32_t chroma[3] = {gain.red_v * v, -gain.green_u * u - gain.green_v * v, gain.blue_u * u};
        for (int c = 0; c < components; c++) x[c][i] = (uint8_t)ap_min((ap_max(luma + chroma[c], 0) + 32) >> 6, 255);
    }
}

AP_TEMPLATE f32x4 quarter_to_floats(u8x16 x, int quarter) {
    return (f32x4){x[4 * quarter], x[4 * quarter + 1], x[4 * quarter + 2], x[4 * quarter + 3]};
}

AP_TEMPLATE void interleave_bytes(uint8_t *to, const u8x16 x[3]) {
    EACH_LANE for (int c = 0; c < 3; c++) *to++ = x[c][i];
}

AP_TEMPLATE void interleave_floats(float *to, const f32x4 x[3]) {
    for (int i = 0; i < 12; i++) to[i] = x[i % 3][i / 3];
}

#endif

#endif
