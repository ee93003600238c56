#include "softmax.h"

#include "fold.h"
#include "vector_math.h"

AP_TEMPLATE f32x4 power_below(f32x4 x, f32x4 largest, f32x4 unused) {
    (void)unused;
    return exp_of_negative(x - largest);
}

AP_TEMPLATE f32x4 shift_and_scale(f32x4 x, f32x4 origin, f32x4 scale) { return (x - origin) * scale; }

void ap_softmax(const void *layer, const ap_call *call) {
    const int32_t length = ((const ap_softmax_layer *)layer)->length;
    const float *in = (const float *)call->inputs->data + (ptrdiff_t)call->begin * length;
    float *out = (float *)call->output.data + (ptrdiff_t)call->begin * length;
    for (int32_t left = call->end - call->begin; left; left--, in += length, out += length) {
        map_floats(out, in, length, power_below, fold(in, length, max_f32, splat(-INFINITY)), splat(0));
        const f32x4 share = quotient(splat(1), fold(out, length, add_f32, splat(0)));
        map_floats(out, out, length, shift_and_scale, splat(0), share);
    }
}

void ap_softmax_columns(const void *layer, const ap_call *call) {
    const ap_softmax_layer *softmax = layer;
    const ptrdiff_t inner = softmax->inner, size = softmax->length * inner;
    for (int32_t unit = call->begin; unit < call->end; unit++) {
        const float *in = (const float *)call->inputs->data + unit * size;
        float *out = (float *)call->output.data + unit * size;
        for (int32_t left = softmax->inner; left > 0; left -= 4, in += 4, out += 4) {
            f32x4 largest = splat(-INFINITY), sum = splat(0);
            for (ptrdiff_t at = 0; at < size; at += inner) largest = max_f32(largest, load_floats(in + at, left));
            for (ptrdiff_t at = 0; at < size; at += inner) {
                const f32x4 power = exp_of_negative(load_floats(in + at, left) - largest);
                store_floats(out + at, power, left);
                sum += power;
            }
            const f32x4 share = quotient(splat(1), sum);
            for (ptrdiff_t at = 0; at < size; at += inner)
                store_floats(out + at, load_floats(out + at, left) * share, left);
        }
    }
}

static int32_t largest_byte(const int8_t *in, int32_t count) {
    int32_t largest = INT8_MIN, at = 0;
    if (count >= 16) {
        i8x16 lanes = (i8x16)load_bytes(in + count - 16);
        for (; at + 16 < count; at += 16) lanes = max_i8(lanes, (i8x16)load_bytes(in + at));
        return largest_lane(lanes);
    }
    for (; at < count; at++) largest = ap_max(largest, in[at]);
    return largest;
}

void ap_int_softmax(const void *layer, const ap_call *call) {
    const ap_int_softmax_layer *softmax = layer;
    const int32_t length = softmax->length;
    const int8_t *in = (const int8_t *)call->inputs->data + (ptrdiff_t)call->begin * length;
    uint8_t *out = call->output.data + (ptrdiff_t)call->begin * length;
    const f32x4 limit = splat((float)(INT8_MAX - softmax->zero_point));
    const u8x16 zero_point = splat_byte((uint8_t)softmax->zero_point);
    uint32_t *powers = call->scratch;
    for (int32_t units = call->end - call->begin; units; units--, in += length, out += length) {
        const uint32_t *table = (const uint32_t *)ap_constants(call, softmax->powers) + largest_byte(in, length);
        uint64_t sum = 0;
        for (int32_t i = 0; i < length; i++) sum += powers[i] = table[-in[i]];
        const float factor = softmax->levels / (sum >> 32 ? (float)sum : (float)(uint32_t)sum);
        for (int32_t at = 0; at < length; at += 16) {
            i32x4 steps[4];
            AP_UNROLL for (int i = 0; i < 4; i++) {
                const f32x4 power = unsigned_to_floats((u32x4)load_bytes(powers + at + 4 * i));
                steps[i] = (i32x4)(min_f32(power * factor, limit) + ROUNDING_BIAS);
            }
            store_up_to(out + at, low_bytes(steps) + zero_point, length - at);
        }
    }
}

AP_TEMPLATE f32x4 squared_distance(f32x4 x, f32x4 origin) { return (x - origin) * (x - origin); }

/* Distances are first taken from one element, so that a large common offset costs no precision.
 * Returns the variance. */
static float normalize_line(float *out, const float *in, int32_t length, float epsilon) {
    const float share = 1.0f / (float)length;
    map_floats(out, in, length, shift_and_scale, splat(in[0]), splat(1));
    const f32x4 mean = fold(out, length, add_f32, splat(0)) * share;
    const float variance = fold_terms(out, length, squared_distance, mean, add_f32, splat(0))[0] * share;
    map_floats(out, out, length, shift_and_scale, mean, splat(1 / sqrtf(variance + epsilon)));
    return variance;
}

void ap_normalize(const void *layer, const ap_call *call) {
    const ap_normalize_layer *normalize = layer;
    const int32_t length = normalize->length;
    const float *in = (const float *)call->inputs->data + (ptrdiff_t)call->begin * length;
    float *out = (float *)call->output.data + (ptrdiff_t)call->begin * length;
    for (int32_t left = call->end - call->begin; left; left--, in += length, out += length) {
        if (isfinite(normalize_line(out, in, length, normalize->epsilon))) continue;
        /* The squares overflowed. After scaling down they cannot, and the result is the same. */
        map_floats(out, in, length, shift_and_scale, splat(0), splat(0x1p-81f));
        normalize_line(out, out, length, 0);
    }
}
