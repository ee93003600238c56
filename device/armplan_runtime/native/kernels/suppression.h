/* Non-maximum suppression, and the kernels that read its rows of box indices, which are padded with -1. */
#ifndef ARMPLAN_SUPPRESSION_H
#define ARMPLAN_SUPPRESSION_H

#include <stdbool.h>

#include "kernel.h"

/* A unit of work is one row of scores.
 * Scratch holds 16 bytes for each box, and 96 for each four of the boxes that a row can keep. */
typedef struct {
    int32_t boxes, limit;
    int32_t columns;      /* 4, or 5 where each box has a class */
    int32_t rows_per_set; /* how many consecutive rows of scores share a set of boxes */
    float min_score, max_overlap;
    bool overlap_is_input; /* the third input takes the place of max_overlap */
} ap_select_detections_layer;

ap_kernel ap_select_detections;

/* A unit of work is one row. */
typedef struct {
    int32_t limit;
} ap_count_detections_layer;

ap_kernel ap_count_detections;

/* One unit of work. */
typedef struct {
    int32_t images, classes, limit, count;
} ap_list_detections_layer;

ap_kernel ap_list_detections;

#endif
