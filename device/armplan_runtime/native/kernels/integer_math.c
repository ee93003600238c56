#include "integer_math.h"

/* Overflow wraps, so it happens in the unsigned type. */
VECTOR_KERNEL(abs_i32, i32x4, 1, 4, SELECT(x < 0, -(u32x4)x, x))
VECTOR_KERNEL(neg_i32, u32x4, 1, 4, -x)
VECTOR_KERNEL(sign_i32, i32x4, 1, 4, (i32x4)(x < 0) - (i32x4)(x > 0))
VECTOR_KERNEL(not_i32, u32x4, 1, 4, ~x)
VECTOR_KERNEL(add_i32, u32x4, 2, 4, x + y)
VECTOR_KERNEL(sub_i32, u32x4, 2, 4, x - y)
VECTOR_KERNEL(mul_i32, u32x4, 2, 4, x * y)
VECTOR_KERNEL(max_i32, i32x4, 2, 4, SELECT(x > y, x, y))
VECTOR_KERNEL(min_i32, i32x4, 2, 4, SELECT(x < y, x, y))
VECTOR_KERNEL(and_i32, u32x4, 2, 4, x & y)
VECTOR_KERNEL(or_i32, u32x4, 2, 4, x | y)
VECTOR_KERNEL(xor_i32, u32x4, 2, 4, x ^ y)

/* Any byte but 0 is true. */
VECTOR_KERNEL(not_bool, u8x16, 1, 4, (u8x16)(x == 0) & 1)
VECTOR_KERNEL(and_bool, u8x16, 2, 4, (u8x16)(x != 0) & (u8x16)(y != 0) & 1)
VECTOR_KERNEL(or_bool, u8x16, 2, 4, (u8x16)((x | y) != 0) & 1)
VECTOR_KERNEL(xor_bool, u8x16, 2, 4, ((u8x16)(x == 0) ^ (u8x16)(y == 0)) & 1)

/* int64 holds indices and shapes, which are few, and a vector would take only two. */
SCALAR_KERNEL(abs_i64, 1, int64_t, int64_t, x < 0 ? -(uint64_t)x : (uint64_t)x)
SCALAR_KERNEL(neg_i64, 1, uint64_t, uint64_t, -x)
SCALAR_KERNEL(sign_i64, 1, int64_t, int64_t, (x > 0) - (x < 0))
SCALAR_KERNEL(not_i64, 1, int64_t, int64_t, ~x)
SCALAR_KERNEL(add_i64, 2, uint64_t, uint64_t, x + y)
SCALAR_KERNEL(sub_i64, 2, uint64_t, uint64_t, x - y)
SCALAR_KERNEL(mul_i64, 2, uint64_t, uint64_t, x * y)
SCALAR_KERNEL(max_i64, 2, int64_t, int64_t, x > y ? x : y)
SCALAR_KERNEL(min_i64, 2, int64_t, int64_t, x < y ? x : y)
SCALAR_KERNEL(equal_i64, 2, int64_t, bool, x == y)
SCALAR_KERNEL(less_i64, 2, int64_t, bool, x < y)
SCALAR_KERNEL(less_equal_i64, 2, int64_t, bool, x <= y)
SCALAR_KERNEL(and_i64, 2, int64_t, int64_t, x & y)
SCALAR_KERNEL(or_i64, 2, int64_t, int64_t, x | y)
SCALAR_KERNEL(xor_i64, 2, int64_t, int64_t, x ^ y)

/* NEON cannot divide integers. A divisor of 0 gives 0, and one of -1 must not trap. */
#define DIVISIONS(name, type, wrapping)                                                                  \
    static type quotient_##name(type x, type y) { return y == -1 ? (type)-(wrapping)x : y ? x / y : 0; } \
    static type rest_##name(type x, type y) { return y == -1 || !y ? 0 : x % y; }                        \
    static bool rounds_up_##name(type x, type y) { return (x < 0) != (y < 0) && rest_##name(x, y); }     \
    SCALAR_KERNEL(div_##name, 2, type, type, quotient_##name(x, y))                                      \
    SCALAR_KERNEL(floor_div_##name, 2, type, type, quotient_##name(x, y) - rounds_up_##name(x, y))       \
    SCALAR_KERNEL(mod_##name, 2, type, type, rest_##name(x, y) + (rounds_up_##name(x, y) ? y : 0))       \
    SCALAR_KERNEL(fmod_##name, 2, type, type, rest_##name(x, y))

DIVISIONS(i32, int32_t, uint32_t)
DIVISIONS(i64, int64_t, uint64_t)
