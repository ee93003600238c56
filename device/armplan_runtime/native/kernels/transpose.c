#include "transpose.h"

#include "vector.h"

/* Part of a matrix, and where it goes. Steps between rows are in bytes. */
typedef struct {
    uint8_t *out;
    const uint8_t *in;
    ptrdiff_t out_step, in_step;
    int32_t rows, columns;
} region;

AP_TEMPLATE region from_element(region part, int32_t row, int32_t column, int size) {
    part.out += column * part.out_step + row * size;
    part.in += row * part.in_step + column * size;
    part.rows -= row, part.columns -= column;
    return part;
}

AP_TEMPLATE void move_elements(region part, int size) {
    for (int32_t row = 0; row < part.rows; row++)
        for (int32_t column = 0; column < part.columns; column++)
            memcpy(part.out + column * part.out_step + row * size, part.in + row * part.in_step + column * size,
                   (size_t)size);
}

#ifdef __ARM_NEON

/* NEON loads and stores take apart, and put together, pixels of two to four channels. */
#define FEW_CHANNELS(channels, bits, lanes)                                                                 \
    if (part.columns == channels && part.in_step == channels * size) {                                      \
        for (; part.rows >= lanes; part = from_element(part, lanes, 0, size)) {                             \
            uint##bits##x##lanes##x##channels##_t planes = vld##channels##q_u##bits((const void *)part.in); \
            AP_UNROLL for (int i = 0; i < channels; i++)                                                    \
                store_bytes(part.out + i * part.out_step, (u8x16)planes.val[i]);                            \
        }                                                                                                   \
    } else if (part.rows == channels && part.out_step == channels * size) {                                 \
        for (; part.columns >= lanes; part = from_element(part, 0, lanes, size)) {                          \
            uint##bits##x##lanes##x##channels##_t planes;                                                   \
            AP_UNROLL for (int i = 0; i < channels; i++)                                                    \
                planes.val[i] = vld1q_u##bits((const void *)(part.in + i * part.in_step));                  \
            vst##channels##q_u##bits((void *)part.out, planes);                                             \
        }                                                                                                   \
    }

/* Returns what is left to do. */
AP_TEMPLATE region move_few_channels(region part, int size) {
    if (size == 1) {
        FEW_CHANNELS(2, 8, 16) else FEW_CHANNELS(3, 8, 16) else FEW_CHANNELS(4, 8, 16)
    } else {
        FEW_CHANNELS(2, 32, 4) else FEW_CHANNELS(3, 32, 4)
    }
    return part;
}

/* Zipping the first half of the rows with the second, once for each bit of an index, transposes a square. */
#define MOVE_SQUARE(type, side, load, zip, store)                                                           \
    type##_t rows[side];                                                                                    \
    AP_UNROLL for (int i = 0; i < side; i++) rows[i] = load((const void *)(part.in + i * part.in_step));    \
    AP_UNROLL for (int bit = 1; bit < side; bit *= 2) {                                                     \
        type##x2_t pairs[side / 2];                                                                         \
        AP_UNROLL for (int i = 0; i < side / 2; i++) pairs[i] = zip(rows[i], rows[i + side / 2]);           \
        AP_UNROLL for (int i = 0; i < side; i++) rows[i] = pairs[i / 2].val[i % 2];                         \
    }                                                                                                       \
    AP_UNROLL for (int i = 0; i < side; i++) store((void *)(part.out + i * part.out_step), rows[i]);

AP_TEMPLATE void move_square(region part, int size) {
    if (size == 1) {
        MOVE_SQUARE(uint8x8, 8, vld1_u8, vzip_u8, vst1_u8)
    } else {
        MOVE_SQUARE(uint32x4, 4, vld1q_u32, vzipq_u32, vst1q_u32)
    }
}

#else

AP_TEMPLATE region move_few_channels(region part, int size) {
    (void)size;
    return part;
}

AP_TEMPLATE void move_square(region part, int size) {
    part.rows = part.columns = size == 1 ? 8 : 4;
    move_elements(part, size);
}

#endif

AP_TEMPLATE void move_region(region part, int size) {
    const int32_t side = size == 1 ? 8 : 4;
    for (part = move_few_channels(part, size); part.rows >= side; part = from_element(part, side, 0, size)) {
        region band = part;
        for (band.rows = side; band.columns >= side; band = from_element(band, 0, side, size)) move_square(band, size);
        move_elements(band, size);
    }
    move_elements(part, size);
}

AP_TEMPLATE void transpose_strips(const ap_transpose_layer *layer, const ap_call *call, int size) {
    const int32_t rows = layer->rows, columns = layer->columns;
    const bool tall = rows > columns;
    for (int32_t unit = call->begin; unit < call->end; unit++) {
        const ptrdiff_t matrix = (ptrdiff_t)(unit / layer->strips) * rows * columns * size;
        const int32_t first = unit % layer->strips * layer->strip;
        region part = {call->output.data + matrix, call->inputs->data + matrix, rows * size, columns * size,
                       rows, columns};
        part = from_element(part, tall ? first : 0, tall ? 0 : first, size);
        if (tall) part.rows = ap_min(part.rows, layer->strip);
        else part.columns = ap_min(part.columns, layer->strip);
        move_region(part, size);
    }
}

void ap_transpose_8(const void *layer, const ap_call *call) { transpose_strips(layer, call, 1); }
void ap_transpose_32(const void *layer, const ap_call *call) { transpose_strips(layer, call, 4); }
