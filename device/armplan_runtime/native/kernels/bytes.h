/* Copying and filling runs of bytes, most of which are too short to pay for a call to the C library. */
#ifndef ARMPLAN_BYTES_H
#define ARMPLAN_BYTES_H

#include "vector.h"

/* Copies between `piece` and 2 * `piece` bytes, as two pieces that may overlap. */
AP_TEMPLATE void copy_ends(uint8_t *to, const uint8_t *from, int32_t count, int piece) {
    memcpy(to, from, (size_t)piece);
    memcpy(to + count - piece, from + count - piece, (size_t)piece);
}

AP_TEMPLATE void copy_bytes(uint8_t *to, const uint8_t *from, int32_t count) {
    if (count >= 16) {
        AP_ROLLED for (; count >= 64 + 16; count -= 64, from += 64, to += 64) {
            u8x16 parts[4];
            AP_UNROLL for (int i = 0; i < 4; i++) parts[i] = load_bytes(from + 16 * i);
            AP_UNROLL for (int i = 0; i < 4; i++) store_bytes(to + 16 * i, parts[i]);
        }
        AP_ROLLED for (; count > 32; count -= 16, from += 16, to += 16) store_bytes(to, load_bytes(from));
        copy_ends(to, from, count, 16);
    } else if (count >= 8) {
        copy_ends(to, from, count, 8);
    } else if (count >= 4) {
        copy_ends(to, from, count, 4);
    } else if (count >= 2) {
        copy_ends(to, from, count, 2);
    } else if (count) {
        *to = *from;
    }
}

/* Calls function(..., count) with a constant count where that is small and common. */
#define WITH_CONSTANT_COUNT(count, function, ...)         \
    switch (count) {                                      \
    case 1: function(__VA_ARGS__, 1); break;              \
    case 2: function(__VA_ARGS__, 2); break;              \
    case 3: function(__VA_ARGS__, 3); break;              \
    case 4: function(__VA_ARGS__, 4); break;              \
    case 8: function(__VA_ARGS__, 8); break;              \
    case 12: function(__VA_ARGS__, 12); break;            \
    case 16: function(__VA_ARGS__, 16); break;            \
    default: function(__VA_ARGS__, count);                \
    }

AP_TEMPLATE void copy_runs_of(uint8_t *to, ptrdiff_t to_step, const uint8_t *from, ptrdiff_t from_step, int32_t runs,
                              int32_t count) {
    for (; runs; runs--, to += to_step, from += from_step) copy_bytes(to, from, count);
}

static __attribute__((unused)) void copy_runs(uint8_t *to, ptrdiff_t to_step, const uint8_t *from, ptrdiff_t from_step,
                                              int32_t runs, int32_t count) {
    WITH_CONSTANT_COUNT(count, copy_runs_of, to, to_step, from, from_step, runs)
}

AP_TEMPLATE void fill_bytes(uint8_t *to, u8x16 pattern, int32_t count) {
    AP_ROLLED for (; count > 0; count -= 16, to += 16) store_up_to(to, pattern, count);
}

#endif
