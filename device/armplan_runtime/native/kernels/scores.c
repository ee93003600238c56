#include "scores.h"

#include "vector_math.h"

#define EACH_VECTOR AP_UNROLL for (int i = 0; i < 4; i++)

/* Where a group of scores finds its mask. */
typedef struct {
    const uint8_t *mask;
    int32_t room;    /* the keys from here on */
    int32_t visible; /* those of them that are not in the future */
} group;

AP_TEMPLATE u32x4 is_false(group at, int vector) {
    const uint32_t four_flags = ((u32x4)load_up_to(at.mask, at.room))[vector];
    return (u32x4)(((u32x4){0xFF, 0xFF00, 0xFF0000, 0xFF000000} & four_flags) == 0);
}

AP_TEMPLATE f32x4 modified(f32x4 score, ap_modification kind, f32x4 value, group at, int vector) {
    switch (kind) {
    case AP_ADD_BIAS: return score + load_floats(at.mask + 16 * vector, at.room - 4 * vector);
    case AP_FILL_IF: return SELECT(is_false(at, vector), score, value);
    case AP_FILL_UNLESS: return SELECT(is_false(at, vector), value, score);
    case AP_FILL_FUTURE: return first_lanes(score, at.visible - 4 * vector, value);
    case AP_AT_LEAST: return max_f32(score, value);
    case AP_SCALE: return score * value;
    default: tanh_f32(&score, 1); return score;
    }
}

AP_TEMPLATE void modify(ap_scores scores, const ap_score_modifier *modifier, const uint8_t *mask, ap_modification kind) {
    const ptrdiff_t element = kind == AP_ADD_BIAS ? 4 : kind == AP_FILL_IF || kind == AP_FILL_UNLESS;
    const ptrdiff_t mask_stride = modifier->mask.row_stride;
    const f32x4 value = splat(modifier->value);
    for (int32_t row = 0; row < scores.queries; row++) {
        const int32_t query = scores.first_query + row, visible = query + modifier->offset + 1 - scores.first_key;
        const uint8_t *mask_row = mask + (query * mask_stride + scores.first_key) * element;
        float *data = scores.data + row * scores.stride;
        int32_t key = kind == AP_FILL_FUTURE ? ap_max(visible, 0) & -AP_SCORE_GROUP : 0;
        AP_ROLLED for (; key < scores.keys; key += AP_SCORE_GROUP) {
            const group at = {mask_row + key * element, scores.keys - key, visible - key};
            f32x4 results[4];
            EACH_VECTOR results[i] = modified(load_floats(data + key + 4 * i, 4), kind, value, at, i);
            EACH_VECTOR store_floats(data + key + 4 * i, results[i], 4);
        }
    }
}

void ap_modify_scores(const ap_scores *scores, const ap_score_modifier *modifier, const void *mask) {
    switch (modifier->kind) {
    case AP_ADD_BIAS: modify(*scores, modifier, mask, AP_ADD_BIAS); break;
    case AP_FILL_IF: modify(*scores, modifier, mask, AP_FILL_IF); break;
    case AP_FILL_UNLESS: modify(*scores, modifier, mask, AP_FILL_UNLESS); break;
    case AP_FILL_FUTURE: modify(*scores, modifier, mask, AP_FILL_FUTURE); break;
    case AP_AT_LEAST: modify(*scores, modifier, mask, AP_AT_LEAST); break;
    case AP_SCALE: modify(*scores, modifier, mask, AP_SCALE); break;
    case AP_TANH: modify(*scores, modifier, mask, AP_TANH); break;
    }
}

void ap_raise_maxima(const ap_scores *block, float *maxima) {
    const ap_scores scores = *block;
    for (int32_t row = 0; scores.keys % AP_SCORE_GROUP && row < scores.queries; row++)
        EACH_VECTOR store_floats(scores.data + row * scores.stride + scores.keys + 4 * i, splat(-INFINITY), 4);
    for (int32_t row = 0; row < scores.queries; row++) {
        const float *data = scores.data + row * scores.stride, *end = data + scores.keys;
        f32x4 parts[4];
        EACH_VECTOR parts[i] = load_floats(data + 4 * i, 4);
        AP_ROLLED while ((data += AP_SCORE_GROUP) < end)
            EACH_VECTOR parts[i] = max_f32(parts[i], load_floats(data + 4 * i, 4));
        const f32x4 largest = max_f32(max_f32(parts[0], parts[1]), max_f32(parts[2], parts[3]));
        maxima[row] = across_lanes(max_f32(largest, splat(maxima[row])), max_f32)[0];
    }
}

/* exp(x) is 2^n exp(rest). A softmax ignores a constant factor, so the polynomial is 120.5 exp(rest), whose leading
 * coefficient is 1, and the power is 2^(n - 7). At the lowest x that power's bits are all 0. */
AP_TEMPLATE void exponentiate(f32x4 x[4]) {
    const float bias = ROUNDING_BIAS + 120, coefficients[] = {20.0871546f, 60.2568421f, 120.516315f, 120.51636f};
    f32x4 biased[4], sum[4];
    EACH_VECTOR x[i] = max_f32(x[i], splat(-83.2f));
    EACH_VECTOR biased[i] = x[i] * 1.44269504f + bias;
    EACH_VECTOR x[i] -= (biased[i] - bias) * 0.693147181f;
    EACH_VECTOR sum[i] = x[i] + 5.05151083f;
    AP_UNROLL for (int term = 0; term < 4; term++) EACH_VECTOR sum[i] = sum[i] * x[i] + coefficients[term];
    EACH_VECTOR x[i] = sum[i] * power_of_two((i32x4)biased[i]);
}

void ap_exponentiate_scores(const ap_scores *block, const float *maxima, float *sums) {
    const ap_scores scores = *block;
    for (int32_t row = 0; row < scores.queries; row++) {
        float *data = scores.data + row * scores.stride;
        const f32x4 largest = splat(maxima[row]);
        f32x4 sum = splat(0);
        AP_ROLLED for (const float *end = data + scores.keys; data < end; data += AP_SCORE_GROUP) {
            f32x4 x[4];
            EACH_VECTOR x[i] = load_floats(data + 4 * i, 4) - largest;
            exponentiate(x);
            EACH_VECTOR store_floats(data + 4 * i, x[i], 4);
            sum += (x[0] + x[1]) + (x[2] + x[3]);
        }
        sums[row] = across_lanes(sum, add_f32)[0];
    }
}
