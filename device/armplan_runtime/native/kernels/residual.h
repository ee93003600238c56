/* The end of a residual block in one pass: clamp(x + shortcut). A narrower shortcut is padded with zeros. */
#ifndef ARMPLAN_RESIDUAL_H
#define ARMPLAN_RESIDUAL_H

#include "kernel.h"

/* Where pixels are dense and the channels are equally many, the host describes a whole row as one pixel. */
typedef struct {
    int32_t width, channels, shortcut_channels;
    float low, high;
} ap_residual_layer;

ap_kernel ap_residual;

#endif
