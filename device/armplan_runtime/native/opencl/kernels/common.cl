/* The start of every program. After it come one layer's constants and operands, and then its kernel.
 *
 * A tensor is a run of pixels, each of contiguous channels. A vector is four neighbouring channels, of which only the
 * first `count` may exist: nothing reads or writes the rest. A work item makes PIXELS pixels of VECTORS vectors.
 * The runtime defines those two, and HAS_FP16, HAS_DOT and HAS_DOT_ACCUMULATE from the device's extensions.
 *
 * Functions must not be always_inline: with that, Mesa 25.0 compiles short loops wrongly. */
#if HAS_FP16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

#define UNROLL _Pragma("unroll")
#define EACH(index, count) UNROLL for (int index = 0; index < (count); index++)
#define BLOCKS(total, size) (((total) + (size) - 1) / (size))
#define LANES(total, first) ((total) % 4 ? min((total) - (first), 4) : 4)

#define PARTIAL(vector, first, count) \
    ((vector)((first)[0], (count) > 1 ? (first)[1] : 0, (count) > 2 ? (first)[2] : 0, 0))

#define ACCESSORS(stored, wide) \
    static inline wide##4 load_##stored(global const stored *first, int count) { \
        return convert_##wide##4(count == 4 ? vload4(0, first) : PARTIAL(stored##4, first, count)); \
    } \
    static inline void store_##stored(wide##4 value, global stored *first, int count) { \
        stored##4 narrow = convert_##stored##4(value); \
        if (count == 4) { \
            vstore4(narrow, 0, first); \
        } else { \
            first[0] = narrow.x; \
            if (count > 1) first[1] = narrow.y; \
            if (count > 2) first[2] = narrow.z; \
        } \
    }

ACCESSORS(float, float)
ACCESSORS(char, int)
ACCESSORS(uchar, int)
ACCESSORS(short, int)
ACCESSORS(int, int)
ACCESSORS(long, long)

static inline float4 load_half(global const half *first, int count) {
    if (count == 4) return vload_half4(0, first);
    float second = count > 1 ? vload_half(1, first) : 0, third = count > 2 ? vload_half(2, first) : 0;
    return (float4)(vload_half(0, first), second, third, 0);
}

static inline void store_half(float4 value, global half *first, int count) {
    if (count == 4) {
        vstore_half4(value, 0, first);
    } else {
        vstore_half(value.x, 0, first);
        if (count > 1) vstore_half(value.y, 1, first);
        if (count > 2) vstore_half(value.z, 2, first);
    }
}

static inline float4 round_to_half(float4 value) {
    ushort bits[4];
    vstore_half4(value, 0, (half *)bits);
    return vload_half4(0, (const half *)bits);
}

#define add(a, b) ((a) + (b))
#define multiply(a, b) ((a) * (b))

/* Unlike fmax and fmin, these keep a NaN. */
static inline float4 larger(float4 a, float4 b) { return ((a > b) | isnan(a)) ? a : b; }
static inline float4 smaller(float4 a, float4 b) { return ((a < b) | isnan(a)) ? a : b; }

static inline float4 clip(float4 value, float low, float high) {
    value = value < low ? (float4)low : value;
    return value > high ? (float4)high : value;
}

/* With vector bounds, since Oclgrind gets scalar ones wrong. */
static inline int4 within(int4 value, int low, int high) { return clamp(value, (int4)low, (int4)high); }

static inline int4 as_flags(int4 mask) { return select((int4)0, (int4)1, mask); }

static inline int4 wrapping_add(int4 a, int4 b) { return as_int4(as_uint4(a) + as_uint4(b)); }
static inline int4 wrapping_sub(int4 a, int4 b) { return as_int4(as_uint4(a) - as_uint4(b)); }
static inline int4 wrapping_mul(int4 a, int4 b) { return as_int4(as_uint4(a) * as_uint4(b)); }

static inline int4 look_up(global const uchar *table, int4 byte) {
    byte &= 255;
    return (int4)(table[byte.x], table[byte.y], table[byte.z], table[byte.w]);
}

/* The rounding rule, from the two halves of the product, since 64-bit arithmetic is slow on a GPU. */
static inline int4 rescale(int4 sum, int4 multiplier, int shift, int zero_point, int low, int high) {
    if (shift) sum = convert_int4_sat(convert_long4(sum) * (1L << min(shift, 31)));
    uint4 lower = as_uint4(sum) * as_uint4(multiplier);
    int4 rounded = mul_hi(sum, multiplier) * 2 + as_int4(((lower >> 30) + 1) >> 1);
    return within(rounded, low - zero_point, high - zero_point) + zero_point;
}
