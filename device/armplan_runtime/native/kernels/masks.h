/* Comparisons of 32-bit elements, and Where. All take an ap_walk. */
#ifndef ARMPLAN_MASKS_H
#define ARMPLAN_MASKS_H

#include "walk.h"

ap_kernel ap_equal_f32, ap_less_f32, ap_less_equal_f32, ap_equal_i32, ap_less_i32, ap_less_equal_i32;

/* There is one for each size of element. Any byte but 0 is true. */
ap_kernel ap_where_8, ap_where_16, ap_where_32, ap_where_64;

#endif
