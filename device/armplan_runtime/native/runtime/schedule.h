/* The tables that the compiler writes into plan.c, and the functions that run them. */
#ifndef ARMPLAN_SCHEDULE_H
#define ARMPLAN_SCHEDULE_H

#include "armplan.h"
#include "kernel.h"

typedef enum {
    AP_ARENA,
    AP_WEIGHTS,
    AP_WINDOW,   /* an output: a rolling window of a few rows, in the thread's scratch */
    AP_PREVIOUS, /* an input: the output of the step before */
    AP_NEXT,     /* an output: that of the step after, which works in place */
    AP_GPU,      /* the accelerator's own arena */
} ap_region;

typedef struct {
    ap_region region;
    uint32_t offset;
    int32_t row_stride, pixel_stride;
} ap_operand;

/* Pixels around a tensor that hold its zero, so that convolutions need no edge cases.
 * The gap before a row is its left halo, and the right halo of the row above. */
typedef struct {
    int32_t top, bottom, gap;
    int32_t rows, width, pixel_bytes; /* of the tensor */
    uint8_t byte;
} ap_halo;

/* Output rows [begin, end) read input rows [begin * stride - pad, (end - 1) * stride - pad + span). */
typedef struct {
    int32_t stride, pad, span;
} ap_reach;

typedef struct {
    ap_kernel *kernel; /* NULL for a step that the accelerator runs, which has a stage to itself */
    const void *layer;
    int32_t input_count;
    const ap_operand *inputs;
    ap_operand output;
    int32_t work;        /* units in all: in a chain, the output's height */
    const ap_halo *halo; /* around the output, or NULL */
    ap_reach reach;      /* the rows that it reads of the previous step's output */
} ap_step;

/* A chain of steps that runs band by band. Threads share its last step's work, with a barrier at its end. */
typedef struct {
    const ap_step *steps;
    int32_t step_count;
    int32_t band;        /* rows of the last step in one band; a lone step has no bands */
    int32_t max_threads; /* More threads would cost more than they gain. */
} ap_stage;

/* The start of an accelerator's state. */
typedef struct {
    ap_device device;
    char failure[2048];
} ap_gpu;

typedef struct {
    uint8_t *arena, *scratch;
    const uint8_t *weights;
    uint64_t *step_nanoseconds; /* this thread's total for each of the plan's steps, or NULL when not profiling */
    ap_gpu *gpu;
} ap_worker;

/* An accelerator is linked only into plans that use it. A step that fails makes end_run fail. */
typedef struct {
    ap_status (*open)(const ap_plan *plan, const uint8_t *weights, ap_gpu **gpu); /* close it even on failure */
    void (*close)(ap_gpu *gpu);
    ap_status (*begin_run)(ap_gpu *gpu);
    void (*run_step)(const ap_step *step, const ap_worker *worker);
    ap_status (*end_run)(ap_gpu *gpu, uint64_t *layer_nanoseconds); /* stores its own steps' times, unless NULL */
    ap_status (*tune)(ap_gpu *gpu, double seconds, const char *path);
} ap_accelerator;

struct ap_plan {
    const ap_tensor *inputs, *outputs;
    int32_t input_count, output_count;
    const ap_step *steps; /* all of them, in the order of plan.json's layers */
    int32_t step_count;
    const ap_stage *stages;
    int32_t stage_count;
    uint32_t shared_bytes;  /* of the arena that all threads share; a multiple of 64, AP_OVERREAD included */
    uint32_t scratch_bytes; /* for each thread; also a multiple of 64, AP_OVERREAD included */
    uint32_t weights_bytes;
    uint8_t weights_id[16]; /* the file's first bytes: a digest that ties it to this plan */
    const ap_accelerator *accelerator;
    uint32_t gpu_bytes;
};

/* Does share `part` of `parts` of a stage, where parts is at most its max_threads. */
void ap_run_stage(const ap_plan *plan, const ap_stage *stage, const ap_worker *worker, int32_t part, int32_t parts);

uint64_t ap_nanoseconds(void);

#endif
