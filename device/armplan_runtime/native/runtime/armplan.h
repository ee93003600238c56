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
    const int32_t *shape;
    uint32_t bytes;
    uint32_t offset; /* in the arena */
} ap_tensor;

typedef enum {
    AP_OK,
    AP_BAD_THREAD_COUNT,
    AP_WRONG_CPU,
    AP_UNREADABLE_WEIGHTS, /* errno says why */
    AP_WRONG_WEIGHTS,
    AP_OUT_OF_MEMORY,
    AP_OUT_OF_THREADS,
} ap_status;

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
 * The arena is reused, so fill every input before each run, and read the outputs before filling them again. */
AP_API void *ap_input(ap_model *model, int32_t index);
AP_API const void *ap_output(const ap_model *model, int32_t index);

AP_API void ap_run(ap_model *model);

/* Runs, and stores the time of each of plan.json's layers in an array of ap_layer_count elements. */
AP_API void ap_profile(ap_model *model, uint64_t *layer_nanoseconds);

#ifdef __cplusplus
}
#endif

#endif
