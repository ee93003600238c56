/* What the compiler writes into plan.c for each step that involves the GPU. */
#ifndef ARMPLAN_OPENCL_H
#define ARMPLAN_OPENCL_H

#include "schedule.h"

typedef enum { AP_LAUNCH, AP_UPLOAD, AP_DOWNLOAD } ap_opencl_action;

/* How much of the output one work item makes. */
typedef struct {
    int32_t pixels, vectors;
} ap_blocking;

typedef struct {
    const char *name; /* the layer's name, for messages */
    ap_opencl_action action;
    uint32_t bytes; /* the size of an upload or download */

    const char *sources[4]; /* together, a program with one kernel, called `layer` */
    int32_t source_count;
    ap_constant constants[20]; /* the kernel's operands after the step's output and inputs */
    int32_t constant_count;
    int32_t extent[3];        /* vectors, pixels and layers of work */
    int32_t team;             /* the work-group size that the kernel requires, or 0 */
    ap_blocking blockings[8]; /* the first is used until the plan is tuned */
    int32_t blocking_count;
    int32_t parts; /* how many launches the work is divided among */
} ap_opencl_layer;

extern const ap_accelerator ap_opencl;

#endif
