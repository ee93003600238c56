#include "detection.h"

#include "vector_math.h"

AP_TEMPLATE f32x4 first_pair_twice(f32x4 x) { return (f32x4){x[0], x[1], x[0], x[1]}; }
AP_TEMPLATE f32x4 second_pair_twice(f32x4 x) { return (f32x4){x[2], x[3], x[2], x[3]}; }

void ap_decode_boxes(const void *layer, const ap_call *call) {
    const f32x4 scales = load_floats(((const ap_decode_boxes_layer *)layer)->scales, 4);
    const f32x4 to_sides = {-0.5f, -0.5f, 0.5f, 0.5f};
    const float *offsets = (const float *)call->inputs[0].data, *anchors = (const float *)call->inputs[1].data;
    for (ptrdiff_t at = 4 * (ptrdiff_t)call->begin; at < 4 * (ptrdiff_t)call->end; at += 4) {
        const f32x4 scaled = load_floats(offsets + at, 4) / scales, anchor = load_floats(anchors + at, 4);
        const f32x4 sizes = second_pair_twice(anchor);
        const f32x4 centres = first_pair_twice(scaled) * sizes + first_pair_twice(anchor);
        f32x4 growth = second_pair_twice(scaled);
        exp_f32(&growth, 1);
        const f32x4 reaches = growth * (sizes * to_sides);
        store_floats((float *)call->output.data + at, centres + reaches, 4);
    }
}

void ap_pack_detections(const void *layer, const ap_call *call) {
    const ap_pack_detections_layer pack = *(const ap_pack_detections_layer *)layer;
    const int32_t *picks = (const int32_t *)call->inputs[0].data, *classes = (const int32_t *)call->inputs[2].data;
    const float *boxes = (const float *)call->inputs[1].data, *scores = (const float *)call->inputs[3].data;
    float *corners = (float *)call->output.data, *labels = corners + 4 * pack.rows, *confidences = labels + pack.rows;
    memset(corners, 0, 6 * (size_t)pack.rows * sizeof(float));
    int32_t count = 0;
    for (int32_t row = 0; count < pack.picks && picks[count] >= 0; count++, scores += pack.classes) {
        const float *box = boxes + 4 * ap_min(picks[count], pack.boxes - 1);
        for (int32_t left = pack.classes_per_pick; left; left--, row++) {
            const int32_t label = ap_min(ap_max(classes[row], 0), pack.classes - 1);
            memcpy(corners + 4 * row, box, 4 * sizeof(float));
            labels[row] = (float)label, confidences[row] = scores[label];
        }
    }
    confidences[pack.rows] = (float)count;
}
