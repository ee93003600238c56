#include "int_arithmetic.h"

#ifdef __ARM_NEON

AP_TEMPLATE int8x8_t half_of(u8x16 x, int half) { return half ? vget_high_s8((i8x16)x) : vget_low_s8((i8x16)x); }

typedef struct {
    int16x4_t factors;
    int32x4_t bias, right_shift;
    output_constants output;
    int shift;
} add_constants;

AP_TEMPLATE void weigh(int32x4_t sums[2], int16x8_t a, int16x8_t b, int16x4_t factors) {
    sums[0] = vmlal_lane_s16(vmull_lane_s16(vget_low_s16(a), factors, 0), vget_low_s16(b), factors, 1);
    sums[1] = vmlal_lane_s16(vmull_lane_s16(vget_high_s16(a), factors, 0), vget_high_s16(b), factors, 1);
    /* Hides the sums' origin: compilers would start them from the bias, which costs a move each. */
    __asm__("" : "+w"(sums[0]), "+w"(sums[1]));
}

AP_TEMPLATE u8x16 add_any_shift(u8x16 a, u8x16 b, const void *constants) {
    const add_constants *add = constants;
    int32x4_t sums[4];
    AP_UNROLL for (int i = 0; i < 2; i++)
        weigh(&sums[2 * i], vmovl_s8(half_of(a, i)), vmovl_s8(half_of(b, i)), add->factors);
    AP_UNROLL for (int i = 0; i < 4; i++) sums[i] = vshlq_s32(sums[i] + add->bias, add->right_shift);
    return narrow_output(sums, &add->output);
}

/* Widening shifts the inputs up, or narrowing shifts the result down, so that what remains is a shift by 16.
 * Then one instruction adds the bias and the zero point, shifts and narrows. */
AP_TEMPLATE u8x16 add_constant_shift(u8x16 a, u8x16 b, const void *constants) {
    const add_constants *add = constants;
    const int16_t up = (int16_t)ap_max(16 - add->shift, 0), down = (int16_t)ap_max(add->shift - 16, 0);
    int8x8_t halves[2];
    AP_UNROLL for (int i = 0; i < 2; i++) {
        int32x4_t sums[2];
        weigh(sums, vmovl_s8(half_of(a, i)) << up, vmovl_s8(half_of(b, i)) << up, add->factors);
        halves[i] = vqmovn_s16(vcombine_s16(vaddhn_s32(sums[0], add->bias), vaddhn_s32(sums[1], add->bias)) >> down);
    }
    return clamp_output(halves[0], halves[1], &add->output);
}

AP_TEMPLATE add_constants prepare_add(const ap_int_add_layer *add, int32_t bias, int shift) {
    int16x4_t factors = vset_lane_s16(add->factors[1], vdup_n_s16(add->factors[0]), 1);
    return (add_constants){factors, vdupq_n_s32(bias), vdupq_n_s32(-shift), prepare_output(&add->output), shift};
}

AP_TEMPLATE void add_block_shifted(const ap_block *block, int shift) {
    const ap_int_add_layer *add = block->layer;
    int32_t bias = (add->bias + add->output.zero_point * (1 << shift)) * (1 << ap_max(16 - shift, 0));
    const add_constants constants = prepare_add(add, bias, shift);
    map_vectors(block, 2, 1, 2, add_constant_shift, &constants);
}

static void add_block(const ap_block *block) {
    const ap_int_add_layer *add = block->layer;
    switch (add->shift) {
    case 13: add_block_shifted(block, 13); break;
    case 14: add_block_shifted(block, 14); break;
    case 15: add_block_shifted(block, 15); break;
    case 16: add_block_shifted(block, 16); break;
    case 17: add_block_shifted(block, 17); break;
    default: {
        const add_constants constants = prepare_add(add, add->bias, add->shift);
        map_vectors(block, 2, 1, 2, add_any_shift, &constants);
    }
    }
}

typedef struct {
    int8x8_t zeros[2];
    int32_t multiplier;
    bool shifts;
    output_constants output;
} mul_constants;

AP_TEMPLATE u8x16 mul_vector(u8x16 a, u8x16 b, const void *constants) {
    const mul_constants *mul = constants;
    int32x4_t products[4];
    AP_UNROLL for (int i = 0; i < 2; i++) {
        int16x8_t x = vsubl_s8(half_of(a, i), mul->zeros[0]), y = vsubl_s8(half_of(b, i), mul->zeros[1]);
        products[2 * i] = vmull_s16(vget_low_s16(x), vget_low_s16(y));
        products[2 * i + 1] = vmull_s16(vget_high_s16(x), vget_high_s16(y));
    }
    return rescale_output(products, mul->multiplier, mul->shifts, &mul->output);
}

AP_TEMPLATE void mul_block_shifted(const ap_block *block, bool shifts) {
    const ap_int_mul_layer *mul = block->layer;
    const mul_constants constants = {
        {vdup_n_s8(mul->zeros[0]), vdup_n_s8(mul->zeros[1])}, mul->multiplier, shifts, prepare_output(&mul->output)};
    map_vectors(block, 2, 1, shifts ? 1 : 2, mul_vector, &constants);
}

static void mul_block(const ap_block *block) {
    if (((const ap_int_mul_layer *)block->layer)->output.shift) mul_block_shifted(block, true);
    else mul_block_shifted(block, false);
}

typedef struct {
    int8x8_t zeros[2];
    int16x8_t slope_step, one;
    int32_t multiplier;
    bool shifts;
    output_constants output;
} prelu_constants;

AP_TEMPLATE u8x16 prelu_vector(u8x16 a, u8x16 b, const void *constants) {
    const prelu_constants *prelu = constants;
    int32x4_t products[4];
    AP_UNROLL for (int i = 0; i < 2; i++) {
        int16x8_t x = vsubl_s8(half_of(a, i), prelu->zeros[0]);
        int16x8_t slope = vmulq_s16(vsubl_s8(half_of(b, i), prelu->zeros[1]), prelu->slope_step);
        int16x8_t factor = vbslq_s16(vcltq_s16(x, vdupq_n_s16(0)), slope, prelu->one);
        products[2 * i] = vmull_s16(vget_low_s16(x), vget_low_s16(factor));
        products[2 * i + 1] = vmull_s16(vget_high_s16(x), vget_high_s16(factor));
    }
    return rescale_output(products, prelu->multiplier, prelu->shifts, &prelu->output);
}

AP_TEMPLATE void prelu_block_shifted(const ap_block *block, bool shifts) {
    const ap_int_prelu_layer *prelu = block->layer;
    const prelu_constants constants = {{vdup_n_s8(prelu->zeros[0]), vdup_n_s8(prelu->zeros[1])},
                                       vdupq_n_s16(prelu->slope_step),
                                       vdupq_n_s16(prelu->one),
                                       prelu->multiplier,
                                       shifts,
                                       prepare_output(&prelu->output)};
    map_vectors(block, 2, 1, 1, prelu_vector, &constants);
}

static void prelu_block(const ap_block *block) {
    if (((const ap_int_prelu_layer *)block->layer)->output.shift) prelu_block_shifted(block, true);
    else prelu_block_shifted(block, false);
}

#else

AP_TEMPLATE u8x16 add_vector(u8x16 a, u8x16 b, const void *constants) {
    const ap_int_add_layer *add = constants;
    int8_t results[16];
    for (int i = 0; i < 16; i++) {
        int32_t sum = (int8_t)a[i] * add->factors[0] + (int8_t)b[i] * add->factors[1] + add->bias;
        results[i] = narrow_one(sum >> add->shift, &add->output);
    }
    return load_bytes(results);
}

AP_TEMPLATE u8x16 mul_vector(u8x16 a, u8x16 b, const void *constants) {
    const ap_int_mul_layer *mul = constants;
    int8_t results[16];
    for (int i = 0; i < 16; i++) {
        int32_t product = ((int8_t)a[i] - mul->zeros[0]) * ((int8_t)b[i] - mul->zeros[1]);
        results[i] = rescale_one(product, mul->multiplier, &mul->output);
    }
    return load_bytes(results);
}

AP_TEMPLATE u8x16 prelu_vector(u8x16 a, u8x16 b, const void *constants) {
    const ap_int_prelu_layer *prelu = constants;
    int8_t results[16];
    for (int i = 0; i < 16; i++) {
        int32_t x = (int8_t)a[i] - prelu->zeros[0];
        int32_t factor = x < 0 ? ((int8_t)b[i] - prelu->zeros[1]) * prelu->slope_step : prelu->one;
        results[i] = rescale_one(x * factor, prelu->multiplier, &prelu->output);
    }
    return load_bytes(results);
}

static void add_block(const ap_block *block) { map_vectors(block, 2, 1, 1, add_vector, block->layer); }
static void mul_block(const ap_block *block) { map_vectors(block, 2, 1, 1, mul_vector, block->layer); }
static void prelu_block(const ap_block *block) { map_vectors(block, 2, 1, 1, prelu_vector, block->layer); }

#endif

void ap_int_add(const void *layer, const ap_call *call) { walk_blocks(layer, call, 2, add_block); }
void ap_int_mul(const void *layer, const ap_call *call) { walk_blocks(layer, call, 2, mul_block); }
void ap_int_prelu(const void *layer, const ap_call *call) { walk_blocks(layer, call, 2, prelu_block); }
