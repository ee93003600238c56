#include "quantize.h"

static void quantize_block(const ap_block *block) {
    const ap_quantize_layer *quantize = block->layer;
    const f32x4 reciprocal = splat(quantize->reciprocal);
    const ap_levels levels = quantize->levels;
    for (int32_t run = 0; run < block->runs; run++) {
        const uint8_t *in = block->inputs[0] + (ptrdiff_t)run * quantize->walk.inputs[0].run;
        uint8_t *out = block->output + (ptrdiff_t)run * quantize->walk.output.run;
        for (int32_t left = block->count; left > 0; left -= 16, in += 64, out += 16) {
            f32x4 steps[4];
            EACH(i, 4) steps[i] = load_floats(in + 16 * i, left - 4 * i) * reciprocal;
            store_up_to(out, round_to_bytes(steps, levels), left);
        }
    }
}

void ap_quantize(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, quantize_block); }

static void dequantize_block(const ap_block *block) {
    const ap_dequantize_layer *dequantize = block->layer;
    const f32x4 scale = splat(dequantize->scale);
    const u8x16 flip = splat_byte(dequantize->flip);
    const int8_t zero_point = dequantize->zero_point;
    for (int32_t run = 0; run < block->runs; run++) {
        const uint8_t *in = block->inputs[0] + (ptrdiff_t)run * dequantize->walk.inputs[0].run;
        float *out = (float *)(block->output + (ptrdiff_t)run * dequantize->walk.output.run);
        for (int32_t left = block->count; left > 0; left -= 16, in += 16, out += 16) {
            f32x4 values[4];
            steps_from_zero(values, (i8x16)(load_up_to(in, left) ^ flip), zero_point);
            EACH(i, 4) values[i] *= scale;
            store_vectors(out, values, 4, left);
        }
    }
}

void ap_dequantize(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, dequantize_block); }
