#include "gather_weights.h"

#include <string.h>

static uint8_t *copy_weight(const ap_gather_weights_layer *layer, uint8_t *out, const uint8_t *block, int32_t place) {
    if (layer->bits == 32) return (uint8_t *)memcpy(out, block + 4 * place, 4) + 4;
    if (layer->bits == 16) return (uint8_t *)memcpy(out, block + 2 * place, 2) + 2;
    int32_t value;
    if (layer->bits == 8) {
        value = block[place];
    } else {
        const int32_t load = layer->load_bytes;
        const uint8_t pair = block[(place & -2 * load) / 2 + (place & (load - 1))];
        value = (int8_t)(place & load ? pair : pair << 4) >> 4;
    }
    *out = (uint8_t)(value + layer->offset);
    return out + 1;
}

void ap_gather_weights(const void *constants, const ap_call *call) {
    const ap_gather_weights_layer layer = *(const ap_gather_weights_layer *)constants;
    const void *indices = call->inputs[0].data;
    uint8_t *out = call->output.data + (ptrdiff_t)call->begin * layer.depth * ap_max(layer.bits / 8, 1);
    for (int32_t at = call->begin; at < call->end; at++) {
        int64_t index = layer.wide_indices ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
        if (index < 0) index += layer.rows;
        const int32_t row = index < 0 ? 0 : index < layer.rows ? (int32_t)index : layer.rows - 1;
        const int32_t panel = row / layer.panel_rows, group = layer.k_group;
        const ap_panel_layout layout = panel < layer.full_panels ? layer.full : layer.narrow;
        const uint8_t *block = ap_constants(call, layer.weights);
        block += (ptrdiff_t)panel * layer.panel_bytes + layout.start;
        const int32_t first = row % layer.panel_rows * group;
        for (int32_t left = layer.depth; left > 0; left -= layer.block, block += layout.block_bytes)
            for (int32_t k = 0; k < ap_min(left, layer.block); k++)
                out = copy_weight(&layer, out, block, first + (k & -group) * layout.channels + (k & (group - 1)));
    }
}
