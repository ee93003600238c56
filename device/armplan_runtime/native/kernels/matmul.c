#include "matmul.h"

#include <string.h>

/* Consecutive units of one product, and where their operands start, in elements. */
typedef struct {
    ptrdiff_t a, b, out;
    int32_t units, rows;
} share;

static share share_from(const ap_matmul_layer *matmul, int32_t unit, int32_t end) {
    const int32_t product = unit / matmul->strips, strip = unit % matmul->strips, first = strip * matmul->strip_rows;
    const int32_t units = ap_min(end - unit, matmul->strips - strip);
    return (share){ap_row_start(&matmul->a, product, first), ap_row_start(&matmul->b, product, 0),
                   ((ptrdiff_t)product * matmul->rows + first) * matmul->columns, units,
                   ap_min(matmul->rows - first, units * matmul->strip_rows)};
}

/* Where the columns end inside a panel, the last panel starts earlier and makes some of them again. */
static void pack_and_multiply(const ap_matmul_layer *matmul, ap_product_rows rows, ap_matrix b, float *scratch) {
    const int32_t width = matmul->tile.columns, most_rows = AP_MOST_PRODUCT_ROWS / matmul->strip_rows * matmul->strip_rows;
    ap_matrix block = b;
    for (int32_t first = 0; first < b.columns; first += block.columns) {
        first = ap_min(first, b.columns - width);
        block.data = b.data + first * b.column_stride;
        block.columns = ap_min(matmul->block_columns, (b.columns - first) / width * width);
        const ap_panels panels = ap_pack_panels(scratch, &block, &matmul->tile);
        for (int32_t row = 0; row < rows.count; row += most_rows) {
            const ap_product_rows part = {rows.in + row * rows.in_stride, rows.out + row * rows.out_stride + first,
                                          rows.in_stride, rows.out_stride, ap_min(most_rows, rows.count - row)};
            ap_multiply_packed(&part, &panels, &matmul->tile);
        }
    }
}

void ap_matmul_f32(const void *layer, const ap_call *call) {
    const ap_matmul_layer *matmul = layer;
    const ap_product_tile *tile = &matmul->tile;
    const int packs = matmul->block_columns && matmul->rows >= tile->rows && matmul->columns >= tile->columns;
    for (int32_t unit = call->begin; unit < call->end;) {
        const share at = share_from(matmul, unit, call->end);
        const ap_product_rows rows = {(const float *)call->inputs[0].data + at.a, (float *)call->output.data + at.out,
                                      matmul->a.row_stride, matmul->columns, at.rows};
        const ap_matrix b = {(const float *)call->inputs[1].data + at.b, matmul->b.row_stride, matmul->b.column_stride,
                             matmul->depth, matmul->columns};
        if (packs) pack_and_multiply(matmul, rows, b, call->scratch);
        else ap_multiply_in_place(&rows, &b);
        unit += at.units;
    }
}

/* In unsigned types, where overflow wraps. Compilers vectorise the inner loop. The matrices are dense. */
#define INTEGER_MATMUL(name, type)                                                                 \
    void ap_matmul_##name(const void *layer, const ap_call *call) {                                \
        const ap_matmul_layer matmul = *(const ap_matmul_layer *)layer;                            \
        for (int32_t unit = call->begin; unit < call->end; unit++) {                               \
            const share at = share_from(&matmul, unit, unit + 1);                                  \
            const type *a = (const type *)call->inputs[0].data + at.a;                             \
            type *restrict out = (type *)call->output.data + at.out;                               \
            for (int32_t row = 0; row < at.rows; row++, out += matmul.columns) {                   \
                const type *b = (const type *)call->inputs[1].data + at.b;                         \
                memset(out, 0, (size_t)matmul.columns * sizeof(type));                             \
                for (int32_t step = 0; step < matmul.depth; step++, a++, b += matmul.columns)      \
                    for (int32_t i = 0; i < matmul.columns; i++) out[i] += *a * b[i];              \
            }                                                                                      \
        }                                                                                          \
    }

INTEGER_MATMUL(i32, uint32_t)
INTEGER_MATMUL(i64, uint64_t)
