#include "gather.h"

#include "bytes.h"

AP_TEMPLATE void gather_picks(ap_gather_layer gather, const ap_call *call, bool wide, int32_t bytes) {
    const void *indices = call->inputs[1].data;
    const ptrdiff_t source_bytes = (ptrdiff_t)gather.length * bytes;
    const uint8_t *source = call->inputs[0].data + call->begin / gather.count * source_bytes;
    uint8_t *out = call->output.data + (ptrdiff_t)call->begin * bytes;
    for (int32_t left = call->end - call->begin, at = call->begin % gather.count; left; left--, out += bytes) {
        int64_t index = wide ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
        if (index < 0) index += gather.length;
        const int32_t inside = index < 0 ? 0 : index < gather.length ? (int32_t)index : gather.length - 1;
        copy_bytes(out, source + (ptrdiff_t)inside * bytes, bytes);
        if (++at == gather.count) at = 0, source += source_bytes;
    }
}

AP_TEMPLATE void gather_by(const ap_gather_layer *gather, const ap_call *call, bool wide) {
    const size_t bytes = (size_t)gather->bytes;
    if (!gather->length) memset(call->output.data + call->begin * bytes, 0, (call->end - call->begin) * bytes);
    else if (gather->bytes == 1) gather_picks(*gather, call, wide, 1);
    else if (gather->bytes == 4) gather_picks(*gather, call, wide, 4);
    else gather_picks(*gather, call, wide, gather->bytes);
}

void ap_gather_32(const void *layer, const ap_call *call) { gather_by(layer, call, false); }
void ap_gather_64(const void *layer, const ap_call *call) { gather_by(layer, call, true); }

typedef void combine_row(uint8_t *row, const uint8_t *update, int32_t bytes);

AP_TEMPLATE void scatter_rows(const void *layer, const ap_call *call, combine_row *combine) {
    const ap_gather_layer scatter = *(const ap_gather_layer *)layer;
    const int32_t *indices = (const int32_t *)call->inputs[1].data;
    const uint8_t *update = call->inputs[2].data;
    uint8_t *out = call->output.data;
    copy_bytes(out, call->inputs[0].data, scatter.length * scatter.bytes);
    for (int32_t i = 0; i < scatter.count; i++, update += scatter.bytes) {
        if (indices[i] < 0 || indices[i] >= scatter.length) continue;
        /* Unpooling scatters single elements, which a constant size makes a load and a store. */
        if (scatter.bytes == 4) combine(out + (ptrdiff_t)indices[i] * 4, update, 4);
        else combine(out + (ptrdiff_t)indices[i] * scatter.bytes, update, scatter.bytes);
    }
}

AP_TEMPLATE void replace_row(uint8_t *row, const uint8_t *update, int32_t bytes) { copy_bytes(row, update, bytes); }
void ap_scatter(const void *layer, const ap_call *call) { scatter_rows(layer, call, replace_row); }

#define SCATTER_ADD(name, scalar, vector)                                                                 \
    AP_TEMPLATE void add_row_##name(uint8_t *row, const uint8_t *update, int32_t bytes) {                 \
        AP_ROLLED for (; bytes >= 16; bytes -= 16, row += 16, update += 16)                               \
            store_bytes(row, (u8x16)((vector)load_bytes(row) + (vector)load_bytes(update)));              \
        AP_ROLLED for (; bytes > 0; bytes -= 4, row += 4, update += 4)                                    \
            *(scalar *)row += *(const scalar *)update;                                                    \
    }                                                                                                     \
    void ap_scatter_add_##name(const void *layer, const ap_call *call) { scatter_rows(layer, call, add_row_##name); }

SCATTER_ADD(f32, float, f32x4)
SCATTER_ADD(i32, uint32_t, u32x4)
