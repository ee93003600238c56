#include "pooling.h"

/* The input pixels under one output pixel. */
typedef struct {
    const uint8_t *first;
    int32_t rows, columns;
    ptrdiff_t row_step, column_step;
    int32_t pixel; /* the output's, counted from the image's first */
} patch;

/* Pools `vectors` vectors of channels, from byte `at` of the pixel on.
 * `room` may end inside a vector only if `vectors` is 1. */
typedef void pool_function(uint8_t *out, int32_t room, const patch *taps, int32_t at, int vectors,
                           const void *constants);

static inline ap_pool_taps within_height(const ap_pool_layer *pool, ap_pool_taps taps) {
    const int32_t below = pool->input_height - 1 - taps.first;
    if (below < 0) return (ap_pool_taps){0, 0};
    if ((taps.count - 1) * pool->dilations[0] > below) taps.count = below / pool->dilations[0] + 1;
    return taps;
}

AP_TEMPLATE void pool_rows(const ap_pool_layer *pool, const ap_call *call, int widest, pool_function *function,
                           const void *constants) {
    const ap_pool_taps *rows = ap_constants(call, pool->rows), *columns = ap_constants(call, pool->columns);
    const ap_view input = call->inputs[0];
    const int32_t bytes = pool->pixel_bytes, width = pool->width, out_step = call->output.pixel_stride;
    const ptrdiff_t row_step = (ptrdiff_t)input.row_stride * pool->dilations[0];
    const ptrdiff_t column_step = (ptrdiff_t)input.pixel_stride * pool->dilations[1];
    for (int32_t row = call->begin; row < call->end; row++) {
        uint8_t *out = ap_row(&call->output, row);
        const ap_pool_taps vertical = within_height(pool, rows[row]);
        const uint8_t *top = ap_row(&input, vertical.first);
        for (int32_t column = 0; column < width; column++, out += out_step) {
            patch taps = {top + columns[column].first * input.pixel_stride, vertical.count, columns[column].count,
                          row_step, column_step, row * width + column};
            if (taps.columns * column_step == row_step) taps.columns *= taps.rows, taps.rows = 1;
            if (!taps.columns) taps.rows = 0;
            int32_t at = 0;
            for (; at + 16 * widest <= bytes; at += 16 * widest) function(out + at, 16, &taps, at, widest, constants);
            for (; at < bytes; at += 16) function(out + at, bytes - at, &taps, at, 1, constants);
        }
    }
}

typedef struct {
    u8x16 lowest;
    u8x16 (*larger)(u8x16, u8x16);
} ordering;

AP_TEMPLATE void pool_largest(uint8_t *out, int32_t room, const patch *taps, int32_t at, int vectors, ordering order) {
    u8x16 largest[4] = {order.lowest, order.lowest, order.lowest, order.lowest};
    const uint8_t *row = taps->first + at;
    for (int32_t rows = taps->rows; rows; rows--, row += taps->row_step) {
        const uint8_t *in = row;
        int32_t columns = taps->columns;
        AP_ROLLED do {
            AP_UNROLL for (int i = 0; i < vectors; i++)
                largest[i] = order.larger(largest[i], load_up_to(in + 16 * i, room));
            in += taps->column_step;
        } while (--columns);
    }
    AP_UNROLL for (int i = 0; i < vectors; i++) store_up_to(out + 16 * i, largest[i], room);
}

/* `larger` is reached through two pointers, so GCC cannot be made to inline it at -Og. */
#define MAX_POOL(name, type, lowest, larger)                                                                 \
    static inline u8x16 larger_##name(u8x16 first, u8x16 second) {                                           \
        type a = (type)first, b = (type)second;                                                              \
        return (u8x16)(larger);                                                                              \
    }                                                                                                        \
    AP_TEMPLATE void largest_##name(uint8_t *out, int32_t room, const patch *taps, int32_t at, int vectors,  \
                                    const void *constants) {                                                 \
        (void)constants;                                                                                     \
        pool_largest(out, room, taps, at, vectors, (ordering){(u8x16)(lowest), larger_##name});              \
    }                                                                                                        \
    void ap_max_pool_##name(const void *layer, const ap_call *call) { pool_rows(layer, call, 4, largest_##name, NULL); }

MAX_POOL(f32, f32x4, splat(-INFINITY), max_f32(a, b))
MAX_POOL(i32, i32x4, splat_int(INT32_MIN), SELECT(a > b, a, b))
MAX_POOL(i8, i8x16, splat_byte(0x80), max_i8(a, b))
MAX_POOL(u8, u8x16, splat_byte(0), SELECT(a > b, a, b))

/* This many int8 values can be summed in 16 bits. Floats too are summed in such parts, to keep their precision. */
enum { PART = 256 };

AP_TEMPLATE void pool_average(uint8_t *out, int32_t room, const patch *taps, int32_t at, int vectors,
                              const void *constants) {
    const ap_average_pool_layer *average = constants;
    const float share = 1.0f / (float)(average->divisor ? average->divisor : ap_max(taps->rows * taps->columns, 1));
    f32x4 totals[4] = {{0}};
    for (int32_t row = 0; row < taps->rows; row++) {
        const uint8_t *in = taps->first + at + row * taps->row_step;
        for (int32_t left = taps->columns; left > 0; left -= PART) {
            f32x4 sums[4] = {{0}};
            AP_ROLLED for (int32_t count = ap_min(left, PART); count; count--, in += taps->column_step) {
                AP_UNROLL for (int i = 0; i < vectors; i++) sums[i] += (f32x4)load_up_to(in + 16 * i, room);
            }
            AP_UNROLL for (int i = 0; i < vectors; i++) totals[i] += sums[i];
        }
    }
    AP_UNROLL for (int i = 0; i < vectors; i++) store_up_to(out + 16 * i, (u8x16)(totals[i] * share), room);
}

void ap_average_pool(const void *layer, const ap_call *call) { pool_rows(layer, call, 4, pool_average, layer); }

typedef struct {
    const ap_int_average_pool_layer *layer;
    const int32_t *multipliers;
} int_average_constants;

AP_TEMPLATE void pool_int_average(uint8_t *out, int32_t room, const patch *taps, int32_t at, int vectors,
                                  const void *constants) {
    const int_average_constants *average = constants;
    const int32_t start = -average->layer->input_zero * taps->rows * taps->columns;
    const int32_t multiplier = average->multipliers[taps->pixel * average->layer->multiplier_step];
    i32x4 totals[8];
    AP_UNROLL for (int i = 0; i < 4 * vectors; i++) totals[i] = splat_int(start);
    for (int32_t row = 0; row < taps->rows; row++) {
        const int8_t *in = (const int8_t *)taps->first + at + row * taps->row_step;
        for (int32_t left = taps->columns; left > 0; left -= PART) {
#ifdef __ARM_NEON
            int16x8_t sums[4] = {{0}};
            AP_ROLLED for (int32_t count = ap_min(left, PART); count; count--, in += taps->column_step) {
                AP_UNROLL for (int i = 0; i < vectors; i++) {
                    int8x16_t x = vld1q_s8(in + 16 * i);
                    sums[2 * i] = vaddw_s8(sums[2 * i], vget_low_s8(x));
                    sums[2 * i + 1] = vaddw_s8(sums[2 * i + 1], vget_high_s8(x));
                }
            }
            AP_UNROLL for (int i = 0; i < 2 * vectors; i++) {
                totals[2 * i] = vaddw_s16(totals[2 * i], vget_low_s16(sums[i]));
                totals[2 * i + 1] = vaddw_s16(totals[2 * i + 1], vget_high_s16(sums[i]));
            }
#else
            int16_t sums[32] = {0};
            for (int32_t count = ap_min(left, PART); count; count--, in += taps->column_step)
                for (int i = 0; i < (room < 16 ? room : 16 * vectors); i++) sums[i] += in[i];
            for (int i = 0; i < 16 * vectors; i++) totals[i / 4][i % 4] += sums[i];
#endif
        }
    }
    const output_constants output = prepare_output(&average->layer->output);
    AP_UNROLL for (int i = 0; i < vectors; i++)
        store_up_to(out + 16 * i, rescale_output(&totals[4 * i], multiplier, true, &output), room);
}

void ap_int_average_pool(const void *layer, const ap_call *call) {
    const ap_int_average_pool_layer *average = layer;
    const int_average_constants constants = {average, ap_constants(call, average->multipliers)};
    pool_rows(&average->pool, call, 2, pool_int_average, &constants);
}
