#include "masks.h"

#ifdef __ARM_NEON

AP_TEMPLATE u8x16 narrow_masks(const u32x4 masks[4]) {
    uint16x8_t halves[2];
    EACH(i, 2) halves[i] = vcombine_u16(vmovn_u32(masks[2 * i]), vmovn_u32(masks[2 * i + 1]));
    return vcombine_u8(vmovn_u16(halves[0]), vmovn_u16(halves[1]));
}

/* Doubles the width of each lane of a mask. */
AP_TEMPLATE void widen_mask(u8x16 halves[2], u8x16 mask) {
    const uint8x16x2_t doubled = vzipq_u8(mask, mask);
    EACH(i, 2) halves[i] = doubled.val[i];
}

#else

AP_TEMPLATE u8x16 narrow_masks(const u32x4 masks[4]) {
    u8x16 bytes = {0};
    EACH(i, 16) bytes[i] = (uint8_t)masks[i / 4][i % 4];
    return bytes;
}

AP_TEMPLATE void widen_mask(u8x16 halves[2], u8x16 mask) {
    EACH(half, 2) EACH(i, 16) halves[half][i] = mask[8 * half + i / 2];
}

#endif

AP_TEMPLATE void compare(const ap_block *block, u32x4 (*holds)(u8x16, u8x16)) {
    for (int32_t run = 0; run < block->runs; run++) {
        reader a, b;
        start_run(&a, block, 0, run, 4, 16), start_run(&b, block, 1, run, 4, 16);
        uint8_t *out = output_run(block, run);
        AP_ROLLED for (int32_t left = block->count; left > 0; left -= 16, out += 16) {
            u32x4 masks[4];
            EACH(i, 4) {
                const int32_t room = 4 * left - 16 * i;
                masks[i] = holds(load_up_to(a.next + 16 * i, room), load_up_to(b.next + 16 * i, room));
            }
            store_up_to(out, narrow_masks(masks) & 1, left);
            a.next += a.step, b.next += b.step;
        }
    }
}

#define COMPARISON(name, type, relation)                                                           \
    AP_TEMPLATE u32x4 name##_holds(u8x16 a, u8x16 b) { return (u32x4)((type)a relation (type)b); } \
    static void name##_block(const ap_block *block) { compare(block, name##_holds); }              \
    void ap_##name(const void *layer, const ap_call *call) { walk_blocks(layer, call, 2, name##_block); }

COMPARISON(equal_f32, f32x4, ==)
COMPARISON(less_f32, f32x4, <)
COMPARISON(less_equal_f32, f32x4, <=)
COMPARISON(equal_i32, i32x4, ==)
COMPARISON(less_i32, i32x4, <)
COMPARISON(less_equal_i32, i32x4, <=)

AP_TEMPLATE void select_elements(const ap_block *block, int size) {
    const int vectors = ap_min(size, 4), elements = 16 * vectors / size;
    for (int32_t run = 0; run < block->runs; run++) {
        reader flags, a, b;
        start_run(&flags, block, 0, run, 1, elements);
        start_run(&a, block, 1, run, size, elements), start_run(&b, block, 2, run, size, elements);
        uint8_t *out = output_run(block, run);
        AP_ROLLED for (int32_t left = block->count; left > 0; left -= elements, out += 16 * vectors) {
            u8x16 masks[4] = {(u8x16)(load_up_to(flags.next, left) == 0)}, results[4];
            if (size > 1) widen_mask(masks, masks[0]);
            if (size > 4) widen_mask(masks, masks[0]);
            if (size > 2) widen_mask(masks + 2, masks[1]), widen_mask(masks, masks[0]);
            EACH(i, vectors) {
                const int32_t room = ap_min(left, elements) * size - 16 * i;
                results[i] = SELECT(masks[i], load_up_to(b.next + 16 * i, room), load_up_to(a.next + 16 * i, room));
            }
            if (left >= elements) {
                EACH(i, vectors) store_bytes(out + 16 * i, results[i]);
            } else {
                EACH(i, vectors) if (left * size > 16 * i) store_up_to(out + 16 * i, results[i], left * size - 16 * i);
            }
            flags.next += flags.step, a.next += a.step, b.next += b.step;
        }
    }
}

#define WHERE_KERNEL(bits)                                                                      \
    static void where_block_##bits(const ap_block *block) { select_elements(block, bits / 8); } \
    void ap_where_##bits(const void *layer, const ap_call *call) { walk_blocks(layer, call, 3, where_block_##bits); }

WHERE_KERNEL(8)
WHERE_KERNEL(16)
WHERE_KERNEL(32)
WHERE_KERNEL(64)
