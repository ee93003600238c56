#include "conv.h"

#include "byte_sums.h"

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
    const bool in_registers = pixels < layer->widen_from;
    const int32_t tiles = in_registers ? 0 : pixels / layer->tile_pixels, tiled = tiles * layer->tile_pixels;
    ap_tile_job most = *block, rest = *block;
    most.tiles = tiles;
    rest.tiles = pixels - tiled;
    rest.offsets += tiled;
    if (rest.corrections) rest.corrections += tiled;
    const ptrdiff_t tiled_addends = (ptrdiff_t)tiled * layer->addend_bytes;

    const uint8_t *stored = block->panel;
    const int32_t panels = layer->full_panels + (layer->narrow.channels > 0);
    for (int32_t panel = 0, in_group = 0; panel < last; panel++) {
        const ap_panel_kind *kind = in_group < layer->full_panels ? &layer->full : &layer->narrow;
        if (panel >= first) {
            most.panel = stored;
            if (layer->widen_from && !in_registers) {
                ((ap_tile *)kind->widen)(&(ap_tile_job){.panel = stored, .output = block->wide_panel});
                most.panel = block->wide_panel;
            }
            if (most.tiles) ((ap_tile *)kind->tile)(&most);
            if (rest.tiles) {
                rest.input = most.input, rest.output = most.output, rest.panel = most.panel;
                if (most.addends) rest.addends = most.addends + tiled_addends;
                ((ap_tile *)(in_registers ? kind->narrow_pixel : kind->pixel))(&rest);
            }
        }
        stored += kind->bytes;
        if (most.addends) most.addends += 4 * kind->channels;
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
                         .corrections = layer->weight_offset ? call->scratch : NULL,
                         .wide_panel = call->scratch};
    for (; row < end; row += layer->block_rows) {
        const int32_t pixels = ap_min(layer->block_rows, end - row) * layer->width;
        block.input = ap_pixel(call->inputs, row * layer->row_step - layer->pad_top, -layer->pad_left);
        block.output = ap_row(&call->output, row);
        if (layer->addend_bytes) block.addends = ap_row(&call->inputs[1], row);
        if (layer->weight_offset) find_corrections(layer, &block, pixels, call->scratch);
        ap_multiply_panels(layer, &block, pixels, first, last);
    }
}
