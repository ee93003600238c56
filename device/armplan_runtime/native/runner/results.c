/* A run's results, as members of a stream's JSON line. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "half_bits.h"
#include "runner.h"

enum { TOP_CLASSES = 5 };

typedef void value_printer(FILE *file, const void *data, size_t index);

/* JSON has no such numbers. These are the strings that Python's float and JavaScript's Number turn back into them. */
static void print_real(FILE *file, double value, int digits) {
    if (isfinite(value)) fprintf(file, "%.*g", digits, value);
    else fputs(isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"", file);
}

/* Floats have as many digits as give the same value back. */
static void print_float32(FILE *file, const void *data, size_t i) { print_real(file, ((const float *)data)[i], 9); }

static void print_float16(FILE *file, const void *data, size_t i) {
    print_real(file, from_half(((const uint16_t *)data)[i]), 5);
}

static void print_bool(FILE *file, const void *data, size_t i) {
    fputs(((const uint8_t *)data)[i] ? "true" : "false", file);
}

static void print_int8(FILE *file, const void *data, size_t i) { fprintf(file, "%d", ((const int8_t *)data)[i]); }
static void print_uint8(FILE *file, const void *data, size_t i) { fprintf(file, "%d", ((const uint8_t *)data)[i]); }
static void print_int32(FILE *file, const void *data, size_t i) { fprintf(file, "%d", ((const int32_t *)data)[i]); }

static void print_int64(FILE *file, const void *data, size_t i) {
    fprintf(file, "%" PRId64, ((const int64_t *)data)[i]);
}

static value_printer *printer_for(const ap_tensor *tensor) {
    static const struct {
        const char *dtype;
        value_printer *print;
    } printers[] = {{"float32", print_float32}, {"float16", print_float16}, {"bool", print_bool},  {"int8", print_int8},
                    {"uint8", print_uint8},     {"int32", print_int32},     {"int64", print_int64}};
    for (size_t i = 0; i < sizeof printers / sizeof *printers; i++)
        if (!strcmp(tensor->dtype, printers[i].dtype)) return printers[i].print;
    fail(WRONG_USAGE, "--json cannot print the output '%s', which is %s; leave it out", tensor->name, tensor->dtype);
}

/* Prints nested arrays, and returns the index of the value after them. */
static size_t print_array(FILE *file, value_printer *print, const void *data, size_t index, const int32_t *shape,
                          int32_t rank) {
    if (!rank) return print(file, data, index), index + 1;
    fputc('[', file);
    for (int32_t i = 0; i < *shape && !ferror(file); i++) {
        if (i) fputs(", ", file);
        index = print_array(file, print, data, index, shape + 1, rank - 1);
    }
    fputc(']', file);
    return index;
}

static void print_outputs(FILE *file, const ap_model *model) {
    fputs(", \"outputs\": {", file);
    for (int32_t i = 0, shape[AP_MAX_RANK]; i < armplan_plan.output_count; i++) {
        const ap_tensor *tensor = &armplan_plan.outputs[i];
        if (i) fputs(", ", file);
        print_string(file, tensor->name);
        fputs(": ", file);
        ap_output_shape(model, i, shape);
        print_array(file, printer_for(tensor), ap_output(model, i), 0, shape, tensor->rank);
    }
    fputc('}', file);
}

static void print_prediction(FILE *file, const ap_prediction *prediction, bool has_box) {
    fprintf(file, "{\"class_index\": %d", prediction->class_index);
    if (prediction->label) print_text(file, "label", prediction->label);
    else fputs(", \"label\": null", file);
    fputs(", \"score\": ", file);
    print_real(file, prediction->score, 6);
    const float box[] = {prediction->left, prediction->top, prediction->right, prediction->bottom};
    for (int i = 0; has_box && i < 4; i++) {
        fputs(i ? ", " : ", \"box\": [", file);
        print_real(file, box[i], 6);
    }
    fputs(has_box ? "]}" : "}", file);
}

static void print_predictions(FILE *file, const session *s, const ap_meaning *meaning) {
    static ap_prediction *best;
    if (!best) best = allocate((size_t)meaning->capacity, sizeof *best);
    bool is_detector = meaning->task == AP_DETECTION;
    int32_t most = s->args->top ? s->args->top : is_detector ? meaning->capacity : TOP_CLASSES;
    int32_t count = ap_predictions(s->model, best, ap_min(most, meaning->capacity));
    fputs(", \"predictions\": [", file);
    for (int32_t i = 0; i < count && !ferror(file); i++) {
        if (i) fputs(", ", file);
        print_prediction(file, &best[i], is_detector);
    }
    fputc(']', file);
}

void print_results(FILE *file, const session *s) {
    const ap_meaning *meaning = ap_meaning_of(&armplan_plan);
    if (meaning) print_predictions(file, s, meaning);
    if (!meaning || s->args->tensors) print_outputs(file, s->model);
}
