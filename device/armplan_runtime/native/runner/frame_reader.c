/* A pipe holds far less than a frame. Unless something reads while the model runs, the source stalls, and its frames
 * grow stale in its own buffers. So a thread fills one of two records, and the other holds the latest whole frame. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

#include "runner.h"

enum { STACK_BYTES = 256 << 10 };

struct frame_reader {
    int file;
    bool drops_stale;
    atomic_bool is_stopped;
    sem_t changed; /* Unlike a condition variable, a semaphore may be posted by a signal handler. */
    sem_t taken;
    uint8_t *filling;
    pthread_mutex_t lock; /* guards the members below */
    uint8_t *latest;
    uint64_t read_count, taken_count; /* The second includes the frames that were dropped. */
    reading last;
};

static void *read_frames(void *argument) {
    frame_reader *reader = argument;
    for (reading got = {.outcome = WHOLE}; got.outcome == WHOLE;) {
        got = read_record(reader->file, reader->filling);
        bool is_frame = got.outcome == WHOLE || got.outcome == MISSHAPEN;
        while (is_frame && !reader->drops_stale && sem_wait(&reader->taken)) continue;
        pthread_mutex_lock(&reader->lock);
        if (is_frame) {
            uint8_t *spare = reader->latest;
            reader->latest = reader->filling, reader->filling = spare;
            reader->read_count++;
        }
        reader->last = got;
        pthread_mutex_unlock(&reader->lock);
        sem_post(&reader->changed);
    }
    return NULL;
}

/* The thread may wait for its source for ever, so it is never joined, and the reader lasts as long as the process. */
frame_reader *start_frame_reader(int file, bool drops_stale) {
    static frame_reader reader = {.lock = PTHREAD_MUTEX_INITIALIZER};
    reader.file = file, reader.drops_stale = drops_stale;
    reader.filling = allocate(record_capacity(), 1), reader.latest = allocate(record_capacity(), 1);
    sem_init(&reader.changed, 0, 0);
    sem_init(&reader.taken, 0, 1);

    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, before;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* Signals must interrupt the thread that writes. */
    if (pthread_create(&thread, &attributes, read_frames, &reader)) require(AP_OUT_OF_THREADS);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return &reader;
}

bool take_frame(frame_reader *reader, ap_model *model, uint64_t *number, ap_status *status) {
    for (;; sem_wait(&reader->changed)) {
        while (!sem_trywait(&reader->changed)) continue;
        if (reader->is_stopped) return false;
        pthread_mutex_lock(&reader->lock);
        bool has_frame = reader->read_count > reader->taken_count, has_ended = reader->last.outcome != WHOLE;
        if (has_frame) {
            *status = fill_inputs(model, reader->latest);
            *number = (reader->taken_count = reader->read_count) - 1;
        }
        pthread_mutex_unlock(&reader->lock);
        if (has_frame && !reader->drops_stale) sem_post(&reader->taken);
        if (has_frame || has_ended) return has_frame;
    }
}

void stop_frame_reader(frame_reader *reader) {
    reader->is_stopped = true;
    sem_post(&reader->changed);
}

reading last_reading(frame_reader *reader) {
    pthread_mutex_lock(&reader->lock);
    reading last = reader->last;
    pthread_mutex_unlock(&reader->lock);
    return last;
}
