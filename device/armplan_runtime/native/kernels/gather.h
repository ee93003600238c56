/* Gathering and scattering along one axis. */
#ifndef ARMPLAN_GATHER_H
#define ARMPLAN_GATHER_H

#include "kernel.h"

typedef struct {
    int32_t length, count; /* of the axis, and of the indices */
    int32_t bytes;         /* of one slice */
} ap_gather_layer;

/* There is one kernel for each size of index. A unit of work is one gathered slice. */
ap_kernel ap_gather_32, ap_gather_64;

/* Along the first axis, in one unit of work, since the order of the updates matters. */
ap_kernel ap_scatter, ap_scatter_add_f32, ap_scatter_add_i32;

#endif
