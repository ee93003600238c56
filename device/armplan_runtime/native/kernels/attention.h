/* softmax(modified(scale Q K')) V, without storing the scores.
 *
 * A thread takes a chunk of one head's queries through the keys, a block at a time. It packs each block of keys and
 * values once, and multiplies the chunk's strips by it. Each query keeps its largest score so far, the sum of its
 * exponentials, and its total of weighted values, which are scaled down whenever the largest score rises.
 * Heads that share their keys go through each block together, so that it is fetched and packed once. */
#ifndef ARMPLAN_ATTENTION_H
#define ARMPLAN_ATTENTION_H

#include "scores.h"

enum { AP_MOST_SHARING_HEADS = 8 };

/* Which rows of weights are zeros, where the softmax would give NaN. */
typedef enum { AP_ZERO_NO_ROWS, AP_ZERO_MASKED_ROWS, AP_ZERO_NAN_ROWS } ap_zero_rows;

/* Where each array starts in the scratch memory, in floats. */
typedef struct {
    int32_t queries, totals, maxima, sums; /* of the chunks */
    int32_t scores, weighted;              /* of one strip */
    int32_t keys, values;                  /* of the block, packed */
} ap_attention_scratch;

/* The inputs are the queries, the keys, the values and the masks. A unit of work is one strip of one head. */
typedef struct {
    int32_t queries, keys, depth, value_depth;
    ap_matrix_stack query, key, value, output; /* `key` is transposed: it has a column for each key */
    float scale;
    int32_t modifier_count;
    ap_score_modifier modifiers[AP_MOST_MODIFIERS];
    ap_zero_rows zero_rows;
    int32_t strip_rows, strips, chunk_strips, block_keys;
    int32_t sharing_heads; /* how many in a row have the same keys and values */
    int32_t total_stride;
    int32_t fewest_packed; /* with fewer queries than this, the keys and values are read in place */
    ap_product_tile score_tile, value_tile;
    ap_attention_scratch scratch;
} ap_attention_layer;

ap_kernel ap_attention;

#endif
