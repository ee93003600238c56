/* runner stream [--json [--top N] [--tensors]] [--drop-stale] [--threads N] [--weights FILE] [INPUTS [OUTPUTS]]
 *
 * Each frame is a record, and gives a record or a line of JSON. Nothing else goes to OUTPUTS.
 * The end of INPUTS, even within a frame, a reader that goes away, SIGTERM and SIGINT all end it with status 0.
 */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runner.h"

static frame_reader *reader;

static const char *name_of_inputs(const arguments *args) { return args->inputs ? args->inputs : "the standard input"; }

static const char *name_of_outputs(const arguments *args) {
    return args->outputs ? args->outputs : "the standard output";
}

static int open_source(const arguments *args) {
    if (!input_bytes()) fail(WRONG_USAGE, "this plan has no input bytes, so it takes no frames");
    if (!args->inputs && isatty(STDIN_FILENO))
        fail(WRONG_USAGE, "pipe frames of %zu bytes to the runner, or name a file of them", input_bytes());
    int file = args->inputs ? open_inputs(args->inputs) : STDIN_FILENO;
    struct stat about;
    if (args->drop_stale && !fstat(file, &about) && S_ISREG(about.st_mode))
        fail(WRONG_USAGE, "%s is a file, of which --drop-stale would skip most; leave it out", name_of_inputs(args));
    return file;
}

/* NULL if the stream is stopped while a FIFO waits for its reader. */
static FILE *open_sink(const arguments *args, FILE *standard_output) {
    static char buffer[1 << 16]; /* so that most results are one write, which other writers cannot split */
    FILE *file = args->outputs ? fopen(args->outputs, "wb") : standard_output;
    if (!file && errno != EINTR) fail_to_write(args->outputs);
    if (file) setvbuf(file, buffer, _IOFBF, sizeof buffer);
    return file;
}

/* The result in hand is still written. If nothing reads it, the alarm interrupts the write. */
static void stop(int signal_number) {
    (void)signal_number;
    int cause = errno;
    stop_frame_reader(reader);
    alarm(1);
    errno = cause;
}

static void handle_signals(void) {
    struct sigaction resuming = {.sa_handler = stop, .sa_flags = SA_RESTART}, interrupting = {.sa_handler = stop};
    sigaction(SIGALRM, &interrupting, NULL);
    sigaction(SIGTERM, &resuming, NULL);
    if (signal(SIGINT, SIG_IGN) != SIG_IGN) sigaction(SIGINT, &resuming, NULL); /* A background job ignores it. */
    signal(SIGPIPE, SIG_IGN);
}

/* False if nothing reads the results any more. */
static bool write_result(FILE *file, const session *s, uint64_t frame) {
    if (s->args->json) {
        fprintf(file, "{\"frame\": %" PRIu64 ", \"ms\": %.3f", frame, (double)s->run_ns / 1e6);
        print_results(file, s);
        fputs("}\n", file);
    } else {
        write_record(file, s->model);
    }
    if (!ferror(file) && !fflush(file)) return true;
    if (errno != EPIPE && errno != EINTR) fail_to_write(name_of_outputs(s->args));
    return false;
}

static void report_end(const arguments *args, uint64_t frames, uint64_t runs) {
    reading last = last_reading(reader);
    errno = last.error;
    if (last.outcome == UNREADABLE) fail_to_read(name_of_inputs(args));
    if (last.outcome == ENDED && last.bytes)
        fprintf(stderr,
                "the last frame has only %zu bytes, and was left out. The plan takes %s%zu; "
                "unless the source was cut off, check its size and pixel format\n",
                last.bytes, record_capacity() > input_bytes() ? "up to " : "", record_capacity());
    if (runs < frames) fprintf(stderr, "dropped %" PRIu64 " of %" PRIu64 " frames as stale\n", frames - runs, frames);
}

void run_stream(const arguments *args) {
    int source = open_source(args);
    if (!args->outputs && !args->json && isatty(STDOUT_FILENO))
        fail(WRONG_USAGE, "raw results are not text; give --json, or send them to a file or a pipe");
    FILE *standard_output = args->outputs ? NULL : take_stdout();
    session s = open_session(args);
    reader = start_frame_reader(source, args->drop_stale);
    handle_signals();
    FILE *sink = open_sink(args, standard_output);

    uint64_t frame = 0, runs = 0;
    for (ap_status status; sink && take_frame(reader, s.model, &frame, &status);) {
        if (args->reset) ap_reset(s.model);
        if (status == AP_OK) status = timed_run(&s, NULL);
        if (refusal_of(status)) fail(WRONG_USAGE, "frame %" PRIu64 ": %s", frame, ap_status_text(status));
        require(status);
        runs++;
        if (!write_result(sink, &s, frame)) break;
    }
    report_end(args, runs ? frame + 1 : 0, runs);
    save_state(&s);
    ap_close(s.model);
}
