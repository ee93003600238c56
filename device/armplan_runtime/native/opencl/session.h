/* One model's OpenCL state, which the other files in this folder share. */
#ifndef ARMPLAN_OPENCL_SESSION_H
#define ARMPLAN_OPENCL_SESSION_H

#include <stdbool.h>

#include "api.h"
#include "opencl.h"

enum { AP_NAME_BYTES = 256, AP_PATH_BYTES = 4096 };

/* What tuning decides for a kernel. */
typedef struct {
    uint16_t blocking;    /* an index into the layer's blockings */
    uint16_t group_width; /* work items that a group has along the vectors, if there are that many */
    uint16_t group_size;  /* work items that a group has in all */
} ap_choice;

typedef struct {
    ap_choice choice;
    cl_program program;
    cl_kernel kernel;
    size_t global[3], local[3];
    cl_event event;       /* from the kernel's start until it is concluded */
    uint64_t nanoseconds; /* of the latest timed run */
} ap_launch;

typedef struct {
    ap_gpu gpu; /* It comes first, so that a pointer to it also points to the session. */
    ap_status status;
    const ap_plan *plan;

    cl_functions cl;
    cl_platform_id platform;
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    cl_command_queue timed_queue; /* NULL until a run is timed, and on a device without timestamps */
    bool asked_for_timestamps;
    size_t largest_group[16]; /* along each axis */
    bool has_dot_accumulate;
    char name[AP_NAME_BYTES], driver[2 * AP_NAME_BYTES];
    char cache_folder[AP_PATH_BYTES], tuning_path[AP_PATH_BYTES];

    cl_mem arena, weights;
    int32_t unflushed;
    ap_launch launches[]; /* one for each of the plan's steps */
} ap_session;

/* Records the first failure, and returns false. */
__attribute__((format(printf, 3, 4))) bool ap_fail(ap_session *session, ap_status status, const char *format, ...);

/* Whether an OpenCL call succeeded. `doing` completes "could not ...", and `step` may be NULL. */
bool ap_succeeded(ap_session *session, int32_t error, const char *doing, const ap_step *step);

/* NULL for a step that the CPU runs. */
static inline const ap_opencl_layer *ap_layer_of(const ap_step *step) { return step->kernel ? NULL : step->layer; }

static inline bool ap_launches_kernel(const ap_step *step) {
    return ap_layer_of(step) && ap_layer_of(step)->action == AP_LAUNCH;
}

#endif
