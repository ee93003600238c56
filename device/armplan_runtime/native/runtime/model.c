/* The C API of armplan.h. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "lengths.h"
#include "pool.h"

#ifndef MAP_POPULATE
#define MAP_POPULATE 0
#endif

enum { SMALLEST_PAGE = 4096 };

struct ap_model {
    const ap_plan *plan;
    uint8_t *weights, *arena;
    size_t arena_bytes;
    uint64_t *step_nanoseconds; /* a row of the plan's steps for each worker */
    ap_cpus big_cpus;
    ap_pool *pool; /* NULL at one thread */
    ap_gpu *gpu;   /* NULL without an accelerator */
    ap_lengths lengths;
    int32_t worker_count;
    ap_worker workers[];
};

static _Thread_local char gpu_failure[sizeof((ap_gpu *)0)->failure];

const char *ap_status_text(ap_status status) {
    switch (status) {
    case AP_OK: return "no error";
    case AP_BAD_THREAD_COUNT: return "the thread count must be from 1 to 64";
    case AP_WRONG_CPU: return "this CPU lacks instructions that the plan uses; compile the model for this board";
    case AP_UNREADABLE_WEIGHTS: return "the weights file cannot be read";
    case AP_WRONG_WEIGHTS: return "the weights file is cut short or belongs to another plan; copy the bundle again";
    case AP_OUT_OF_MEMORY: return "there is not enough memory for the plan; free some, or use fewer threads";
    case AP_OUT_OF_THREADS: return "the threads cannot be started; use fewer";
    case AP_NO_OPENCL_LIBRARY:
    case AP_NO_OPENCL_DEVICE:
    case AP_GPU_DENIED:
    case AP_KERNEL_NOT_BUILT:
    case AP_GPU_FAILED: return *gpu_failure ? gpu_failure : "the GPU cannot be used";
    case AP_BAD_SHAPE:
    case AP_STATE_FULL: return ap_lengths_failure();
    case AP_WRONG_STATE: return "the saved state is cut short or belongs to another plan; start again without it";
    }
    return "unknown status";
}

static ap_status from_gpu(const ap_model *model, ap_status status) {
    if (status != AP_OK && model->gpu) strcpy(gpu_failure, model->gpu->failure);
    return status;
}

uint64_t ap_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

int32_t ap_input_count(const ap_plan *plan) { return plan->input_count; }
int32_t ap_output_count(const ap_plan *plan) { return plan->output_count; }
int32_t ap_layer_count(const ap_plan *plan) { return plan->step_count; }

const ap_tensor *ap_input_tensor(const ap_plan *plan, int32_t index) {
    return index >= 0 && index < plan->input_count ? &plan->inputs[index] : NULL;
}

const ap_tensor *ap_output_tensor(const ap_plan *plan, int32_t index) {
    return index >= 0 && index < plan->output_count ? &plan->outputs[index] : NULL;
}

const ap_plan *ap_plan_of(const ap_model *model) { return model->plan; }

static void *data_of(const ap_model *model, const ap_tensor *tensor) {
    return tensor ? model->arena + tensor->offset : NULL;
}

void *ap_input(ap_model *model, int32_t index) { return data_of(model, ap_input_tensor(model->plan, index)); }

const void *ap_output(const ap_model *model, int32_t index) {
    return data_of(model, ap_output_tensor(model->plan, index));
}

ap_status ap_set_input_shape(ap_model *model, int32_t index, const int32_t *shape) {
    return ap_lengths_set_shape(&model->lengths, index, shape);
}

size_t ap_output_shape(const ap_model *model, int32_t index, int32_t *shape) {
    const ap_plan *plan = model->plan;
    const ap_tensor *tensor = ap_output_tensor(plan, index);
    if (!tensor) return 0;
    memcpy(shape, tensor->shape, (size_t)tensor->rank * sizeof *shape);
    if (!tensor->varies) return tensor->bytes;
    plan->shape_at(model->workers->lengths, plan->input_count + index, shape);
    return ap_bytes_at(tensor, shape);
}

int32_t ap_state_length(const ap_model *model, const char *name) {
    const ap_length *lengths = model->plan->lengths;
    for (int32_t i = 0; i < model->plan->length_count; i++)
        if (lengths[i].input < 0 && !strcmp(lengths[i].name, name)) return model->lengths.values[i];
    return -1;
}

void ap_reset(ap_model *model) {
    for (int32_t i = 0; i < model->plan->state_count; i++) {
        const ap_state *state = &model->plan->states[i];
        if (state->initial) memcpy(model->arena + state->offset, model->weights + state->initial, state->bytes);
        else memset(model->arena + state->offset, 0, state->bytes);
    }
    ap_lengths_reset(&model->lengths);
}

ap_lengths *ap_lengths_of(ap_model *model) { return &model->lengths; }

static size_t lengths_bytes(const ap_plan *plan) { return (size_t)plan->length_count * sizeof(int32_t); }

/* A saved state is the weights' digest, the lengths, and then each part of the state. */
size_t ap_saved_state_bytes(const ap_plan *plan) {
    size_t bytes = sizeof plan->weights_id + lengths_bytes(plan);
    for (int32_t i = 0; i < plan->state_count; i++) bytes += plan->states[i].capacity_bytes;
    return bytes;
}

void ap_save_state(const ap_model *model, void *saved) {
    const ap_plan *plan = model->plan;
    uint8_t *next = mempcpy(saved, plan->weights_id, sizeof plan->weights_id);
    next = mempcpy(next, model->lengths.values, lengths_bytes(plan));
    for (int32_t i = 0; i < plan->state_count; i++)
        next = mempcpy(next, model->arena + plan->states[i].offset, plan->states[i].capacity_bytes);
}

ap_status ap_load_state(ap_model *model, const void *saved, size_t bytes) {
    const ap_plan *plan = model->plan;
    if (bytes != ap_saved_state_bytes(plan) || memcmp(saved, plan->weights_id, sizeof plan->weights_id))
        return AP_WRONG_STATE;
    const uint8_t *next = (const uint8_t *)saved + sizeof plan->weights_id;
    for (int32_t i = 0, value; i < plan->length_count; i++) {
        const ap_length *length = &plan->lengths[i];
        memcpy(&value, next + i * sizeof value, sizeof value);
        if (length->input < 0 && (value < length->low || value > length->high)) return AP_WRONG_STATE;
    }
    memcpy(model->lengths.values, next, lengths_bytes(plan));
    next += lengths_bytes(plan);
    for (int32_t i = 0; i < plan->state_count; next += plan->states[i++].capacity_bytes)
        memcpy(model->arena + plan->states[i].offset, next, plan->states[i].capacity_bytes);
    return AP_OK;
}

static ap_status map_weights(ap_model *model, int file) {
    const ap_plan *plan = model->plan;
    struct stat about;
    if (fstat(file, &about)) return AP_UNREADABLE_WEIGHTS;
    if ((uint64_t)about.st_size != plan->weights_bytes) return AP_WRONG_WEIGHTS;
    void *weights = mmap(NULL, plan->weights_bytes, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
    if (weights == MAP_FAILED) return errno == ENOMEM ? AP_OUT_OF_MEMORY : AP_UNREADABLE_WEIGHTS;
    model->weights = weights;
    return memcmp(weights, plan->weights_id, sizeof plan->weights_id) ? AP_WRONG_WEIGHTS : AP_OK;
}

static ap_status open_weights(ap_model *model, const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return AP_UNREADABLE_WEIGHTS;
    ap_status status = map_weights(model, file);
    close(file);
    return status;
}

static ap_status prepare_workers(ap_model *model) {
    const ap_plan *plan = model->plan;
    size_t count = (size_t)model->worker_count;
    uint64_t bytes = plan->shared_bytes + (uint64_t)count * plan->scratch_bytes;
    if (bytes != (size_t)bytes) return AP_OUT_OF_MEMORY;
    /* Populated now, so that no inference waits for a page. */
    void *arena = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (arena == MAP_FAILED) return AP_OUT_OF_MEMORY;
    model->arena = arena, model->arena_bytes = (size_t)bytes;
    model->step_nanoseconds = calloc(count * (size_t)plan->step_count + 1, sizeof(uint64_t));
    if (!model->step_nanoseconds) return AP_OUT_OF_MEMORY;
    int32_t *lengths = (int32_t *)(model->arena + plan->lengths_offset);
    for (int32_t i = 0; i < plan->length_count; i++) lengths[i] = plan->lengths[i].low;
    for (size_t i = 0; i < count; i++) {
        uint8_t *scratch = model->arena + plan->shared_bytes + i * plan->scratch_bytes;
        model->workers[i] = (ap_worker){model->arena, scratch, model->weights, NULL, model->gpu, plan, lengths, NULL};
    }
    model->big_cpus = ap_big_cpus(model->worker_count);
    if (count == 1) return AP_OK;
    model->pool = ap_pool_start(plan, model->workers, model->worker_count, model->big_cpus);
    return model->pool ? AP_OK : AP_OUT_OF_THREADS;
}

static int32_t useful_threads(const ap_plan *plan) {
    int32_t most = 1;
    for (int32_t i = 0; i < plan->stage_count; i++) most = ap_max(most, plan->stages[i].max_threads);
    return most;
}

ap_status ap_open(const ap_plan *plan, const char *weights_path, int32_t threads, ap_model **opened) {
    *opened = NULL;
    if (!ap_cpu_runs_this_build()) return AP_WRONG_CPU;
    if (threads < 1 || threads > AP_MAX_THREADS) return AP_BAD_THREAD_COUNT;
    int32_t count = ap_min(threads, useful_threads(plan));
    ap_model *model = calloc(1, sizeof *model + (size_t)count * sizeof(ap_worker));
    if (!model) return AP_OUT_OF_MEMORY;
    model->plan = plan, model->worker_count = count;
    ap_status status = open_weights(model, weights_path);
    if (status == AP_OK && plan->accelerator)
        status = from_gpu(model, plan->accelerator->open(plan, model->weights, &model->gpu));
    if (status == AP_OK) status = prepare_workers(model);
    if (status == AP_OK) status = ap_lengths_open(&model->lengths, plan);
    if (status == AP_OK) {
        ap_reset(model);
        *opened = model;
    } else {
        int cause = errno;
        ap_close(model);
        errno = cause;
    }
    return status;
}

void ap_close(ap_model *model) {
    if (!model) return;
    if (model->pool) ap_pool_stop(model->pool);
    if (model->gpu) model->plan->accelerator->close(model->gpu);
    if (model->arena) munmap(model->arena, model->arena_bytes);
    if (model->weights) munmap(model->weights, model->plan->weights_bytes);
    ap_lengths_close(&model->lengths);
    free(model->step_nanoseconds);
    free(model);
}

static void run_stages(ap_model *model) {
    const ap_plan *plan = model->plan;
    const ap_stage *end = plan->stages + plan->stage_count;
    ap_cpus callers_cpus = ap_pin(model->big_cpus);
    if (model->pool && ap_pool_is_alive(model->pool))
        ap_pool_run(model->pool);
    else
        for (const ap_stage *stage = plan->stages; (stage = ap_follow_jumps(stage, model->workers)) < end; stage++)
            ap_run_stage(stage, model->workers, 0, 1);
    ap_pin(callers_cpus);
}

static ap_status begin_run(ap_model *model, const void *lent_input) {
    const ap_plan *plan = model->plan;
    for (int32_t i = 0; i < model->worker_count; i++) model->workers[i].lent_input = lent_input;
    ap_status status = plan->length_count ? ap_lengths_begin_run(&model->lengths, model->workers->lengths) : AP_OK;
    return status == AP_OK && model->gpu ? from_gpu(model, plan->accelerator->begin_run(model->gpu)) : status;
}

static ap_status end_run(ap_model *model, uint64_t *layer_nanoseconds) {
    if (model->plan->advance) ap_lengths_end_run(&model->lengths);
    return model->gpu ? from_gpu(model, model->plan->accelerator->end_run(model->gpu, layer_nanoseconds)) : AP_OK;
}

static ap_status run(ap_model *model, const void *lent_input) {
    ap_status status = begin_run(model, lent_input);
    if (status != AP_OK) return status;
    run_stages(model);
    return end_run(model, NULL);
}

ap_status ap_run(ap_model *model) { return run(model, NULL); }

/* Kernels read a little past the end, which is harmless only within the same page. */
static int can_borrow(const ap_model *model, const void *input, size_t bytes) {
    const uintptr_t first = (uintptr_t)input, last = first + bytes - 1, arena = (uintptr_t)model->arena;
    const int is_outside_arena = last < arena || first >= arena + model->arena_bytes;
    const int has_slack = last % SMALLEST_PAGE + AP_OVERREAD < SMALLEST_PAGE;
    return model->plan->borrows_input && is_outside_arena && has_slack && first % sizeof(int64_t) == 0;
}

ap_status ap_run_on(ap_model *model, const void *input) {
    const ap_tensor *tensor = model->plan->inputs;
    if (model->plan->input_count != 1 || tensor->varies) return AP_BAD_SHAPE;
    if (can_borrow(model, input, tensor->bytes)) return run(model, input);
    memmove(ap_input(model, 0), input, tensor->bytes);
    return ap_run(model);
}

/* A stage lasts as long as its slowest worker, so that worker's times are the ones that add up to the run's. */
static void report_slowest(const ap_model *model, const ap_stage *stage, uint64_t *layer_nanoseconds) {
    ptrdiff_t first = stage->steps - model->plan->steps;
    uint64_t longest = 0;
    for (int32_t i = 0; i < model->worker_count; i++) {
        const uint64_t *times = model->workers[i].step_nanoseconds + first;
        uint64_t total = 0;
        for (int32_t step = 0; step < stage->step_count; step++) total += times[step];
        if (total < longest) continue;
        longest = total;
        memcpy(layer_nanoseconds + first, times, (size_t)stage->step_count * sizeof *times);
    }
}

ap_status ap_profile(ap_model *model, uint64_t *layer_nanoseconds) {
    ap_status status = begin_run(model, NULL);
    if (status != AP_OK) return status;
    const ap_plan *plan = model->plan;
    size_t steps = (size_t)plan->step_count, workers = (size_t)model->worker_count;
    memset(model->step_nanoseconds, 0, workers * steps * sizeof(uint64_t));
    for (size_t i = 0; i < workers; i++) model->workers[i].step_nanoseconds = model->step_nanoseconds + i * steps;
    run_stages(model);
    for (int32_t i = 0; i < plan->stage_count; i++)
        if (plan->stages[i].steps) report_slowest(model, &plan->stages[i], layer_nanoseconds);
    for (size_t i = 0; i < workers; i++) model->workers[i].step_nanoseconds = NULL;
    return end_run(model, layer_nanoseconds);
}

const ap_device *ap_device_of(const ap_model *model) { return model->gpu ? &model->gpu->device : NULL; }

ap_status ap_tune(ap_model *model, double seconds, const char *path) {
    return model->gpu ? from_gpu(model, model->plan->accelerator->tune(model->gpu, seconds, path)) : AP_OK;
}
