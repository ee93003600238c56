#include "residual.h"

#include "vector.h"

AP_TEMPLATE void add_pixel(float *out, const float *x, const float *shortcut, int32_t channels, int32_t shared,
                           f32x4 low, f32x4 high) {
    int32_t at = 0;
    AP_ROLLED for (; at + 16 <= shared; at += 16) {
        f32x4 sums[4];
        EACH(i, 4) sums[i] = load_floats(x + at + 4 * i, 4) + load_floats(shortcut + at + 4 * i, 4);
        EACH(i, 4) sums[i] = clamp_f32(sums[i], low, high);
        store_vectors(out + at, sums, 4, 16);
    }
    AP_ROLLED for (; at + 4 <= shared; at += 4)
        store_floats(out + at, clamp_f32(load_floats(x + at, 4) + load_floats(shortcut + at, 4), low, high), 4);
    if (at < shared) {
        const f32x4 rest = first_lanes(load_floats(shortcut + at, shared - at), shared - at, splat(0));
        store_floats(out + at, clamp_f32(load_floats(x + at, channels - at) + rest, low, high), channels - at);
        at += 4;
    }
    AP_ROLLED for (; at < channels; at += 4)
        store_floats(out + at, clamp_f32(load_floats(x + at, channels - at), low, high), channels - at);
}

void ap_residual(const void *constants, const ap_call *call) {
    const ap_residual_layer layer = *(const ap_residual_layer *)constants;
    const ap_view output = call->output, first = call->inputs[0], second = call->inputs[1];
    const f32x4 low = splat(layer.low), high = splat(layer.high);
    for (int32_t row = call->begin; row < call->end; row++) {
        uint8_t *out = ap_row(&output, row);
        const uint8_t *x = ap_row(&first, row), *shortcut = ap_row(&second, row);
        for (int32_t left = layer.width; left; left--) {
            add_pixel((float *)out, (const float *)x, (const float *)shortcut, layer.channels, layer.shortcut_channels,
                      low, high);
            out += output.pixel_stride, x += first.pixel_stride, shortcut += second.pixel_stride;
        }
    }
}
