#include "arithmetic.h"

FLOAT_KERNEL(add_f32, 2, 4, x + y)
FLOAT_KERNEL(sub_f32, 2, 4, x - y)
FLOAT_KERNEL(mul_f32, 2, 4, x * y)
FLOAT_KERNEL(max_f32, 2, 4, max_f32(x, y))
FLOAT_KERNEL(min_f32, 2, 4, min_f32(x, y))
FLOAT_KERNEL(prelu_f32, 2, 4, SELECT(x < splat(0), x * y, x))
FLOAT_KERNEL(abs_f32, 1, 4, abs_f32(x))
FLOAT_KERNEL(neg_f32, 1, 4, -x)

/* ARMv7 divides lane by lane. A reciprocal would be faster, but 6 / 3 must be 2 for a floor or cast that follows. */
FLOAT_KERNEL(div_f32, 2, 2, x / y)

AP_TEMPLATE u8x16 clip_vector(u8x16 x, u8x16 unused, const void *constants) {
    (void)unused;
    const f32x4 *limits = constants;
    return (u8x16)clamp_f32((f32x4)x, limits[0], limits[1]);
}

static void clip_block(const ap_block *block) {
    const ap_clip_layer *clip = block->layer;
    const f32x4 limits[2] = {splat(clip->low), splat(clip->high)};
    map_vectors(block, 1, sizeof(float), 4, clip_vector, limits);
}

void ap_clip(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, clip_block); }
