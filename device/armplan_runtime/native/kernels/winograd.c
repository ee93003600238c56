#include "winograd.h"

#ifdef __ARM_NEON

enum { MOST = 6 };

/* The one-dimensional transforms, in place over every `step`th vector. kernels/winograd.py transforms the weights. */
#define SPREAD(name, type)                                                                              \
    AP_TEMPLATE void name(u8x16 *x, int step, int size) {                                               \
        type v[MOST];                                                                                   \
        AP_UNROLL for (int i = 0; i < size + 2; i++) v[i] = (type)x[i * step];                          \
        if (size == 2) {                                                                                \
            const type spread[] = {v[0] - v[2], v[1] + v[2], v[2] - v[1], v[1] - v[3]};                 \
            AP_UNROLL for (int i = 0; i < 4; i++) x[i * step] = (u8x16)spread[i];                       \
            return;                                                                                     \
        }                                                                                               \
        const type even = v[4] - 4 * v[2], odd = v[3] - 4 * v[1], near = v[4] - v[2], far = v[3] - v[1]; \
        const type spread[] = {4 * (v[0] - v[2]) + near, even + odd,       even - odd,                  \
                               near + far + far,         near - far - far, v[5] - v[3] - 4 * far};      \
        AP_UNROLL for (int i = 0; i < 6; i++) x[i * step] = (u8x16)spread[i];                           \
    }

#define GATHER(name, type)                                                                              \
    AP_TEMPLATE void name(u8x16 *x, int step, int size) {                                               \
        type v[MOST];                                                                                   \
        AP_UNROLL for (int i = 0; i < size + 2; i++) v[i] = (type)x[i * step];                          \
        const type even = v[1] + v[2], odd = v[1] - v[2];                                               \
        if (size == 2) {                                                                                \
            x[0] = (u8x16)(v[0] + even), x[step] = (u8x16)(odd - v[3]);                                 \
            return;                                                                                     \
        }                                                                                               \
        const type far_even = v[3] + v[4], far_odd = 2 * (v[3] - v[4]);                                 \
        const type gathered[] = {v[0] + even + far_even, odd + far_odd, even + 4 * far_even,            \
                                 odd + 4 * (v[5] + far_odd)};                                           \
        AP_UNROLL for (int i = 0; i < 4; i++) x[i * step] = (u8x16)gathered[i];                         \
    }

SPREAD(spread_integers, int16x8_t)
SPREAD(spread_floats, f32x4)
GATHER(gather_integers, u32x4)
GATHER(gather_floats, f32x4)

AP_TEMPLATE void spread(u8x16 *x, int step, int size, bool integer) {
    integer ? spread_integers(x, step, size) : spread_floats(x, step, size);
}

AP_TEMPLATE void gather(u8x16 *x, int step, int size, bool integer) {
    integer ? gather_integers(x, step, size) : gather_floats(x, step, size);
}

/* The output pixels of a patch: fewer than its size at the right and bottom edges. With a dilation they lie that far
 * apart, and the patches of a square interleave, each starting at another phase. */
typedef struct {
    int32_t row, column, rows, columns;
    int32_t row_phase, column_phase;
} patch;

AP_TEMPLATE int32_t pixels_within(int32_t room, int32_t dilation, int size) {
    int32_t count = size;
    while (count > 1 && (count - 1) * dilation >= room) count--;
    return count;
}

AP_TEMPLATE patch placed(patch at, const ap_winograd_layer *layer, int32_t end_row, int size) {
    at.rows = pixels_within(end_row - at.row, layer->dilation, size);
    at.columns = pixels_within(layer->width - at.column, layer->dilation, size);
    return at;
}

AP_TEMPLATE int32_t next_start(int32_t start, int32_t *phase, int32_t dilation, int size) {
    if (++*phase < dilation) return start + 1;
    *phase = 0;
    return start + 1 + (size - 1) * dilation;
}

AP_TEMPLATE patch next_patch(patch at, const ap_winograd_layer *layer, int32_t end_row, int size) {
    at.column = next_start(at.column, &at.column_phase, layer->dilation, size);
    if (at.column >= layer->width) {
        at.column = at.column_phase = 0;
        at.row = next_start(at.row, &at.row_phase, layer->dilation, size);
    }
    return placed(at, layer, end_row, size);
}

/* Past the edge, a patch repeats its last inputs: only the outputs that it drops depend on them. */
AP_TEMPLATE void transform_inputs(const ap_winograd_layer *layer, const ap_view *input, patch at, uint8_t *to,
                                  int size, bool integer) {
    const int span = size + 2;
    const int32_t position_bytes = layer->products.group_input_bytes, row_stride = input->row_stride * layer->dilation;
    const uint8_t *corner = ap_pixel(input, at.row - layer->pad_top, at.column - layer->pad_left);
    int32_t columns[MOST];
    EACH(x, span) columns[x] = ap_min(x, at.columns + 1) * input->pixel_stride * layer->dilation;

    for (int32_t left = layer->inputs; left > 0; left -= integer ? 8 : 4, corner += integer ? 8 : 16, to += 16) {
        u8x16 values[MOST * MOST];
        const uint8_t *row = corner;
        AP_UNROLL for (int y = 0; y < span; y++) {
            AP_UNROLL for (int x = 0; x < span; x++) {
                const void *from = row + columns[x];
                values[y * span + x] = integer ? (u8x16)vmovl_s8(vld1_s8(from)) : load_bytes(from);
            }
            spread(values + y * span, 1, size, integer);
            row += y < 2 || y <= at.rows ? row_stride : 0;
        }
        uint8_t *position = to;
        AP_UNROLL for (int x = 0; x < span; x++) {
            spread(values + x, span, size, integer);
            AP_UNROLL for (int y = 0; y < span; y++, position += position_bytes)
                store_bytes(position, values[y * span + x]);
        }
    }
}

/* The integer weights are 2 or 24 times too large on each axis. 576 is 9 * 64, and 9 has an inverse modulo 2^32. */
AP_TEMPLATE i32x4 unscaled(u8x16 sums, int size) {
    return size == 2 ? (i32x4)sums >> 2 : (i32x4)((u32x4)sums * 0x38E38E39u) >> 6;
}

AP_TEMPLATE void transform_sums(const ap_winograd_layer *layer, const ap_call *call, patch at, const uint8_t *sums,
                                int32_t channel, int size, bool integer) {
    const int span = size + 2;
    const int32_t position_bytes = 4 * layer->products.full.channels;
    const int32_t end = ap_min(channel + layer->products.full.channels, layer->outputs);
    const int32_t row_stride = call->output.row_stride * layer->dilation;
    const int32_t pixel_stride = call->output.pixel_stride * layer->dilation;
    const uint32_t *biases = ap_constants(call, layer->bias);
    const int32_t *multipliers = ap_constants(call, layer->multipliers);
    const output_constants constants = prepare_output(&layer->output);
    const f32x4 low = splat(layer->low), high = splat(layer->high);
    uint8_t *const corner = ap_pixel(&call->output, at.row, at.column);

    for (; channel < end; channel += 4, sums += 16) {
        u8x16 values[MOST * MOST];
        const uint8_t *position = sums;
        AP_UNROLL for (int x = 0; x < span; x++) {
            AP_UNROLL for (int y = 0; y < span; y++, position += position_bytes)
                values[y * span + x] = load_bytes(position);
            gather(values + x, span, size, integer);
        }
        const u8x16 bias = load_bytes(biases + channel);
        const i32x4 multiplier = integer ? vld1q_s32(multipliers + channel) : splat_int(0);
        uint8_t *row = corner + channel * (integer ? 1 : 4);
        AP_UNROLL for (int y = 0; y < size; y++, row += row_stride) {
            if (y && y >= at.rows) break;
            u8x16 *totals = values + y * span;
            gather(totals, 1, size, integer);
            if (integer) {
                i32x4 scaled[4] = {0};
                AP_UNROLL for (int x = 0; x < size; x++)
                    scaled[x] = vqrdmulhq_s32(vaddq_s32(unscaled(totals[x], size), (i32x4)bias), multiplier);
                const u32x4 pixels = (u32x4)narrow_output(scaled, &constants);
                AP_UNROLL for (int x = 0; x < size; x++) {
                    const uint32_t bytes = pixels[x];
                    if (!x || x < at.columns) memcpy(row + x * pixel_stride, &bytes, 4);
                }
            } else {
                AP_UNROLL for (int x = 0; x < size; x++) {
                    const f32x4 pixel = clamp_f32((f32x4)totals[x] + (f32x4)bias, low, high);
                    if (!x || x < at.columns) store_bytes(row + x * pixel_stride, (u8x16)pixel);
                }
            }
        }
    }
}

AP_TEMPLATE void convolve(const ap_winograd_layer *layer, const ap_call *call, int size, bool integer) {
    const int32_t positions = (size + 2) * (size + 2), channels = layer->products.full.channels;
    int32_t row = call->begin, end = call->end, first = 0, last = layer->products.groups / positions;
    if (layer->split_panels) first = row, last = end, row = 0, end = layer->height;

    uint8_t *const inputs = call->scratch, *const sums = inputs + layer->sums_offset;
    ap_tile_job job = {.input = inputs, .output = sums, .offsets = ap_constants(call, layer->products.offsets)};
    patch at = placed((patch){.row = row}, layer, end, size);
    while (at.row < end) {
        const patch start = at;
        int32_t count = 0;
        for (; count < layer->block && at.row < end; count++, at = next_patch(at, layer, end, size))
            transform_inputs(layer, call->inputs, at, inputs + count * layer->patch_bytes, size, integer);
        for (int32_t panel = first; panel < last; panel++) {
            job.panel = ap_constants(call, layer->products.weights + panel * positions * layer->products.full.bytes);
            ap_multiply_panels(&layer->products, &job, count, 0, positions);
            patch to = start;
            for (int32_t i = 0; i < count; i++, to = next_patch(to, layer, end, size))
                transform_sums(layer, call, to, sums + i * positions * channels * 4, panel * channels, size, integer);
        }
    }
}

void ap_winograd2_int8(const void *layer, const ap_call *call) { convolve(layer, call, 2, true); }
void ap_winograd4_int8(const void *layer, const ap_call *call) { convolve(layer, call, 4, true); }
void ap_winograd2_float32(const void *layer, const ap_call *call) { convolve(layer, call, 2, false); }
void ap_winograd4_float32(const void *layer, const ap_call *call) { convolve(layer, call, 4, false); }

#endif
