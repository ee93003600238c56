/* What attention does to a block of scores between its two products. Rows are taken in groups of 16 scores. */
#ifndef ARMPLAN_SCORES_H
#define ARMPLAN_SCORES_H

#include "product.h"

enum { AP_SCORE_GROUP = 16, AP_MOST_MODIFIERS = 6 };

/* None of these ever makes a larger score into a smaller result. */
typedef enum {
    AP_ADD_BIAS,      /* of floats */
    AP_FILL_IF,       /* the value, where a boolean mask is true */
    AP_FILL_UNLESS,   /* and where it is false */
    AP_FILL_FUTURE,   /* and where key > query + offset */
    AP_AT_LEAST,
    AP_SCALE,
    AP_TANH,
} ap_modification;

typedef struct {
    ap_modification kind;
    float value;
    int32_t offset;
    int32_t input; /* which of the call's inputs is the bias or the mask */
    ap_matrix_stack mask;
} ap_score_modifier;

/* Each row has room for a group more than its keys. */
typedef struct {
    float *data;
    ptrdiff_t stride;
    int32_t first_query, queries;
    int32_t first_key, keys;
} ap_scores;

/* `mask` is the head's matrix. */
void ap_modify_scores(const ap_scores *scores, const ap_score_modifier *modifier, const void *mask);

/* Raises each row's entry of `maxima` to its largest score. It first fills the last group up with -inf. */
void ap_raise_maxima(const ap_scores *scores, float *maxima);

/* Replaces each score by exp(score - maximum), times a constant that cancels in the softmax, and sums each row. */
void ap_exponentiate_scores(const ap_scores *scores, const float *maxima, float *sums);

#endif
