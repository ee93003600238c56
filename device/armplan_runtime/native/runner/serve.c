/* runner serve WEIGHTS THREADS TIMEOUT
 *
 * Keeps the model open, and answers requests from stdin on stdout, until stdin ends.
 * A request is a kind and a count, each a uint32, and then that many records, each after its size as a uint32.
 * Each record gets a line of JSON, followed by the `bytes` of its outputs' record:
 *
 *   {"bytes": N, "run_ns": N}   with "lengths", "device" and "layers_ns" as in files.c
 *   {"bytes": 0, "refused": "bad_shape" or "state_full", "message": TEXT}
 *
 * After a refusal the request's other records are skipped, and get no answer.
 * SIGALRM ends it if opening the model, or one run, takes more than TIMEOUT seconds.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "runner.h"

typedef enum {
    RUN_IN_TURN,
    RUN_INDEPENDENTLY, /* Each record sees the first state, and the model's own state is put back afterwards. */
    PROFILE_IN_TURN,
    RESET, /* It has no records. */
} request_kind;

typedef struct {
    session session;
    FILE *answers;
    uint8_t *record;
    uint64_t *layers_ns;
} server;

static void receive(void *data, size_t bytes) {
    if (read_fully(STDIN_FILENO, data, bytes) != bytes) fail(WRONG_USAGE, "a request was cut short");
}

/* A record that is too large has a shape that the plan refuses, so only its start is kept. */
static void receive_record(uint8_t *record) {
    uint32_t size;
    receive(&size, sizeof size);
    size_t kept = size < record_capacity() ? size : record_capacity();
    receive(record, kept);
    char excess[4096];
    for (size_t left = size - kept, bytes; left; left -= bytes) {
        bytes = left < sizeof excess ? left : sizeof excess;
        receive(excess, bytes);
    }
}

static void answer(const server *s, request_kind kind, ap_status status) {
    ap_model *model = s->session.model;
    if (refusal_of(status)) {
        fputs("{\"bytes\": 0", s->answers);
        print_text(s->answers, "refused", refusal_of(status));
        print_text(s->answers, "message", ap_status_text(status));
    } else {
        require(status);
        fprintf(s->answers, "{\"bytes\": %zu, \"run_ns\": %" PRIu64, output_record_bytes(model), s->session.run_ns);
        print_lengths(s->answers, model);
        print_device(s->answers, model);
        if (kind == PROFILE_IN_TURN) print_times(s->answers, "layers_ns", s->layers_ns, armplan_plan.step_count);
    }
    fputs("}\n", s->answers);
    if (status == AP_OK) write_record(s->answers, model);
    if (ferror(s->answers) || fflush(s->answers)) fail_to_write("the standard output");
}

static void run_records(server *s, request_kind kind, uint32_t count) {
    for (ap_status status = AP_OK; count; count--) {
        receive_record(s->record);
        if (status != AP_OK) continue;
        if (kind == RUN_INDEPENDENTLY) ap_reset(s->session.model);
        alarm(s->session.args->timeout);
        status = fill_inputs(s->session.model, s->record);
        if (status == AP_OK) status = timed_run(&s->session, kind == PROFILE_IN_TURN ? s->layers_ns : NULL);
        alarm(0);
        answer(s, kind, status);
    }
}

static void run_independently(server *s, uint32_t count) {
    size_t bytes = ap_saved_state_bytes(&armplan_plan);
    void *saved = allocate(bytes, 1);
    ap_save_state(s->session.model, saved);
    run_records(s, RUN_INDEPENDENTLY, count);
    require(ap_load_state(s->session.model, saved, bytes));
    free(saved);
}

void serve(const arguments *args) {
    server s = {.answers = take_stdout(),
                .record = allocate(record_capacity(), 1),
                .layers_ns = allocate((size_t)armplan_plan.step_count, sizeof(uint64_t))};
    s.session = open_session(args);
    struct {
        uint32_t kind, count;
    } request;
    while (read_fully(STDIN_FILENO, &request, sizeof request) == sizeof request) {
        if (request.kind > RESET) fail(WRONG_USAGE, "there is no request of kind %" PRIu32, request.kind);
        if (request.kind == RESET) ap_reset(s.session.model);
        else if (request.kind == RUN_INDEPENDENTLY) run_independently(&s, request.count);
        else run_records(&s, request.kind, request.count);
    }
    save_state(&s.session);
    ap_close(s.session.model);
    fclose(s.answers);
    free(s.record), free(s.layers_ns);
}
