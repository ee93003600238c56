/* The open model, and its state in files. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runner.h"

static void load_state(ap_model *model, const char *path) {
    size_t room = ap_saved_state_bytes(&armplan_plan) + 1; /* so that a longer file is noticed */
    void *saved = allocate(room, 1);
    int file = open_inputs(path);
    size_t bytes = read_fully(file, saved, room);
    if (errno) fail_to_read(path);
    ap_status status = ap_load_state(model, saved, bytes);
    if (status != AP_OK) fail(WRONG_USAGE, "%s: %s", path, ap_status_text(status));
    close(file);
    free(saved);
}

void save_state(const session *s) {
    const char *path = s->args->save_state;
    if (!path) return;
    size_t bytes = ap_saved_state_bytes(&armplan_plan);
    void *saved = allocate(bytes, 1);
    ap_save_state(s->model, saved);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(saved, 1, bytes, file) != bytes || fclose(file)) fail_to_write(path);
    free(saved);
}

session open_session(const arguments *args) {
    session s = {.args = args};
    signal(SIGALRM, SIG_DFL); /* The shell may have left it ignored. */
    alarm(args->timeout);
    uint64_t start = ap_nanoseconds();
    ap_status status = ap_open(&armplan_plan, args->weights, args->threads, &s.model);
    if (status == AP_UNREADABLE_WEIGHTS) fail(FAILED, "cannot read %s: %s", args->weights, strerror(errno));
    require(status);
    s.open_ns = ap_nanoseconds() - start;
    if (args->load_state) load_state(s.model, args->load_state);
    for (int32_t i = 0; i < armplan_plan.length_count; i++)
        if (args->lengths[i] >= 0) ap_lengths_of(s.model)->values[i] = args->lengths[i];
    alarm(0);
    return s;
}

ap_status timed_run(session *s, uint64_t *layers_ns) {
    uint64_t start = ap_nanoseconds();
    ap_status status = layers_ns ? ap_profile(s->model, layers_ns) : ap_run(s->model);
    s->run_ns = ap_nanoseconds() - start;
    return status;
}

const char *refusal_of(ap_status status) {
    return status == AP_BAD_SHAPE ? "bad_shape" : status == AP_STATE_FULL ? "state_full" : NULL;
}
