#include "conv_portable.h"

#include <stdbool.h>
#include <string.h>

#include "half_bits.h"

enum { LANES = AP_PORTABLE_LANES, PIXELS = 4 };

#define INLINE static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t sums __attribute__((vector_size(4 * LANES), aligned(4))); /* partial sums may wrap */
typedef int16_t shorts __attribute__((vector_size(2 * LANES), aligned(2)));
typedef int8_t bytes __attribute__((vector_size(LANES), aligned(1)));

typedef struct {
    floats real[PIXELS];
    sums integer[PIXELS];
} tile;

INLINE void add_tap(tile *total, const uint8_t *const pixels[], const uint8_t *weights, int32_t depth, bool integer) {
    for (int32_t k = 0; k < depth; k++)
#pragma GCC unroll 4
        for (int p = 0; p < PIXELS; p++) {
            if (integer) /* an int8 by a weight within +-255 fits in 16 bits */
                total->integer[p] += __builtin_convertvector(((const shorts *)weights)[k] * (int8_t)pixels[p][k], sums);
            else
                total->real[p] += ((const floats *)weights)[k] * ((const float *)pixels[p])[k];
        }
}

/* A narrow last block reads its own channels only: the next may be another thread's. */
INLINE void add_depthwise_tap(tile *total, const uint8_t *const pixels[], const uint8_t *weights, int32_t lanes,
                              bool integer) {
#pragma GCC unroll 4
    for (int p = 0; p < PIXELS; p++) {
        if (integer) {
            bytes x = {0};
            memcpy(&x, pixels[p], (size_t)lanes);
            total->integer[p] +=
                __builtin_convertvector(__builtin_convertvector(x, shorts) * *(const shorts *)weights, sums);
        } else {
            floats x = {0};
            memcpy(&x, pixels[p], 4 * (size_t)lanes);
            total->real[p] += x * *(const floats *)weights;
        }
    }
}

INLINE int64_t clamp(int64_t x, int64_t low, int64_t high) { return x < low ? low : x > high ? high : x; }

static void store_int8(const ap_portable_conv_layer *layer, const sums *total, const int32_t *multipliers,
                       const int32_t *leaks, int8_t *output, int32_t lanes) {
    const int64_t scale = (int64_t)1 << layer->shift, low = (int64_t)layer->low, high = (int64_t)layer->high;
    for (int32_t lane = 0; lane < lanes; lane++) {
        int64_t shifted = clamp((int32_t)(*total)[lane] * scale, INT32_MIN, INT32_MAX);
        int64_t product = shifted * (shifted < 0 ? leaks : multipliers)[lane];
        output[lane] = (int8_t)clamp(((product + (1 << 30)) >> 31) + layer->zero_point, low, high);
    }
}

static void store_f32(const ap_portable_conv_layer *layer, const floats *total, float *output, int32_t lanes) {
    const float low = layer->low, high = layer->high;
    for (int32_t lane = 0; lane < lanes; lane++) {
        float raised = (*total)[lane] < low ? low : (*total)[lane];
        output[lane] = raised > high ? high : raised;
    }
}

INLINE int32_t stored_integer(const uint8_t *stored, int32_t k, int32_t lane, int32_t bits) {
    if (bits == 8) return (int8_t)stored[k * LANES + lane];
    const uint8_t pair = stored[k / 2 * LANES + lane];
    return (int8_t)(k % 2 ? pair : pair << 4) >> 4;
}

/* Returns one block's weights, in the type that the arithmetic takes. */
static const uint8_t *block_weights(const ap_portable_conv_layer *layer, const ap_call *call, int32_t block,
                                    bool integer) {
    const int32_t depth = layer->size[0] * layer->size[1] * layer->depth;
    const int32_t bits = layer->stored_bits ? layer->stored_bits : integer ? 16 : 32;
    const uint8_t *stored = ap_constants(call, layer->weights);
    stored += (size_t)block * depth * (LANES / 8) * bits;
    if (!layer->stored_bits) return stored;
    float *reals = call->scratch;
    if (bits == 16) {
        for (int32_t i = 0; i < depth * LANES; i++) reals[i] = from_half(((const uint16_t *)stored)[i]);
    } else if (integer) {
        for (int32_t i = 0; i < depth * LANES; i++)
            ((int16_t *)call->scratch)[i] = (int16_t)stored_integer(stored, i / LANES, i % LANES, bits);
    } else {
        const floats *scales = ap_constants(call, layer->scales), *zero_points = ap_constants(call, layer->zero_points);
        for (int32_t k = 0; k < depth; k++) {
            const int32_t at = (block * depth + k) / layer->scale_depth;
            floats whole;
            for (int32_t lane = 0; lane < LANES; lane++) whole[lane] = (float)stored_integer(stored, k, lane, bits);
            ((floats *)reals)[k] = (layer->zero_points ? whole - zero_points[at] : whole) * scales[at];
        }
    }
    return call->scratch;
}

/* One block of output channels, for up to PIXELS pixels of a row. */
INLINE void convolve_tile(const ap_portable_conv_layer *layer, const ap_call *call, int32_t row, int32_t column,
                          int32_t group, int32_t first, const uint8_t *weights, bool integer, bool depthwise) {
    const int32_t element = integer ? 1 : 4, tap_bytes = layer->depth * LANES * (integer ? 2 : 4);
    const int32_t block = group * ((layer->outputs + LANES - 1) / LANES) + first / LANES;
    const int32_t lanes = ap_min(LANES, layer->outputs - first), count = ap_min(PIXELS, layer->width - column);

    tile total;
    for (int p = 0; p < PIXELS; p++) {
        if (integer) total.integer[p] = ((const sums *)ap_constants(call, layer->bias))[block];
        else total.real[p] = ((const floats *)ap_constants(call, layer->bias))[block];
    }
    for (int32_t y = 0; y < layer->size[0]; y++)
        for (int32_t x = 0; x < layer->size[1]; x++, weights += tap_bytes) {
            const uint8_t *pixels[PIXELS];
            for (int p = 0; p < PIXELS; p++) {
                int32_t top = row * layer->strides[0] - layer->pads[0];
                int32_t left = (column + ap_min(p, count - 1)) * layer->strides[1] - layer->pads[1];
                pixels[p] = ap_pixel(call->inputs, top + y * layer->dilations[0], left + x * layer->dilations[1]);
                pixels[p] += (depthwise ? first : group * layer->depth) * element;
            }
            if (!depthwise) add_tap(&total, pixels, weights, layer->depth, integer);
            else if (lanes == LANES) add_depthwise_tap(&total, pixels, weights, LANES, integer);
            else add_depthwise_tap(&total, pixels, weights, lanes, integer);
        }
    const int32_t *multipliers = (const int32_t *)ap_constants(call, layer->multipliers) + block * LANES;
    const int32_t *leaks =
        layer->leaks ? (const int32_t *)ap_constants(call, layer->leaks) + block * LANES : multipliers;
    const tile done = total;
    for (int p = 0; p < count; p++) {
        void *output = (uint8_t *)ap_pixel(&call->output, row, column + p) + (group * layer->outputs + first) * element;
        if (integer) store_int8(layer, &done.integer[p], multipliers, leaks, output, lanes);
        else store_f32(layer, &done.real[p], output, lanes);
    }
}

INLINE void convolve(const ap_portable_conv_layer *layer, const ap_call *call, bool integer, bool depthwise) {
    for (int32_t group = 0, block = 0; group < layer->groups; group++)
        for (int32_t first = 0; first < layer->outputs; first += LANES, block++) {
            const uint8_t *weights = block_weights(layer, call, block, integer);
            for (int32_t row = call->begin; row < call->end; row++)
                for (int32_t column = 0; column < layer->width; column += PIXELS)
                    convolve_tile(layer, call, row, column, group, first, weights, integer, depthwise);
        }
}

void ap_portable_conv_f32(const void *layer, const ap_call *call) { convolve(layer, call, false, false); }
void ap_portable_conv_int8(const void *layer, const ap_call *call) { convolve(layer, call, true, false); }
void ap_portable_depthwise_f32(const void *layer, const ap_call *call) { convolve(layer, call, false, true); }
void ap_portable_depthwise_int8(const void *layer, const ap_call *call) { convolve(layer, call, true, true); }
