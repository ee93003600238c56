/* A libOpenCL.so.1 that is linked to Oclgrind's, and behaves as Mesa's does on Panfrost with an older kernel. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

int32_t clGetPlatformIDs(uint32_t room, void *platforms, uint32_t *count) {
    const char *enabled = getenv("RUSTICL_ENABLE");
    return enabled && strstr(enabled, "panfrost") ? REAL(clGetPlatformIDs)(room, platforms, count) : -1001;
}

void *clCreateCommandQueue(void *context, void *device, uint64_t properties, int32_t *error) {
    if (!properties) return REAL(clCreateCommandQueue)(context, device, properties, error);
    *error = -35;
    return NULL;
}

/* With FAILING_EVENT=N, the Nth event that is asked about has failed. */
int32_t clGetEventInfo(void *event, uint32_t what, size_t room, void *answer, size_t *size) {
    static int asked;
    const int32_t error = REAL(clGetEventInfo)(event, what, room, answer, size);
    if (getenv("FAILING_EVENT") && ++asked == atoi(getenv("FAILING_EVENT"))) *(int32_t *)answer = -5;
    return error;
}
