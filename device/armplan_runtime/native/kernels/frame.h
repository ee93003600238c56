/* Makes a model's image from a camera's frame: colour conversion, bilinear resizing, normalizing and quantizing. */
#ifndef ARMPLAN_FRAME_H
#define ARMPLAN_FRAME_H

#include <stdbool.h>

#include "kernel.h"

/* A vector holds the left neighbours of 8 output pixels and then their right ones, or 16 pixels that need no blending.
 * Its bytes are gathered from `windows` runs of 32 bytes in a row of the plane. */
typedef struct {
    int32_t start, row_bytes, row_shift;
    int32_t windows;
    ap_constant offsets; /* int32: where each window starts in the row */
    ap_constant indices; /* 16 bytes for each window and component: a place in the window, or 255 for none */
} ap_frame_plane;

/* Luma's gain is in 128ths, and the others are in 64ths. Green's are subtracted. */
typedef struct {
    uint8_t black, luma, red_v, green_u, green_v, blue_u;
} ap_yuv_gains;

typedef struct {
    int32_t before, after, share; /* two rows of the frame, and the share of the second in 256ths */
} ap_frame_row;

typedef enum {
    AP_ADD_BYTE,    /* level + addend, wrapping around */
    AP_LOOK_UP,     /* tables[channel][level] */
    AP_SCALE_FLOAT, /* level * gain + offset */
} ap_pixel_mapping;

/* Scratch holds 9 rows of `pitch` bytes, and then `pitch` output pixels. */
typedef struct {
    ap_frame_plane planes[3];
    int32_t vectors, pitch;
    ap_constant weights; /* 16 bytes for each vector, in 256ths; 0 if the columns need no blending */
    ap_constant rows;    /* ap_frame_row, from `top` on */
    bool is_yuv, is_gray;
    ap_yuv_gains yuv;

    int32_t width, channels;          /* of the output */
    int32_t left, top, right, bottom; /* the part of it that the picture covers */
    ap_constant black;                /* an output row, for the rest */
    int32_t sources[3];               /* which of red, green and blue each channel shows */
    ap_pixel_mapping mapping;
    uint8_t addends[3];
    ap_constant tables;
    float gains[3], offsets[3];
} ap_frame_layer;

/* By the components in each plane that is read: 1; 3; 1 and 2; 1, 1 and 1. */
ap_kernel ap_frame_luma, ap_frame_packed, ap_frame_semiplanar, ap_frame_planar;

#endif
