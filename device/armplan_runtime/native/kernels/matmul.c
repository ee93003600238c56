#include "matmul.h"

#include "vector.h"

/* The sums of a tile take half of the vector registers. A few steps of each row of `a` share one register. */
#if defined(__ARM_NEON) && !defined(__aarch64__)

enum { TILE_ROWS = 4, TILE_VECTORS = 2, STEPS = 2, DOT_ROWS = 2 };
typedef float32x2_t factor_lanes;

AP_TEMPLATE void load_factors(factor_lanes *to, const float *a, int steps) {
    (void)steps;
    memcpy(to, a, sizeof *to);
}

/* For the Cortex-A9, compilers split VMLA in two and reorder it into dependent chains. Volatile keeps the order. */
AP_TEMPLATE f32x4 add_product(f32x4 sum, f32x4 b, factor_lanes a, int lane) {
    if (lane) __asm__ volatile("vmla.f32 %q0, %q1, %P2[1]" : "+w"(sum) : "w"(b), "t"(a));
    else __asm__ volatile("vmla.f32 %q0, %q1, %P2[0]" : "+w"(sum) : "w"(b), "t"(a));
    return sum;
}

AP_TEMPLATE f32x4 add_products(f32x4 sum, f32x4 a, f32x4 b) {
    __asm__ volatile("vmla.f32 %q0, %q1, %q2" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

AP_TEMPLATE f32x4 add_pairs(f32x4 x, f32x4 y) {
    return vcombine_f32(vpadd_f32(vget_low_f32(x), vget_high_f32(x)), vpadd_f32(vget_low_f32(y), vget_high_f32(y)));
}

#else

enum { TILE_ROWS = 4, TILE_VECTORS = 4, STEPS = 4, DOT_ROWS = 4 };
typedef f32x4 factor_lanes;

AP_TEMPLATE void load_factors(factor_lanes *to, const float *a, int steps) { *to = load_floats(a, steps); }
AP_TEMPLATE f32x4 add_product(f32x4 sum, f32x4 b, factor_lanes a, int lane) { return sum + b * a[lane]; }
AP_TEMPLATE f32x4 add_products(f32x4 sum, f32x4 a, f32x4 b) { return sum + a * b; }

AP_TEMPLATE f32x4 add_pairs(f32x4 x, f32x4 y) {
#ifdef __aarch64__
    return vpaddq_f32(x, y);
#else
    return (f32x4){x[0], x[2], y[0], y[2]} + (f32x4){x[1], x[3], y[1], y[3]};
#endif
}

#endif

/* Where a unit's operands start, in elements. */
typedef struct {
    ptrdiff_t a, b, out;
    int32_t rows;
} unit_places;

static unit_places places_of(const ap_matmul_layer *matmul, int32_t unit) {
    const int32_t product = unit / matmul->tiles, first = unit % matmul->tiles * TILE_ROWS;
    return (unit_places){matmul->a.start + place_at(&matmul->a.matrices, product) + (ptrdiff_t)first * matmul->a.stride,
                         matmul->b.start + place_at(&matmul->b.matrices, product),
                         ((ptrdiff_t)product * matmul->rows + first) * matmul->columns,
                         ap_min(matmul->rows - first, TILE_ROWS)};
}

/* A copy of what the inner loops need, which stores to the output cannot alias. */
typedef struct {
    ptrdiff_t depth, columns, a_stride, b_stride;
} geometry;

typedef void rows_function(float *out, const float *a, const float *b, geometry sizes, int rows);

AP_TEMPLATE void multiply_units(const ap_matmul_layer *matmul, const ap_call *call, rows_function *multiply,
                                int tile_rows) {
    const geometry sizes = {matmul->depth, matmul->columns, matmul->a.stride, matmul->b.stride};
    for (int32_t unit = call->begin; unit < call->end; unit++) {
        const unit_places places = places_of(matmul, unit);
        const float *a = (const float *)call->inputs[0].data + places.a;
        const float *b = (const float *)call->inputs[1].data + places.b;
        float *out = (float *)call->output.data + places.out;
        int32_t row = 0;
        for (; row + tile_rows <= places.rows; row += tile_rows)
            multiply(out + row * sizes.columns, a + row * sizes.a_stride, b, sizes, tile_rows);
        for (; row < places.rows; row++) multiply(out + row * sizes.columns, a + row * sizes.a_stride, b, sizes, 1);
    }
}

AP_TEMPLATE void add_steps(f32x4 sums[][TILE_VECTORS], int32_t room, const float *a, const float *b, geometry sizes,
                           int rows, int vectors, int steps) {
    factor_lanes factors[TILE_ROWS];
    AP_UNROLL for (int row = 0; row < rows; row++) load_factors(&factors[row], a + row * sizes.a_stride, steps);
    AP_UNROLL for (int step = 0; step < steps; step++) {
        AP_UNROLL for (int i = 0; i < vectors; i++) {
            const f32x4 part = load_floats(b + step * sizes.b_stride + 4 * i, room);
            AP_UNROLL for (int row = 0; row < rows; row++)
                sums[row][i] = add_product(sums[row][i], part, factors[row], step);
        }
    }
}

/* `room` may end inside a vector only if `vectors` is 1. */
AP_TEMPLATE void multiply_tile(float *out, int32_t room, const float *a, const float *b, geometry sizes, int rows,
                               int vectors) {
    f32x4 sums[TILE_ROWS][TILE_VECTORS] = {{{0}}};
    ptrdiff_t left = sizes.depth;
    AP_ROLLED for (; left >= STEPS; left -= STEPS, a += STEPS, b += STEPS * sizes.b_stride)
        add_steps(sums, room, a, b, sizes, rows, vectors, STEPS);
    AP_ROLLED for (; left; left--, a++, b += sizes.b_stride) add_steps(sums, room, a, b, sizes, rows, vectors, 1);
    AP_UNROLL for (int row = 0; row < rows; row++) {
        AP_UNROLL for (int i = 0; i < vectors; i++) store_floats(out + row * sizes.columns + 4 * i, sums[row][i], room);
    }
}

AP_TEMPLATE void multiply_rows(float *out, const float *a, const float *b, geometry sizes, int rows) {
    const int32_t columns = (int32_t)sizes.columns;
    int32_t at = 0;
    for (; at + 4 * TILE_VECTORS <= columns; at += 4 * TILE_VECTORS)
        multiply_tile(out + at, 4, a, b + at, sizes, rows, TILE_VECTORS);
    for (; at < columns; at += 4) multiply_tile(out + at, columns - at, a, b + at, sizes, rows, 1);
}

void ap_matmul_f32(const void *layer, const ap_call *call) { multiply_units(layer, call, multiply_rows, TILE_ROWS); }

/* What lies past the end of a row may be NaN, so both factors are masked. */
AP_TEMPLATE f32x4 load_run(const float *from, int32_t room, bool is_whole) {
    return is_whole ? load_floats(from, 4) : first_lanes(load_floats(from, room), room, splat(0));
}

AP_TEMPLATE void add_dot_steps(f32x4 sums[][4], const float *a, const float *const columns[4], ptrdiff_t at,
                               geometry sizes, int rows, bool is_whole) {
    const int32_t room = (int32_t)(sizes.depth - at);
    f32x4 parts[4];
    AP_UNROLL for (int i = 0; i < 4; i++) parts[i] = load_run(columns[i] + at, room, is_whole);
    AP_UNROLL for (int row = 0; row < rows; row++) {
        const f32x4 factors = load_run(a + row * sizes.a_stride + at, room, is_whole);
        AP_UNROLL for (int i = 0; i < 4; i++) sums[row][i] = add_products(sums[row][i], factors, parts[i]);
    }
}

/* Four columns at a time. Past the last one, it is read again and its sums are dropped. */
AP_TEMPLATE void dot_rows(float *out, const float *a, const float *b, geometry sizes, int rows) {
    for (int32_t first = 0; first < sizes.columns; first += 4) {
        const int32_t room = (int32_t)sizes.columns - first;
        const float *columns[4];
        AP_UNROLL for (int i = 0; i < 4; i++) columns[i] = b + (first + ap_min(i, room - 1)) * sizes.b_stride;
        f32x4 sums[DOT_ROWS][4] = {{{0}}};
        ptrdiff_t at = 0;
        AP_ROLLED for (; at + 4 <= sizes.depth; at += 4) add_dot_steps(sums, a, columns, at, sizes, rows, true);
        if (at < sizes.depth) add_dot_steps(sums, a, columns, at, sizes, rows, false);
        AP_UNROLL for (int row = 0; row < rows; row++) {
            const f32x4 totals = add_pairs(add_pairs(sums[row][0], sums[row][1]), add_pairs(sums[row][2], sums[row][3]));
            store_floats(out + row * sizes.columns + first, totals, room);
        }
    }
}

void ap_matmul_transposed_f32(const void *layer, const ap_call *call) { multiply_units(layer, call, dot_rows, DOT_ROWS); }

/* In unsigned types, where overflow wraps. Compilers vectorise the inner loop. The matrices are dense. */
#define INTEGER_MATMUL(name, type)                                                                 \
    void ap_matmul_##name(const void *layer, const ap_call *call) {                                \
        const ap_matmul_layer matmul = *(const ap_matmul_layer *)layer;                            \
        for (int32_t unit = call->begin; unit < call->end; unit++) {                               \
            const unit_places places = places_of(&matmul, unit);                                   \
            const type *a = (const type *)call->inputs[0].data + places.a;                         \
            type *restrict out = (type *)call->output.data + places.out;                           \
            for (int32_t row = 0; row < places.rows; row++, out += matmul.columns) {               \
                const type *b = (const type *)call->inputs[1].data + places.b;                     \
                memset(out, 0, (size_t)matmul.columns * sizeof(type));                             \
                for (int32_t step = 0; step < matmul.depth; step++, a++, b += matmul.columns)      \
                    for (int32_t i = 0; i < matmul.columns; i++) out[i] += *a * b[i];              \
            }                                                                                      \
        }                                                                                          \
    }

INTEGER_MATMUL(i32, uint32_t)
INTEGER_MATMUL(i64, uint64_t)
