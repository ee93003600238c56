#include "softmax.h"

#include "fold.h"
#include "vector_math.h"

AP_TEMPLATE f32x4 scaled(f32x4 x, f32x4 scale, f32x4 unused) {
    (void)unused;
    return x * scale;
}

/* Stores the exponentials of up to `count` vectors, and returns the sum of the first `room` of them, by lane. */
AP_TEMPLATE f32x4 store_powers(float *out, const float *in, f32x4 largest, int32_t room, int count) {
    f32x4 x[CHAINS];
    STEP(x, count, largest - load_floats(in + 4 * i, room - 4 * i));
    decay(x, count);
    store_vectors(out, x, count, room);
    if (room < 4 * count) EACH(i, count) x[i] = first_lanes(x[i], room - 4 * i, splat(0));
    EACH(i, count / 2) x[i] += x[count - 1 - i];
    EACH(i, (count - 1) / 2) x[0] += x[i + 1];
    return x[0];
}

void ap_softmax(const void *layer, const ap_call *call) {
    const int32_t length = ((const ap_softmax_layer *)layer)->length;
    const float *in = (const float *)call->inputs->data + (ptrdiff_t)call->begin * length;
    float *out = (float *)call->output.data + (ptrdiff_t)call->begin * length;
    for (int32_t left = call->end - call->begin; left; left--, in += length, out += length) {
        const f32x4 largest = fold(in, length, max_f32, splat(-INFINITY));
        f32x4 sum = splat(0);
        int32_t at = 0;
        while (at + 4 * CHAINS <= length) {
            f32x4 part = splat(0);
            const int32_t stop = ap_min(at + FOLD_PART, length);
            AP_ROLLED for (; at + 4 * CHAINS <= stop; at += 4 * CHAINS)
                part += store_powers(out + at, in + at, largest, 4 * CHAINS, CHAINS);
            sum += part;
        }
        AP_ROLLED for (; at < length; at += 4 * TAIL_CHAINS)
            sum += store_powers(out + at, in + at, largest, length - at, TAIL_CHAINS);
        map_floats(out, out, length, scaled, quotient(splat(1), across_lanes(sum, add_f32)), sum);
    }
}

AP_TEMPLATE f32x4 swap_pairs(f32x4 x) { return (f32x4){x[1], x[0], x[3], x[2]}; }

void ap_softmax_pairs(const void *layer, const ap_call *call) {
    (void)layer;
    const float *in = (const float *)call->inputs->data + 2 * (ptrdiff_t)call->begin;
    float *out = (float *)call->output.data + 2 * (ptrdiff_t)call->begin;
    enum { COUNT = CHAINS < 4 ? CHAINS : 4 }; /* Four vectors are the most that may be read past the end. */
    for (int32_t left = 2 * (call->end - call->begin); left > 0; left -= 4 * COUNT, in += 4 * COUNT, out += 4 * COUNT) {
        f32x4 x[COUNT], sums[COUNT];
        STEP(x, COUNT, load_floats(in + 4 * i, left - 4 * i));
        STEP(x, COUNT, max_f32(x[i], swap_pairs(x[i])) - x[i]);
        decay(x, COUNT);
        STEP(sums, COUNT, x[i] + swap_pairs(x[i]));
        divide(x, sums, COUNT);
        store_vectors(out, x, COUNT, left);
    }
}

/* Each lane has a line of its own. */
AP_TEMPLATE void softmax_lanes(float *out, const float *in, ptrdiff_t size, ptrdiff_t step, int32_t room, int count) {
    f32x4 x[CHAINS], largest[CHAINS], sums[CHAINS];
    EACH(i, count) largest[i] = splat(-INFINITY), sums[i] = splat(0);
    AP_ROLLED for (ptrdiff_t at = 0; at < size; at += step)
        EACH(i, count) largest[i] = max_f32(largest[i], load_floats(in + at + 4 * i, room - 4 * i));
    AP_ROLLED for (ptrdiff_t at = 0; at < size; at += step) {
        STEP(x, count, largest[i] - load_floats(in + at + 4 * i, room - 4 * i));
        decay(x, count);
        store_vectors(out + at, x, count, room);
        EACH(i, count) sums[i] += x[i];
    }
    EACH(i, count) sums[i] = quotient(splat(1), sums[i]);
    AP_ROLLED for (ptrdiff_t at = 0; at < size; at += step) {
        EACH(i, count) x[i] = load_floats(out + at + 4 * i, room - 4 * i) * sums[i];
        store_vectors(out + at, x, count, room);
    }
}

void ap_softmax_columns(const void *layer, const ap_call *call) {
    const ap_softmax_layer *softmax = layer;
    const ptrdiff_t inner = softmax->inner, size = softmax->length * inner;
    for (int32_t unit = call->begin; unit < call->end; unit++) {
        const float *in = (const float *)call->inputs->data + unit * size;
        float *out = (float *)call->output.data + unit * size;
        int32_t at = 0;
        for (; at + 4 * TAIL_CHAINS <= inner; at += 4 * TAIL_CHAINS)
            softmax_lanes(out + at, in + at, size, inner, 4 * TAIL_CHAINS, TAIL_CHAINS);
        for (; at < inner; at += 4) softmax_lanes(out + at, in + at, size, inner, softmax->inner - at, 1);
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

/* NEON cannot gather, so these are scalar loads. Reading the bytes as words spares the load unit. */
AP_TEMPLATE uint64_t look_up_powers(uint32_t *powers, const int8_t *in, int32_t length, const uint32_t *table) {
    uint64_t sum = 0;
    int32_t at = 0;
    AP_ROLLED for (; at + 8 <= length; at += 8) {
        uint32_t words[2], found[8];
        memcpy(words, in + at, sizeof words);
        EACH(i, 8) found[i] = table[(int8_t)(words[i / 4] >> 8 * (i % 4))];
        EACH(i, 8) sum += powers[at + i] = found[i];
    }
    AP_ROLLED for (; at < length; at++) sum += powers[at] = table[in[at]];
    return sum;
}

void ap_int_softmax(const void *layer, const ap_call *call) {
    const ap_int_softmax_layer *softmax = layer;
    const int32_t length = softmax->length;
    const int8_t *in = (const int8_t *)call->inputs->data + (ptrdiff_t)call->begin * length;
    uint8_t *out = call->output.data + (ptrdiff_t)call->begin * length;
    const f32x4 limit = splat((float)(INT8_MAX - softmax->zero_point));
    const u8x16 zero_point = splat_byte((uint8_t)softmax->zero_point);
    const uint32_t *last_power = (const uint32_t *)ap_constants(call, softmax->powers) + UINT8_MAX;
    uint32_t *powers = call->scratch;
    for (int32_t units = call->end - call->begin; units; units--, in += length, out += length) {
        const uint64_t sum = look_up_powers(powers, in, length, last_power - largest_byte(in, length));
        const float factor = softmax->levels / (sum >> 32 ? (float)sum : (float)(uint32_t)sum);
        AP_ROLLED for (int32_t at = 0; at < length; at += 16) {
            i32x4 steps[4];
            EACH(i, 4) {
                const f32x4 power = unsigned_to_floats((u32x4)load_bytes(powers + at + 4 * i));
                steps[i] = (i32x4)(min_f32(power * factor, limit) + ROUNDING_BIAS);
            }
            store_up_to(out + at, low_bytes(steps) + zero_point, length - at);
        }
    }
}
