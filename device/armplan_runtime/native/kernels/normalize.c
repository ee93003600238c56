#include "normalize.h"

#include <float.h>

#include "fold.h"

/* Pixels go in groups of four, so that one vector holds a statistic of each. */
enum { GROUP = 4 };

/* Long sums are made of parts of this many elements, to keep their precision. */
enum { PART = 512 };

typedef struct {
    const void *in;
    const float *residual;
    float *spare; /* room for its floats: the output itself, unless that is bytes */
    void *out;
} pixel;

typedef struct {
    f32x4 values, squares;
} sums;

/* Reads sixteen elements, and keeps them in `spare` if they took any work. Those past `room` become 0. */
AP_TEMPLATE void read_step(f32x4 x[4], pixel from, int32_t at, int32_t room, ap_normalize_source source, int8_t zero) {
    if (source == AP_FROM_BYTES) {
        steps_from_zero(x, (i8x16)load_up_to((const int8_t *)from.in + at, room), zero);
    } else {
        EACH(i, 4) x[i] = load_floats((const float *)from.in + at + 4 * i, room - 4 * i);
        if (source == AP_FROM_SUM) EACH(i, 4) x[i] += load_floats(from.residual + at + 4 * i, room - 4 * i);
    }
    if (source != AP_FROM_FLOATS) store_vectors(from.spare + at, x, 4, room);
    if (room < 16) EACH(i, 4) x[i] = first_lanes(x[i], room - 4 * i, splat(0));
}

AP_TEMPLATE void add_step(sums *total, const f32x4 x[4]) {
    total->values += (x[0] + x[1]) + (x[2] + x[3]);
    total->squares += (x[0] * x[0] + x[1] * x[1]) + (x[2] * x[2] + x[3] * x[3]);
}

AP_TEMPLATE sums sum_pixel(pixel from, int32_t length, ap_normalize_source source, int8_t zero) {
    sums total = {splat(0), splat(0)};
    f32x4 x[4];
    const int32_t whole = length & ~15;
    for (int32_t at = 0; at < whole;) {
        sums part = {splat(0), splat(0)};
        AP_ROLLED for (const int32_t stop = ap_min(at + PART, whole); at < stop; at += 16) {
            read_step(x, from, at, 16, source, zero);
            add_step(&part, x);
        }
        total.values += part.values, total.squares += part.squares;
    }
    if (length & 15) {
        read_step(x, from, whole, length & 15, source, zero);
        add_step(&total, x);
    }
    return total;
}

/* Lane i of the result is the sum of the lanes of x[i]. */
AP_TEMPLATE f32x4 sum_each(const f32x4 x[GROUP]) {
    const f32x4 first = (f32x4){x[0][0], x[0][2], x[1][0], x[1][2]} + (f32x4){x[0][1], x[0][3], x[1][1], x[1][3]};
    const f32x4 second = (f32x4){x[2][0], x[2][2], x[3][0], x[3][2]} + (f32x4){x[2][1], x[2][3], x[3][1], x[3][3]};
    return (f32x4){first[0], first[2], second[0], second[2]} + (f32x4){first[1], first[3], second[1], second[3]};
}

/* For normal, positive numbers. */
AP_TEMPLATE f32x4 inverse_root(f32x4 x) {
#ifdef __ARM_NEON
    f32x4 root = vrsqrteq_f32(x);
    EACH(i, 2) root *= vrsqrtsq_f32(x * root, root);
    return root;
#else
    EACH(i, 4) x[i] = 1 / sqrtf(x[i]);
    return x;
#endif
}

AP_TEMPLATE f32x4 shift_and_scale(f32x4 x, f32x4 origin, f32x4 scale) { return (x - origin) * scale; }
AP_TEMPLATE f32x4 squared_distance(f32x4 x, f32x4 origin) { return (x - origin) * (x - origin); }

/* For a pixel whose plain sums cancel or overflow. Distances are first taken from one element, so that a large common
 * offset costs no precision. If the squares overflow, it scales down: then they cannot, and the result is the same. */
static void normalize_with_care(float *out, const float *in, const ap_normalize_layer *layer) {
    const int32_t length = layer->length;
    const float share = 1.0f / (float)length;
    const bool is_huge = !isfinite(4 * fold_terms(in, length, squared_distance, splat(0), add_f32, splat(0))[0]);
    const float shrink = is_huge ? 0x1p-81f : 1;
    map_floats(out, in, length, shift_and_scale, splat(0), splat(shrink));
    if (layer->centred) map_floats(out, out, length, shift_and_scale, splat(out[0]), splat(1));
    const f32x4 mean = layer->centred ? fold(out, length, add_f32, splat(0)) * share : splat(0);
    const float variance = fold_terms(out, length, squared_distance, mean, add_f32, splat(0))[0] * share;
    const float spread = is_huge && variance ? variance : variance + layer->epsilon;
    map_floats(out, out, length, shift_and_scale, mean, splat(1 / sqrtf(spread)));
}

typedef struct {
    const float *scales, *shifts;
    ap_levels levels;
} finish;

AP_TEMPLATE void write_step(void *out, const float *in, f32x4 mean, f32x4 factor, finish with, int32_t at,
                            int32_t room, ap_normalize_target target) {
    f32x4 x[4];
    EACH(i, 4) x[i] = (load_floats(in + at + 4 * i, room - 4 * i) - mean) * factor;
    if (target != AP_TO_FLOATS)
        EACH(i, 4) x[i] = x[i] * load_floats(with.scales + at + 4 * i, 4) + load_floats(with.shifts + at + 4 * i, 4);
    if (target == AP_TO_BYTES) store_up_to((uint8_t *)out + at, round_to_bytes(x, with.levels), room);
    else store_vectors((float *)out + at, x, 4, room);
}

/* What a group's first pass leaves for its second. */
typedef struct {
    int32_t count;
    pixel pixels[GROUP];
    f32x4 values[GROUP], squares[GROUP];
    float means[GROUP], factors[GROUP];
} group;

AP_TEMPLATE void sum_group(group *all, const ap_normalize_layer *layer, ap_normalize_source source) {
    const int32_t length = layer->length;
    const int8_t zero = layer->input_zero;
    AP_ROLLED for (int32_t i = 0; i < all->count; i++) {
        const sums total = sum_pixel(all->pixels[i], length, source, zero);
        all->values[i] = total.values, all->squares[i] = total.squares;
        if (source != AP_FROM_FLOATS) all->pixels[i].in = all->pixels[i].spare;
    }
}

/* The variance is the mean square less the squared mean. That is used where it cancels at most two bits. */
AP_TEMPLATE void find_factors(group *all, const ap_normalize_layer *layer, float share) {
    const f32x4 means = layer->centred ? sum_each(all->values) * share : splat(0), offsets = means * means;
    const f32x4 spreads = sum_each(all->squares) * share - offsets + layer->epsilon;
    const i32x4 is_sound = (offsets <= 3 * spreads) & (spreads >= splat(FLT_MIN)) & (spreads <= splat(FLT_MAX));
    store_floats(all->means, means, GROUP);
    store_floats(all->factors, inverse_root(spreads), GROUP);
    if (__builtin_expect(!any_bit(~(u8x16)is_sound), 1)) return;
    for (int32_t i = 0; i < all->count; i++) {
        if (is_sound[i]) continue;
        normalize_with_care(all->pixels[i].spare, all->pixels[i].in, layer);
        all->pixels[i].in = all->pixels[i].spare, all->means[i] = 0, all->factors[i] = 1;
    }
}

AP_TEMPLATE void write_group(const group *all, int32_t length, finish with, ap_normalize_target target) {
    AP_ROLLED for (int32_t i = 0; i < all->count; i++) {
        const pixel each = all->pixels[i];
        const f32x4 mean = splat(all->means[i]), factor = splat(all->factors[i]);
        int32_t at = 0;
        AP_ROLLED for (; at + 16 <= length; at += 16) write_step(each.out, each.in, mean, factor, with, at, 16, target);
        if (length & 15) write_step(each.out, each.in, mean, factor, with, at, length & 15, target);
    }
}

void ap_normalize(const void *constants, const ap_call *call) {
    const ap_normalize_layer *layer = constants;
    const int32_t length = layer->length, first = call->begin * layer->unit_pixels;
    const finish with = {ap_constants(call, layer->scales), ap_constants(call, layer->shifts), layer->levels};
    const ap_view *residuals = &call->inputs[layer->source == AP_FROM_SUM];
    const float share = 1.0f / (float)length;
    int32_t row = first / layer->width, column = first % layer->width;
    group all = {0};
    for (int32_t left = call->end * layer->unit_pixels - first; left > 0; left -= GROUP) {
        all.count = ap_min(left, GROUP);
        AP_ROLLED for (int32_t i = 0; i < all.count; i++) {
            void *out = ap_pixel(&call->output, row, column);
            float *spare = layer->target == AP_TO_BYTES ? (float *)call->scratch + i * ((length + 15) & ~15) : out;
            all.pixels[i] = (pixel){ap_pixel(call->inputs, row, column), ap_pixel(residuals, row, column), spare, out};
            if (++column == layer->width) column = 0, row++;
        }
        switch (layer->source) {
        case AP_FROM_FLOATS: sum_group(&all, layer, AP_FROM_FLOATS); break;
        case AP_FROM_SUM: sum_group(&all, layer, AP_FROM_SUM); break;
        case AP_FROM_BYTES: sum_group(&all, layer, AP_FROM_BYTES); break;
        }
        find_factors(&all, layer, share);
        switch (layer->target) {
        case AP_TO_FLOATS: write_group(&all, length, with, AP_TO_FLOATS); break;
        case AP_TO_SCALED_FLOATS: write_group(&all, length, with, AP_TO_SCALED_FLOATS); break;
        case AP_TO_BYTES: write_group(&all, length, with, AP_TO_BYTES); break;
        }
    }
}
