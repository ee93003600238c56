/* The tables that the compiler writes into plan.c, and the functions that run them. */
#ifndef ARMPLAN_SCHEDULE_H
#define ARMPLAN_SCHEDULE_H

#include "armplan.h"
#include "kernel.h"

typedef enum {
    AP_ARENA,
    AP_WEIGHTS,
    AP_WINDOW,   /* an output: a rolling window of a few rows, in the thread's scratch */
    AP_PREVIOUS, /* an input: the output of the step before, or of the one `offset` steps before that */
    AP_NEXT,     /* an output: that of the step after, which works in place */
    AP_GPU,      /* the accelerator's own arena */
    AP_INPUT,    /* the plan's only input: in the arena, unless ap_run_on has lent the caller's memory */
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
    int32_t shortcut;    /* if not 0, the step this many further on reads its output too */
} ap_step;

typedef struct ap_stage ap_stage;
typedef struct ap_worker ap_worker;

/* Generated for a stage whose sizes depend on the run's lengths. It builds the steps, and calls ap_run_steps. */
typedef void ap_stage_function(const ap_stage *stage, const ap_worker *worker, int32_t part, int32_t parts);

/* A chain of steps that runs band by band. Threads share its last step's work, with a barrier at its end. */
struct ap_stage {
    const ap_step *steps;
    int32_t step_count;
    int32_t band;        /* rows of the last step in one band; a lone step has no bands */
    int32_t max_threads; /* More threads would cost more than they gain. */
    ap_stage_function *run; /* NULL where `steps` is complete; otherwise those name only their kernels */
    /* A stage at either end of a loop has only this. It counts, and returns how many stages to move by. */
    int32_t (*jump)(int32_t *length);
};

/* The start of an accelerator's state. */
typedef struct {
    ap_device device;
    char failure[2048];
} ap_gpu;

struct ap_worker {
    uint8_t *arena, *scratch;
    const uint8_t *weights;
    uint64_t *step_nanoseconds; /* this thread's total for each of the plan's steps, or NULL when not profiling */
    ap_gpu *gpu;
    const ap_plan *plan;
    int32_t *lengths; /* the run's, in the arena */
    const uint8_t *lent_input; /* NULL unless the run is one of ap_run_on */
};

/* A length that the caller sets through an input's axis, or that the state carries. */
typedef struct {
    const char *name;
    int32_t low, high;
    int32_t input, axis; /* the input is -1 for a length of the state */
} ap_length;

/* A part of the arena that outlasts a run. */
typedef struct {
    uint32_t offset, bytes; /* the bytes of its initial value */
    ap_constant initial;    /* 0 for zeros */
    uint32_t capacity_bytes;
} ap_state;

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
    const ap_state *states;
    int32_t state_count;
    const ap_length *lengths;
    int32_t length_count;
    uint32_t lengths_offset; /* in the arena: an int32 for each of `lengths`, then those that the run measures */
    /* Stores the bounded axes of an input, or of an output at its index plus input_count. */
    void (*shape_at)(const int32_t *length, int32_t tensor, int32_t *shape);
    /* Stores the lengths that the state has after a run. NULL if it has none. */
    void (*advance)(const int32_t *length, int32_t *next);
    const ap_meaning *meaning;
    const char *const *labels; /* empty for a class that has no name */
    int32_t label_count;
    int32_t borrows_input; /* whether its steps read its input as AP_INPUT */
};

const ap_plan *ap_plan_of(const ap_model *model);

/* Does share `part` of `parts` of a stage, where parts is at most its max_threads. */
void ap_run_stage(const ap_stage *stage, const ap_worker *worker, int32_t part, int32_t parts);

/* Likewise, with these steps in place of the stage's own. */
void ap_run_steps(const ap_stage *stage, const ap_step *steps, const ap_worker *worker, int32_t part, int32_t parts);

/* The first stage from this one on that has steps to run, or the end of the plan's stages. */
static inline const ap_stage *ap_follow_jumps(const ap_stage *stage, const ap_worker *worker) {
    const ap_stage *end = worker->plan->stages + worker->plan->stage_count;
    while (stage < end && stage->jump) stage += stage->jump(worker->lengths);
    return stage;
}

/* For the sizes that plans compute from lengths. The divisor is positive. */
static inline int32_t ap_floor_div(int32_t a, int32_t b) { return a / b - (a % b < 0); }

uint64_t ap_nanoseconds(void);

#endif
