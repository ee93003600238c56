/* Runs a bundle's plan from the shell.
 *
 *   runner run      WEIGHTS THREADS INPUTS OUTPUTS
 *   runner sequence WEIGHTS THREADS INPUTS OUTPUTS [TIMEOUT]
 *   runner tune     WEIGHTS THREADS INPUTS OUTPUTS SECONDS
 *   runner bench    WEIGHTS THREADS INPUTS RUNS SECONDS [WARMUPS]
 *   runner profile  WEIGHTS THREADS INPUTS RUNS SECONDS [WARMUPS]
 *
 * These options may come before the mode:
 *
 *   --load-state FILE     starts from the state that an earlier --save-state wrote
 *   --save-state FILE     writes the state once every run has succeeded
 *   --reset               restores the first state before each record of a sequence
 *   --length NAME=VALUE   sets a length of the state, to time a cache without filling it
 *
 * A record is the raw tensors of one run: dense, little-endian, back to back, in plan.json's order.
 * A tensor with a bounded axis comes after its shape, an int32 for each axis, and has only the bytes of that shape.
 * INPUTS and OUTPUTS are files of one record each. For sequence, INPUTS holds any number end to end, and OUTPUTS gets
 * one for each, with the model kept open. SIGALRM ends it if opening, or one record, takes more than TIMEOUT seconds.
 * bench and profile make a first run, then RUNS more, or as many as start within SECONDS, and at least one.
 * Between the two come up to WARMUPS untimed runs, or as many as start within a further quarter of SECONDS.
 * Every one of those runs has the same lengths, so a cache never fills.
 * tune is a run with the GPU kernels that win within SECONDS. It stores them as the device's tuning_path with ".new"
 * added, for the caller to rename once it has checked the outputs.
 * The result is one line of JSON on stdout, with times in nanoseconds. Copying the inputs is not timed.
 *
 *   run, tune {"open_ns": N, "first_ns": N}
 *   sequence  {"open_ns": N, "first_ns": N, "runs": N}
 *   bench     {"open_ns": N, "first_ns": N, "warmups": N, "runs_ns": [N, ...], "peak_bytes": N}
 *   profile   the same, and "layers_ns": [N, ...]
 *
 * A plan with bounded axes adds "lengths": {NAME: N, ...}. The state's are those of the next run.
 * An OpenCL plan adds "device", with the members of ap_device, and its driver may print lines of its own.
 * layers_ns is the mean over the runs, for each of plan.json's layers.
 * peak_bytes is the most memory that the process had resident, or 0 where /proc does not say.
 * A failure is a message on stderr, with exit status 2 for wrong arguments or inputs, and 4 for all else.
 * Where the plan refuses a record's lengths, stdout also has {"refused": "bad_shape" or "state_full", "runs": N},
 * with the number of records that ran before it.
 */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lengths.h"

/* Declared here, not by plan.h, so that one build of this file serves every plan. */
extern const ap_plan armplan_plan;

enum { WRONG_USAGE = 2, FAILED = 4, MAX_RUNS = 1000000, MAX_SECONDS = 1000000 };

typedef struct {
    ap_model *model;
    uint8_t *inputs;
    int32_t (*shapes)[AP_MAX_RANK]; /* of the inputs that vary */
    uint64_t open_ns, first_ns;
    uint64_t records; /* that a sequence has finished */
    const char *load_path, *save_path;
    bool resets;
    int32_t *set_lengths;  /* -1 for those that no option sets */
    int32_t *held_lengths; /* what each run of bench or profile starts with; otherwise NULL */
} session;

__attribute__((noreturn, format(printf, 2, 3))) static void fail(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(status);
}

static void require(ap_status status) {
    if (status != AP_OK) fail(FAILED, "%s", ap_status_text(status));
}

static void require_accepted(const session *s, ap_status status) {
    if (status == AP_BAD_SHAPE || status == AP_STATE_FULL) {
        printf("{\"refused\": \"%s\", \"runs\": %" PRIu64 "}\n", status == AP_BAD_SHAPE ? "bad_shape" : "state_full",
               s->records);
        fail(WRONG_USAGE, "%s", ap_status_text(status));
    }
    require(status);
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) require(AP_OUT_OF_MEMORY);
    return memory;
}

static int32_t parse_count(const char *what, const char *text, int32_t least, int32_t most) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || end == text || value < least || value > most)
        fail(WRONG_USAGE, "%s must be from %d to %d, not '%s'", what, least, most, text);
    return (int32_t)value;
}

static uint64_t parse_duration(const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    if (*end || end == text || !(seconds >= 0 && seconds <= MAX_SECONDS))
        fail(WRONG_USAGE, "SECONDS must be from 0 to %d, not '%s'", MAX_SECONDS, text);
    return (uint64_t)(seconds * 1e9);
}

static size_t input_bytes(void) {
    size_t bytes = 0;
    for (int32_t i = 0; i < armplan_plan.input_count; i++) bytes += armplan_plan.inputs[i].bytes;
    return bytes;
}

static FILE *open_inputs(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) fail(WRONG_USAGE, "cannot read %s: %s", path, strerror(errno));
    return file;
}

static FILE *open_outputs(const char *path) {
    FILE *file = fopen(path, "wb");
    if (!file) fail(FAILED, "cannot write %s: %s", path, strerror(errno));
    return file;
}

static void close_outputs(FILE *file, const char *path) {
    if (fclose(file)) fail(FAILED, "cannot write %s: %s", path, strerror(errno));
}

__attribute__((noreturn)) static void fail_on_size(const char *path) {
    fail(WRONG_USAGE, "%s does not hold this plan's inputs, which are %zu bytes for each run", path, input_bytes());
}

static void read_exactly(FILE *file, const char *path, void *data, size_t bytes) {
    size_t got = fread(data, 1, bytes, file);
    if (ferror(file)) fail(WRONG_USAGE, "cannot read %s: %s", path, strerror(errno));
    if (got != bytes) fail_on_size(path);
}

static size_t bytes_of_input(const session *s, int32_t index) {
    const ap_tensor *tensor = &armplan_plan.inputs[index];
    return tensor->varies ? ap_bytes_at(tensor, s->shapes[index]) : tensor->bytes;
}

static bool at_end(FILE *file) { return ungetc(fgetc(file), file) == EOF && !ferror(file); }

static void read_record(FILE *file, const char *path, const session *s) {
    uint8_t *data = s->inputs;
    for (int32_t i = 0; i < armplan_plan.input_count; data += bytes_of_input(s, i++)) {
        if (armplan_plan.inputs[i].varies) {
            read_exactly(file, path, s->shapes[i], (size_t)armplan_plan.inputs[i].rank * sizeof(int32_t));
            require_accepted(s, ap_set_input_shape(s->model, i, s->shapes[i]));
        }
        read_exactly(file, path, data, bytes_of_input(s, i));
    }
}

static void write_record(FILE *file, const char *path, const ap_model *model) {
    for (int32_t i = 0, shape[AP_MAX_RANK]; i < armplan_plan.output_count; i++) {
        size_t bytes = ap_output_shape(model, i, shape);
        if (armplan_plan.outputs[i].varies) fwrite(shape, sizeof *shape, (size_t)armplan_plan.outputs[i].rank, file);
        fwrite(ap_output(model, i), 1, bytes, file);
    }
    if (ferror(file) || fflush(file)) fail(FAILED, "cannot write %s: %s", path, strerror(errno));
}

static uint64_t timed_run(const session *s, uint64_t *layers_ns) {
    const uint8_t *data = s->inputs;
    for (int32_t i = 0; i < armplan_plan.input_count; data += bytes_of_input(s, i++))
        memcpy(ap_input(s->model, i), data, bytes_of_input(s, i));
    uint64_t start = ap_nanoseconds();
    require_accepted(s, layers_ns ? ap_profile(s->model, layers_ns) : ap_run(s->model));
    uint64_t run_ns = ap_nanoseconds() - start;
    for (int32_t i = 0; s->held_lengths && i < armplan_plan.length_count; i++)
        if (armplan_plan.lengths[i].input < 0) ap_lengths_of(s->model)->values[i] = s->held_lengths[i];
    return run_ns;
}

static void load_state(const session *s) {
    size_t room = ap_saved_state_bytes(&armplan_plan) + 1; /* so that a longer file is noticed */
    void *saved = allocate(room, 1);
    FILE *file = open_inputs(s->load_path);
    size_t bytes = fread(saved, 1, room, file);
    if (ferror(file)) fail(WRONG_USAGE, "cannot read %s: %s", s->load_path, strerror(errno));
    ap_status status = ap_load_state(s->model, saved, bytes);
    if (status != AP_OK) fail(WRONG_USAGE, "%s: %s", s->load_path, ap_status_text(status));
    fclose(file);
    free(saved);
}

static void save_state(const session *s) {
    size_t bytes = ap_saved_state_bytes(&armplan_plan);
    void *saved = allocate(bytes, 1);
    ap_save_state(s->model, saved);
    FILE *file = open_outputs(s->save_path);
    if (fwrite(saved, 1, bytes, file) != bytes) fail(FAILED, "cannot write %s: %s", s->save_path, strerror(errno));
    close_outputs(file, s->save_path);
    free(saved);
}

static void open_model(session *s, const char *weights_path, int32_t threads) {
    uint64_t start = ap_nanoseconds();
    ap_status status = ap_open(&armplan_plan, weights_path, threads, &s->model);
    if (status == AP_UNREADABLE_WEIGHTS) fail(FAILED, "cannot read %s: %s", weights_path, strerror(errno));
    require(status);
    s->open_ns = ap_nanoseconds() - start;
    if (s->load_path) load_state(s);
    int32_t *lengths = ap_lengths_of(s->model)->values;
    for (int32_t i = 0; i < armplan_plan.length_count; i++) {
        if (s->set_lengths[i] >= 0) lengths[i] = s->set_lengths[i];
        if (s->held_lengths) s->held_lengths[i] = lengths[i];
    }
}

static void run_once(session *s, const char *weights_path, int32_t threads, const char *inputs_path) {
    FILE *inputs = open_inputs(inputs_path);
    open_model(s, weights_path, threads);
    read_record(inputs, inputs_path, s);
    if (!at_end(inputs)) fail_on_size(inputs_path);
    fclose(inputs);
    s->first_ns = timed_run(s, NULL);
}

static void save_outputs(const session *s, const char *path) {
    FILE *outputs = open_outputs(path);
    write_record(outputs, path, s->model);
    close_outputs(outputs, path);
}

/* A timeout of 0 sets no alarm. */
static void run_sequence(session *s, const char *weights_path, int32_t threads, const char *inputs_path,
                         const char *outputs_path, unsigned timeout) {
    if (!input_bytes()) fail(WRONG_USAGE, "this plan has no input bytes, so a file cannot say how many runs to make");
    FILE *inputs = open_inputs(inputs_path), *outputs = open_outputs(outputs_path);
    signal(SIGALRM, SIG_DFL); /* The shell may have left it ignored. */
    alarm(timeout);
    open_model(s, weights_path, threads);
    for (alarm(timeout); !at_end(inputs); alarm(timeout)) {
        if (s->resets) ap_reset(s->model);
        read_record(inputs, inputs_path, s);
        uint64_t run_ns = timed_run(s, NULL);
        if (!s->records++) s->first_ns = run_ns;
        write_record(outputs, outputs_path, s->model);
    }
    alarm(0);
    fclose(inputs);
    close_outputs(outputs, outputs_path);
}

static void tune(const session *s, uint64_t duration) {
    const ap_device *device = ap_device_of(s->model);
    if (!device) fail(WRONG_USAGE, "only an OpenCL plan can be tuned");
    if (!*device->tuning_path) fail(FAILED, "the tuning has no folder to go to; set HOME or XDG_CACHE_HOME");
    char *path = allocate(strlen(device->tuning_path) + sizeof ".new", 1);
    require(ap_tune(s->model, (double)duration / 1e9, strcat(strcpy(path, device->tuning_path), ".new")));
    free(path);
    ap_reset(s->model);
    timed_run(s, NULL);
}

static int32_t warm_up(const session *s, int32_t most_runs, uint64_t duration) {
    int32_t runs = 0;
    for (uint64_t deadline = ap_nanoseconds() + duration; runs < most_runs && ap_nanoseconds() < deadline; runs++)
        timed_run(s, NULL);
    return runs;
}

/* getrusage would count the shell that this process was before exec. */
static uint64_t peak_bytes(void) {
    char line[256];
    uint64_t kibibytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) return 0;
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "VmHWM:", 6)) kibibytes = strtoul(line + 6, NULL, 10);
    fclose(status);
    return kibibytes * 1024;
}

static void print_times(const char *key, const uint64_t *times, int32_t count, int32_t divisor) {
    printf(", \"%s\": [", key);
    for (int32_t i = 0; i < count; i++) printf("%s%" PRIu64, i ? ", " : "", times[i] / (uint64_t)divisor);
    printf("]");
}

static void print_string(const char *text) {
    putchar('"');
    for (; *text; text++) printf((unsigned char)*text < ' ' || strchr("\"\\", *text) ? "\\u%04x" : "%c", *text);
    putchar('"');
}

static void print_text(const char *key, const char *text) {
    printf("\"%s\": ", key);
    print_string(text);
    printf(", ");
}

static void print_lengths(const session *s) {
    printf(", \"lengths\": {");
    for (int32_t i = 0; i < armplan_plan.length_count; i++) {
        if (i) printf(", ");
        print_string(armplan_plan.lengths[i].name);
        printf(": %d", ap_lengths_of(s->model)->values[i]);
    }
    putchar('}');
}

static void print_device(const ap_device *device) {
    printf(", \"device\": {");
    print_text("name", device->name);
    print_text("driver", device->driver);
    print_text("tuning_path", device->tuning_path);
    printf("\"is_gpu\": %d, \"has_fp16\": %d, \"has_dot\": %d, \"is_tuned\": %d, \"program_count\": %d, "
           "\"programs_built\": %d, \"programs_tuned\": %d, \"cache_failed\": %d}",
           device->is_gpu, device->has_fp16, device->has_dot, device->is_tuned, device->program_count,
           device->programs_built, device->programs_tuned, device->cache_failed);
}

static void repeat_and_print(const session *s, int32_t most_runs, uint64_t duration, int profiling) {
    int32_t layers = profiling ? armplan_plan.step_count : 0, runs = 0;
    uint64_t *runs_ns = allocate((size_t)most_runs, sizeof *runs_ns);
    uint64_t *layers_ns = allocate((size_t)layers, sizeof *layers_ns);
    uint64_t *totals_ns = allocate((size_t)layers, sizeof *totals_ns);
    uint64_t deadline = ap_nanoseconds() + duration;
    do {
        runs_ns[runs++] = timed_run(s, profiling ? layers_ns : NULL);
        for (int32_t i = 0; i < layers; i++) totals_ns[i] += layers_ns[i];
    } while (runs < most_runs && ap_nanoseconds() < deadline);
    print_times("runs_ns", runs_ns, runs, 1);
    if (profiling) print_times("layers_ns", totals_ns, layers, runs);
    printf(", \"peak_bytes\": %" PRIu64, peak_bytes());
    free(runs_ns), free(layers_ns), free(totals_ns);
}

__attribute__((noreturn)) static void fail_on_usage(void) {
    fail(WRONG_USAGE, "usage: runner run WEIGHTS THREADS INPUTS OUTPUTS"
                      " | runner sequence WEIGHTS THREADS INPUTS OUTPUTS [TIMEOUT]"
                      " | runner tune WEIGHTS THREADS INPUTS OUTPUTS SECONDS"
                      " | runner bench|profile WEIGHTS THREADS INPUTS RUNS SECONDS [WARMUPS]."
                      " Before the mode: --load-state FILE, --save-state FILE, --reset, --length NAME=VALUE");
}

static void parse_length(const session *s, const char *text) {
    const char *equals = strrchr(text, '=');
    for (int32_t i = 0; equals && i < armplan_plan.length_count; i++) {
        const ap_length *length = &armplan_plan.lengths[i];
        size_t name_bytes = (size_t)(equals - text);
        if (length->input < 0 && strlen(length->name) == name_bytes && !memcmp(length->name, text, name_bytes)) {
            s->set_lengths[i] = parse_count(length->name, equals + 1, length->low, length->high);
            return;
        }
    }
    fail(WRONG_USAGE, "--length takes NAME=VALUE for a length of the state, not '%s'", text);
}

/* Returns how many words the options take. */
static int parse_options(session *s, int count, char **words) {
    static const struct option options[] = {{"load-state", required_argument, NULL, 'l'},
                                            {"save-state", required_argument, NULL, 's'},
                                            {"reset", no_argument, NULL, 'r'},
                                            {"length", required_argument, NULL, 'n'},
                                            {0}};
    for (int32_t i = 0; i < armplan_plan.length_count; i++) s->set_lengths[i] = -1;
    opterr = 0;
    for (int option; (option = getopt_long(count, words, "+", options, NULL)) != -1;) {
        if (option == 'l') s->load_path = optarg;
        else if (option == 's') s->save_path = optarg;
        else if (option == 'r') s->resets = true;
        else if (option == 'n') parse_length(s, optarg);
        else fail_on_usage();
    }
    return optind - 1;
}

int main(int count, char **words) {
    session s = {.inputs = allocate(input_bytes(), 1),
                 .shapes = allocate((size_t)armplan_plan.input_count, sizeof *s.shapes),
                 .set_lengths = allocate((size_t)armplan_plan.length_count, sizeof(int32_t))};
    int skipped = parse_options(&s, count, words);
    count -= skipped, words += skipped;
    int tuning = count == 7 && !strcmp(words[1], "tune");
    int running = tuning || (count == 6 && !strcmp(words[1], "run"));
    int sequencing = (count == 6 || count == 7) && !strcmp(words[1], "sequence");
    int profiling = (count == 7 || count == 8) && !strcmp(words[1], "profile");
    int repeating = profiling || ((count == 7 || count == 8) && !strcmp(words[1], "bench"));
    if (!running && !sequencing && !repeating) fail_on_usage();
    int32_t threads = parse_count("THREADS", words[3], 1, AP_MAX_THREADS);
    int32_t most_runs = repeating ? parse_count("RUNS", words[5], 1, MAX_RUNS) : 0;
    uint64_t duration = tuning || repeating ? parse_duration(words[6]) : 0;
    int32_t most_warmups = count == 8 ? parse_count("WARMUPS", words[7], 0, MAX_RUNS) : 0;
    int32_t timeout = sequencing && count == 7 ? parse_count("TIMEOUT", words[6], 1, MAX_SECONDS) : 0;

    if (repeating) s.held_lengths = allocate((size_t)armplan_plan.length_count, sizeof(int32_t));
    if (sequencing) run_sequence(&s, words[2], threads, words[4], words[5], (unsigned)timeout);
    else run_once(&s, words[2], threads, words[4]);
    if (tuning) tune(&s, duration);
    if (running) save_outputs(&s, words[5]);
    if (s.save_path) save_state(&s);
    printf("{\"open_ns\": %" PRIu64 ", \"first_ns\": %" PRIu64, s.open_ns, s.first_ns);
    if (sequencing) printf(", \"runs\": %" PRIu64, s.records);
    if (armplan_plan.length_count) print_lengths(&s);
    if (ap_device_of(s.model)) print_device(ap_device_of(s.model));
    if (repeating) {
        printf(", \"warmups\": %d", warm_up(&s, most_warmups, duration / 4));
        repeat_and_print(&s, most_runs, duration, profiling);
    }
    printf("}\n");
    ap_close(s.model);
    free(s.inputs), free(s.shapes), free(s.set_lengths), free(s.held_lengths);
    return 0;
}
