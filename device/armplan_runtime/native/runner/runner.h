/* What the parts of the runner share. main.c lists its modes. */
#ifndef ARMPLAN_RUNNER_H
#define ARMPLAN_RUNNER_H

#include <stdbool.h>
#include <stdio.h>

#include "lengths.h"

/* Declared here, not by plan.h, so that one build of these files serves every plan. */
extern const ap_plan armplan_plan;

/* failures.c: a failure is a message on stderr and one of these exit statuses. */

enum { WRONG_USAGE = 2, FAILED = 4 };

__attribute__((noreturn, format(printf, 2, 3))) void fail(int status, const char *format, ...);

/* These two take the cause from errno. */
__attribute__((noreturn)) void fail_to_read(const char *path);
__attribute__((noreturn)) void fail_to_write(const char *path);

void require(ap_status status);
void *allocate(size_t count, size_t size);

/* arguments.c */

typedef enum { RUN, SEQUENCE, TUNE, BENCH, PROFILE, STREAM, SERVE } runner_mode;

typedef struct {
    runner_mode mode;
    const char *weights, *inputs, *outputs;
    const char *load_state, *save_state;
    int32_t threads, runs, warmups, top;
    unsigned timeout; /* in seconds; 0 for none */
    uint64_t duration_ns;
    bool reset, json, tensors, drop_stale;
    int32_t *lengths; /* -1 for those that no option sets */
} arguments;

arguments parse_arguments(int count, char **words);

/* session.c */

typedef struct {
    const arguments *args;
    ap_model *model;
    uint64_t open_ns, run_ns; /* of the latest run */
} session;

session open_session(const arguments *args);

/* Stores the time of each layer too, unless layers_ns is NULL. */
ap_status timed_run(session *s, uint64_t *layers_ns);

/* Writes the file that --save-state names, if it was given. */
void save_state(const session *s);

/* "bad_shape" or "state_full" if the plan refused a record's lengths; otherwise NULL. */
const char *refusal_of(ap_status status);

/* records.c */

typedef struct {
    enum { WHOLE, MISSHAPEN, ENDED, UNREADABLE } outcome;
    size_t bytes; /* that were read: a file that ends between two records gives 0 */
    int error;    /* the errno of an UNREADABLE file */
} reading;

/* The bytes of the inputs, and those of a record, which adds their shapes. Bounded axes count at their capacity. */
size_t input_bytes(void);
size_t record_capacity(void);

/* Does not wait for a FIFO to have a writer. */
int open_inputs(const char *path);

/* Returns a copy of stdout for the results. What others print there, such as a GPU's driver, then goes to stderr. */
FILE *take_stdout(void);

/* Returns fewer bytes only at the end of the file, where errno is 0, or after an error. */
size_t read_fully(int file, void *data, size_t bytes);

/* Stops at a shape that does not fit its tensor, which fill_inputs then refuses. It never touches the model. */
reading read_record(int file, uint8_t *record);

ap_status fill_inputs(ap_model *model, const uint8_t *record);
size_t output_record_bytes(const ap_model *model);
void write_record(FILE *file, const ap_model *model);

/* json.c: all but print_string print a comma, and then a member of an object. */

void print_string(FILE *file, const char *text);
void print_text(FILE *file, const char *key, const char *text);
void print_times(FILE *file, const char *key, const uint64_t *times, int32_t count);

/* These two print nothing for a plan that has no such thing. */
void print_lengths(FILE *file, ap_model *model);
void print_device(FILE *file, const ap_model *model);

/* results.c */

/* Prints the members of a stream's JSON line that say what the latest run gave. */
void print_results(FILE *file, const session *s);

/* frame_reader.c: a thread that reads the next frame of a stream while the model runs. */

typedef struct frame_reader frame_reader;

/* With drops_stale it never waits for the model: a frame that is still unused gives way to the next. */
frame_reader *start_frame_reader(int file, bool drops_stale);

/* Waits for a frame, fills the model's inputs with it, and stores its number. False once there are no more. */
bool take_frame(frame_reader *reader, ap_model *model, uint64_t *number, ap_status *status);

/* Makes take_frame give no more. A signal handler may call it. */
void stop_frame_reader(frame_reader *reader);

/* How the file ended. The outcome is WHOLE if it has not. */
reading last_reading(frame_reader *reader);

/* The modes: files.c, stream.c and serve.c */

void run_files(const arguments *args);
void run_stream(const arguments *args);
void serve(const arguments *args);

#endif
