#include "quantize.h"

/* NaN gives `low`. */
AP_TEMPLATE f32x4 at_least(f32x4 x, f32x4 low) {
#ifdef __aarch64__
    return vmaxnmq_f32(x, low);
#else
    return SELECT(x > low, x, low);
#endif
}

static void quantize_block(const ap_block *block) {
    const ap_quantize_layer *quantize = block->layer;
    const f32x4 reciprocal = splat(quantize->reciprocal), low = splat(quantize->low), high = splat(quantize->high);
    const u8x16 zero_point = splat_byte((uint8_t)quantize->zero_point);
    for (int32_t run = 0; run < block->runs; run++) {
        const uint8_t *in = block->inputs[0] + (ptrdiff_t)run * quantize->walk.inputs[0].run;
        uint8_t *out = block->output + (ptrdiff_t)run * quantize->walk.output.run;
        for (int32_t left = block->count; left > 0; left -= 16, in += 64, out += 16) {
            i32x4 steps[4];
            AP_UNROLL for (int i = 0; i < 4; i++) {
                const f32x4 scaled = load_floats(in + 16 * i, left - 4 * i) * reciprocal;
                steps[i] = (i32x4)(min_f32(at_least(scaled, low), high) + ROUNDING_BIAS);
            }
            store_up_to(out, low_bytes(steps) + zero_point, left);
        }
    }
}

void ap_quantize(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, quantize_block); }

AP_TEMPLATE i32x4 widen_quarter(i8x16 x, int quarter, int8_t zero_point) {
#ifdef __ARM_NEON
    int16x8_t half = vsubl_s8(quarter / 2 ? vget_high_s8(x) : vget_low_s8(x), vdup_n_s8(zero_point));
    return vmovl_s16(quarter % 2 ? vget_high_s16(half) : vget_low_s16(half));
#else
    return (i32x4){x[4 * quarter], x[4 * quarter + 1], x[4 * quarter + 2], x[4 * quarter + 3]} - zero_point;
#endif
}

static void dequantize_block(const ap_block *block) {
    const ap_dequantize_layer *dequantize = block->layer;
    const f32x4 scale = splat(dequantize->scale);
    const u8x16 flip = splat_byte(dequantize->flip);
    const int8_t zero_point = dequantize->zero_point;
    for (int32_t run = 0; run < block->runs; run++) {
        const uint8_t *in = block->inputs[0] + (ptrdiff_t)run * dequantize->walk.inputs[0].run;
        float *out = (float *)(block->output + (ptrdiff_t)run * dequantize->walk.output.run);
        for (int32_t left = block->count; left > 0; left -= 16, in += 16, out += 16) {
            i8x16 x = (i8x16)(load_up_to(in, left) ^ flip);
            f32x4 values[4];
            AP_UNROLL for (int i = 0; i < 4; i++) values[i] = to_floats(widen_quarter(x, i, zero_point)) * scale;
            if (left >= 16) {
                AP_UNROLL for (int i = 0; i < 4; i++) store_floats(out + 4 * i, values[i], 4);
            } else {
                AP_UNROLL for (int i = 0; i < 4; i++)
                    if (left > 4 * i) store_floats(out + 4 * i, values[i], left - 4 * i);
            }
        }
    }
}

void ap_dequantize(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, dequantize_block); }
