#include "copy.h"

#include "bytes.h"

static void copy_block(const ap_block *block) {
    const ap_walk *walk = block->layer;
    copy_runs(block->output, walk->output.run, block->inputs[0], walk->inputs[0].run, block->runs, block->count);
}

void ap_copy(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, copy_block); }

void ap_concat(const void *layer, const ap_call *call) {
    const ap_concat_layer *concat = layer;
    const int32_t *widths = concat->widths;
    uint8_t *out = call->output.data + (ptrdiff_t)call->begin * concat->output_width;
    for (int32_t i = 0; i < concat->input_count; out += widths[i++]) {
        const uint8_t *in = call->inputs[i].data + (ptrdiff_t)call->begin * widths[i];
        if (widths[i]) copy_runs(out, concat->output_width, in, widths[i], call->end - call->begin, widths[i]);
    }
}

static void fill_runs(uint8_t *to, int32_t step, const uint8_t *pattern, int32_t runs, int32_t count) {
    const u8x16 value = load_bytes(pattern);
    if (step == count) fill_bytes(to, value, runs * count);
    else if (count) for (; runs; runs--, to += step) fill_bytes(to, value, count);
}

void ap_pad_image(const void *layer, const ap_call *call) {
    const ap_pad_image_layer *pad = layer;
    const int32_t step = call->output.pixel_stride, input_step = call->inputs->pixel_stride;
    const int32_t width = pad->input_width, bytes = pad->input_pixel_bytes;
    for (int32_t row = call->begin; row < call->end; row++) {
        uint8_t *out = ap_row(&call->output, row);
        if (row < pad->top || row >= pad->top + pad->input_height) {
            fill_runs(out, step, pad->pattern, pad->width, pad->pixel_bytes);
            continue;
        }
        const uint8_t *in = ap_row(call->inputs, row - pad->top);
        uint8_t *inside = out + pad->left * step;
        fill_runs(out, step, pad->pattern, pad->left, pad->pixel_bytes);
        fill_runs(inside + width * step, step, pad->pattern, pad->width - pad->left - width, pad->pixel_bytes);
        fill_runs(inside, step, pad->pattern, width, pad->before);
        fill_runs(inside + pad->before + bytes, step, pad->pattern, width, pad->pixel_bytes - pad->before - bytes);
        if (step == bytes && input_step == bytes) copy_runs(inside, 0, in, 0, 1, width * bytes);
        else copy_runs(inside + pad->before, step, in, input_step, width, bytes);
    }
}

void ap_pad(const void *layer, const ap_call *call) {
    const ap_pad_layer *pad = layer;
    ap_call interior = *call;
    interior.begin = 0, interior.end = pad->interior_units;
    fill_runs(call->output.data, pad->bytes, pad->pattern, 1, pad->bytes);
    ap_copy(&pad->interior, &interior);
}

void ap_store(const void *layer, const ap_call *call) {
    const ap_store_layer *store = layer;
    __builtin_memcpy(call->output.data, store->values, (size_t)store->bytes);
}
