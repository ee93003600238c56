/* float16 as its bits, for compilers and targets that have no such type. */
#ifndef ARMPLAN_HALF_BITS_H
#define ARMPLAN_HALF_BITS_H

#include <stdint.h>

enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7c00, HALF_NAN = 0x7e00 };

static inline float from_half(uint16_t half) {
    const uint32_t size = half & ~HALF_SIGN;
    union {
        uint32_t bits;
        float value;
    } single = {(size << 13) + ((size >= HALF_INFINITY ? 255u - 31 : 127u - 15) << 23)};
    if (size < 1024) single.value = (float)size * 0x1p-24f;
    single.bits |= (uint32_t)(half & HALF_SIGN) << 16;
    return single.value;
}

#endif
