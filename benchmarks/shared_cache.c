/* Stands in for the runner. Its threads take turns, one kernel call each, so trace.c sees them interleaved. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "schedule.h"

extern const ap_plan armplan_plan;

enum { MARK_START = 0x7A110001, MARK_STOP = 0x7A110002 };

static ap_worker workers[THREADS];
static sem_t turns[THREADS], yielded;
static const ap_stage *stage;
static int32_t parts, running[THREADS];
static _Thread_local intptr_t own_part;

static void call_and_yield(const void *layer, const ap_call *call) {
    const ap_step *step = layer;
    step->kernel(step->layer, call);
    sem_post(&yielded);
    sem_wait(&turns[own_part]);
}

static void *work(void *part) {
    for (own_part = (intptr_t)part; !sem_wait(&turns[own_part]); sem_post(&yielded)) {
        ap_step steps[stage->step_count];
        for (int32_t i = 0; i < stage->step_count; i++)
            steps[i] = stage->steps[i], steps[i].kernel = call_and_yield, steps[i].layer = &stage->steps[i];
        ap_run_steps(stage, steps, &workers[own_part], (int32_t)own_part, parts);
        running[own_part] = 0;
    }
    return NULL;
}

static void run_stage(void) {
    parts = ap_min(stage->max_threads, THREADS);
    for (int32_t i = 0; i < parts; i++) running[i] = 1;
    for (int32_t i = 0, left = parts; left; i = (i + 1) % parts) {
        if (!running[i]) continue;
        sem_post(&turns[i]);
        sem_wait(&yielded);
        left -= !running[i];
    }
}

int main(int argc, char **argv) {
    const ap_plan *plan = &armplan_plan;
    uint8_t *weights = aligned_alloc(64, plan->weights_bytes);
    uint8_t *arena = aligned_alloc(64, plan->shared_bytes + THREADS * plan->scratch_bytes);
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file || !fread(weights, plan->weights_bytes, 1, file)) return 1;
    sem_init(&yielded, 0, 0);
    for (intptr_t i = 0; i < THREADS; i++) {
        workers[i] = (ap_worker){arena, arena + plan->shared_bytes + i * plan->scratch_bytes, weights, .plan = plan};
        sem_init(&turns[i], 0, 0);
        pthread_create(&(pthread_t){0}, NULL, work, (void *)i);
    }
    for (int pass = 0; pass < 2; pass++) {
        close(MARK_START);
        for (stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) run_stage();
        close(MARK_STOP);
    }
    return 0;
}
