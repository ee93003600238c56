#include "matmul.h"

#include "vector.h"

/* The sums of a tile take half of the vector registers. A few steps of each row of `a` share one register. */
#if defined(__ARM_NEON) && !defined(__aarch64__)

enum { TILE_ROWS = 4, TILE_VECTORS = 2, STEPS = 2 };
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

#else

enum { TILE_ROWS = 4, TILE_VECTORS = 4, STEPS = 4 };
typedef f32x4 factor_lanes;

AP_TEMPLATE void load_factors(factor_lanes *to, const float *a, int steps) { *to = load_floats(a, steps); }
AP_TEMPLATE f32x4 add_product(f32x4 sum, f32x4 b, factor_lanes a, int lane) { return sum + b * a[lane]; }

#endif

/* Where a unit's operands start, in elements. */
typedef struct {
    ptrdiff_t a, b, out;
    int32_t rows;
} unit_places;

static unit_places places_of(const ap_matmul_layer *matmul, int32_t unit) {
    const int32_t product = unit / matmul->tiles, first = unit % matmul->tiles * TILE_ROWS;
    const ptrdiff_t row = (ptrdiff_t)product * matmul->rows + first;
    return (unit_places){row * matmul->depth, (ptrdiff_t)product * matmul->depth * matmul->columns,
                         row * matmul->columns, ap_min(matmul->rows - first, TILE_ROWS)};
}

AP_TEMPLATE void add_steps(f32x4 sums[][TILE_VECTORS], int32_t room, const float *a, const float *b, ptrdiff_t depth,
                           ptrdiff_t columns, int rows, int vectors, int steps) {
    factor_lanes factors[TILE_ROWS];
    AP_UNROLL for (int row = 0; row < rows; row++) load_factors(&factors[row], a + row * depth, steps);
    AP_UNROLL for (int step = 0; step < steps; step++) {
        AP_UNROLL for (int i = 0; i < vectors; i++) {
            const f32x4 part = load_floats(b + step * columns + 4 * i, room);
            AP_UNROLL for (int row = 0; row < rows; row++)
                sums[row][i] = add_product(sums[row][i], part, factors[row], step);
        }
    }
}

/* `room` may end inside a vector only if `vectors` is 1. */
AP_TEMPLATE void multiply_tile(float *out, int32_t room, const float *a, const float *b, ptrdiff_t depth,
                               ptrdiff_t columns, int rows, int vectors) {
    f32x4 sums[TILE_ROWS][TILE_VECTORS] = {{{0}}};
    ptrdiff_t left = depth;
    AP_ROLLED for (; left >= STEPS; left -= STEPS, a += STEPS, b += STEPS * columns)
        add_steps(sums, room, a, b, depth, columns, rows, vectors, STEPS);
    AP_ROLLED for (; left; left--, a++, b += columns) add_steps(sums, room, a, b, depth, columns, rows, vectors, 1);
    AP_UNROLL for (int row = 0; row < rows; row++) {
        AP_UNROLL for (int i = 0; i < vectors; i++) store_floats(out + row * columns + 4 * i, sums[row][i], room);
    }
}

AP_TEMPLATE void multiply_rows(float *out, const float *a, const float *b, int32_t depth, int32_t columns, int rows) {
    int32_t at = 0;
    for (; at + 4 * TILE_VECTORS <= columns; at += 4 * TILE_VECTORS)
        multiply_tile(out + at, 4, a, b + at, depth, columns, rows, TILE_VECTORS);
    for (; at < columns; at += 4) multiply_tile(out + at, columns - at, a, b + at, depth, columns, rows, 1);
}

void ap_matmul_f32(const void *layer, const ap_call *call) {
    const ap_matmul_layer *matmul = layer;
    const int32_t depth = matmul->depth, columns = matmul->columns;
    for (int32_t unit = call->begin; unit < call->end; unit++) {
        const unit_places places = places_of(matmul, unit);
        const float *a = (const float *)call->inputs[0].data + places.a;
        const float *b = (const float *)call->inputs[1].data + places.b;
        float *out = (float *)call->output.data + places.out;
        if (places.rows == TILE_ROWS) {
            multiply_rows(out, a, b, depth, columns, TILE_ROWS);
            continue;
        }
        for (int32_t row = 0; row < places.rows; row++)
            multiply_rows(out + row * columns, a + row * depth, b, depth, columns, 1);
    }
}

/* In unsigned types, where overflow wraps. Compilers vectorise the inner loop. */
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
