#include "session.h"

#include <stdarg.h>
#include <stdio.h>

enum { CL_MEM_OBJECT_ALLOCATION_FAILURE = -4, CL_OUT_OF_HOST_MEMORY = -6, CL_INVALID_BUFFER_SIZE = -61 };

bool ap_fail(ap_session *session, ap_status status, const char *format, ...) {
    if (session->status != AP_OK) return false;
    session->status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(session->gpu.failure, sizeof session->gpu.failure, format, arguments);
    va_end(arguments);
    return false;
}

bool ap_succeeded(ap_session *session, int32_t error, const char *doing, const ap_step *step) {
    if (!error) return true;
    bool memory = (error >= CL_OUT_OF_HOST_MEMORY && error <= CL_MEM_OBJECT_ALLOCATION_FAILURE) ||
                  error == CL_INVALID_BUFFER_SIZE;
    return ap_fail(session, AP_GPU_FAILED, "%s could not %s%s%.200s%s (OpenCL error %d). %s, or use --backend cpu",
                   session->name, doing, step ? " '" : "", step ? ap_layer_of(step)->name : "", step ? "'" : "", error,
                   memory ? "It is short of memory or other resources: free some, use a smaller model"
                          : "Look in dmesg for a fault of the GPU, update its driver");
}
