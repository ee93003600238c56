#include "cast.h"

#include "half_bits.h"

static uint16_t to_half(double value) {
    const double size = fabs(value);
    const int sign = signbit(value) ? HALF_SIGN : 0;
    if (!(size < 65520)) return (uint16_t)(sign | (isnan(value) ? HALF_NAN : HALF_INFINITY));
    int exponent;
    frexp(size < 0x1p-14 ? 0x1p-14 : size, &exponent);
    /* The leading bit, or a carry from rounding, adds to the exponent. */
    return (uint16_t)(sign | (((exponent + 13) << 10) + (int)rint(ldexp(size, 11 - exponent))));
}

static inline int64_t truncated(double value) {
    if (fabs(value) < 0x1p31) return (int32_t)value;
    return fabs(value) < 0x1p63 ? (int64_t)value : value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0;
}

static int64_t read_integer(const void *in, ap_dtype dtype) {
    switch (dtype) {
    case AP_BOOL: return *(const uint8_t *)in != 0;
    case AP_I8: return *(const int8_t *)in;
    case AP_I16: return *(const int16_t *)in;
    case AP_I32: return *(const int32_t *)in;
    case AP_U8: return *(const uint8_t *)in;
    case AP_U16: return *(const uint16_t *)in;
    case AP_U32: return *(const uint32_t *)in;
    default: return *(const int64_t *)in;
    }
}

static double read_real(const void *in, ap_dtype dtype) {
    switch (dtype) {
    case AP_F16: return from_half(*(const uint16_t *)in);
    case AP_F32: return *(const float *)in;
    case AP_F64: return *(const double *)in;
    case AP_U64: return (double)*(const uint64_t *)in;
    default: return (double)read_integer(in, dtype);
    }
}

/* 64-bit integers go straight to float32: through double they would be rounded twice. */
static float read_single(const void *in, ap_dtype dtype) {
    if (dtype == AP_I64) return (float)*(const int64_t *)in;
    return dtype == AP_U64 ? (float)*(const uint64_t *)in : (float)read_real(in, dtype);
}

static int64_t read_whole(const void *in, ap_dtype dtype) {
    return dtype >= AP_F16 ? truncated(read_real(in, dtype)) : read_integer(in, dtype);
}

static void convert(void *out, ap_dtype to, const void *in, ap_dtype from) {
    switch (to) {
    case AP_BOOL: *(uint8_t *)out = from >= AP_F16 ? read_real(in, from) != 0 : read_integer(in, from) != 0; break;
    case AP_I8: case AP_U8: *(uint8_t *)out = (uint8_t)read_whole(in, from); break;
    case AP_I16: case AP_U16: *(uint16_t *)out = (uint16_t)read_whole(in, from); break;
    case AP_I32: case AP_U32: *(uint32_t *)out = (uint32_t)read_whole(in, from); break;
    case AP_I64: case AP_U64: *(int64_t *)out = read_whole(in, from); break;
    case AP_F16: *(uint16_t *)out = to_half(read_real(in, from)); break;
    case AP_F32: *(float *)out = read_single(in, from); break;
    case AP_F64: *(double *)out = read_real(in, from); break;
    }
}

static void cast_block(const ap_block *block) {
    const ap_cast_layer *cast = block->layer;
    const ap_steps output = cast->walk.output, input = cast->walk.inputs[0];
    for (ptrdiff_t run = 0; run < block->runs; run++)
        for (ptrdiff_t i = 0; i < block->count; i++)
            convert(block->output + run * output.run + i * output.element, cast->to,
                    block->inputs[0] + run * input.run + i * input.element, cast->from);
}

void ap_cast(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, cast_block); }

SCALAR_KERNEL(cast_i32_f32, 1, int32_t, float, x)
SCALAR_KERNEL(cast_i32_i64, 1, int32_t, int64_t, x)
SCALAR_KERNEL(cast_i64_i32, 1, uint64_t, uint32_t, x)
SCALAR_KERNEL(cast_u8_i32, 1, uint8_t, int32_t, x)
SCALAR_KERNEL(cast_i8_i32, 1, int8_t, int32_t, x)
SCALAR_KERNEL(cast_i32_u8, 1, int32_t, uint8_t, x)
SCALAR_KERNEL(cast_f32_i32, 1, float, uint32_t, truncated(x))
SCALAR_KERNEL(cast_f32_u8, 1, float, uint8_t, truncated(x))
SCALAR_KERNEL(cast_f16_f32, 1, uint16_t, float, from_half(x))
