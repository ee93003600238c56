/* The steps of a single-shot detector before and after its suppression. */
#ifndef ARMPLAN_DETECTION_H
#define ARMPLAN_DETECTION_H

#include "kernel.h"

/* A unit of work is one box. */
typedef struct {
    float scales[4];
} ap_decode_boxes_layer;

ap_kernel ap_decode_boxes;

/* One unit of work. */
typedef struct {
    int32_t picks, boxes, classes, classes_per_pick, rows;
} ap_pack_detections_layer;

ap_kernel ap_pack_detections;

#endif
