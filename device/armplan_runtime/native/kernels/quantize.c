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

AP_TEMPLATE void scale_runs(const ap_block *block, bool rounds) {
    const ap_scale_bytes_layer *layer = block->layer;
    const u8x16 flip = splat_byte(layer->flip);
    const int8_t zero_point = (int8_t)layer->flip;
    const ap_levels levels = layer->levels;
    for (int32_t run = 0; run < block->runs; run++) {
        reader in, scales, shifts;
        start_run(&in, block, 0, run, 1, 16);
        start_run(&scales, block, 1, run, 4, 16), start_run(&shifts, block, 2, run, 4, 16);
        uint8_t *out = output_run(block, run);
        AP_ROLLED for (int32_t left = block->count; left > 0; left -= 16, out += rounds ? 16 : 64) {
            f32x4 values[4];
            steps_from_zero(values, (i8x16)(load_up_to(in.next, left) ^ flip), zero_point);
            EACH(i, 4) values[i] = values[i] * load_floats(scales.next + 16 * i, left - 4 * i) +
                                   load_floats(shifts.next + 16 * i, left - 4 * i);
            if (rounds) store_up_to(out, round_to_bytes(values, levels), left);
            else store_vectors((float *)out, values, 4, left);
            in.next += in.step, scales.next += scales.step, shifts.next += shifts.step;
        }
    }
}

static void scale_block(const ap_block *block) { scale_runs(block, false); }
static void rescale_block(const ap_block *block) { scale_runs(block, true); }

void ap_scale_bytes(const void *layer, const ap_call *call) { walk_blocks(layer, call, 3, scale_block); }
void ap_rescale_bytes(const void *layer, const ap_call *call) { walk_blocks(layer, call, 3, rescale_block); }
