/* Compiles only if the headers keep all that release 0.1.0 declares. Members and values may be added at the end. */
#include "plan.h"

#if !defined(ARMPLAN_H) || !defined(ARMPLAN_PLAN_H) || !defined(AP_API)
#error "a released macro is missing"
#endif

#define HAS_TYPE(value, type) _Static_assert(__builtin_types_compatible_p(__typeof__(value), type), #value)
#define EQUALS(name, value) _Static_assert(name == value, #name)
#define KEEPS(type, member)                                                      \
    HAS_TYPE(&((type *)0)->member, __typeof__(&((released_##type *)0)->member)); \
    EQUALS(offsetof(type, member), offsetof(released_##type, member))

EQUALS(AP_MAX_THREADS, 64);
EQUALS(AP_OK, 0);
EQUALS(AP_BAD_THREAD_COUNT, 1);
EQUALS(AP_WRONG_CPU, 2);
EQUALS(AP_UNREADABLE_WEIGHTS, 3);
EQUALS(AP_WRONG_WEIGHTS, 4);
EQUALS(AP_OUT_OF_MEMORY, 5);
EQUALS(AP_OUT_OF_THREADS, 6);
EQUALS(AP_NO_OPENCL_LIBRARY, 7);
EQUALS(AP_NO_OPENCL_DEVICE, 8);
EQUALS(AP_GPU_DENIED, 9);
EQUALS(AP_KERNEL_NOT_BUILT, 10);
EQUALS(AP_GPU_FAILED, 11);

typedef struct {
    const char *name;
    const char *dtype;
    int32_t rank;
    const int32_t *shape;
    uint32_t bytes;
    uint32_t offset;
} released_ap_tensor;

KEEPS(ap_tensor, name);
KEEPS(ap_tensor, dtype);
KEEPS(ap_tensor, rank);
KEEPS(ap_tensor, shape);
KEEPS(ap_tensor, bytes);
KEEPS(ap_tensor, offset);

typedef struct {
    const char *name, *driver;
    const char *tuning_path;
    int32_t is_gpu;
    int32_t has_fp16, has_dot;
    int32_t is_tuned;
    int32_t program_count;
    int32_t programs_built;
    int32_t programs_tuned;
    int32_t cache_failed;
} released_ap_device;

KEEPS(ap_device, name);
KEEPS(ap_device, driver);
KEEPS(ap_device, tuning_path);
KEEPS(ap_device, is_gpu);
KEEPS(ap_device, has_fp16);
KEEPS(ap_device, has_dot);
KEEPS(ap_device, is_tuned);
KEEPS(ap_device, program_count);
KEEPS(ap_device, programs_built);
KEEPS(ap_device, programs_tuned);
KEEPS(ap_device, cache_failed);

HAS_TYPE(&armplan_plan, const ap_plan *);
HAS_TYPE(ap_status_text, const char *(ap_status));
HAS_TYPE(ap_input_count, int32_t(const ap_plan *));
HAS_TYPE(ap_output_count, int32_t(const ap_plan *));
HAS_TYPE(ap_layer_count, int32_t(const ap_plan *));
HAS_TYPE(ap_input_tensor, const ap_tensor *(const ap_plan *, int32_t));
HAS_TYPE(ap_output_tensor, const ap_tensor *(const ap_plan *, int32_t));
HAS_TYPE(ap_open, ap_status(const ap_plan *, const char *, int32_t, ap_model **));
HAS_TYPE(ap_close, void(ap_model *));
HAS_TYPE(ap_input, void *(ap_model *, int32_t));
HAS_TYPE(ap_output, const void *(const ap_model *, int32_t));
HAS_TYPE(ap_run, ap_status(ap_model *));
HAS_TYPE(ap_profile, ap_status(ap_model *, uint64_t *));
HAS_TYPE(ap_device_of, const ap_device *(const ap_model *));
HAS_TYPE(ap_tune, ap_status(ap_model *, double, const char *));

/* Linking proves that the library exports each function. */
void (*const functions[])(void) = {
    (void (*)(void))ap_status_text,
    (void (*)(void))ap_input_count,
    (void (*)(void))ap_output_count,
    (void (*)(void))ap_layer_count,
    (void (*)(void))ap_input_tensor,
    (void (*)(void))ap_output_tensor,
    (void (*)(void))ap_open,
    (void (*)(void))ap_close,
    (void (*)(void))ap_input,
    (void (*)(void))ap_output,
    (void (*)(void))ap_run,
    (void (*)(void))ap_profile,
    (void (*)(void))ap_device_of,
    (void (*)(void))ap_tune,
};

int main(void) { return ap_input_count(&armplan_plan) != 1; }
