#include "activation.h"

#include "vector_math.h"

/* Each is one long chain of dependent instructions, so several must be in flight. ARMv7 has registers for two. */
#ifdef __aarch64__
enum { CHAINS = 4 };
#else
enum { CHAINS = 2 };
#endif

AP_TEMPLATE f32x4 gelu_f32(f32x4 x) {
    const f32x4 tail = erfc_of_positive(abs_f32(x) * 0.707106781f) * 0.5f;
    return x * SELECT(x < splat(0), tail, 1 - tail);
}

FLOAT_KERNEL(exp_f32, 1, CHAINS, exp_f32(x))
FLOAT_KERNEL(erf_f32, 1, 2, erf_f32(x))
FLOAT_KERNEL(tanh_f32, 1, 2, tanh_f32(x))
FLOAT_KERNEL(sigmoid_f32, 1, CHAINS, sigmoid_f32(x))
FLOAT_KERNEL(silu_f32, 1, CHAINS, x * sigmoid_f32(x))
FLOAT_KERNEL(hard_swish_f32, 1, 4, x * (clamp_f32(x + 3, splat(0), splat(6)) * (1.0f / 6)))
FLOAT_KERNEL(gelu_f32, 1, CHAINS, gelu_f32(x))

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
FLOAT_KERNEL(gelu_tanh_f32, 1, CHAINS, x * sigmoid_f32(x * (x * x * (1.59576912f * 0.044715f) + 1.59576912f)))
