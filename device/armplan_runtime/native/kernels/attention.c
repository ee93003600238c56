#include "attention.h"

#include <float.h>

#include "fold.h"
#include "vector_math.h"

/* Keys that the modifiers leave below this are put off, in the hope that they turn out not to matter. */
#define LOOKS_MASKED (-1000.0f)

/* The exponential of any less is 0 in float32. */
#define UNDERFLOWS (-104.0f)

/* With fewer queries, it takes longer to check that keys can be skipped than to use them. */
enum { FEWEST_SKIPPING = 8 };

typedef struct {
    const ap_attention_layer *layer;
    const void *masks[AP_MOST_MODIFIERS];
    float *scratch;
    int32_t first_query;
    ap_matrix queries; /* scaled */
    ap_matrix keys, values;
} chunk;

/* What takes a pass over the keys and values is left until a strip needs it. */
typedef struct {
    int32_t first_key;
    ap_matrix keys, values;
    ap_panels packed_keys, packed_values;
    bool is_packed, has_bound;
    float score_bound; /* not finite if any query, key or value is not */
} block;

typedef struct {
    int32_t first, count;
} range;

static ap_matrix some_rows(ap_matrix matrix, range rows) {
    return (ap_matrix){matrix.data + rows.first * matrix.row_stride, matrix.row_stride, matrix.column_stride,
                       rows.count, matrix.columns};
}

static ap_matrix transposed(ap_matrix matrix) {
    return (ap_matrix){matrix.data, matrix.column_stride, matrix.row_stride, matrix.columns, matrix.rows};
}

static ap_matrix some_columns(ap_matrix matrix, range columns) {
    return transposed(some_rows(transposed(matrix), columns));
}

static ap_scores scores_of(const chunk *all, const block *part, range rows, range keys) {
    const ap_attention_layer *layer = all->layer;
    return (ap_scores){all->scratch + layer->scratch.scores, layer->block_keys + AP_SCORE_GROUP,
                       all->first_query + rows.first, rows.count, part->first_key + keys.first, keys.count};
}

static void modify(const chunk *all, const ap_scores *scores) {
    for (int32_t i = 0; i < all->layer->modifier_count; i++)
        ap_modify_scores(scores, &all->layer->modifiers[i], all->masks[i]);
}

static void multiply_by_keys(const ap_attention_layer *layer, const ap_product_rows *rows, const block *part, range keys) {
    if (part->is_packed) {
        ap_panels panels = part->packed_keys;
        panels.data += keys.first * ap_round_up(layer->depth, AP_DEPTH_STEP), panels.columns = keys.count;
        ap_multiply_packed(rows, &panels, &layer->score_tile);
    } else {
        const ap_matrix matrix = some_columns(part->keys, keys);
        ap_multiply_in_place(rows, &matrix);
    }
}

static void multiply_by_values(const ap_attention_layer *layer, const ap_product_rows *rows, const block *part, range keys) {
    if (part->is_packed) {
        ap_panels panels = part->packed_values;
        panels.data += keys.first * layer->value_tile.columns, panels.rows = keys.count;
        ap_multiply_packed(rows, &panels, &layer->value_tile);
    } else {
        const ap_matrix matrix = some_rows(part->values, keys);
        ap_multiply_in_place(rows, &matrix);
    }
}

/* Adds some keys of the block, from the start of a group, to what a strip has gathered. */
static void attend(const chunk *all, block *part, range rows, range keys) {
    const ap_attention_layer *layer = all->layer;
    const ap_attention_scratch *at = &layer->scratch;
    const ptrdiff_t stride = layer->total_stride, depth = layer->depth;
    const ap_scores scores = scores_of(all, part, rows, keys);
    float *maxima = all->scratch + at->maxima + rows.first, *sums = all->scratch + at->sums + rows.first;
    float *totals = all->scratch + at->totals + rows.first * stride, *weighted = all->scratch + at->weighted;
    float decays[AP_MOST_PRODUCT_ROWS], new_sums[AP_MOST_PRODUCT_ROWS];
    const bool is_first = scores.first_key == 0;
    if (layer->queries >= layer->fewest_packed && !part->is_packed) {
        part->packed_keys = ap_pack_panels(all->scratch + at->keys, &part->keys, &layer->score_tile);
        part->packed_values = ap_pack_panels(all->scratch + at->values, &part->values, &layer->value_tile);
        part->is_packed = true;
    }

    const float *queries = all->queries.data + rows.first * depth;
    multiply_by_keys(layer, &(ap_product_rows){queries, scores.data, depth, scores.stride, rows.count}, part, keys);
    modify(all, &scores);
    for (int32_t row = 0; row < rows.count; row += 4) store_floats(decays + row, load_floats(maxima + row, 4), 4);
    ap_raise_maxima(&scores, maxima);
    ap_exponentiate_scores(&scores, maxima, is_first ? sums : new_sums);
    const ap_product_rows weights = {scores.data, is_first ? totals : weighted, scores.stride, stride, rows.count};
    multiply_by_values(layer, &weights, part, keys);
    if (is_first) return;

    for (int32_t row = 0; row < rows.count; row += 4) {
        const int32_t room = rows.count - row;
        const f32x4 decay = exp_of_negative(load_floats(decays + row, room) - load_floats(maxima + row, room));
        store_floats(decays + row, decay, 4);
        store_floats(sums + row, load_floats(sums + row, room) * decay + load_floats(new_sums + row, room), room);
    }
    for (int32_t row = 0; row < rows.count; row++) {
        const f32x4 decay = splat(decays[row]);
        AP_ROLLED for (const float *end = totals + stride; totals < end; totals += 16, weighted += 16) {
            f32x4 results[4];
            AP_UNROLL for (int i = 0; i < 4; i++)
                results[i] = load_floats(totals + 4 * i, 4) * decay + load_floats(weighted + 4 * i, 4);
            AP_UNROLL for (int i = 0; i < 4; i++) store_floats(totals + 4 * i, results[i], 4);
        }
    }
}

AP_TEMPLATE f32x4 magnitude(f32x4 x, f32x4 unused) {
    (void)unused;
    return abs_f32(x);
}

static float largest_magnitude(ap_matrix matrix) {
    if (matrix.column_stride != 1) matrix = transposed(matrix);
    f32x4 largest = splat(0);
    for (int32_t row = 0; row < matrix.rows; row++, matrix.data += matrix.row_stride)
        largest = max_f32(largest, fold_terms(matrix.data, matrix.columns, magnitude, largest, max_f32, splat(0)));
    return largest[0];
}

/* The most that the modifiers can make of one query's scores for these keys, if no score is above the bound. */
static float ceiling(const chunk *all, const block *part, int32_t row, range keys, float bound) {
    const ap_scores scores = scores_of(all, part, (range){row, 1}, keys);
    float highest = -INFINITY;
    for (int32_t key = 0; key < keys.count; key += AP_SCORE_GROUP)
        AP_UNROLL for (int i = 0; i < 4; i++) store_floats(scores.data + key + 4 * i, splat(bound), 4);
    modify(all, &scores);
    ap_raise_maxima(&scores, &highest);
    return highest;
}

/* Returns the keys at the end of the block that look masked for the whole strip, and a ceiling for their scores. */
static range masked_keys(const chunk *all, block *part, range rows, float *highest) {
    const int32_t count = part->keys.columns, last_row = rows.first + rows.count - 1;
    const range none = {count, 0};
    int32_t first = part->first_key ? 0 : AP_SCORE_GROUP;
    if (!all->layer->modifier_count || all->layer->queries < FEWEST_SKIPPING || first >= count) return none;
    const int32_t last_group = (count - 1) & -AP_SCORE_GROUP;
    if (!(ceiling(all, part, last_row, (range){last_group, count - last_group}, 0) < LOOKS_MASKED)) return none;
    if (!part->has_bound) {
        const float product = largest_magnitude(all->queries) * largest_magnitude(part->keys);
        part->score_bound = 1.01f * (float)all->layer->depth * product + 0 * largest_magnitude(part->values);
        part->has_bound = true;
    }
    if (!isfinite(part->score_bound)) return none;
    for (int32_t row = last_row; row >= rows.first;) {
        const float top = ceiling(all, part, row, (range){first, count - first}, part->score_bound);
        if (top < LOOKS_MASKED) *highest = top > *highest ? top : *highest, row--;
        else if ((first += AP_SCORE_GROUP) >= count) return none;
    }
    return (range){first, count - first};
}

/* Masked keys are skipped only where each would get a weight of exactly 0, and has a finite value. */
static void attend_to_block(const chunk *all, block *part, range rows) {
    const float *maxima = all->scratch + all->layer->scratch.maxima + rows.first;
    float highest = -INFINITY;
    const range masked = masked_keys(all, part, rows, &highest);
    if (masked.first) attend(all, part, rows, (range){0, masked.first});
    for (int32_t row = 0; masked.count && row < rows.count; row++) {
        if (highest - maxima[row] < UNDERFLOWS) continue;
        attend(all, part, rows, masked);
        return;
    }
}

AP_TEMPLATE f32x4 scaled(f32x4 x, f32x4 factor, f32x4 unused) {
    (void)unused;
    return x * factor;
}

/* Weights of zero still give NaN where a value is not finite. */
static void weigh_by_zeros(float *out, ap_matrix values) {
    memset(out, 0, (size_t)values.columns * sizeof *out);
    for (int32_t key = 0; key < values.rows; key++, values.data += values.row_stride)
        for (int32_t i = 0; i < values.columns; i++) out[i] += 0 * values.data[i * values.column_stride];
}

static void write_results(const chunk *all, float *out) {
    const ap_attention_layer *layer = all->layer;
    const float *totals = all->scratch + layer->scratch.totals, *sums = all->scratch + layer->scratch.sums;
    const ptrdiff_t out_stride = layer->output.row_stride, total_stride = layer->total_stride;
    const int32_t rows = all->queries.rows, depth = layer->value_depth;
    float *shares = all->scratch + layer->scratch.maxima;
    for (int32_t row = 0; row < rows; row += 4)
        store_floats(shares + row, quotient(splat(1), load_floats(sums + row, 4)), 4);
    for (int32_t row = 0; row < rows; row++)
        map_floats(out + row * out_stride, totals + row * total_stride, depth, scaled, splat(shares[row]), splat(0));
    if (layer->keys && layer->zero_rows == AP_ZERO_NO_ROWS) return;
    const float *zeros = NULL;
    for (int32_t row = 0; row < rows; row++, out += out_stride) {
        if (layer->keys && sums[row] != 0 && !(layer->zero_rows == AP_ZERO_NAN_ROWS && isnan(sums[row]))) continue;
        if (zeros) memcpy(out, zeros, (size_t)depth * sizeof *out);
        else weigh_by_zeros(out, all->values), zeros = out;
    }
}

static ap_matrix matrix_at(const ap_view *tensor, const ap_matrix_stack *stack, int32_t head, int32_t rows, int32_t columns) {
    return (ap_matrix){(const float *)tensor->data + ap_row_start(stack, head, 0), stack->row_stride,
                       stack->column_stride, rows, columns};
}

static chunk start_chunk(const ap_attention_layer *layer, const ap_call *call, int32_t head, range rows) {
    float *scratch = call->scratch, *queries = scratch + layer->scratch.queries;
    const int32_t depth = layer->depth;
    chunk all = {.layer = layer, .scratch = scratch, .first_query = rows.first,
                 .queries = {queries, depth, 1, rows.count, depth},
                 .keys = matrix_at(&call->inputs[1], &layer->key, head, depth, layer->keys),
                 .values = matrix_at(&call->inputs[2], &layer->value, head, layer->keys, layer->value_depth)};
    for (int32_t i = 0; i < layer->modifier_count; i++) {
        const ap_score_modifier *modifier = &layer->modifiers[i];
        const ptrdiff_t start = modifier->input ? ap_row_start(&modifier->mask, head, 0) : 0;
        all.masks[i] = call->inputs[modifier->input].data + start * (modifier->kind == AP_ADD_BIAS ? 4 : 1);
    }
    const float *query = (const float *)call->inputs[0].data + ap_row_start(&layer->query, head, rows.first);
    const f32x4 scale = splat(layer->scale);
    for (int32_t row = 0; row < rows.count; row++, query += layer->query.row_stride, queries += depth)
        map_floats(queries, query, depth, scaled, scale, scale);
    /* Starting from a finite maximum, a score of -inf gets the weight 0 even if no other has been seen. */
    for (int32_t row = 0; row < rows.count; row += 4) store_floats(scratch + layer->scratch.maxima + row, splat(-FLT_MAX), 4);
    return all;
}

void ap_attention(const void *constants, const ap_call *call) {
    const ap_attention_layer *layer = constants;
    for (int32_t unit = call->begin, units; unit < call->end; unit += units) {
        const int32_t head = unit / layer->strips, strip = unit % layer->strips, first = strip * layer->strip_rows;
        units = ap_min(ap_min(call->end - unit, layer->strips - strip), layer->chunk_strips);
        const int32_t rows = ap_min(units * layer->strip_rows, layer->queries - first);
        const chunk all = start_chunk(layer, call, head, (range){first, rows});
        for (int32_t key = 0; key < layer->keys; key += layer->block_keys) {
            const range keys = {key, ap_min(layer->block_keys, layer->keys - key)};
            block part = {.first_key = key, .keys = some_columns(all.keys, keys), .values = some_rows(all.values, keys)};
            for (int32_t row = 0; row < rows; row += layer->strip_rows)
                attend_to_block(&all, &part, (range){row, ap_min(layer->strip_rows, rows - row)});
        }
        write_results(&all, (float *)call->output.data + ap_row_start(&layer->output, head, first));
    }
}
