/* Conversions between dtypes. */
#ifndef ARMPLAN_CAST_H
#define ARMPLAN_CAST_H

#include "walk.h"

typedef enum {
    AP_BOOL, AP_I8, AP_I16, AP_I32, AP_I64, AP_U8, AP_U16, AP_U32, AP_U64, AP_F16, AP_F32, AP_F64
} ap_dtype;

typedef struct {
    ap_walk walk;
    ap_dtype from, to;
} ap_cast_layer;

ap_kernel ap_cast;

/* The common pairs have loops of their own, and take an ap_walk. */
ap_kernel ap_cast_i32_f32, ap_cast_i32_i64, ap_cast_i64_i32, ap_cast_u8_i32, ap_cast_i8_i32, ap_cast_i32_u8;
ap_kernel ap_cast_f32_i32, ap_cast_f32_u8, ap_cast_f16_f32;

#endif
