/* armplan's C API. A bundle's plan.h declares the plan to pass to ap_open. */
#ifndef ARMPLAN_H
#define ARMPLAN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ap_plan ap_plan;

typedef struct {
    const char *name;  /* UTF-8 */
    const char *dtype; /* as NumPy spells it */
    int32_t rank;
    const int32_t *shape;
    uint32_t bytes;
    uint32_t offset; /* in the arena */
} ap_tensor;

#ifdef __cplusplus
}
#endif

#endif
