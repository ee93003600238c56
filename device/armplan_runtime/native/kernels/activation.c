#include "activation.h"

#include "vector_math.h"

typedef void activation_function(f32x4 *x, int count);

AP_TEMPLATE void sigmoid_f32(f32x4 *x, int count) {
    f32x4 logits[CHAINS];
    EACH(i, count) logits[i] = x[i], x[i] = splat(1);
    times_sigmoid(x, logits, count);
}

AP_TEMPLATE void silu_f32(f32x4 *x, int count) {
    f32x4 logits[CHAINS];
    EACH(i, count) logits[i] = x[i];
    times_sigmoid(x, logits, count);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
AP_TEMPLATE void gelu_tanh_f32(f32x4 *x, int count) {
    static const f32x4 slope[] = {LANES(1.59576912f * 0.044715f), LANES(1.59576912f)};
    f32x4 squares[CHAINS], logits[CHAINS];
    EACH(i, count) squares[i] = x[i] * x[i];
    POLYNOMIAL(logits, squares, count, slope);
    EACH(i, count) logits[i] *= x[i];
    times_sigmoid(x, logits, count);
}

/* ReLU, less |x| times the tail beyond |x|. The limit keeps +infinity from meeting a tail of 0. */
AP_TEMPLATE void gelu_f32(f32x4 *x, int count) {
    f32x4 sizes[CHAINS], tails[CHAINS];
    STEP(sizes, count, abs_f32(min_f32(x[i], splat(16))));
    normal_tail(tails, sizes, count);
    STEP(x, count, max_f32(x[i], splat(0)) - sizes[i] * tails[i]);
}

/* Does `count` vectors, of which the first `room` elements matter. */
AP_TEMPLATE void activate(float *out, const float *in, const float *factors, int32_t room, int count, bool gated,
                          activation_function *function) {
    f32x4 x[CHAINS];
    EACH(i, count) x[i] = load_floats(in + 4 * i, room - 4 * i);
    function(x, count);
    if (gated) EACH(i, count) x[i] *= load_floats(factors + 4 * i, room - 4 * i);
    store_vectors(out, x, count, room);
}

AP_TEMPLATE void activate_block(const ap_block *block, bool gated, activation_function *function) {
    const ap_walk *walk = block->layer;
    for (ptrdiff_t run = 0; run < block->runs; run++) {
        const float *in = (const float *)(block->inputs[0] + run * walk->inputs[0].run);
        const float *factors = (const float *)(block->inputs[gated] + run * walk->inputs[gated].run);
        float *out = (float *)(block->output + run * walk->output.run);
        int32_t left = block->count;
        AP_ROLLED for (int step = 4 * CHAINS; left >= step; left -= step, in += step, factors += step, out += step) {
            __builtin_prefetch(in + PREFETCH_BYTES / sizeof *in);
            activate(out, in, factors, step, CHAINS, gated, function);
        }
        AP_ROLLED for (int step = 4 * TAIL_CHAINS; left > 0; left -= step, in += step, factors += step, out += step)
            activate(out, in, factors, left, TAIL_CHAINS, gated, function);
    }
}

#define ACTIVATION_KERNEL(name, gated, function)                                                \
    static void name##_block(const ap_block *block) { activate_block(block, gated, function); } \
    void ap_##name(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1 + gated, name##_block); }

ACTIVATION_KERNEL(exp_f32, false, exp_f32)
ACTIVATION_KERNEL(erf_f32, false, erf_f32)
ACTIVATION_KERNEL(tanh_f32, false, tanh_f32)
ACTIVATION_KERNEL(sigmoid_f32, false, sigmoid_f32)
ACTIVATION_KERNEL(silu_f32, false, silu_f32)
ACTIVATION_KERNEL(gelu_f32, false, gelu_f32)
ACTIVATION_KERNEL(gelu_tanh_f32, false, gelu_tanh_f32)

ACTIVATION_KERNEL(gated_sigmoid, true, sigmoid_f32)
ACTIVATION_KERNEL(gated_silu, true, silu_f32)
ACTIVATION_KERNEL(gated_gelu, true, gelu_f32)
ACTIVATION_KERNEL(gated_gelu_tanh, true, gelu_tanh_f32)

FLOAT_KERNEL(hard_swish_f32, 1, 4, x * (clamp_f32(x + 3, splat(0), splat(6)) * (1.0f / 6)))
