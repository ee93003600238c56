/* The shapes that the caller has set, the lengths that follow from them, and the lengths of the state. */
#ifndef ARMPLAN_LENGTHS_H
#define ARMPLAN_LENGTHS_H

#include "schedule.h"

enum { AP_MAX_RANK = 32 };

typedef struct {
    const ap_plan *plan;
    int32_t *values;                /* for the next run, in the order of the plan's lengths */
    int32_t *after;                 /* the same once that run has succeeded */
    int32_t (*shapes)[AP_MAX_RANK]; /* of each input */
} ap_lengths;

/* The message of this thread's latest AP_BAD_SHAPE or AP_STATE_FULL. */
const char *ap_lengths_failure(void);

ap_status ap_lengths_open(ap_lengths *lengths, const ap_plan *plan);
void ap_lengths_close(ap_lengths *lengths);
void ap_lengths_reset(ap_lengths *lengths);
ap_status ap_lengths_set_shape(ap_lengths *lengths, int32_t input, const int32_t *shape);

/* For the runner, which times every run at the same lengths. */
ap_lengths *ap_lengths_of(ap_model *model);

/* Checks all that could make a run fail, and only then stores the run's lengths. */
ap_status ap_lengths_begin_run(ap_lengths *lengths, int32_t *of_run);
void ap_lengths_end_run(ap_lengths *lengths);

/* The bytes of a tensor at a shape within its capacity. */
size_t ap_bytes_at(const ap_tensor *tensor, const int32_t *shape);

#endif
