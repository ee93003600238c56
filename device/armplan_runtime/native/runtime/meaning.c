/* The part of armplan.h that reads a run's outputs as classes or detections. */
#include <math.h>

#include "half_bits.h"
#include "schedule.h"

const ap_meaning *ap_meaning_of(const ap_plan *plan) { return plan->meaning; }

const char *ap_label(const ap_plan *plan, int32_t class_index) {
    if (class_index < 0 || class_index >= plan->label_count) return NULL;
    return *plan->labels[class_index] ? plan->labels[class_index] : NULL;
}

static float score_at(const void *scores, int32_t index, int32_t bytes, int is_unsigned, const ap_meaning *meaning) {
    if (bytes == 4) return ((const float *)scores)[index];
    if (bytes == 2) return from_half(((const uint16_t *)scores)[index]);
    const int32_t stored = is_unsigned ? ((const uint8_t *)scores)[index] : ((const int8_t *)scores)[index];
    return (float)(stored - meaning->zero_point) * meaning->scale;
}

static int32_t best_classes(const ap_model *model, const ap_plan *plan, ap_prediction *best, int32_t most) {
    const ap_meaning *meaning = plan->meaning;
    const ap_tensor *tensor = ap_output_tensor(plan, meaning->scores);
    const void *scores = ap_output(model, meaning->scores);
    const int32_t bytes = (int32_t)tensor->bytes / meaning->capacity;
    int32_t count = 0;
    for (int32_t index = 0; index < meaning->capacity; index++) {
        const float score = score_at(scores, index, bytes, *tensor->dtype == 'u', meaning);
        if (isnan(score) || (count == most && score <= best[most - 1].score)) continue;
        int32_t place = count < most ? count++ : most - 1;
        for (; place && best[place - 1].score < score; place--) best[place] = best[place - 1];
        best[place] = (ap_prediction){.class_index = index, .label = ap_label(plan, index), .score = score};
    }
    return count;
}

static int32_t best_detections(const ap_model *model, const ap_plan *plan, ap_prediction *best, int32_t most) {
    const ap_meaning *meaning = plan->meaning;
    const float *scores = ap_output(model, meaning->scores), *box = ap_output(model, meaning->boxes);
    const int32_t *classes = ap_output(model, meaning->classes);
    int32_t count;
    ap_output_shape(model, meaning->scores, &count);
    count = ap_min(count, most);
    for (int32_t i = 0; i < count; i++, box += 4)
        best[i] = (ap_prediction){classes[i], ap_label(plan, classes[i]), scores[i], box[0], box[1], box[2], box[3]};
    return count;
}

int32_t ap_predictions(const ap_model *model, ap_prediction *best, int32_t most) {
    const ap_plan *plan = ap_plan_of(model);
    if (!plan->meaning || most <= 0) return 0;
    return (plan->meaning->task == AP_DETECTION ? best_detections : best_classes)(model, plan, best, most);
}
