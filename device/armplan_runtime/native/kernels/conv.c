#include "conv.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

static int32_t sum_bytes(const int8_t *bytes, int32_t count) {
    int32_t total = 0;
#ifdef __aarch64__
    int32x4_t sums = vdupq_n_s32(0);
    for (; count >= 16; count -= 16, bytes += 16) sums = vpadalq_s16(sums, vpaddlq_s8(vld1q_s8(bytes)));
    static const int8_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    int8x16_t wanted = vreinterpretq_s8_u8(vcltq_s8(vld1q_s8(lanes), vdupq_n_s8((int8_t)count)));
    total = vaddvq_s32(vpadalq_s16(sums, vpaddlq_s8(vandq_s8(vld1q_s8(bytes), wanted))));
#else
    while (count--) total += *bytes++;
#endif
    return total;
}

static void find_corrections(const ap_conv_layer *layer, const ap_tile_job *block, int32_t pixels, int32_t *found) {
    const ap_runs runs = layer->runs;
    for (int32_t pixel = 0; pixel < pixels; pixel++) {
        const int8_t *corner = (const int8_t *)block->input + block->offsets[pixel].input;
        int32_t total = 0;
        for (int32_t row = 0; row < runs.rows; row++)
            for (int32_t column = 0; column < runs.columns; column++)
                total += sum_bytes(corner + row * runs.row_stride + column * runs.column_stride, runs.bytes);
        found[pixel] = total * layer->weight_offset;
    }
}

void ap_multiply_panels(const ap_conv_layer *layer, const ap_tile_job *block, int32_t pixels, int32_t first,
                        int32_t last) {
    const int32_t tiles = pixels / layer->tile_pixels, tiled = tiles * layer->tile_pixels;
    ap_tile_job most = *block, rest = *block;
    most.tiles = tiles;
    rest.tiles = pixels - tiled;
    rest.offsets += tiled;
    if (rest.corrections) rest.corrections += tiled;

    const int32_t panels = layer->full_panels + (layer->narrow.channels > 0);
    for (int32_t panel = 0, in_group = 0; panel < last; panel++) {
        const ap_panel_kind *kind = in_group < layer->full_panels ? &layer->full : &layer->narrow;
        if (panel >= first) {
            if (most.tiles) ((ap_tile *)kind->tile)(&most);
            if (rest.tiles) {
                rest.input = most.input, rest.output = most.output, rest.panel = most.panel;
                ((ap_tile *)kind->pixel)(&rest);
            }
        }
        most.panel += kind->bytes;
        most.output += kind->channels * layer->element_bytes;
        if (++in_group == panels) in_group = 0, most.input += layer->group_input_bytes;
    }
}

void ap_conv(const void *constants, const ap_call *call) {
    const ap_conv_layer *layer = constants;
    int32_t row = call->begin, end = call->end;
    int32_t first = 0, last = layer->groups * (layer->full_panels + (layer->narrow.channels > 0));
    if (layer->split_panels) first = row, last = end, row = 0, end = layer->height;

    ap_tile_job block = {.panel = ap_constants(call, layer->weights),
                         .offsets = ap_constants(call, layer->offsets),
                         .corrections = layer->weight_offset ? call->scratch : NULL};
    for (; row < end; row += layer->block_rows) {
        const int32_t pixels = ap_min(layer->block_rows, end - row) * layer->width;
        block.input = ap_pixel(call->inputs, row * layer->row_step - layer->pad_top, -layer->pad_left);
        block.output = ap_row(&call->output, row);
        if (layer->weight_offset) find_corrections(layer, &block, pixels, call->scratch);
        ap_multiply_panels(layer, &block, pixels, first, last);
    }
}
