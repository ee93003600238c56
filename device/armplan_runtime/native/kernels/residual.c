#include "residual.h"

#include "vector.h"

/* A ReLU, the usual case, needs no upper bound. */
AP_TEMPLATE f32x4 clamp(f32x4 x, f32x4 low, f32x4 high, bool has_high) {
    return has_high ? clamp_f32(x, low, high) : max_f32(x, low);
}

AP_TEMPLATE void add_pixel(float *out, const float *x, const float *shortcut, int32_t channels, int32_t shared,
                           f32x4 low, f32x4 high, bool has_high) {
    int32_t at = 0;
    AP_ROLLED for (; at + 16 <= shared; at += 16) {
        f32x4 sums[4];
        EACH(i, 4) sums[i] = load_floats(x + at + 4 * i, 4) + load_floats(shortcut + at + 4 * i, 4);
        EACH(i, 4) sums[i] = clamp(sums[i], low, high, has_high);
        store_vectors(out + at, sums, 4, 16);
    }
    AP_ROLLED for (; at + 4 <= shared; at += 4) {
        const f32x4 sum = load_floats(x + at, 4) + load_floats(shortcut + at, 4);
        store_floats(out + at, clamp(sum, low, high, has_high), 4);
    }
    if (at < shared) {
        const f32x4 rest = first_lanes(load_floats(shortcut + at, shared - at), shared - at, splat(0));
        const f32x4 sum = load_floats(x + at, channels - at) + rest;
        store_floats(out + at, clamp(sum, low, high, has_high), channels - at);
        at += 4;
    }
    AP_ROLLED for (; at < channels; at += 4)
        store_floats(out + at, clamp(load_floats(x + at, channels - at), low, high, has_high), channels - at);
}

AP_TEMPLATE void add_rows(const void *constants, const ap_call *call, bool has_high) {
    const ap_residual_layer layer = *(const ap_residual_layer *)constants;
    const ap_view output = call->output, first = call->inputs[0], second = call->inputs[1];
    const f32x4 low = splat(layer.low), high = splat(layer.high);
    for (int32_t row = call->begin; row < call->end; row++) {
        uint8_t *out = ap_row(&output, row);
        const uint8_t *x = ap_row(&first, row), *shortcut = ap_row(&second, row);
        for (int32_t left = layer.width; left; left--) {
            add_pixel((float *)out, (const float *)x, (const float *)shortcut, layer.channels, layer.shortcut_channels,
                      low, high, has_high);
            out += output.pixel_stride, x += first.pixel_stride, shortcut += second.pixel_stride;
        }
    }
}

void ap_residual(const void *layer, const ap_call *call) {
    if (((const ap_residual_layer *)layer)->high < INFINITY) add_rows(layer, call, true);
    else add_rows(layer, call, false);
}
