/* Finds the true elements of a mask, which are its bytes other than 0. Each kernel is one unit of work. */
#ifndef ARMPLAN_COMPACTION_H
#define ARMPLAN_COMPACTION_H

#include "kernel.h"

typedef struct {
    int32_t length;
    int32_t count; /* of the positions that ap_non_zero writes */
} ap_mask_layer;

ap_kernel ap_count_non_zero, ap_non_zero;

#endif
