/* Combining a run of floats into one. */
#ifndef ARMPLAN_FOLD_H
#define ARMPLAN_FOLD_H

#include "vector.h"

typedef f32x4 combine_function(f32x4 a, f32x4 b);

/* Long sums are made of parts of this many elements, to keep their precision. */
enum { FOLD_PART = 1024 };

AP_TEMPLATE f32x4 unchanged(f32x4 x, f32x4 unused) {
    (void)unused;
    return x;
}

/* Combines term(x, parameter) for every element x. The result is in each lane. */
AP_TEMPLATE f32x4 fold_terms(const float *in, int32_t count, combine_function *term, f32x4 parameter,
                             combine_function *combine, f32x4 neutral) {
    f32x4 total = neutral;
    while (count >= 16) {
        f32x4 parts[4] = {neutral, neutral, neutral, neutral};
        AP_ROLLED for (int32_t stop = ap_max(count - FOLD_PART, 15); count > stop; count -= 16, in += 16) {
            AP_UNROLL for (int i = 0; i < 4; i++)
                parts[i] = combine(parts[i], term(load_floats(in + 4 * i, 4), parameter));
        }
        total = combine(total, combine(combine(parts[0], parts[1]), combine(parts[2], parts[3])));
    }
    AP_ROLLED for (; count > 0; count -= 4, in += 4)
        total = combine(total, first_lanes(term(load_floats(in, count), parameter), count, neutral));
    return across_lanes(total, combine);
}

AP_TEMPLATE f32x4 fold(const float *in, int32_t count, combine_function *combine, f32x4 neutral) {
    return fold_terms(in, count, unchanged, neutral, combine, neutral);
}

/* out = function(in, a, b), which may be in place. */
AP_TEMPLATE void map_floats(float *out, const float *in, int32_t count, f32x4 (*function)(f32x4, f32x4, f32x4), f32x4 a,
                            f32x4 b) {
    AP_ROLLED for (; count >= 16; count -= 16, in += 16, out += 16) {
        f32x4 results[4];
        AP_UNROLL for (int i = 0; i < 4; i++) results[i] = function(load_floats(in + 4 * i, 4), a, b);
        AP_UNROLL for (int i = 0; i < 4; i++) store_floats(out + 4 * i, results[i], 4);
    }
    AP_ROLLED for (; count > 0; count -= 4, in += 4, out += 4)
        store_floats(out, function(load_floats(in, count), a, b), count);
}

#endif
