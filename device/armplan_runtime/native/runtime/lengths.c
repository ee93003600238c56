#include "lengths.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char failure[512];

const char *ap_lengths_failure(void) { return *failure ? failure : "a length is outside the plan's range"; }

__attribute__((format(printf, 2, 3))) static ap_status fail(ap_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    return status;
}

static size_t shape_bytes(const ap_tensor *tensor) { return (size_t)tensor->rank * sizeof(int32_t); }

ap_status ap_lengths_open(ap_lengths *lengths, const ap_plan *plan) {
    lengths->plan = plan;
    lengths->values = calloc(2 * (size_t)plan->length_count + 1, sizeof(int32_t));
    lengths->shapes = calloc((size_t)plan->input_count + 1, sizeof *lengths->shapes);
    if (!lengths->values || !lengths->shapes) return AP_OUT_OF_MEMORY;
    lengths->after = lengths->values + plan->length_count;
    for (int32_t i = 0; i < plan->input_count; i++)
        memcpy(lengths->shapes[i], plan->inputs[i].shape, shape_bytes(&plan->inputs[i]));
    return AP_OK;
}

void ap_lengths_close(ap_lengths *lengths) { free(lengths->values), free(lengths->shapes); }

void ap_lengths_reset(ap_lengths *lengths) {
    for (int32_t i = 0; i < lengths->plan->length_count; i++) lengths->values[i] = lengths->plan->lengths[i].low;
}

static ap_status check_range(const ap_plan *plan, const ap_length *length, int32_t value) {
    if (value >= length->low && value <= length->high) return AP_OK;
    return fail(AP_BAD_SHAPE,
                "axis %d of the input '%.100s' has the length %d, but the plan takes %.100s=%d..%d; "
                "give a length in that range, or compile the model with a wider --dim",
                length->axis, plan->inputs[length->input].name, value, length->name, length->low, length->high);
}

ap_status ap_lengths_set_shape(ap_lengths *lengths, int32_t input, const int32_t *shape) {
    const ap_plan *plan = lengths->plan;
    if (input < 0 || input >= plan->input_count) return fail(AP_BAD_SHAPE, "the plan has no input %d", input);
    const ap_tensor *tensor = &plan->inputs[input];
    /* A refused shape is kept too, so that a caller who ignores the status cannot run at the one before. */
    memcpy(lengths->shapes[input], shape, shape_bytes(tensor));
    for (const ap_length *length = plan->lengths; length < plan->lengths + plan->length_count; length++)
        if (length->input == input && check_range(plan, length, shape[length->axis])) return AP_BAD_SHAPE;
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        int32_t most = tensor->shape[axis], fewest = tensor->varies ? 0 : most;
        if (shape[axis] < fewest || shape[axis] > most)
            return fail(AP_BAD_SHAPE,
                        "axis %d of the input '%.100s' has the length %d, but the plan has room for %d; "
                        "give a shape that fits, or compile the model with a wider --dim",
                        axis, tensor->name, shape[axis], most);
    }
    return AP_OK;
}

static ap_status check_input(const ap_lengths *lengths, int32_t input) {
    const ap_tensor *tensor = &lengths->plan->inputs[input];
    const int32_t *given = lengths->shapes[input];
    int32_t wanted[AP_MAX_RANK];
    memcpy(wanted, tensor->shape, shape_bytes(tensor));
    if (tensor->varies) lengths->plan->shape_at(lengths->values, input, wanted);
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        if (given[axis] != wanted[axis])
            return fail(AP_BAD_SHAPE,
                        "axis %d of the input '%.100s' has the length %d, but must have %d to agree with the model, "
                        "its state and its other inputs",
                        axis, tensor->name, given[axis], wanted[axis]);
    return AP_OK;
}

static ap_status check_state_has_room(ap_lengths *lengths) {
    const ap_plan *plan = lengths->plan;
    memcpy(lengths->after, lengths->values, (size_t)plan->length_count * sizeof(int32_t));
    if (plan->advance) plan->advance(lengths->values, lengths->after);
    for (int32_t i = 0; i < plan->length_count; i++) {
        const ap_length *length = &plan->lengths[i];
        if (lengths->after[i] < length->low || lengths->after[i] > length->high)
            return fail(AP_STATE_FULL,
                        "the state is full: this run would take its length to %d, but the plan has %.100s=%d..%d; "
                        "reset the model, or compile it with a wider --dim",
                        lengths->after[i], length->name, length->low, length->high);
    }
    return AP_OK;
}

ap_status ap_lengths_begin_run(ap_lengths *lengths, int32_t *of_run) {
    const ap_plan *plan = lengths->plan;
    ap_status status = AP_OK;
    for (int32_t i = 0; i < plan->length_count && !status; i++) {
        const ap_length *length = &plan->lengths[i];
        if (length->input < 0) continue;
        lengths->values[i] = lengths->shapes[length->input][length->axis];
        status = check_range(plan, length, lengths->values[i]);
    }
    if (!status) status = check_state_has_room(lengths);
    for (int32_t i = 0; i < plan->input_count && !status; i++) status = check_input(lengths, i);
    if (!status) memcpy(of_run, lengths->values, (size_t)plan->length_count * sizeof(int32_t));
    return status;
}

void ap_lengths_end_run(ap_lengths *lengths) {
    memcpy(lengths->values, lengths->after, (size_t)lengths->plan->length_count * sizeof(int32_t));
}

size_t ap_bytes_at(const ap_tensor *tensor, const int32_t *shape) {
    size_t bytes = tensor->bytes;
    for (int32_t axis = 0; axis < tensor->rank && bytes; axis++)
        bytes = bytes / (size_t)tensor->shape[axis] * (size_t)shape[axis];
    return bytes;
}
