/* The modes that take a file of inputs, and print one line of JSON with their times in nanoseconds.
 *
 *   runner run      WEIGHTS THREADS INPUTS OUTPUTS
 *   runner sequence WEIGHTS THREADS INPUTS OUTPUTS [TIMEOUT]
 *   runner tune     WEIGHTS THREADS INPUTS OUTPUTS SECONDS
 *   runner bench    WEIGHTS THREADS INPUTS RUNS SECONDS [WARMUPS]
 *   runner profile  WEIGHTS THREADS INPUTS RUNS SECONDS [WARMUPS]
 *
 * INPUTS and OUTPUTS are files of one record each. For sequence, INPUTS holds any number end to end, and OUTPUTS gets
 * one for each, with the model kept open. SIGALRM ends it if opening, or one record, takes more than TIMEOUT seconds.
 * bench and profile make a first run, then RUNS more, or as many as start within SECONDS, and at least one.
 * Between the two come up to WARMUPS untimed runs, or as many as start within a further quarter of SECONDS.
 * Every one of those runs has the same lengths, so a cache never fills. Copying the inputs is not timed.
 * tune is a run with the GPU kernels that win within SECONDS. It stores them as the device's tuning_path with ".new"
 * added, for the caller to rename once it has checked the outputs.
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
 * Where the plan refuses a record's lengths, the line is {"refused": "bad_shape" or "state_full", "runs": N},
 * with the number of records that ran before it.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runner.h"

typedef struct {
    session session;
    int inputs;
    uint8_t *record;
    uint64_t first_ns;
    uint64_t records;      /* that a sequence has finished */
    int32_t *held_lengths; /* what each run of bench or profile starts with; otherwise NULL */
} job;

__attribute__((noreturn)) static void fail_on_size(const char *path) {
    fail(WRONG_USAGE, "%s does not hold this plan's inputs, which are %zu bytes for each run", path, input_bytes());
}

static void require_accepted(const job *j, ap_status status) {
    if (refusal_of(status)) printf("{\"refused\": \"%s\", \"runs\": %" PRIu64 "}\n", refusal_of(status), j->records);
    require(status);
}

/* False at the end of the file. */
static bool next_record(const job *j) {
    const char *path = j->session.args->inputs;
    reading got = read_record(j->inputs, j->record);
    errno = got.error;
    if (got.outcome == UNREADABLE) fail_to_read(path);
    if (got.outcome == ENDED && got.bytes) fail_on_size(path);
    if (got.outcome == MISSHAPEN) require_accepted(j, fill_inputs(j->session.model, j->record));
    return got.outcome == WHOLE;
}

static uint64_t run_record(job *j, uint64_t *layers_ns) {
    ap_model *model = j->session.model;
    require_accepted(j, fill_inputs(model, j->record));
    require_accepted(j, timed_run(&j->session, layers_ns));
    for (int32_t i = 0; j->held_lengths && i < armplan_plan.length_count; i++)
        if (armplan_plan.lengths[i].input < 0) ap_lengths_of(model)->values[i] = j->held_lengths[i];
    return j->session.run_ns;
}

static void run_only_record(job *j) {
    if (!next_record(j) || read_fully(j->inputs, &(char){0}, 1)) fail_on_size(j->session.args->inputs);
    j->first_ns = run_record(j, NULL);
}

static FILE *open_outputs(const char *path) {
    FILE *file = fopen(path, "wb");
    if (!file) fail_to_write(path);
    return file;
}

static void write_outputs(FILE *file, const session *s) {
    write_record(file, s->model);
    if (ferror(file) || fflush(file)) fail_to_write(s->args->outputs);
}

static void save_outputs(const session *s) {
    FILE *outputs = open_outputs(s->args->outputs);
    write_outputs(outputs, s);
    if (fclose(outputs)) fail_to_write(s->args->outputs);
}

static void run_sequence(job *j) {
    const arguments *args = j->session.args;
    if (!input_bytes()) fail(WRONG_USAGE, "this plan has no input bytes, so a file cannot say how many runs to make");
    FILE *outputs = open_outputs(args->outputs);
    for (alarm(args->timeout); next_record(j); alarm(args->timeout)) {
        if (args->reset) ap_reset(j->session.model);
        uint64_t run_ns = run_record(j, NULL);
        if (!j->records++) j->first_ns = run_ns;
        write_outputs(outputs, &j->session);
    }
    alarm(0);
    if (fclose(outputs)) fail_to_write(args->outputs);
}

static void tune(job *j) {
    ap_model *model = j->session.model;
    const ap_device *device = ap_device_of(model);
    if (!device) fail(WRONG_USAGE, "only an OpenCL plan can be tuned");
    if (!*device->tuning_path) fail(FAILED, "the tuning has no folder to go to; set HOME or XDG_CACHE_HOME");
    char *path = allocate(strlen(device->tuning_path) + sizeof ".new", 1);
    strcat(strcpy(path, device->tuning_path), ".new");
    require(ap_tune(model, (double)j->session.args->duration_ns / 1e9, path));
    free(path);
    ap_reset(model);
    run_record(j, NULL);
}

static void hold_lengths(job *j) {
    size_t bytes = (size_t)armplan_plan.length_count * sizeof(int32_t);
    j->held_lengths = memcpy(allocate(bytes, 1), ap_lengths_of(j->session.model)->values, bytes);
}

static int32_t warm_up(job *j) {
    const arguments *args = j->session.args;
    int32_t runs = 0;
    uint64_t deadline = ap_nanoseconds() + args->duration_ns / 4;
    for (; runs < args->warmups && ap_nanoseconds() < deadline; runs++) run_record(j, NULL);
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

static void repeat_and_print(job *j) {
    const arguments *args = j->session.args;
    printf(", \"warmups\": %d", warm_up(j));
    int32_t layers = args->mode == PROFILE ? armplan_plan.step_count : 0, runs = 0;
    uint64_t *runs_ns = allocate((size_t)args->runs, sizeof *runs_ns);
    uint64_t *layers_ns = allocate((size_t)layers, sizeof *layers_ns);
    uint64_t *means_ns = allocate((size_t)layers, sizeof *means_ns);
    uint64_t deadline = ap_nanoseconds() + args->duration_ns;
    do {
        runs_ns[runs++] = run_record(j, args->mode == PROFILE ? layers_ns : NULL);
        for (int32_t i = 0; i < layers; i++) means_ns[i] += layers_ns[i];
    } while (runs < args->runs && ap_nanoseconds() < deadline);
    for (int32_t i = 0; i < layers; i++) means_ns[i] /= (uint64_t)runs;
    print_times(stdout, "runs_ns", runs_ns, runs);
    if (args->mode == PROFILE) print_times(stdout, "layers_ns", means_ns, layers);
    printf(", \"peak_bytes\": %" PRIu64, peak_bytes());
    free(runs_ns), free(layers_ns), free(means_ns);
}

void run_files(const arguments *args) {
    bool repeats = args->mode == BENCH || args->mode == PROFILE;
    job j = {.inputs = open_inputs(args->inputs), .record = allocate(record_capacity(), 1)};
    j.session = open_session(args);
    if (repeats) hold_lengths(&j);
    if (args->mode == SEQUENCE) run_sequence(&j);
    else run_only_record(&j);
    if (args->mode == TUNE) tune(&j);
    if (args->mode == RUN || args->mode == TUNE) save_outputs(&j.session);
    save_state(&j.session);
    printf("{\"open_ns\": %" PRIu64 ", \"first_ns\": %" PRIu64, j.session.open_ns, j.first_ns);
    if (args->mode == SEQUENCE) printf(", \"runs\": %" PRIu64, j.records);
    print_lengths(stdout, j.session.model);
    print_device(stdout, j.session.model);
    if (repeats) repeat_and_print(&j);
    printf("}\n");
    ap_close(j.session.model);
    close(j.inputs);
    free(j.record), free(j.held_lengths);
}
