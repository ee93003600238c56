#include "compaction.h"

#include "vector.h"

/* All ones in each byte that is true, among the first `room`. */
AP_TEMPLATE u8x16 true_lanes(const uint8_t *mask, int32_t room) {
    const u8x16 lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const u8x16 set = (u8x16)(load_up_to(mask, room) != splat_byte(0));
    return room >= 16 ? set : set & (u8x16)(lanes < splat_byte((uint8_t)room));
}

/* Bit 4 * i is set if lane i is. NEON has no instruction that takes one bit from each lane. */
AP_TEMPLATE uint64_t lane_bits(u8x16 lanes) {
#ifdef __ARM_NEON
    return vget_lane_u64((uint64x1_t)vshrn_n_u16((uint16x8_t)lanes, 4), 0) & 0x1111111111111111u;
#else
    uint64_t bits = 0;
    for (int lane = 0; lane < 16; lane++) bits |= (uint64_t)(lanes[lane] & 1) << 4 * lane;
    return bits;
#endif
}

AP_TEMPLATE int32_t sum_of_lanes(u8x16 x) {
#ifdef __ARM_NEON
    const uint64x2_t halves = vpaddlq_u32(vpaddlq_u16(vpaddlq_u8(x)));
    return (int32_t)(vgetq_lane_u64(halves, 0) + vgetq_lane_u64(halves, 1));
#else
    int32_t sum = 0;
    for (int lane = 0; lane < 16; lane++) sum += x[lane];
    return sum;
#endif
}

void ap_count_non_zero(const void *layer, const ap_call *call) {
    const int32_t length = ((const ap_mask_layer *)layer)->length;
    const uint8_t *mask = call->inputs->data;
    int32_t count = 0, at = 0;
    while (at + 16 <= length) {
        u8x16 counts = splat_byte(0); /* Each lane can count to 255. */
        for (const int32_t stop = ap_min(length, at + 255 * 16); at + 16 <= stop; at += 16)
            counts -= true_lanes(mask + at, 16);
        count += sum_of_lanes(counts);
    }
    if (at < length) count += sum_of_lanes(true_lanes(mask + at, length - at) & splat_byte(1));
    *(int32_t *)call->output.data = count;
}

AP_TEMPLATE bool any_of_64(const uint8_t *mask) {
    return any_bit((load_bytes(mask) | load_bytes(mask + 16)) | (load_bytes(mask + 32) | load_bytes(mask + 48)));
}

void ap_non_zero(const void *layer, const ap_call *call) {
    const int32_t length = ((const ap_mask_layer *)layer)->length;
    const uint8_t *mask = call->inputs->data;
    int32_t *out = (int32_t *)call->output.data, *const end = out + ((const ap_mask_layer *)layer)->count;
    for (int32_t block = 0; block < length && out < end; block += 64) {
        if (block + 64 <= length && !any_of_64(mask + block)) continue;
        AP_ROLLED for (int32_t at = block; at < ap_min(block + 64, length); at += 16) {
            for (uint64_t bits = lane_bits(true_lanes(mask + at, length - at)); bits && out < end; bits &= bits - 1)
                *out++ = at + __builtin_ctzll(bits) / 4;
        }
    }
    while (out < end) *out++ = 0;
}
