/* A tuning file holds an ap_choice for each step. Its name is a hash of the plan's programs, so it serves any plan
 * with the same layers, whatever their weights. */
#include "tuning.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"
#include "driver.h"
#include "launch.h"

enum { TIMINGS = 3, WIDEST_GROUP = 64, SMALLEST_GROUP = 16, LARGEST_GROUP = 256 };
static const ap_choice DEFAULT_CHOICE = {.blocking = 0, .group_width = 4, .group_size = 64};
static const double NOISE = 0.02; /* Another choice must be faster by more than this share. */

static uint64_t plan_key(const ap_plan *plan) {
    uint64_t hash = AP_EMPTY_HASH;
    for (int32_t i = 0; i < plan->step_count; i++) {
        if (!ap_launches_kernel(&plan->steps[i])) continue;
        const ap_opencl_layer *layer = ap_layer_of(&plan->steps[i]);
        hash = ap_hash_sources(ap_hash(ap_hash(hash, &i, sizeof i), layer->blockings, sizeof layer->blockings), layer);
    }
    return hash;
}

void ap_load_tuning(ap_session *session) {
    const ap_plan *plan = session->plan;
    ap_device *device = &session->gpu.device;
    size_t size;
    ap_cache_path(session, plan_key(plan), "tuning", session->tuning_path);
    ap_choice *stored = ap_read_cached(session->tuning_path, &size);
    device->tuning_path = session->tuning_path;
    device->is_tuned = stored && size == (size_t)plan->step_count * sizeof *stored;
    for (int32_t i = 0; device->is_tuned && i < plan->step_count; i++)
        if (ap_launches_kernel(&plan->steps[i]))
            device->is_tuned = stored[i].blocking < ap_layer_of(&plan->steps[i])->blocking_count;
    for (int32_t i = 0; i < plan->step_count; i++)
        session->launches[i].choice = device->is_tuned ? stored[i] : DEFAULT_CHOICE;
    free(stored);
}

/* The shortest of a few runs, or UINT64_MAX if the device refuses them. */
static uint64_t time_of(ap_session *session, const ap_step *step, ap_launch *launch) {
    uint64_t shortest = UINT64_MAX;
    for (int i = 0; i < TIMINGS; i++) {
        if (ap_start(session, step, launch, true)) return UINT64_MAX;
        ap_succeeded(session, session->cl.Finish(ap_queue(session, true)), "run the kernel of", step);
        if (!launch->event || !ap_conclude(session, step, launch, true)) return UINT64_MAX;
        if (launch->nanoseconds < shortest) shortest = launch->nanoseconds;
    }
    return shortest;
}

typedef struct {
    ap_session *session;
    const ap_step *step;
    ap_launch *best;
    uint64_t best_time;
    double deadline; /* in nanoseconds; it may be infinite */
} contest;

static bool is_open(const contest *c) { return c->session->status == AP_OK && (double)ap_nanoseconds() < c->deadline; }

static bool wins(contest *c, ap_launch *challenger) {
    uint64_t time = time_of(c->session, c->step, challenger);
    if ((double)time >= (1 - NOISE) * (double)c->best_time) return false;
    ap_launch beaten = *c->best;
    *c->best = *challenger, *challenger = beaten, c->best_time = time;
    return true;
}

static void try_blocking(contest *c, uint16_t blocking) {
    if (!is_open(c) || blocking == c->best->choice.blocking) return;
    ap_launch challenger = {.choice = c->best->choice};
    challenger.choice.blocking = blocking;
    if (ap_prepare(c->session, c->step, &challenger))
        wins(c, &challenger);
    else
        c->session->status = AP_OK; /* A blocking that the driver cannot build is skipped. */
    ap_release(c->session, &challenger);
}

static void try_group(contest *c, uint16_t width, uint16_t size) {
    ap_launch challenger = *c->best;
    challenger.choice.group_width = width, challenger.choice.group_size = size;
    if (!is_open(c) || !ap_shape_groups(c->session, c->step, &challenger)) return;
    if (memcmp(challenger.local, c->best->local, sizeof challenger.local)) wins(c, &challenger);
}

static void tune_step(contest *c) {
    for (uint16_t blocking = 0; blocking < ap_layer_of(c->step)->blocking_count; blocking++) try_blocking(c, blocking);
    for (uint16_t width = 1; width <= WIDEST_GROUP; width *= 2) try_group(c, width, c->best->choice.group_size);
    for (uint16_t size = SMALLEST_GROUP; size <= LARGEST_GROUP; size *= 2)
        try_group(c, c->best->choice.group_width, size);
}

/* Gives the step's choice to all others that have its program. */
static void spread(ap_session *session, const ap_step *tuned) {
    const ap_plan *plan = session->plan;
    const ap_launch *winner = &session->launches[tuned - plan->steps];
    for (const ap_step *step = tuned + 1; step < plan->steps + plan->step_count; step++) {
        if (!ap_launches_kernel(step) || ap_first_like(plan, step) != tuned) continue;
        ap_launch *launch = &session->launches[step - plan->steps];
        ap_release(session, launch);
        ap_prepare_like(session, step, launch, winner);
    }
}

/* The slowest programs are tuned first, in case the search runs out of time. */
static void tune_programs(ap_session *session, double deadline, double *totals) {
    const ap_plan *plan = session->plan;
    ap_device *device = &session->gpu.device;
    device->programs_tuned = 0;
    for (int32_t i = 0; i < plan->step_count; i++) {
        const ap_step *step = &plan->steps[i];
        if (!ap_launches_kernel(step)) continue;
        /* A total of 0 means that there is nothing to tune. */
        totals[ap_first_like(plan, step) - plan->steps] += 1 + (double)time_of(session, step, &session->launches[i]);
    }
    while (device->programs_tuned < device->program_count) {
        int32_t slowest = 0;
        for (int32_t i = 1; i < plan->step_count; i++) slowest = totals[i] > totals[slowest] ? i : slowest;
        const ap_step *step = &plan->steps[slowest];
        ap_launch *launch = &session->launches[slowest];
        contest c = {session, step, launch, time_of(session, step, launch), deadline};
        tune_step(&c);
        spread(session, step);
        if (!is_open(&c)) return;
        totals[slowest] = 0, device->programs_tuned++;
    }
}

void ap_search_tuning(ap_session *session, double seconds, const char *path) {
    size_t count = (size_t)session->plan->step_count;
    double *totals = calloc(count + 1, sizeof *totals);
    ap_choice *choices = calloc(count + 1, sizeof *choices);
    if (totals && choices) {
        tune_programs(session, (double)ap_nanoseconds() + seconds * 1e9, totals);
        for (size_t i = 0; i < count; i++) choices[i] = session->launches[i].choice;
        if (session->status == AP_OK && !ap_write_cached(path, choices, count * sizeof *choices))
            ap_fail(session, AP_GPU_FAILED, "cannot store the tuning as %s: %s. Make that folder writable", path,
                    strerror(errno));
    } else {
        ap_fail(session, AP_OUT_OF_MEMORY, "no memory");
    }
    free(totals), free(choices);
}
