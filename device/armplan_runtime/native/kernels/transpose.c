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

/* NEON loads and stores take apart, and put together, pixels of two to four channels.
 * The last vector overlaps the one before it, so that no element is left over. */
#define FEW_CHANNELS(channels, bits, lanes)                                                               \
    if (part.columns == channels && part.in_step == channels * size && part.rows >= lanes) {              \
        AP_ROLLED for (int32_t next = 0; next < part.rows; next += lanes) {                               \
            const region at = from_element(part, ap_min(next, part.rows - lanes), 0, size);               \
            uint##bits##x##lanes##x##channels##_t planes = vld##channels##q_u##bits((const void *)at.in); \
            EACH(i, channels) store_bytes(at.out + i * at.out_step, (u8x16)planes.val[i]);                \
        }                                                                                                 \
        return true;                                                                                      \
    }                                                                                                     \
    if (part.rows == channels && part.out_step == channels * size && part.columns >= lanes) {             \
        AP_ROLLED for (int32_t next = 0; next < part.columns; next += lanes) {                            \
            const region at = from_element(part, 0, ap_min(next, part.columns - lanes), size);            \
            uint##bits##x##lanes##x##channels##_t planes;                                                 \
            EACH(i, channels) planes.val[i] = vld1q_u##bits((const void *)(at.in + i * at.in_step));      \
            vst##channels##q_u##bits((void *)at.out, planes);                                             \
        }                                                                                                 \
        return true;                                                                                      \
    }

/* Returns whether it applied. */
AP_TEMPLATE bool move_few_channels(region part, int size) {
    if (size == 1) {
        FEW_CHANNELS(2, 8, 16) FEW_CHANNELS(3, 8, 16) FEW_CHANNELS(4, 8, 16)
    } else {
        FEW_CHANNELS(2, 32, 4) FEW_CHANNELS(3, 32, 4)
    }
    return false;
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

AP_TEMPLATE bool move_few_channels(region part, int size) {
    (void)part, (void)size;
    return false;
}

AP_TEMPLATE void move_square(region part, int size) {
    part.rows = part.columns = size == 1 ? 8 : 4;
    move_elements(part, size);
}

#endif

/* The last squares overlap their neighbours too. */
AP_TEMPLATE void move_region(region part, int size) {
    const int32_t side = size == 1 ? 8 : 4;
    if (move_few_channels(part, size)) return;
    if (part.rows < side || part.columns < side) {
        move_elements(part, size);
        return;
    }
    for (int32_t row = 0; row < part.rows; row += side) {
        const region band = from_element(part, ap_min(row, part.rows - side), 0, size);
        AP_ROLLED for (int32_t column = 0; column < part.columns; column += side)
            move_square(from_element(band, 0, ap_min(column, part.columns - side), size), size);
    }
}

AP_TEMPLATE void transpose_strips(const ap_transpose_layer *layer, const ap_call *call, int size) {
    const int32_t rows = layer->rows, columns = layer->columns;
    const bool tall = rows > columns;
    const ptrdiff_t matrix_bytes = (ptrdiff_t)rows * columns * size;
    ptrdiff_t matrix = call->begin / layer->strips * matrix_bytes;
    for (int32_t unit = call->begin, strip = unit % layer->strips; unit < call->end; unit++) {
        const int32_t first = strip * layer->strip;
        region part = {call->output.data + matrix, call->inputs->data + matrix, rows * size, columns * size,
                       rows, columns};
        part = from_element(part, tall ? first : 0, tall ? 0 : first, size);
        if (tall) part.rows = ap_min(part.rows, layer->strip);
        else part.columns = ap_min(part.columns, layer->strip);
        move_region(part, size);
        if (++strip == layer->strips) strip = 0, matrix += matrix_bytes;
    }
}

/* As an image, the input has a row for each plane, and a pixel for each of that plane's rows. */
AP_TEMPLATE void interleave_rows(const ap_interleave_layer *layer, const ap_call *call, int size) {
    for (int32_t row = call->begin; row < call->end; row++)
        move_region((region){ap_row(&call->output, row), ap_pixel(call->inputs, 0, row), call->output.pixel_stride,
                             call->inputs->row_stride, layer->channels, layer->width},
                    size);
}

void ap_transpose_8(const void *layer, const ap_call *call) { transpose_strips(layer, call, 1); }
void ap_transpose_32(const void *layer, const ap_call *call) { transpose_strips(layer, call, 4); }
void ap_interleave_8(const void *layer, const ap_call *call) { interleave_rows(layer, call, 1); }
void ap_interleave_32(const void *layer, const ap_call *call) { interleave_rows(layer, call, 4); }
