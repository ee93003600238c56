#include "suppression.h"

#include "heap.h"
#include "vector.h"

typedef struct {
    float top, left, bottom, right, class_index;
} box;

/* Four kept boxes, one in each lane. */
typedef struct {
    f32x4 top, left, bottom, right, area, class_index;
} box_lanes;

/* Volatile, so that it is rounded as the reference rounds it, and not fused into a sum. */
static inline float area_of(float height, float width) {
    volatile float area = height * width;
    return area;
}

static inline float shared_length(float a_start, float a_end, float b_start, float b_end) {
    const float length = (a_end < b_end ? a_end : b_end) - (a_start > b_start ? a_start : b_start);
    return length > 0 ? length : 0;
}

static float overlap_with(const box *a, float area, const box_lanes *kept, int lane) {
    const float shared = area_of(shared_length(a->top, a->bottom, kept->top[lane], kept->bottom[lane]),
                                 shared_length(a->left, a->right, kept->left[lane], kept->right[lane]));
    return shared / (area + kept->area[lane] - shared);
}

/* ARMv7 cannot divide vectors, so they only rule out the boxes that are clearly below the limit.
 * The exact quotient decides the rest, and the first of those nearly always ends the search. */
static bool is_suppressed(const box *a, float area, const box_lanes *kept, int32_t count, float limit) {
    const f32x4 top = splat(a->top), left = splat(a->left), bottom = splat(a->bottom), right = splat(a->right);
    const f32x4 areas = splat(area), classes = splat(a->class_index), safe_limit = splat(limit * (1 - 0x1p-16f));
    const i32x4 apart_is_clear = splat_int(limit >= 0 ? -1 : 0);
    AP_ROLLED for (; count > 0; count -= 4, kept++) {
        const f32x4 height = min_f32(bottom, kept->bottom) - max_f32(top, kept->top);
        const f32x4 width = min_f32(right, kept->right) - max_f32(left, kept->left);
        const f32x4 shared = height * width;
        const i32x4 apart = (i32x4)(min_f32(height, width) <= splat(0));
        const i32x4 below = (i32x4)(shared < (areas + kept->area - shared) * safe_limit);
        const i32x4 doubtful = ~((apart | below) & apart_is_clear) & (i32x4)(kept->class_index == classes);
        if (!any_bit((u8x16)doubtful)) continue;
        for (int lane = 0; lane < ap_min(count, 4); lane++)
            if (doubtful[lane] && overlap_with(a, area, kept, lane) > limit) return true;
    }
    return false;
}

static void keep(box_lanes *kept, int32_t place, const box *a, float area) {
    box_lanes *four = kept + place / 4;
    const int lane = place % 4;
    if (!lane) memset(four, 0, sizeof *four);
    four->top[lane] = a->top, four->left[lane] = a->left, four->bottom[lane] = a->bottom, four->right[lane] = a->right;
    four->area[lane] = area, four->class_index[lane] = a->class_index;
}

/* Returns how many scores reach the threshold. Indices are negated, so that the first of equal scores is the greatest.
 * Vectors only skip runs of low scores, since ARMv7's take a subnormal score or threshold for 0. */
static int32_t find_candidates(entry *heap, const float *scores, int32_t count, float min_score) {
    const f32x4 threshold = splat(min_score);
    int32_t size = 0;
    for (int32_t at = 0; at < count; at += 16) {
        if (at + 16 <= count) {
            i32x4 reached = splat_int(0);
            AP_UNROLL for (int i = 0; i < 4; i++) reached |= (i32x4)(load_floats(scores + at + 4 * i, 4) >= threshold);
            if (!any_bit((u8x16)reached)) continue;
        }
        AP_ROLLED for (int32_t i = at, stop = ap_min(at + 16, count); i < stop; i++)
            if (scores[i] >= min_score) heap[size++] = (entry){float_key(scores[i]), -i};
    }
    return size;
}

void ap_select_detections(const void *layer, const ap_call *call) {
    const ap_select_detections_layer select = *(const ap_select_detections_layer *)layer;
    const float max_overlap = select.overlap_is_input ? *(const float *)call->inputs[2].data : select.max_overlap;
    entry *heap = call->scratch;
    box_lanes *kept = (box_lanes *)(heap + select.boxes);
    for (int32_t unit = call->begin; unit < call->end; unit++) {
        const ptrdiff_t first_box = (ptrdiff_t)(unit / select.rows_per_set) * select.boxes;
        const float *scores = (const float *)call->inputs[1].data + (ptrdiff_t)unit * select.boxes;
        int32_t *picks = (int32_t *)call->output.data + (ptrdiff_t)unit * select.limit;
        int32_t size = find_candidates(heap, scores, select.boxes, select.min_score), taken = 0, solid = 0;
        for (make_heap(heap, size); size && taken < select.limit; size--) {
            const int32_t index = -take_greatest(heap, size);
            const float *row = (const float *)call->inputs[0].data + (first_box + index) * select.columns;
            const box candidate = {row[0], row[1], row[2], row[3], select.columns > 4 ? row[4] : 0};
            const float area = area_of(candidate.bottom - candidate.top, candidate.right - candidate.left);
            if (area > 0) { /* A box with no area neither suppresses nor is suppressed. */
                if (is_suppressed(&candidate, area, kept, solid, max_overlap)) continue;
                keep(kept, solid++, &candidate, area);
            }
            picks[taken++] = index;
        }
        memset(picks + taken, 0xff, (size_t)(select.limit - taken) * sizeof *picks);
    }
}

void ap_count_detections(const void *layer, const ap_call *call) {
    const int32_t limit = ((const ap_count_detections_layer *)layer)->limit;
    for (ptrdiff_t unit = call->begin; unit < call->end; unit++) {
        const int32_t *picks = (const int32_t *)call->inputs->data + unit * limit;
        int32_t count = 0;
        while (count < limit && picks[count] >= 0) count++;
        ((int32_t *)call->output.data)[unit] = count;
    }
}

void ap_list_detections(const void *layer, const ap_call *call) {
    const ap_list_detections_layer list = *(const ap_list_detections_layer *)layer;
    const int32_t *picks = (const int32_t *)call->inputs->data;
    int64_t *out = (int64_t *)call->output.data, *const end = out + (ptrdiff_t)3 * list.count;
    for (int32_t image = 0; image < list.images; image++) {
        for (int32_t label = 0; label < list.classes; label++, picks += list.limit) {
            for (int32_t i = 0; i < list.limit && picks[i] >= 0 && out < end; i++, out += 3)
                out[0] = image, out[1] = label, out[2] = picks[i];
        }
    }
    while (out < end) *out++ = 0;
}
