/* armplan's C API. A bundle's plan.h declares the plan to pass to ap_open. */
#ifndef ARMPLAN_H
#define ARMPLAN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define AP_API __attribute__((visibility("default")))
#define AP_MAX_THREADS 64

typedef struct ap_plan ap_plan;

/* A plan with its weights, arena and threads. Use each from one thread at a time; a plan may have many. */
typedef struct ap_model ap_model;

typedef struct {
    const char *name;  /* UTF-8 */
    const char *dtype; /* as NumPy spells it */
    int32_t rank;
    const int32_t *shape; /* with each bounded axis at its capacity */
    uint32_t bytes;       /* likewise */
    uint32_t offset;      /* in the arena */
    int32_t varies;       /* 1 if it has a bounded axis */
} ap_tensor;

typedef enum {
    AP_OK,
    AP_BAD_THREAD_COUNT,
    AP_WRONG_CPU,
    AP_UNREADABLE_WEIGHTS, /* errno says why */
    AP_WRONG_WEIGHTS,
    AP_OUT_OF_MEMORY,
    AP_OUT_OF_THREADS,
    AP_NO_OPENCL_LIBRARY,
    AP_NO_OPENCL_DEVICE,
    AP_GPU_DENIED,
    AP_KERNEL_NOT_BUILT,
    AP_GPU_FAILED,
    AP_BAD_SHAPE,
    AP_STATE_FULL,
    AP_WRONG_STATE,
} ap_status;

/* The OpenCL device that a model runs on. */
typedef struct {
    const char *name, *driver;
    const char *tuning_path; /* where ap_open looks for this plan's tuning; empty for a user with no home folder */
    int32_t is_gpu;          /* 0 for a driver, such as PoCL, that runs its kernels on the CPU */
    int32_t has_fp16, has_dot;
    int32_t is_tuned;
    int32_t program_count;
    int32_t programs_built; /* programs that were compiled because they were not in the cache */
    int32_t programs_tuned; /* programs that ap_tune finished before its time ran out */
    int32_t cache_failed;   /* a program could not be kept, and will be built again by the next ap_open */
} ap_device;

typedef enum { AP_CLASSIFICATION, AP_DETECTION } ap_task;

/* What a plan's outputs mean. A classifier has a score for each class. A detector has a row for each detection, the
 * best first: float32 scores [n], float32 boxes [n, 4] and int32 classes [n]. */
typedef struct {
    ap_task task;
    int32_t scores, boxes, classes; /* the outputs' indices; a classifier has -1 for the last two */
    int32_t capacity;               /* the number of classes, or the most detections that a run can give */
    float scale;                    /* An 8-bit score stands for scale * (stored value - zero_point). */
    int32_t zero_point;
} ap_meaning;

typedef struct {
    int32_t class_index;
    const char *label; /* as ap_label gives it */
    float score;
    float left, top, right, bottom; /* of a detection, in the pixels of the plan's input */
} ap_prediction;

/* Describes the cause and the next step. From the GPU's statuses on, it describes this thread's latest failure. */
AP_API const char *ap_status_text(ap_status status);

AP_API int32_t ap_input_count(const ap_plan *plan);
AP_API int32_t ap_output_count(const ap_plan *plan);
AP_API int32_t ap_layer_count(const ap_plan *plan);

/* NULL for an index out of range. */
AP_API const ap_tensor *ap_input_tensor(const ap_plan *plan, int32_t index);
AP_API const ap_tensor *ap_output_tensor(const ap_plan *plan, int32_t index);

/* Maps the weights and makes every allocation. On failure *model is NULL. */
AP_API ap_status ap_open(const ap_plan *plan, const char *weights_path, int32_t threads, ap_model **model);
AP_API void ap_close(ap_model *model);

/* Dense, row-major data in the arena, at addresses that never change; NULL for an index out of range.
 * The arena is reused, so fill every input before each run, and read the outputs before filling them again.
 * Only a plan with state keeps its inputs from run to run. */
AP_API void *ap_input(ap_model *model, int32_t index);
AP_API const void *ap_output(const ap_model *model, int32_t index);

/* Sets the shape of an input with bounded axes, for this run and later ones. It starts at its capacity.
 * Call it before filling the input, whose data is dense at that shape. `shape` has the tensor's rank. */
AP_API ap_status ap_set_input_shape(ap_model *model, int32_t index, const int32_t *shape);

/* Stores the shape that an output had in the latest run, and returns its bytes. `shape` has the tensor's rank. */
AP_API size_t ap_output_shape(const ap_model *model, int32_t index, int32_t *shape);

/* NULL for a plan that does not say what its outputs mean. */
AP_API const ap_meaning *ap_meaning_of(const ap_plan *plan);

/* A class's name in UTF-8, or NULL if it has none. */
AP_API const char *ap_label(const ap_plan *plan, int32_t class_index);

/* Stores up to `most` classes or detections of the latest run, the best first, and returns how many it stored. */
AP_API int32_t ap_predictions(const ap_model *model, ap_prediction *best, int32_t most);

/* The value that the named length of the state, such as the tokens in a cache, has for the next run; otherwise -1. */
AP_API int32_t ap_state_length(const ap_model *model, const char *name);

/* Runs, and moves the state on. After a failure the outputs are not to be used. AP_BAD_SHAPE and AP_STATE_FULL leave
 * the state as it was; after a failure of the GPU, call ap_reset. A plan of fixed sizes on the CPU cannot fail. */
AP_API ap_status ap_run(ap_model *model);

/* Runs a plan with one input of a fixed size on this data, such as a camera's buffer. A large input is usually read
 * where it lies, which saves the copy. Any other plan gives AP_BAD_SHAPE. */
AP_API ap_status ap_run_on(ap_model *model, const void *input);

/* Restores the state that the model had when it was opened. */
AP_API void ap_reset(ap_model *model);

/* The size of a saved state, with its bounded axes at their capacity. */
AP_API size_t ap_saved_state_bytes(const ap_plan *plan);

/* Copies the state to `saved`, which has ap_saved_state_bytes bytes and needs no alignment. */
AP_API void ap_save_state(const ap_model *model, void *saved);

/* Continues from a state that any model of the same plan saved. AP_WRONG_STATE leaves the state as it was. */
AP_API ap_status ap_load_state(ap_model *model, const void *saved, size_t bytes);

/* Runs, and stores the time of each of plan.json's layers in an array of ap_layer_count elements. */
AP_API ap_status ap_profile(ap_model *model, uint64_t *layer_nanoseconds);

/* NULL for a plan that runs on the CPU alone. */
AP_API const ap_device *ap_device_of(const ap_model *model);

/* Times other blockings and work groups for each GPU kernel, for about `seconds` at most. The model adopts the
 * fastest, which are written to `path`. Does nothing for a plan that runs on the CPU alone. */
AP_API ap_status ap_tune(ap_model *model, double seconds, const char *path);

#ifdef __cplusplus
}
#endif

#endif
