/* The pieces of JSON that several modes print. */
#include <inttypes.h>
#include <string.h>

#include "runner.h"

void print_string(FILE *file, const char *text) {
    fputc('"', file);
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || strchr("\"\\\177", *text)) fprintf(file, "\\u%04x", *text);
        else fputc(*text, file);
    }
    fputc('"', file);
}

void print_text(FILE *file, const char *key, const char *text) {
    fprintf(file, ", \"%s\": ", key);
    print_string(file, text);
}

void print_times(FILE *file, const char *key, const uint64_t *times, int32_t count) {
    fprintf(file, ", \"%s\": [", key);
    for (int32_t i = 0; i < count; i++) fprintf(file, "%s%" PRIu64, i ? ", " : "", times[i]);
    fputc(']', file);
}

void print_lengths(FILE *file, ap_model *model) {
    if (!armplan_plan.length_count) return;
    fputs(", \"lengths\": {", file);
    for (int32_t i = 0; i < armplan_plan.length_count; i++) {
        if (i) fputs(", ", file);
        print_string(file, armplan_plan.lengths[i].name);
        fprintf(file, ": %d", ap_lengths_of(model)->values[i]);
    }
    fputc('}', file);
}

void print_device(FILE *file, const ap_model *model) {
    const ap_device *device = ap_device_of(model);
    if (!device) return;
    fputs(", \"device\": {\"name\": ", file);
    print_string(file, device->name);
    print_text(file, "driver", device->driver);
    print_text(file, "tuning_path", device->tuning_path);
    fprintf(file,
            ", \"is_gpu\": %d, \"has_fp16\": %d, \"has_dot\": %d, \"is_tuned\": %d, \"program_count\": %d, "
            "\"programs_built\": %d, \"programs_tuned\": %d, \"cache_failed\": %d}",
            device->is_gpu, device->has_fp16, device->has_dot, device->is_tuned, device->program_count,
            device->programs_built, device->programs_tuned, device->cache_failed);
}
