#include "attention.h"

#include <float.h>

#include "vector_math.h"

/* Keys that the modifiers leave below this are put off, in the hope that they turn out not to matter. */
#define LOOKS_MASKED (-1000.0f)

/* The exponential of any less is 0 in float32. */
#define UNDERFLOWS (-104.0f)

/* With fewer queries, it takes longer to check that keys can be skipped than to use them. */
enum { FEWEST_SKIPPING = 8 };

/* Consecutive queries of one head, scaled, and what each has gathered so far. */
typedef struct {
    const ap_attention_layer *layer;
    const void *masks[AP_MOST_MODIFIERS];
    int32_t head, first_query;
    ap_matrix queries;
    float *totals, *maxima, *sums;
} chunk;

/* Some keys and their values. What takes a pass over them is left until a strip needs it. */
typedef struct {
    float *scratch;
    int32_t first_key;
    ap_matrix keys, values;
    ap_panels packed_keys, packed_values;
    bool is_packed, is_measured;
    float largest_key; /* in magnitude; not finite if any key or value is not */
} block;

typedef struct {
    int32_t first, count;
} range;

static ap_matrix some_rows(ap_matrix matrix, range rows) {
    matrix.data += rows.first * matrix.row_stride, matrix.rows = rows.count;
    return matrix;
}

static ap_matrix some_columns(ap_matrix matrix, range columns) {
    matrix.data += columns.first * matrix.column_stride, matrix.columns = columns.count;
    return matrix;
}

static ap_scores scores_of(const chunk *queries, const block *part, range rows, range keys) {
    const ap_attention_layer *layer = queries->layer;
    return (ap_scores){part->scratch + layer->scratch.scores, layer->block_keys + AP_SCORE_GROUP,
                       queries->first_query + rows.first, rows.count, part->first_key + keys.first, keys.count};
}

static void modify(const chunk *queries, const ap_scores *scores) {
    for (int32_t i = 0; i < queries->layer->modifier_count; i++)
        ap_modify_scores(scores, &queries->layer->modifiers[i], queries->masks[i]);
}

static void multiply_by_keys(const ap_attention_layer *layer, ap_product_rows rows, const block *part, range keys) {
    if (part->is_packed) {
        ap_panels panels = part->packed_keys;
        panels.data += keys.first * ap_round_up(layer->depth, AP_DEPTH_STEP), panels.columns = keys.count;
        ap_multiply_packed(&rows, &panels, &layer->score_tile);
    } else {
        const ap_matrix matrix = some_columns(part->keys, keys);
        ap_multiply_in_place(&rows, &matrix);
    }
}

static void multiply_by_values(const ap_attention_layer *layer, ap_product_rows rows, const block *part, range keys) {
    if (part->is_packed) {
        ap_panels panels = part->packed_values;
        panels.data += keys.first * layer->value_tile.columns, panels.rows = keys.count;
        ap_multiply_packed(&rows, &panels, &layer->value_tile);
    } else {
        const ap_matrix matrix = some_rows(part->values, keys);
        ap_multiply_in_place(&rows, &matrix);
    }
}

/* Scales down what a strip had gathered by how far each maximum has risen, and adds what new keys gave. */
static void gather(const chunk *queries, range rows, float *old_maxima, const float *new_sums, const float *weighted) {
    const ptrdiff_t stride = queries->layer->total_stride;
    float *maxima = queries->maxima + rows.first, *sums = queries->sums + rows.first, *factors = old_maxima;
    float *totals = queries->totals + rows.first * stride;
    for (int32_t row = 0, room = rows.count; room > 0; row += 4, room -= 4) {
        const f32x4 factor = exp_of_negative(load_floats(old_maxima + row, room) - load_floats(maxima + row, room));
        store_floats(factors + row, factor, 4);
        store_floats(sums + row, load_floats(sums + row, room) * factor + load_floats(new_sums + row, room), room);
    }
    for (int32_t row = 0; row < rows.count; row++) {
        const f32x4 factor = splat(factors[row]);
        AP_ROLLED for (const float *end = totals + stride; totals < end; totals += 16, weighted += 16) {
            f32x4 results[4];
            EACH(i, 4) results[i] = load_floats(totals + 4 * i, 4) * factor + load_floats(weighted + 4 * i, 4);
            store_vectors(totals, results, 4, 16);
        }
    }
}

/* Takes a strip through some keys of the block, which start a group. */
static void attend(const chunk *queries, block *part, range rows, range keys) {
    const ap_attention_layer *layer = queries->layer;
    if (layer->queries >= layer->fewest_packed && !part->is_packed) {
        part->packed_keys = ap_pack_panels(part->scratch + layer->scratch.keys, &part->keys, &layer->score_tile);
        part->packed_values = ap_pack_panels(part->scratch + layer->scratch.values, &part->values, &layer->value_tile);
        part->is_packed = true;
    }
    const ap_scores scores = scores_of(queries, part, rows, keys);
    const ptrdiff_t stride = layer->total_stride, depth = layer->depth;
    const float *strip = queries->queries.data + rows.first * depth;
    multiply_by_keys(layer, (ap_product_rows){strip, scores.data, depth, scores.stride, rows.count}, part, keys);
    modify(queries, &scores);

    const bool is_first = scores.first_key == 0;
    float old_maxima[AP_MOST_PRODUCT_ROWS], new_sums[AP_MOST_PRODUCT_ROWS], *maxima = queries->maxima + rows.first;
    float *weighted = is_first ? queries->totals + rows.first * stride : part->scratch + layer->scratch.weighted;
    if (!is_first) memcpy(old_maxima, maxima, (size_t)rows.count * sizeof *maxima);
    ap_raise_maxima(&scores, maxima);
    ap_exponentiate_scores(&scores, maxima, is_first ? queries->sums + rows.first : new_sums);
    multiply_by_values(layer, (ap_product_rows){scores.data, weighted, scores.stride, stride, rows.count}, part, keys);
    if (!is_first) gather(queries, rows, old_maxima, new_sums, weighted);
}

/* NaN if any element is. */
static float largest_magnitude(ap_matrix matrix) {
    const bool by_rows = matrix.column_stride == 1;
    const int32_t lines = by_rows ? matrix.rows : matrix.columns, length = by_rows ? matrix.columns : matrix.rows;
    f32x4 largest[4] = {{0}};
    for (int32_t line = 0; line < lines; line++) {
        const float *at = matrix.data + line * (by_rows ? matrix.row_stride : matrix.column_stride);
        int32_t left = length;
        AP_ROLLED for (; left >= 16; left -= 16, at += 16)
            EACH(i, 4) largest[i] = max_f32(largest[i], abs_f32(load_floats(at + 4 * i, 4)));
        AP_ROLLED for (; left > 0; left -= 4, at += 4)
            largest[0] = max_f32(largest[0], abs_f32(first_lanes(load_floats(at, left), left, splat(0))));
    }
    return across_lanes(max_f32(max_f32(largest[0], largest[1]), max_f32(largest[2], largest[3])), max_f32)[0];
}

/* The most that the modifiers can make of one query's scores for these keys, if no score is above the bound. */
static float ceiling(const chunk *queries, const block *part, int32_t row, range keys, float bound) {
    const ap_scores scores = scores_of(queries, part, (range){row, 1}, keys);
    float highest = -INFINITY;
    for (int32_t key = 0; key < keys.count; key += AP_SCORE_GROUP)
        EACH(i, 4) store_floats(scores.data + key + 4 * i, splat(bound), 4);
    modify(queries, &scores);
    ap_raise_maxima(&scores, &highest);
    return highest;
}

/* Returns the keys at the end of the block that look masked for the whole strip, and a ceiling for their scores. */
static range masked_keys(const chunk *queries, block *part, range rows, float *highest) {
    const ap_attention_layer *layer = queries->layer;
    const int32_t count = part->keys.columns, last_row = rows.first + rows.count - 1;
    const range none = {count, 0}, last_group = {(count - 1) & -AP_SCORE_GROUP, (count - 1) % AP_SCORE_GROUP + 1};
    int32_t first = part->first_key ? 0 : AP_SCORE_GROUP; /* The first group of all starts the totals. */
    if (!layer->modifier_count || layer->queries < FEWEST_SKIPPING || first >= count) return none;
    if (!(ceiling(queries, part, last_row, last_group, 0) < LOOKS_MASKED)) return none;
    if (!part->is_measured) part->largest_key = largest_magnitude(part->keys) + 0 * largest_magnitude(part->values);
    part->is_measured = true;
    const float bound = 2 * (float)layer->depth * largest_magnitude(some_rows(queries->queries, rows)) * part->largest_key;
    if (!isfinite(bound)) return none;
    for (int32_t row = last_row; row >= rows.first;) {
        const float top = ceiling(queries, part, row, (range){first, count - first}, bound);
        if (top < LOOKS_MASKED) *highest = top > *highest ? top : *highest, row--;
        else if ((first += AP_SCORE_GROUP) >= count) return none;
    }
    return (range){first, count - first};
}

/* Masked keys are skipped only where each would get a weight of exactly 0, and has a finite value. */
static void attend_to_block(const chunk *queries, block *part, range rows) {
    float highest = -INFINITY;
    const range masked = masked_keys(queries, part, rows, &highest);
    if (masked.first) attend(queries, part, rows, (range){0, masked.first});
    for (int32_t row = rows.first; masked.count && row < rows.first + rows.count; row++) {
        if (highest - queries->maxima[row] < UNDERFLOWS) continue;
        attend(queries, part, rows, masked);
        return;
    }
}

AP_TEMPLATE void scale_row(float *out, const float *in, int32_t count, f32x4 factor) {
    AP_ROLLED for (; count > 0; count -= 16, in += 16, out += 16) {
        f32x4 results[4];
        EACH(i, 4) results[i] = load_floats(in + 4 * i, count - 4 * i) * factor;
        store_vectors(out, results, 4, count);
    }
}

/* Weights of zero still give NaN where a value is not finite. */
static void weigh_by_zeros(float *out, ap_matrix values) {
    memset(out, 0, (size_t)values.columns * sizeof *out);
    for (int32_t key = 0; key < values.rows; key++, values.data += values.row_stride)
        for (int32_t i = 0; i < values.columns; i++) out[i] += 0 * values.data[i * values.column_stride];
}

static void write_results(const chunk *queries, ap_matrix values, const ap_call *call) {
    const ap_attention_layer *layer = queries->layer;
    const ptrdiff_t out_stride = layer->output.row_stride, total_stride = layer->total_stride;
    const int32_t rows = queries->queries.rows, depth = values.columns;
    const float *totals = queries->totals, *sums = queries->sums, *zeros = NULL;
    float *out = (float *)call->output.data + ap_row_start(&layer->output, queries->head, queries->first_query);
    float *shares = queries->maxima;
    for (int32_t row = 0; row < rows; row += 4)
        store_floats(shares + row, quotient(splat(1), load_floats(sums + row, 4)), 4);
    for (int32_t row = 0; row < rows; row++)
        scale_row(out + row * out_stride, totals + row * total_stride, depth, splat(shares[row]));
    if (layer->keys && layer->zero_rows == AP_ZERO_NO_ROWS) return;
    for (int32_t row = 0; row < rows; row++, out += out_stride) {
        if (layer->keys && sums[row] != 0 && !(layer->zero_rows == AP_ZERO_NAN_ROWS && isnan(sums[row]))) continue;
        if (zeros) memcpy(out, zeros, (size_t)depth * sizeof *out);
        else weigh_by_zeros(out, values), zeros = out;
    }
}

/* `place` is the row of the scratch arrays at which the chunk starts. */
static void start_chunk(chunk *queries, const ap_call *call, int32_t head, range rows, ptrdiff_t place) {
    const ap_attention_layer *layer = queries->layer;
    const int32_t depth = layer->depth;
    float *scratch = call->scratch, *scaled = scratch + layer->scratch.queries + place * depth;
    queries->head = head, queries->first_query = rows.first;
    queries->queries = (ap_matrix){scaled, depth, 1, rows.count, depth};
    queries->totals = scratch + layer->scratch.totals + place * layer->total_stride;
    queries->maxima = scratch + layer->scratch.maxima + place, queries->sums = scratch + layer->scratch.sums + place;
    for (int32_t i = 0; i < layer->modifier_count; i++) {
        const ap_score_modifier *modifier = &layer->modifiers[i];
        const ptrdiff_t start = modifier->input ? ap_row_start(&modifier->mask, head, 0) : 0;
        queries->masks[i] = call->inputs[modifier->input].data + start * (modifier->kind == AP_ADD_BIAS ? 4 : 1);
    }
    const float *query = (const float *)call->inputs[0].data + ap_row_start(&layer->query, head, rows.first);
    const ptrdiff_t stride = layer->query.row_stride;
    const f32x4 scale = splat(layer->scale);
    for (int32_t row = 0; row < rows.count; row++) scale_row(scaled + row * depth, query + row * stride, depth, scale);
    /* Starting from a finite maximum, a score of -inf gets the weight 0 even if no other has been seen. */
    for (int32_t row = 0; row < rows.count; row += 4) store_floats(queries->maxima + row, splat(-FLT_MAX), 4);
}

/* Starts as many chunks from this unit on as share their keys and fit the scratch memory. Returns their units. */
static int32_t start_chunks(chunk *chunks, int32_t *count, const ap_attention_layer *layer, const ap_call *call,
                            int32_t unit) {
    const int32_t most = ap_min(call->end - unit, layer->chunk_strips);
    int32_t head = unit / layer->strips, strip = unit % layer->strips, taken = 0;
    *count = 0;
    do {
        const int32_t strips = ap_min(most - taken, layer->strips - strip), first = strip * layer->strip_rows;
        const range rows = {first, ap_min(strips * layer->strip_rows, layer->queries - first)};
        chunks[*count].layer = layer;
        start_chunk(&chunks[(*count)++], call, head, rows, taken * layer->strip_rows);
        taken += strips, strip = 0;
    } while (taken < most && *count < AP_MOST_SHARING_HEADS && ++head % layer->sharing_heads);
    return taken;
}

static ap_matrix matrix_at(const ap_view *tensor, const ap_matrix_stack *stack, int32_t head, int32_t rows,
                           int32_t columns) {
    const float *data = (const float *)tensor->data + ap_row_start(stack, head, 0);
    return (ap_matrix){data, stack->row_stride, stack->column_stride, rows, columns};
}

void ap_attention(const void *constants, const ap_call *call) {
    const ap_attention_layer *layer = constants;
    chunk chunks[AP_MOST_SHARING_HEADS];
    for (int32_t unit = call->begin, count; unit < call->end;) {
        unit += start_chunks(chunks, &count, layer, call, unit);
        const ap_matrix keys = matrix_at(&call->inputs[1], &layer->key, chunks->head, layer->depth, layer->keys);
        const ap_matrix values = matrix_at(&call->inputs[2], &layer->value, chunks->head, layer->keys, layer->value_depth);
        for (int32_t first = 0; first < layer->keys; first += layer->block_keys) {
            const range span = {first, ap_min(layer->block_keys, layer->keys - first)};
            block part = {.scratch = call->scratch, .first_key = first, .keys = some_columns(keys, span),
                          .values = some_rows(values, span)};
            for (const chunk *queries = chunks; queries < chunks + count; queries++)
                for (int32_t row = 0, rows = queries->queries.rows; row < rows; row += layer->strip_rows)
                    attend_to_block(queries, &part, (range){row, ap_min(layer->strip_rows, rows - row)});
        }
        for (int32_t i = 0; i < count; i++) write_results(&chunks[i], values, call);
    }
}
