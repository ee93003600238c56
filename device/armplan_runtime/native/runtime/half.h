/* Reads a float16 on any core and with any compiler. It is too slow for kernels. */
#ifndef ARMPLAN_HALF_H
#define ARMPLAN_HALF_H

#include <math.h>
#include <stdint.h>

static inline float ap_from_half(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float finite = exponent ? ldexpf((float)(1024 + fraction), exponent - 25) : ldexpf((float)fraction, -24);
    const float magnitude = exponent < 31 ? finite : fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

#endif
