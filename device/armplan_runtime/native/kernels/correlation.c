#include "correlation.h"

#include "vector.h"

/* A tile's sums and one tap's weights stay in registers, of which ARMv7 has half as many. */
#ifdef __aarch64__
enum { TILE_PIXELS = 4, TILE_VECTORS = 4 };
#else
enum { TILE_PIXELS = 2, TILE_VECTORS = 4 };
#endif

AP_TEMPLATE void correlate_tile(const ap_correlation_layer *layer, const float *in, const float *weights, float *out,
                                int pixels, int vectors, int32_t room) {
    f32x4 sums[TILE_PIXELS][TILE_VECTORS];
    EACH(p, pixels) EACH(v, vectors) sums[p][v] = splat(0);
    AP_ROLLED for (int32_t row = layer->rows; row; row--, in += layer->tap_row_step) {
        const float *tap = in;
        AP_ROLLED for (int32_t left = layer->columns; left; left--, tap += layer->tap_step) {
            f32x4 factors[TILE_VECTORS];
            EACH(v, vectors) factors[v] = load_floats(weights + 4 * v, room);
            EACH(p, pixels) EACH(v, vectors)
                sums[p][v] += factors[v] * load_floats(tap + (ptrdiff_t)p * layer->pixel_step + 4 * v, room);
            weights += layer->channels;
        }
    }
    EACH(p, pixels) store_vectors(out + (ptrdiff_t)p * layer->channels, sums[p], vectors, room);
}

AP_TEMPLATE void correlate_row(const ap_correlation_layer *layer, const float *in, const float *weights, float *out,
                               int vectors, int32_t room) {
    const ptrdiff_t in_step = layer->pixel_step, out_step = layer->channels;
    int32_t x = 0;
    AP_ROLLED for (; x + TILE_PIXELS <= layer->width; x += TILE_PIXELS)
        correlate_tile(layer, in + x * in_step, weights, out + x * out_step, TILE_PIXELS, vectors, room);
    AP_ROLLED for (; x < layer->width; x++)
        correlate_tile(layer, in + x * in_step, weights, out + x * out_step, 1, vectors, room);
}

void ap_correlation(const void *fields, const ap_call *call) {
    const ap_correlation_layer layer = *(const ap_correlation_layer *)fields;
    const float *weights = (const float *)call->inputs[1].data;
    for (ptrdiff_t unit = call->begin; unit < call->end; unit++) {
        const float *in = (const float *)call->inputs[0].data + unit / layer.height * layer.image_step +
                          unit % layer.height * layer.row_step;
        float *out = (float *)call->output.data + unit * layer.width * layer.channels;
        int32_t at = 0;
        AP_ROLLED for (; at + 4 * TILE_VECTORS <= layer.channels; at += 4 * TILE_VECTORS)
            correlate_row(&layer, in + at, weights + at, out + at, TILE_VECTORS, 4 * TILE_VECTORS);
        AP_ROLLED for (; at < layer.channels; at += 4)
            correlate_row(&layer, in + at, weights + at, out + at, 1, layer.channels - at);
    }
}
