/* The calling thread hands each stage to as many helpers as the stage can use, does a share itself, and waits for
 * them. A stage of one part therefore involves no other thread. Stages last microseconds, so during an inference
 * waiting means spinning, then yielding; between inferences the helpers sleep. */
#define _GNU_SOURCE
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CACHE_LINE = 64, SPINS = 2000, STACK_BYTES = 2 << 20 };

typedef enum { IDLE, RUNNING, STOPPING } pool_state;

/* Each has a cache line of its own, so that waiting disturbs no other core. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic(const ap_stage *) stage; /* set by the caller, cleared by the helper when done */
    ap_pool *pool;
    int32_t part;
    pthread_t thread;
} helper;

struct ap_pool {
    const ap_plan *plan;
    const ap_worker *workers;
    int32_t count;
    ap_cpus cpus;
    pid_t process;
    _Atomic(pool_state) state;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    helper helpers[]; /* by part; the first is unused */
};

static void spin(void) {
#if defined(__arm__) || defined(__aarch64__)
    __asm__ volatile("yield");
#elif defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

static int32_t parts_of(const ap_pool *pool, const ap_stage *stage) { return ap_min(pool->count, stage->max_threads); }

static void sleep_while_idle(ap_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    while (pool->state == IDLE) pthread_cond_wait(&pool->wake, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

static void wake_to(ap_pool *pool, pool_state state) {
    pthread_mutex_lock(&pool->lock);
    pool->state = state;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
}

/* NULL when the pool stops. */
static const ap_stage *await_stage(helper *self) {
    for (int spins = 0;;) {
        const ap_stage *stage = atomic_load_explicit(&self->stage, memory_order_acquire);
        if (stage) return stage;
        if (spins < SPINS) {
            spins++;
            spin();
            continue;
        }
        switch (atomic_load(&self->pool->state)) {
        case RUNNING: sched_yield(); break;
        case IDLE: sleep_while_idle(self->pool); break;
        case STOPPING: return NULL;
        }
    }
}

static void await_done(helper *other) {
    for (int spins = 0; atomic_load_explicit(&other->stage, memory_order_acquire);) {
        if (spins < SPINS) {
            spins++;
            spin();
        } else {
            sched_yield();
        }
    }
}

static void *help(void *argument) {
    helper *self = argument;
    const ap_pool *pool = self->pool;
    ap_pin(pool->cpus);
    for (const ap_stage *stage; (stage = await_stage(self));) {
        ap_run_stage(stage, &pool->workers[self->part], self->part, parts_of(pool, stage));
        atomic_store_explicit(&self->stage, NULL, memory_order_release);
    }
    return NULL;
}

void ap_pool_run(ap_pool *pool) {
    const ap_plan *plan = pool->plan;
    wake_to(pool, RUNNING);
    const ap_stage *end = plan->stages + plan->stage_count;
    for (const ap_stage *stage = plan->stages; (stage = ap_follow_jumps(stage, pool->workers)) < end; stage++) {
        int32_t parts = parts_of(pool, stage);
        if (!stage->steps->kernel) pool->state = IDLE; /* A GPU stage takes too long to spin through. */
        if (parts > 1 && pool->state == IDLE) wake_to(pool, RUNNING);
        for (int32_t part = 1; part < parts; part++)
            atomic_store_explicit(&pool->helpers[part].stage, stage, memory_order_release);
        ap_run_stage(stage, &pool->workers[0], 0, parts);
        for (int32_t part = 1; part < parts; part++) await_done(&pool->helpers[part]);
    }
    pool->state = IDLE;
}

static bool start_helper(helper *self) {
    pthread_attr_t attributes;
    sigset_t all, before;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES); /* musl's default is 128 KB */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are for the program's own threads */
    int error = pthread_create(&self->thread, &attributes, help, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return !error;
}

ap_pool *ap_pool_start(const ap_plan *plan, const ap_worker *workers, int32_t count, ap_cpus cpus) {
    size_t bytes = sizeof(ap_pool) + (size_t)count * sizeof(helper);
    void *memory;
    if (posix_memalign(&memory, CACHE_LINE, bytes)) return NULL;
    ap_pool *pool = memset(memory, 0, bytes);
    pool->plan = plan, pool->workers = workers, pool->cpus = cpus, pool->process = getpid();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->count = 1; pool->count < count; pool->count++) {
        helper *next = &pool->helpers[pool->count];
        next->pool = pool, next->part = pool->count;
        if (!start_helper(next)) {
            ap_pool_stop(pool);
            return NULL;
        }
    }
    return pool;
}

bool ap_pool_is_alive(const ap_pool *pool) { return pool->process == getpid(); }

void ap_pool_stop(ap_pool *pool) {
    if (ap_pool_is_alive(pool)) {
        wake_to(pool, STOPPING);
        for (int32_t part = 1; part < pool->count; part++) pthread_join(pool->helpers[part].thread, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->lock);
    }
    free(pool);
}
