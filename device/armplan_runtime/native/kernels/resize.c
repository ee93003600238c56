#include "resize.h"

#include "bytes.h"

AP_TEMPLATE void pick_pixels(uint8_t *out, int32_t step, const uint8_t *in, const int32_t *columns, int32_t width,
                             int32_t bytes) {
    for (; width; width--, out += step) copy_bytes(out, in + *columns++, bytes);
}

void ap_resize_nearest(const void *layer, const ap_call *call) {
    const ap_resize_nearest_layer *resize = layer;
    const int32_t *rows = ap_constants(call, resize->rows), *columns = ap_constants(call, resize->columns);
    const int32_t step = call->output.pixel_stride, bytes = resize->pixel_bytes;
    for (int32_t row = call->begin; row < call->end; row++) {
        uint8_t *out = ap_row(&call->output, row);
        if (row > call->begin && rows[row] == rows[row - 1] && step == bytes) {
            copy_bytes(out, out - call->output.row_stride, resize->width * bytes);
        } else {
            const uint8_t *in = ap_row(call->inputs, rows[row]);
            WITH_CONSTANT_COUNT(bytes, pick_pixels, out, step, in, columns, resize->width)
        }
    }
}

/* Both linear kernels blend two input rows into scratch, and then two of its pixels into each output pixel.
 * Each step makes one vector's worth, and the first may write that much past its end. */
typedef void blend_rows_function(uint8_t *blended, const uint8_t *top, const uint8_t *bottom, int32_t room,
                                 ap_neighbours row);
typedef u8x16 blend_columns_function(const uint8_t *left, const uint8_t *right, ap_neighbours column);

AP_TEMPLATE void resize_rows(const ap_resize_linear_layer *resize, const ap_call *call, int size,
                             blend_rows_function *blend_rows, blend_columns_function *blend_columns) {
    const ap_neighbours *rows = ap_constants(call, resize->rows), *columns = ap_constants(call, resize->columns);
    const int32_t bytes = resize->channels * size, width = resize->width, growth = 4 / size;
    const int32_t in_step = call->inputs->pixel_stride, out_step = call->output.pixel_stride;
    const int32_t runs = in_step == bytes ? 1 : resize->input_width;
    const int32_t run_bytes = in_step == bytes ? resize->input_width * bytes : bytes;
    uint8_t *const blended = call->scratch;
    for (int32_t row = call->begin; row < call->end; row++) {
        const ap_neighbours vertical = rows[row];
        const uint8_t *top = ap_row(call->inputs, vertical.before), *bottom = ap_row(call->inputs, vertical.after);
        for (int32_t run = 0; run < runs; run++, top += in_step, bottom += in_step)
            AP_ROLLED for (int32_t at = 0; at < run_bytes; at += 16)
                blend_rows(blended + (run * bytes + at) * growth, top + at, bottom + at, run_bytes - at, vertical);

        uint8_t *out = ap_row(&call->output, row);
        for (int32_t column = 0; column < width; column++, out += out_step) {
            const ap_neighbours horizontal = columns[column];
            const uint8_t *left = blended + 4 * horizontal.before, *right = blended + 4 * horizontal.after;
            /* In a dense row, a whole vector may spill into the pixels that are written next. */
            const int32_t room = out_step == bytes ? (width - column) * bytes : bytes;
            AP_ROLLED for (int32_t at = 0; at < bytes; at += 16)
                store_up_to(out + at, blend_columns(left + at * growth, right + at * growth, horizontal), room - at);
        }
    }
}

AP_TEMPLATE u8x16 blend_floats(const uint8_t *before, const uint8_t *after, int32_t room, ap_neighbours place) {
    const float share = place.share.real;
    return (u8x16)((f32x4)load_up_to(before, room) * (1 - share) + (f32x4)load_up_to(after, room) * share);
}

AP_TEMPLATE void blend_float_rows(uint8_t *blended, const uint8_t *top, const uint8_t *bottom, int32_t room,
                                  ap_neighbours row) {
    store_bytes(blended, blend_floats(top, bottom, room, row));
}

AP_TEMPLATE u8x16 blend_float_columns(const uint8_t *left, const uint8_t *right, ap_neighbours column) {
    return blend_floats(left, right, 16, column);
}

void ap_resize_linear(const void *layer, const ap_call *call) {
    resize_rows(layer, call, sizeof(float), blend_float_rows, blend_float_columns);
}

enum { SHARE_BITS = 11, WHOLE = 1 << SHARE_BITS };

#ifdef __ARM_NEON

AP_TEMPLATE void blend_int_rows(uint8_t *blended, const uint8_t *top, const uint8_t *bottom, int32_t room,
                                ap_neighbours row) {
    (void)room;
    const int16_t share = (int16_t)row.share.fixed;
    AP_UNROLL for (int i = 0; i < 2; i++) {
        int8x8_t upper = vld1_s8((const int8_t *)top + 8 * i);
        int16x8_t base = vmovl_s8(upper), rise = vsubl_s8(vld1_s8((const int8_t *)bottom + 8 * i), upper);
        int32_t *out = (int32_t *)blended + 8 * i;
        vst1q_s32(out, vmlal_n_s16(vshll_n_s16(vget_low_s16(base), SHARE_BITS), vget_low_s16(rise), share));
        vst1q_s32(out + 4, vmlal_n_s16(vshll_n_s16(vget_high_s16(base), SHARE_BITS), vget_high_s16(rise), share));
    }
}

/* Cutting off 16 bits and rounding off the rest is the same as rounding once. */
AP_TEMPLATE u8x16 blend_int_columns(const uint8_t *left, const uint8_t *right, ap_neighbours column) {
    int16x4_t parts[4];
    AP_UNROLL for (int i = 0; i < 4; i++) {
        i32x4 base = (i32x4)load_bytes(left + 16 * i), rise = (i32x4)load_bytes(right + 16 * i) - base;
        parts[i] = vshrn_n_s32(vmlaq_n_s32(vshlq_n_s32(base, SHARE_BITS), rise, column.share.fixed), 16);
    }
    return (u8x16)vcombine_s8(vrshrn_n_s16(vcombine_s16(parts[0], parts[1]), 2 * SHARE_BITS - 16),
                              vrshrn_n_s16(vcombine_s16(parts[2], parts[3]), 2 * SHARE_BITS - 16));
}

#else

AP_TEMPLATE void blend_int_rows(uint8_t *blended, const uint8_t *top, const uint8_t *bottom, int32_t room,
                                ap_neighbours row) {
    const i8x16 upper = (i8x16)load_up_to(top, room), lower = (i8x16)load_up_to(bottom, room);
    int32_t sums[16];
    for (int i = 0; i < 16; i++) sums[i] = upper[i] * (WHOLE - row.share.fixed) + lower[i] * row.share.fixed;
    memcpy(blended, sums, sizeof sums);
}

AP_TEMPLATE u8x16 blend_int_columns(const uint8_t *left, const uint8_t *right, ap_neighbours column) {
    const int32_t *before = (const int32_t *)left, *after = (const int32_t *)right, share = column.share.fixed;
    int8_t results[16];
    for (int i = 0; i < 16; i++) {
        int64_t sum = (int64_t)before[i] * (WHOLE - share) + (int64_t)after[i] * share;
        results[i] = (int8_t)((sum + WHOLE * WHOLE / 2) >> 2 * SHARE_BITS);
    }
    return load_bytes(results);
}

#endif

void ap_int_resize(const void *layer, const ap_call *call) {
    resize_rows(layer, call, 1, blend_int_rows, blend_int_columns);
}
