#include "integer_math.h"

/* Overflow wraps, so it happens in the unsigned type. A divisor of 0 gives 0, and one of -1 must not trap. */
#define INTEGER_KERNELS(name, type, wrapping)                                                          \
    static type quotient_##name(type x, type y) { return y == -1 ? (type)-(wrapping)x : y ? x / y : 0; } \
    static type rest_##name(type x, type y) { return y == -1 || !y ? 0 : x % y; }                      \
    static bool rounds_up_##name(type x, type y) { return (x < 0) != (y < 0) && rest_##name(x, y); }   \
    SCALAR_KERNEL(abs_##name, 1, type, type, x < 0 ? -(wrapping)x : (wrapping)x)                       \
    SCALAR_KERNEL(neg_##name, 1, wrapping, wrapping, -x)                                               \
    SCALAR_KERNEL(sign_##name, 1, type, type, (x > 0) - (x < 0))                                       \
    SCALAR_KERNEL(not_##name, 1, type, type, ~x)                                                       \
    SCALAR_KERNEL(add_##name, 2, wrapping, wrapping, x + y)                                            \
    SCALAR_KERNEL(sub_##name, 2, wrapping, wrapping, x - y)                                            \
    SCALAR_KERNEL(mul_##name, 2, wrapping, wrapping, x * y)                                            \
    SCALAR_KERNEL(div_##name, 2, type, type, quotient_##name(x, y))                                    \
    SCALAR_KERNEL(floor_div_##name, 2, type, type, quotient_##name(x, y) - rounds_up_##name(x, y))     \
    SCALAR_KERNEL(mod_##name, 2, type, type, rest_##name(x, y) + (rounds_up_##name(x, y) ? y : 0))     \
    SCALAR_KERNEL(fmod_##name, 2, type, type, rest_##name(x, y))                                       \
    SCALAR_KERNEL(max_##name, 2, type, type, x > y ? x : y)                                            \
    SCALAR_KERNEL(min_##name, 2, type, type, x < y ? x : y)                                            \
    SCALAR_KERNEL(equal_##name, 2, type, bool, x == y)                                                 \
    SCALAR_KERNEL(less_##name, 2, type, bool, x < y)                                                   \
    SCALAR_KERNEL(less_equal_##name, 2, type, bool, x <= y)                                            \
    SCALAR_KERNEL(and_##name, 2, type, type, x & y)                                                    \
    SCALAR_KERNEL(or_##name, 2, type, type, x | y)                                                     \
    SCALAR_KERNEL(xor_##name, 2, type, type, x ^ y)

INTEGER_KERNELS(i32, int32_t, uint32_t)
INTEGER_KERNELS(i64, int64_t, uint64_t)

/* Any byte but 0 is true. */
SCALAR_KERNEL(not_bool, 1, uint8_t, bool, !x)
SCALAR_KERNEL(and_bool, 2, uint8_t, bool, x && y)
SCALAR_KERNEL(or_bool, 2, uint8_t, bool, x || y)
SCALAR_KERNEL(xor_bool, 2, uint8_t, bool, !x != !y)

AP_TEMPLATE void select_elements(const ap_block *block, size_t size) {
    const ap_walk walk = *(const ap_walk *)block->layer;
    for (int32_t run = 0; run < block->runs; run++) {
        const uint8_t *in[3];
        AP_UNROLL for (int i = 0; i < 3; i++) in[i] = block->inputs[i] + (ptrdiff_t)run * walk.inputs[i].run;
        uint8_t *out = block->output + (ptrdiff_t)run * walk.output.run;
        for (int32_t left = block->count; left; left--, out += size) {
            memmove(out, *in[0] ? in[1] : in[2], size);
            AP_UNROLL for (int i = 0; i < 3; i++) in[i] += walk.inputs[i].element;
        }
    }
}

#define WHERE_KERNEL(bits)                                                                             \
    static void where_block_##bits(const ap_block *block) { select_elements(block, bits / 8); }        \
    void ap_where_##bits(const void *layer, const ap_call *call) { walk_blocks(layer, call, 3, where_block_##bits); }

WHERE_KERNEL(8)
WHERE_KERNEL(16)
WHERE_KERNEL(32)
WHERE_KERNEL(64)
