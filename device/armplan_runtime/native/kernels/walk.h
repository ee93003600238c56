/* The loops of elementwise operators and strided copies, as the host has merged them (kernels/walk.py):
 *
 *     for each unit of work (an image kernel's rows), for each block, for each run: `count` elements
 */
#ifndef ARMPLAN_WALK_H
#define ARMPLAN_WALK_H

#include "vector.h"

/* How one operand moves, in bytes. An element step of 0 repeats one element through the run. */
typedef struct {
    int32_t start, unit, run, element;
    ap_constant tile; /* if not 0, a constant's pixel repeated to fill a run, which stands for the operand */
} ap_steps;

typedef enum { AP_UNITS_APART, AP_UNITS_ADD_RUNS, AP_UNITS_LENGTHEN_RUN } ap_joining;

typedef struct {
    int32_t count, runs, blocks;
    ap_joining joining;
    ap_constant offsets; /* with several blocks: int32 [blocks][output, inputs] */
    ap_steps output, inputs[3];
    const int32_t *axes; /* in place of offsets that depend on a length: [rank][size, output, inputs], innermost first */
    int32_t rank;
} ap_walk;

typedef struct {
    uint8_t *output;
    const uint8_t *inputs[3];
    int32_t count, runs;
    const void *layer; /* which starts with its ap_walk */
    const ap_call *call;
} ap_block;

typedef void ap_block_function(const ap_block *block);

AP_TEMPLATE uint8_t *unit_start(const ap_view *view, const ap_steps *steps, int32_t unit) {
    return view->data + steps->start + (ptrdiff_t)(unit - view->first_row) * steps->unit;
}

static __attribute__((noinline, unused)) void walk_listed_blocks(const ap_block *first, int inputs,
                                                                 ap_block_function *function) {
    const ap_walk *walk = first->layer;
    const int32_t *offsets = ap_constants(first->call, walk->offsets);
    ap_block block = *first;
    for (int32_t left = walk->blocks; left; left--) {
        block.output = first->output + *offsets++;
        for (int i = 0; i < inputs; i++) block.inputs[i] = first->inputs[i] + *offsets++;
        function(&block);
    }
}

static __attribute__((noinline, unused)) void walk_axes(ap_block block, int inputs, ap_block_function *function,
                                                        int32_t rank) {
    const int32_t *axis = ((const ap_walk *)block.layer)->axes + (rank - 1) * (2 + inputs);
    AP_ROLLED for (int32_t left = axis[0]; left; left--) {
        if (rank == 1) function(&block);
        else walk_axes(block, inputs, function, rank - 1);
        block.output += axis[1];
        for (int i = 0; i < inputs; i++) block.inputs[i] += axis[2 + i];
    }
}

static __attribute__((noinline, unused)) void walk_blocks(const void *layer, const ap_call *call, int inputs,
                                                          ap_block_function *function) {
    const ap_walk *walk = layer;
    int32_t together = walk->joining == AP_UNITS_APART ? 1 : call->end - call->begin;
    ap_block block;
    block.layer = layer;
    block.call = call;
    block.count = walk->joining == AP_UNITS_LENGTHEN_RUN ? walk->count * together : walk->count;
    block.runs = walk->joining == AP_UNITS_ADD_RUNS ? walk->runs * together : walk->runs;
    AP_ROLLED for (int32_t unit = call->begin; unit < call->end; unit += together) {
        block.output = unit_start(&call->output, &walk->output, unit);
        for (int i = 0; i < inputs; i++) {
            const ap_steps *steps = &walk->inputs[i];
            block.inputs[i] = steps->tile ? call->weights + steps->tile : unit_start(&call->inputs[i], steps, unit);
        }
        if (walk->blocks == 1) function(&block);
        else if (walk->axes) walk_axes(block, inputs, function, walk->rank);
        else walk_listed_blocks(&block, inputs, function);
    }
}

typedef u8x16 ap_vector_function(u8x16 a, u8x16 b, const void *constants);

enum { MOST_UNROLLED = 4, PREFETCH_BYTES = 256 };

AP_TEMPLATE const uint8_t *repeat_element(u8x16 *copies, const uint8_t *element, int size, int unroll) {
    const uint32_t *words = (const uint32_t *)element;
    u8x16 value = size == 1   ? splat_byte(*element)
                  : size == 2 ? (u8x16)((u32x4){0} + *(const uint16_t *)element * 0x10001u)
                              : (u8x16)(u32x4){words[0], words[size / 8], words[0], words[size / 8]};
    AP_UNROLL for (int i = 0; i < unroll; i++) copies[i] = value;
    return (const uint8_t *)copies;
}

/* Reads an input's run, up to four vectors at a time. */
typedef struct {
    const uint8_t *next;
    int32_t step;
    u8x16 copies[MOST_UNROLLED];
} reader;

AP_TEMPLATE void start_run(reader *in, const ap_block *block, int input, int32_t run, int size, int32_t elements) {
    const ap_steps *steps = &((const ap_walk *)block->layer)->inputs[input];
    in->next = block->inputs[input] + (ptrdiff_t)run * steps->run;
    in->step = steps->element * elements;
    if (!in->step) in->next = repeat_element(in->copies, in->next, size, MOST_UNROLLED);
}

AP_TEMPLATE uint8_t *output_run(const ap_block *block, int32_t run) {
    return block->output + (ptrdiff_t)run * ((const ap_walk *)block->layer)->output.run;
}

/* Applies a function of one or two vectors, whose elements have the output's size: 1, 2 or 4 bytes.
 * No output is written twice or before its inputs are read, so it works in place. */
AP_TEMPLATE void map_vectors(const ap_block *block, int inputs, int size, int unroll, ap_vector_function *function,
                             const void *constants) {
    const ap_walk *walk = block->layer;
    const int32_t bytes = block->count * size, out_run = walk->output.run;
    const int32_t a_run = walk->inputs[0].run, b_run = walk->inputs[inputs - 1].run;
    const ptrdiff_t a_step = inputs == 1 || walk->inputs[0].element ? 16 : 0;
    const ptrdiff_t b_step = inputs == 1 || walk->inputs[1].element ? 16 : 0;
    const uint8_t *a_start = block->inputs[0], *b_start = block->inputs[inputs - 1];
    uint8_t *out_start = block->output;
    u8x16 a_copies[MOST_UNROLLED], b_copies[MOST_UNROLLED];
    for (int32_t runs = block->runs; runs; runs--, a_start += a_run, b_start += b_run, out_start += out_run) {
        const uint8_t *a = a_step ? a_start : repeat_element(a_copies, a_start, size, unroll);
        const uint8_t *b = b_step ? b_start : repeat_element(b_copies, b_start, size, unroll);
        uint8_t *out = out_start;
        int32_t left = bytes;
        AP_ROLLED for (; unroll > 1 && left >= 16 * unroll; left -= 16 * unroll) {
            u8x16 results[MOST_UNROLLED];
            __builtin_prefetch(a + PREFETCH_BYTES);
            if (inputs == 2) __builtin_prefetch(b + PREFETCH_BYTES);
            AP_UNROLL for (int i = 0; i < unroll; i++)
                results[i] = function(load_bytes(a + 16 * i), load_bytes(b + 16 * i), constants);
            AP_UNROLL for (int i = 0; i < unroll; i++) store_bytes(out + 16 * i, results[i]);
            a += a_step * unroll, b += b_step * unroll, out += 16 * unroll;
        }
        AP_ROLLED for (; left > 0; left -= 16, a += a_step, b += b_step, out += 16)
            store_up_to(out, function(load_up_to(a, left), load_up_to(b, left), constants), left);
    }
}

/* Defines the kernel ap_NAME, whose output is an expression of the elements x and, with two inputs, y. */
#define SCALAR_KERNEL(name, input_count, input_type, output_type, expression)                           \
    static void name##_block(const ap_block *block) {                                                   \
        const ap_walk *walk = block->layer;                                                             \
        const ap_steps a_steps = walk->inputs[0], b_steps = walk->inputs[input_count - 1];              \
        for (int32_t run = 0, count = block->count; run < block->runs; run++) {                         \
            const uint8_t *a = block->inputs[0] + (ptrdiff_t)run * a_steps.run;                         \
            const uint8_t *b = block->inputs[input_count - 1] + (ptrdiff_t)run * b_steps.run;           \
            output_type *out = (output_type *)(block->output + (ptrdiff_t)run * walk->output.run);      \
            AP_ROLLED for (int32_t i = 0; i < count; i++, a += a_steps.element, b += b_steps.element) { \
                input_type x = *(const input_type *)a, y = *(const input_type *)b;                      \
                (void)y;                                                                                \
                out[i] = (output_type)(expression);                                                     \
            }                                                                                           \
        }                                                                                               \
    }                                                                                                   \
    void ap_##name(const void *layer, const ap_call *call) { walk_blocks(layer, call, input_count, name##_block); }

/* Likewise for vectors of a type. */
#define VECTOR_KERNEL(name, type, input_count, unroll, expression)                                      \
    AP_TEMPLATE u8x16 name##_vector(u8x16 a, u8x16 b, const void *constants) {                          \
        type x = (type)a, y = (type)b;                                                                  \
        (void)y, (void)constants;                                                                       \
        return (u8x16)(expression);                                                                     \
    }                                                                                                   \
    static void name##_block(const ap_block *block) {                                                   \
        map_vectors(block, input_count, sizeof((type){0}[0]), unroll, name##_vector, NULL);             \
    }                                                                                                   \
    void ap_##name(const void *layer, const ap_call *call) { walk_blocks(layer, call, input_count, name##_block); }

#define FLOAT_KERNEL(name, input_count, unroll, expression) VECTOR_KERNEL(name, f32x4, input_count, unroll, expression)

#endif
