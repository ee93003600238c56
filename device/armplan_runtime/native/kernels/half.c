#include "half.h"

#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC

VECTOR_KERNEL(add_f16, float16x8_t, 2, 4, vaddq_f16(x, y))
VECTOR_KERNEL(mul_f16, float16x8_t, 2, 4, vmulq_f16(x, y))
VECTOR_KERNEL(prelu_f16, float16x8_t, 2, 4, vbslq_f16(vcltzq_f16(x), vmulq_f16(x, y), x))

AP_TEMPLATE u8x16 clip_vector(u8x16 x, u8x16 unused, const void *constants) {
    (void)unused;
    const float16x8_t *limits = constants;
    return (u8x16)vminq_f16(vmaxq_f16((float16x8_t)x, limits[0]), limits[1]);
}

static void clip_block(const ap_block *block) {
    const ap_clip_f16_layer *clip = block->layer;
    const float16x8_t limits[2] = {vdupq_n_f16((float16_t)clip->low), vdupq_n_f16((float16_t)clip->high)};
    map_vectors(block, 1, sizeof(float16_t), 4, clip_vector, limits);
}

void ap_clip_f16(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, clip_block); }

AP_TEMPLATE void convert_runs(const ap_block *block, bool to_half) {
    const ap_walk *walk = block->layer;
    for (ptrdiff_t run = 0; run < block->runs; run++) {
        const uint8_t *in = block->inputs[0] + run * walk->inputs[0].run;
        uint8_t *out = block->output + run * walk->output.run;
        for (int32_t left = block->count; left > 0; left -= 8, in += to_half ? 32 : 16, out += to_half ? 16 : 32) {
            if (to_half) {
                float16x8_t halves = vcvt_high_f16_f32(vcvt_f16_f32(load_floats(in, 4)), load_floats(in + 16, 4));
                store_up_to(out, (u8x16)halves, 2 * left);
            } else {
                float16x8_t halves = (float16x8_t)load_bytes(in);
                store_floats((float *)out, vcvt_f32_f16(vget_low_f16(halves)), left);
                if (left > 4) store_floats((float *)out + 4, vcvt_high_f32_f16(halves), left - 4);
            }
        }
    }
}

static void to_half_block(const ap_block *block) { convert_runs(block, true); }
static void from_half_block(const ap_block *block) { convert_runs(block, false); }

void ap_to_half(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, to_half_block); }
void ap_from_half(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, from_half_block); }

#endif
