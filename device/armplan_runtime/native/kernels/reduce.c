#include "reduce.h"

#include "fold.h"

/* Long sums are made of parts of this many rows, to keep their precision. */
enum { PART_ROWS = 128 };

AP_TEMPLATE void reduce_columns(float *out, int32_t room, const float *in, const ap_reduce_layer *reduce,
                                int vectors, combine_function *combine, f32x4 neutral,
                                float scale) {
    f32x4 totals[4] = {neutral, neutral, neutral, neutral};
    for (int32_t place = 0; place < reduce->reduced.count; place++) {
        const float *row = in + place_at(&reduce->reduced, place);
        for (int32_t left = reduce->length; left > 0; left -= PART_ROWS) {
            f32x4 parts[4] = {neutral, neutral, neutral, neutral};
            AP_ROLLED for (int32_t rows = ap_min(left, PART_ROWS); rows; rows--, row += reduce->inner) {
                AP_UNROLL for (int i = 0; i < vectors; i++)
                    parts[i] = combine(parts[i], load_floats(row + 4 * i, room));
            }
            AP_UNROLL for (int i = 0; i < vectors; i++) totals[i] = combine(totals[i], parts[i]);
        }
    }
    AP_UNROLL for (int i = 0; i < vectors; i++) store_floats(out + 4 * i, totals[i] * scale, room);
}

AP_TEMPLATE void reduce_floats(const ap_reduce_layer *reduce, const ap_call *call, combine_function *combine,
                               f32x4 neutral, float scale) {
    const int32_t inner = reduce->inner;
    for (int32_t unit = call->begin; unit < call->end; unit++) {
        const float *in = (const float *)call->inputs->data + place_at(&reduce->kept, unit);
        float *out = (float *)call->output.data + (ptrdiff_t)unit * inner;
        if (inner == 1) {
            f32x4 total = neutral;
            for (int32_t place = 0; place < reduce->reduced.count; place++) {
                const float *run = in + place_at(&reduce->reduced, place);
                total = combine(total, fold(run, reduce->length, combine, neutral));
            }
            store_floats(out, total * scale, 1);
            continue;
        }
        int32_t at = 0;
        for (; at + 16 <= inner; at += 16)
            reduce_columns(out + at, 4, in + at, reduce, 4, combine, neutral, scale);
        for (; at < inner; at += 4)
            reduce_columns(out + at, inner - at, in + at, reduce, 1, combine, neutral, scale);
    }
}

static void sum_floats(const void *layer, const ap_call *call, float scale) {
    reduce_floats(layer, call, add_f32, splat(0), scale);
}

void ap_reduce_sum_f32(const void *layer, const ap_call *call) { sum_floats(layer, call, 1); }

void ap_reduce_mean_f32(const void *layer, const ap_call *call) {
    const ap_reduce_layer *reduce = layer;
    sum_floats(layer, call, 1.0f / (float)(reduce->reduced.count * reduce->length));
}

void ap_reduce_max_f32(const void *layer, const ap_call *call) {
    reduce_floats(layer, call, max_f32, splat(-INFINITY), 1);
}

void ap_reduce_min_f32(const void *layer, const ap_call *call) {
    reduce_floats(layer, call, min_f32, splat(INFINITY), 1);
}

#define SCALAR_REDUCTION(name, type, total_type, neutral, expression)                              \
    void ap_reduce_##name(const void *layer, const ap_call *call) {                                \
        const ap_reduce_layer *reduce = layer;                                                     \
        type *out = (type *)call->output.data + (ptrdiff_t)call->begin * reduce->inner;            \
        for (int32_t unit = call->begin; unit < call->end; unit++) {                               \
            const type *in = (const type *)call->inputs->data + place_at(&reduce->kept, unit);       \
            for (int32_t column = 0; column < reduce->inner; column++) {                           \
                total_type total = neutral;                                                        \
                for (int32_t place = 0; place < reduce->reduced.count; place++) {                  \
                    const type *x = in + column + place_at(&reduce->reduced, place);         \
                    for (int32_t left = reduce->length; left; left--, x += reduce->inner) total = expression; \
                }                                                                                  \
                *out++ = (type)total;                                                              \
            }                                                                                      \
        }                                                                                          \
    }

SCALAR_REDUCTION(prod_f32, float, double, 1, total * *x)
SCALAR_REDUCTION(sum_i32, uint32_t, uint32_t, 0, total + *x)
SCALAR_REDUCTION(sum_i64, uint64_t, uint64_t, 0, total + *x)
SCALAR_REDUCTION(prod_i32, uint32_t, uint32_t, 1, total * *x)
SCALAR_REDUCTION(prod_i64, uint64_t, uint64_t, 1, total * *x)
SCALAR_REDUCTION(max_i32, int32_t, int32_t, INT32_MIN, *x > total ? *x : total)
SCALAR_REDUCTION(max_i64, int64_t, int64_t, INT64_MIN, *x > total ? *x : total)
SCALAR_REDUCTION(min_i32, int32_t, int32_t, INT32_MAX, *x < total ? *x : total)
SCALAR_REDUCTION(min_i64, int64_t, int64_t, INT64_MAX, *x < total ? *x : total)

#define CUMULATIVE_SUM(name, type)                                                                 \
    void ap_cumulative_sum_##name(const void *layer, const ap_call *call) {                        \
        const ap_cumulative_sum_layer *sum = layer;                                                \
        const ptrdiff_t inner = sum->inner, size = sum->length * inner;                            \
        for (int32_t unit = call->begin; unit < call->end; unit++) {                               \
            const type *in = (const type *)call->inputs->data + unit * size;                       \
            type *out = (type *)call->output.data + unit * size;                                   \
            for (ptrdiff_t i = 0; i < size; i++) out[i] = i < inner ? in[i] : out[i - inner] + in[i]; \
        }                                                                                          \
    }

CUMULATIVE_SUM(f32, float)
CUMULATIVE_SUM(i32, uint32_t)
CUMULATIVE_SUM(i64, uint64_t)
