#include "dynamic_quantize.h"

#include "byte_sums.h"
#include "bytes.h"

#define SMALLEST_SCALE 0x1p-100f
enum { BLOCK_TRAILER_BYTES = 8, ROW_MULTIPLE = 32 };

typedef struct {
    float low, high;
} range;

typedef struct {
    float scale, reciprocal;
    int32_t zero_point; /* of int8 */
} quantization;

AP_TEMPLATE range range_of(const float *x, int32_t count) {
    const f32x4 zero = splat(0);
    f32x4 low = zero, high = zero;
    AP_ROLLED for (; count >= 16; count -= 16, x += 16) {
        const f32x4 a = load_floats(x, 4), b = load_floats(x + 4, 4);
        const f32x4 c = load_floats(x + 8, 4), d = load_floats(x + 12, 4);
        low = min_f32(low, min_f32(min_f32(a, b), min_f32(c, d)));
        high = max_f32(high, max_f32(max_f32(a, b), max_f32(c, d)));
    }
    AP_ROLLED for (; count > 0; count -= 4, x += 4) {
        const f32x4 values = first_lanes(load_floats(x, count), count, zero);
        low = min_f32(low, values), high = max_f32(high, values);
    }
    return (range){across_lanes(low, min_f32)[0], across_lanes(high, max_f32)[0]};
}

void ap_tensor_range(const void *constants, const ap_call *call) {
    const ap_tensor_range_layer *layer = constants;
    const int32_t share = (layer->count / layer->parts + 16) & ~15;
    for (int32_t part = call->begin; part < call->end; part++) {
        const int32_t first = ap_min(part * share, layer->count), count = ap_min(share, layer->count - first);
        ((range *)call->output.data)[part] = range_of((const float *)call->inputs[0].data + first, count);
    }
}

/* A scale that is not finite becomes NaN, which then reaches every result. */
AP_TEMPLATE quantization with_scale(float scale) {
    scale = (scale < SMALLEST_SCALE ? 1 : scale) + (scale - scale);
    return (quantization){scale, 1 / scale, 0};
}

AP_TEMPLATE quantization quantization_for(range values, bool symmetric) {
    if (symmetric) return with_scale((values.high < -values.low ? -values.low : values.high) / 127);
    quantization chosen = with_scale((values.high - values.low) / 255);
    const float steps_below_zero = (-values.low / chosen.scale + ROUNDING_BIAS) - ROUNDING_BIAS;
    chosen.zero_point = steps_below_zero >= 0 ? (int32_t)steps_below_zero - 128 : 0;
    return chosen;
}

static quantization of_row(const ap_dynamic_quantize_layer *layer, const float *x, int32_t count) {
    return quantization_for(range_of(x, count), layer->symmetric);
}

static quantization of_tensor(const ap_dynamic_quantize_layer *layer, const ap_call *call) {
    return of_row(layer, (const float *)call->inputs[1].data, 2 * layer->range_parts);
}

/* The low 16 bits of each sum with the rounding bias are the rounded value. */
AP_TEMPLATE u8x16 rounded_bytes(const f32x4 x[4], f32x4 reciprocal, int16_t zero_point) {
    i32x4 steps[4];
    AP_UNROLL for (int i = 0; i < 4; i++) steps[i] = (i32x4)(x[i] * reciprocal + ROUNDING_BIAS);
#ifdef __ARM_NEON
    const int16x8_t zero = vdupq_n_s16(zero_point);
    const int16x8_t first = vaddq_s16(vcombine_s16(vmovn_s32(steps[0]), vmovn_s32(steps[1])), zero);
    const int16x8_t second = vaddq_s16(vcombine_s16(vmovn_s32(steps[2]), vmovn_s32(steps[3])), zero);
    return (u8x16)vcombine_s8(vqmovn_s16(first), vqmovn_s16(second));
#else
    u8x16 bytes = {0};
    for (int i = 0; i < 16; i++)
        bytes[i] = (uint8_t)ap_max(-128, ap_min((int16_t)steps[i / 4][i % 4] + zero_point, 127));
    return bytes;
#endif
}

AP_TEMPLATE void quantize_run(uint8_t *out, const float *x, int32_t count, quantization by) {
    const f32x4 reciprocal = splat(by.reciprocal);
    f32x4 values[4];
    AP_ROLLED for (; count >= 16; count -= 16, x += 16, out += 16) {
        AP_UNROLL for (int i = 0; i < 4; i++) values[i] = load_floats(x + 4 * i, 4);
        store_bytes(out, rounded_bytes(values, reciprocal, (int16_t)by.zero_point));
    }
    if (count <= 0) return;
    AP_UNROLL for (int i = 0; i < 4; i++) values[i] = load_floats(x + 4 * i, count - 4 * i);
    store_up_to(out, rounded_bytes(values, reciprocal, (int16_t)by.zero_point), count);
}

/* One row of a window. Taps outside the image take the zero point. */
AP_TEMPLATE void gather_taps(const ap_dynamic_quantize_layer *layer, const ap_view *image, int32_t row, int32_t left,
                             quantization by, bool is_float, uint8_t *out) {
    const int32_t channels = layer->channels, taps = layer->size[1], gap = layer->dilations[1];
    const bool row_is_inside = row >= 0 && row < layer->input_height;
    const bool is_one_run = gap * image->pixel_stride == channels * (is_float ? 4 : 1) && left >= 0 &&
                            left + taps <= layer->input_width;
    const int32_t together = is_one_run ? taps : 1, count = together * channels;
    for (int32_t tap = 0, column = left; tap < taps; tap += together, column += gap, out += count) {
        if (!row_is_inside || column < 0 || column >= layer->input_width)
            fill_bytes(out, splat_byte((uint8_t)by.zero_point), count);
        else if (is_float) quantize_run(out, ap_pixel(image, row, column), count, by);
        else copy_bytes(out, ap_pixel(image, row, column), count);
    }
}

AP_TEMPLATE void write_rows(const ap_dynamic_quantize_layer *layer, const ap_call *call, bool is_float) {
    const int32_t row_bytes = layer->size[1] * layer->channels, used = layer->size[0] * row_bytes;
    quantization by = {layer->scale, 0, layer->zero_point};
    if (layer->range_parts) by = of_tensor(layer, call);
    for (int32_t row = call->begin; row < call->end; row++)
        for (int32_t column = 0; column < layer->width; column++) {
            const int32_t top = row * layer->strides[0] - layer->pads[0];
            const int32_t left = column * layer->strides[1] - layer->pads[1];
            uint8_t *out = ap_pixel(&call->output, row, column);
            if (is_float && !layer->range_parts) by = of_row(layer, ap_pixel(call->inputs, top, left), used);
            memset(out + layer->depth - ROW_MULTIPLE, 0, ROW_MULTIPLE);
            for (int32_t y = 0; y < layer->size[0]; y++)
                gather_taps(layer, call->inputs, top + y * layer->dilations[0], left, by, is_float, out + y * row_bytes);
            const int32_t sum = layer->needs_sum ? sum_bytes((const int8_t *)out, used) : 0;
            const ap_row_parameters parameters = {-by.zero_point, sum, by.scale, 0};
            memcpy(out + layer->depth, &parameters, sizeof parameters);
        }
}

void ap_quantize_rows(const void *layer, const ap_call *call) { write_rows(layer, call, true); }
void ap_copy_rows(const void *layer, const ap_call *call) { write_rows(layer, call, false); }

AP_TEMPLATE void quantize_block(uint8_t *out, const float *x, int32_t count, int32_t block) {
    const f32x4 zero = splat(0);
    f32x4 values[8], largest = zero;
    AP_UNROLL for (int i = 0; i < block / 4; i++) {
        const int32_t room = count - 4 * i;
        values[i] = room >= 4 ? load_floats(x + 4 * i, 4) : zero;
        if (room > 0 && room < 4) values[i] = first_lanes(load_floats(x + 4 * i, room), room, zero);
        largest = i ? max_f32(largest, abs_f32(values[i])) : abs_f32(values[i]);
    }
    const quantization by = with_scale(across_lanes(largest, max_f32)[0] / 127);
    AP_UNROLL for (int i = 0; i < block / 16; i++)
        store_bytes(out + 16 * i, rounded_bytes(values + 4 * i, splat(by.reciprocal), 0));
    const float trailer[] = {by.scale, 0};
    memcpy(out + block, trailer, BLOCK_TRAILER_BYTES);
}

AP_TEMPLATE void write_blocks(const ap_dynamic_quantize_layer *layer, const ap_call *call, int32_t block) {
    const int32_t channels = layer->channels, depth = layer->depth, step = block + BLOCK_TRAILER_BYTES;
    for (int32_t row = call->begin; row < call->end; row++)
        for (int32_t column = 0; column < layer->width; column++) {
            const float *x = ap_pixel(call->inputs, row, column);
            uint8_t *out = ap_pixel(&call->output, row, column);
            int32_t first = 0;
            AP_ROLLED for (; first + block <= channels; first += block, out += step)
                quantize_block(out, x + first, block, block);
            AP_ROLLED for (; first < depth; first += block, out += step)
                quantize_block(out, x + ap_min(first, channels), channels - first, block);
        }
}

void ap_quantize_blocks(const void *constants, const ap_call *call) {
    const ap_dynamic_quantize_layer *layer = constants;
    if (layer->block == 32) write_blocks(layer, call, 32);
    else write_blocks(layer, call, 16);
}

static void round_run(float *out, const float *x, int32_t count, quantization by) {
    const f32x4 low = splat((float)(-128 - by.zero_point)), high = splat((float)(127 - by.zero_point));
    for (; count > 0; count -= 4, x += 4, out += 4) {
        const f32x4 steps = (load_floats(x, count) * by.reciprocal + ROUNDING_BIAS) - ROUNDING_BIAS;
        store_floats(out, clamp_f32(steps, low, high) * by.scale, count);
    }
}

void ap_fake_quantize(const void *constants, const ap_call *call) {
    const ap_dynamic_quantize_layer *layer = constants;
    const int32_t block = layer->block ? layer->block : layer->channels;
    quantization by = {0};
    if (layer->range_parts) by = of_tensor(layer, call);
    for (int32_t row = call->begin; row < call->end; row++)
        for (int32_t column = 0; column < layer->width; column++)
            for (int32_t first = 0; first < layer->channels; first += block) {
                const float *x = (const float *)ap_pixel(call->inputs, row, column) + first;
                const int32_t count = ap_min(block, layer->channels - first);
                if (!layer->range_parts) by = of_row(layer, x, count);
                round_run((float *)ap_pixel(&call->output, row, column) + first, x, count, by);
            }
}
