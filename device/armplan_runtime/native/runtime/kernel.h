/* What every kernel sees: its layer's constants, its operands, and its share of the work. */
#ifndef ARMPLAN_KERNEL_H
#define ARMPLAN_KERNEL_H

#include <stddef.h>
#include <stdint.h>

/* Kernels may read, but never use or write, this many bytes past the end of any operand or constant. */
#define AP_OVERREAD 64

/* A tensor as rows of pixels of contiguous channels. Strides are in bytes.
 * Dense kernels need only `data`: their operands are contiguous, and start at row 0. */
typedef struct {
    uint8_t *data; /* the first pixel of row `first_row` */
    int32_t first_row;
    int32_t row_stride, pixel_stride;
} ap_view;

typedef struct {
    const ap_view *inputs;
    ap_view output;
    const uint8_t *weights; /* the mapped weights file */
    void *scratch;          /* this thread's own, 64-byte aligned */
    int32_t begin, end;     /* the units of work to do: for image kernels, output rows */
} ap_call;

/* Where an array of constants starts in the weights file. It is 64-byte aligned. */
typedef uint32_t ap_constant;

/* A kernel `ap_NAME` takes an `ap_NAME_layer`, or the struct of its family. */
typedef void ap_kernel(const void *layer, const ap_call *call);

/* Generated assembly, cast to its real type by the kernel that calls it. */
typedef void ap_routine(void);

static inline void *ap_row(const ap_view *view, int32_t row) {
    return view->data + (ptrdiff_t)(row - view->first_row) * view->row_stride;
}

static inline void *ap_pixel(const ap_view *view, int32_t row, int32_t column) {
    return (uint8_t *)ap_row(view, row) + (ptrdiff_t)column * view->pixel_stride;
}

static inline const void *ap_constants(const ap_call *call, ap_constant place) { return call->weights + place; }

static inline int32_t ap_min(int32_t a, int32_t b) { return a < b ? a : b; }
static inline int32_t ap_max(int32_t a, int32_t b) { return a > b ? a : b; }

#endif
