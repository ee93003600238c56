#include "product.h"

#include "conv.h"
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

/* One row has so few sums that it can take more columns, and it needs them to hide the latency. */
enum { ROW_VECTORS = 8 };

/* A copy of what the inner loops need, which stores to the output cannot alias. */
typedef struct {
    ptrdiff_t depth, columns, a_stride, b_stride, out_stride;
} geometry;

typedef void rows_function(float *out, const float *a, const float *b, geometry sizes, int rows);

AP_TEMPLATE void multiply_in_tiles(ap_product_rows rows, const ap_matrix *b, ptrdiff_t b_stride,
                                   rows_function *multiply, int tile_rows) {
    const geometry sizes = {b->rows, b->columns, rows.in_stride, b_stride, rows.out_stride};
    int32_t row = 0;
    for (; row + tile_rows <= rows.count; row += tile_rows)
        multiply(rows.out + row * sizes.out_stride, rows.in + row * sizes.a_stride, b->data, sizes, tile_rows);
    for (; row < rows.count; row++)
        multiply(rows.out + row * sizes.out_stride, rows.in + row * sizes.a_stride, b->data, sizes, 1);
}

AP_TEMPLATE void add_steps(f32x4 sums[][ROW_VECTORS], int32_t room, const float *a, const float *b, geometry sizes,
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
    f32x4 sums[TILE_ROWS][ROW_VECTORS] = {{{0}}};
    ptrdiff_t left = sizes.depth;
    AP_ROLLED for (; left >= STEPS; left -= STEPS, a += STEPS, b += STEPS * sizes.b_stride)
        add_steps(sums, room, a, b, sizes, rows, vectors, STEPS);
    AP_ROLLED for (; left; left--, a++, b += sizes.b_stride) add_steps(sums, room, a, b, sizes, rows, vectors, 1);
    AP_UNROLL for (int row = 0; row < rows; row++) {
        AP_UNROLL for (int i = 0; i < vectors; i++) store_floats(out + row * sizes.out_stride + 4 * i, sums[row][i], room);
    }
}

AP_TEMPLATE void multiply_rows(float *out, const float *a, const float *b, geometry sizes, int rows) {
    const int32_t columns = (int32_t)sizes.columns;
    int32_t at = 0;
    for (; rows == 1 && at + 4 * ROW_VECTORS <= columns; at += 4 * ROW_VECTORS)
        multiply_tile(out + at, 4, a, b + at, sizes, rows, ROW_VECTORS);
    for (; at + 4 * TILE_VECTORS <= columns; at += 4 * TILE_VECTORS)
        multiply_tile(out + at, 4, a, b + at, sizes, rows, TILE_VECTORS);
    for (; at < columns; at += 4) multiply_tile(out + at, columns - at, a, b + at, sizes, rows, 1);
}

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
            store_floats(out + row * sizes.out_stride + first, totals, room);
        }
    }
}

void ap_multiply_in_place(const ap_product_rows *rows, const ap_matrix *b) {
    if (b->column_stride == 1) multiply_in_tiles(*rows, b, b->row_stride, multiply_rows, TILE_ROWS);
    else multiply_in_tiles(*rows, b, b->column_stride, dot_rows, DOT_ROWS);
}

AP_TEMPLATE void transpose_square(f32x4 x[4]) {
    f32x4 pairs[4];
    AP_UNROLL for (int i = 0; i < 4; i += 2) {
        pairs[i] = (f32x4){x[i][0], x[i + 1][0], x[i][2], x[i + 1][2]};
        pairs[i + 1] = (f32x4){x[i][1], x[i + 1][1], x[i][3], x[i + 1][3]};
    }
    AP_UNROLL for (int i = 0; i < 2; i++) {
        x[i] = (f32x4){pairs[i][0], pairs[i][1], pairs[i + 2][0], pairs[i + 2][1]};
        x[i + 2] = (f32x4){pairs[i][2], pairs[i][3], pairs[i + 2][2], pairs[i + 2][3]};
    }
}

/* Moves squares of four by four, following the lines that are contiguous. The last line stands in for any after it. */
AP_TEMPLATE void pack(float *memory, ap_matrix b, ptrdiff_t width, ptrdiff_t panel_stride, bool by_columns) {
    const int32_t lines = by_columns ? b.columns : b.rows, length = by_columns ? b.rows : b.columns;
    const ptrdiff_t stride = by_columns ? b.column_stride : b.row_stride;
    ptrdiff_t lane = 0;
    for (int32_t first = 0; first < lines; first += 4) {
        const float *from[4];
        AP_UNROLL for (int i = 0; i < 4; i++) from[i] = b.data + ap_min(first + i, lines - 1) * stride;
        AP_UNROLL for (int i = 0; i < 4; i++) __builtin_prefetch(from[i] + 8 * stride);
        float *to = memory;
        if (!by_columns) to += first * width, lane = 0;
        AP_ROLLED for (int32_t at = 0; at < length; at += 4) {
            f32x4 square[4];
            AP_UNROLL for (int i = 0; i < 4; i++) square[i] = load_floats(from[i] + at, length - at);
            if (by_columns) transpose_square(square);
            AP_UNROLL for (int i = 0; i < 4; i++) store_floats(to + lane + i * width, square[i], 4);
            if (by_columns) to += 4 * width;
            else if ((lane += 4) == width) lane = 0, to += panel_stride;
        }
        if (by_columns && (lane += 4) == width) lane = 0, memory += panel_stride;
    }
}

ap_panels ap_pack_panels(float *memory, const ap_matrix *b, const ap_product_tile *tile) {
    const ptrdiff_t width = tile->columns, used = b->rows * width;
    const ap_panels panels = {memory, ap_round_up(b->rows, AP_DEPTH_STEP) * width, b->rows, b->columns};
    if (b->column_stride == 1) pack(memory, *b, width, panels.panel_stride, false);
    else pack(memory, *b, width, panels.panel_stride, true);
    for (int32_t left = b->columns; used < panels.panel_stride && left > 0; left -= width, memory += panels.panel_stride)
        memset(memory + used, 0, (size_t)(panels.panel_stride - used) * sizeof *memory);
    return panels;
}

/* The last row fills up the last tile, which then stores the same results several times. */
void ap_multiply_packed(const ap_product_rows *rows, const ap_panels *b, const ap_product_tile *tile) {
    ap_pixel_offsets offsets[AP_MOST_PRODUCT_ROWS];
    ap_tile_job job = {.input = (const uint8_t *)rows->in, .offsets = offsets,
                       .depth_steps = ap_round_up(b->rows, AP_DEPTH_STEP) / AP_DEPTH_STEP};
    const int32_t count = rows->count, in_step = 4 * (int32_t)rows->in_stride, out_step = 4 * (int32_t)rows->out_stride;
    int32_t whole = 0;
    for (; whole < count; whole += tile->rows) job.tiles++;
    AP_ROLLED for (int32_t row = 0; row < count; row++) offsets[row] = (ap_pixel_offsets){row * in_step, row * out_step};
    AP_ROLLED for (int32_t row = count; row < whole; row++) offsets[row] = offsets[count - 1];
    const float *panel = b->data;
    for (int32_t column = 0; column < b->columns; column += tile->columns, panel += b->panel_stride) {
        job.panel = (const uint8_t *)panel, job.output = (uint8_t *)(rows->out + column);
        ((ap_tile *)tile->routine)(&job);
    }
}
