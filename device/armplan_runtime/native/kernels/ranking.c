#include "ranking.h"

#include "heap.h"
#include "vector.h"

/* The first NaN, if there is one, wins. An empty axis gives 0. */
#define ARG_MAX(function, type)                                                                    \
    void function(const void *layer, const ap_call *call) {                                        \
        const ap_arg_max_layer arg = *(const ap_arg_max_layer *)layer;                             \
        int32_t *out = (int32_t *)call->output.data + (ptrdiff_t)call->begin * arg.inner;          \
        for (ptrdiff_t unit = call->begin; unit < call->end; unit++) {                             \
            for (int32_t column = 0; column < arg.inner; column++) {                               \
                const type *in = (const type *)call->inputs->data + unit * arg.length * arg.inner + column; \
                type best = arg.length ? *in : 0;                                                  \
                int32_t found = 0;                                                                 \
                for (int32_t i = 0; i < arg.length; i++, in += arg.inner) {                        \
                    if (arg.smallest ? *in >= best : *in <= best) continue;                        \
                    best = *in, found = i;                                                         \
                    if (isnan((float)best)) break;                                                 \
                }                                                                                  \
                *out++ = found;                                                                    \
            }                                                                                      \
        }                                                                                          \
    }

ARG_MAX(ap_arg_max_f32, float)
ARG_MAX(ap_arg_max_i32, int32_t)
ARG_MAX(ap_arg_max_i64, int64_t)

#ifdef __ARM_NEON

static ARG_MAX(arg_max_any_i8, int8_t)
static ARG_MAX(arg_max_any_u8, uint8_t)

/* Over at most 256 channels. Each becomes 16 bits, its value above its inverted index, so one maximum finds both. */
static void arg_max_channels(const ap_arg_max_layer *arg, const ap_call *call, uint8_t sign_bit) {
    const int32_t length = arg->length, whole = (length - 1) & ~15;
    const u8x16 flip = splat_byte(arg->smallest ? (uint8_t)~sign_bit : sign_bit);
    const u8x16 lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const u8x16 inside = vcltq_u8(lanes, splat_byte((uint8_t)(length - whole)));
    const u8x16 last_indices = ~(lanes + (uint8_t)whole);
    const uint8_t *in = call->inputs->data + (ptrdiff_t)call->begin * length;
    uint32_t *out = (uint32_t *)call->output.data + call->begin;
    for (int32_t left = call->end - call->begin; left; left--, in += length) {
        uint8x16x2_t keys = vzipq_u8(last_indices, (load_bytes(in + whole) ^ flip) & inside);
        uint16x8_t best = vmaxq_u16((uint16x8_t)keys.val[0], (uint16x8_t)keys.val[1]);
        u8x16 indices = ~lanes;
        AP_ROLLED for (int32_t at = 0; at < whole; at += 16, indices -= 16) {
            keys = vzipq_u8(indices, load_bytes(in + at) ^ flip);
            best = vmaxq_u16(best, vmaxq_u16((uint16x8_t)keys.val[0], (uint16x8_t)keys.val[1]));
        }
        uint16x4_t half = vmax_u16(vget_low_u16(best), vget_high_u16(best));
        AP_UNROLL for (int step = 0; step < 2; step++) half = vpmax_u16(half, half);
        vst1_lane_u32(out++, vbic_u32(vdup_n_u32(255), (uint32x2_t)half), 0);
    }
}

static void arg_max_bytes(const ap_arg_max_layer *arg, const ap_call *call, uint8_t sign_bit, ap_kernel *otherwise) {
    if (arg->inner == 1 && arg->length && arg->length <= 256) arg_max_channels(arg, call, sign_bit);
    else otherwise(arg, call);
}

void ap_arg_max_i8(const void *layer, const ap_call *call) { arg_max_bytes(layer, call, 0x80, arg_max_any_i8); }
void ap_arg_max_u8(const void *layer, const ap_call *call) { arg_max_bytes(layer, call, 0, arg_max_any_u8); }

#else

ARG_MAX(ap_arg_max_i8, int8_t)
ARG_MAX(ap_arg_max_u8, uint8_t)

#endif

/* The heap holds the best so far. They have the least keys, so its first entry is the next to be dropped. */
#define TOP_K(name, type, key_of_x)                                                                \
    void ap_top_k_##name(const void *layer, const ap_call *call) {                                 \
        const ap_top_k_layer top = *(const ap_top_k_layer *)layer;                                 \
        const int64_t flip = top.smallest ? 0 : -1;                                                \
        entry *heap = call->scratch;                                                               \
        for (ptrdiff_t unit = call->begin; unit < call->end; unit++) {                             \
            const type *in = (const type *)call->inputs->data + unit * top.length;                 \
            int32_t *out = (int32_t *)call->output.data + unit * top.count;                        \
            for (int32_t i = 0; i < top.length; i++) {                                             \
                const type x = in[i];                                                              \
                const entry item = {key_of_x, i};                                                  \
                if (i < top.count) heap[i] = item;                                                 \
                else if (item.key < heap[0].key) sink(heap, top.count, 0, item);                   \
                if (i + 1 == top.count) make_heap(heap, top.count);                                \
            }                                                                                      \
            for (int32_t size = top.count; size; size--) out[size - 1] = take_greatest(heap, size); \
        }                                                                                          \
    }

TOP_K(f32, float, isnan(x) ? INT64_MAX : float_key(x) ^ flip)
TOP_K(i32, int32_t, x ^ flip)
TOP_K(i64, int64_t, x ^ flip)
TOP_K(i8, int8_t, x ^ flip)
TOP_K(u8, uint8_t, x ^ flip)
