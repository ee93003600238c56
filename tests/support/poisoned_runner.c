/* Runs a sequence through the C API, so that using memory past a true length changes the result.
 *
 * Before each run, every byte of the arena is poison, except the true extents of the inputs and the state. A buffer is
 * poisoned again before the first stage that writes it, since others have used its bytes by then, and the scratch
 * before every stage. A stage fails if it writes the red zone that follows a buffer's capacity or the scratch.
 *
 *     poisoned WEIGHTS INPUTS OUTPUTS RUNS POISON SHARES
 *
 * poison.py writes INPUTS: the layout, and then for each run the bytes of each state and a record of the runner's. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lengths.h"
#include "plan.h"

enum { RED_ZONE_BYTES = 64 };

typedef struct {
    int32_t offset, capacity_bytes, is_new;
} written_buffer;

typedef struct {
    int32_t number; /* among the stages that have steps */
    int32_t count;
    written_buffer *written;
} stage_layout;

static ap_plan plan;
static stage_layout *layouts;
static int32_t current_stage = -1, shares;
static uint8_t poison;
static FILE *inputs, *outputs;

static void require(int condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "stage %d: %s\n", current_stage, problem);
    _exit(1);
}

static void crashed(int number) { require(0, number == SIGFPE ? "it divided by zero" : "it crashed"); }

static void take(void *place, size_t bytes) { require(fread(place, 1, bytes, inputs) == bytes, "the inputs are cut short"); }

static void require_ok(ap_status status) { require(status == AP_OK, ap_status_text(status)); }

static int is_poison(const uint8_t *zone) { return *zone == poison && !memcmp(zone, zone + 1, RED_ZONE_BYTES - 1); }

/* The shares run last to first, so one that needs another's input to be unchanged shows in one pass or the other. */
static void run_checked(const ap_stage *stage, const ap_worker *worker, int32_t part, int32_t parts) {
    const stage_layout *layout = &layouts[stage - plan.stages];
    const written_buffer *first = layout->written, *end = first + layout->count;
    current_stage = layout->number;
    for (const written_buffer *buffer = first; buffer < end; buffer++) {
        int32_t kept = buffer->is_new ? 0 : buffer->capacity_bytes;
        memset(worker->arena + buffer->offset + kept, poison, (size_t)(buffer->capacity_bytes - kept + RED_ZONE_BYTES));
    }
    for (parts = shares, part = parts - 1; part >= 0; part--) {
        memset(worker->scratch, poison, plan.scratch_bytes);
        ap_run_stage(&armplan_plan.stages[stage - plan.stages], worker, part, parts);
        require(is_poison(worker->scratch + plan.scratch_bytes - RED_ZONE_BYTES), "it wrote past the scratch");
    }
    for (const written_buffer *buffer = first; buffer < end; buffer++)
        require(is_poison(worker->arena + buffer->offset + buffer->capacity_bytes), "it wrote past a buffer's capacity");
    current_stage = -1;
}

static void wrap_stages(void) {
    ap_stage *stages = calloc((size_t)armplan_plan.stage_count + 1, sizeof *stages);
    layouts = calloc((size_t)armplan_plan.stage_count + 1, sizeof *layouts);
    plan = armplan_plan, plan.stages = stages;
    for (int32_t i = 0, number = 0; i < plan.stage_count; i++) {
        stages[i] = armplan_plan.stages[i];
        if (stages[i].jump) continue;
        stages[i].run = run_checked, layouts[i].number = number++;
        take(&layouts[i].count, sizeof(int32_t));
        layouts[i].written = calloc((size_t)layouts[i].count + 1, sizeof(written_buffer));
        take(layouts[i].written, (size_t)layouts[i].count * sizeof(written_buffer));
    }
}

static void poison_all_but_state(uint8_t *arena) {
    size_t arena_bytes = (size_t)plan.shared_bytes + plan.scratch_bytes;
    uint8_t *before = memcpy(malloc(arena_bytes), arena, arena_bytes);
    memset(arena, poison, arena_bytes);
    for (int32_t i = 0, bytes; i < plan.state_count; i++) {
        take(&bytes, sizeof bytes);
        memcpy(arena + plan.states[i].offset, before + plan.states[i].offset, (size_t)bytes);
    }
    free(before);
}

static void run_once(ap_model *model) {
    int32_t shape[AP_MAX_RANK];
    poison_all_but_state((uint8_t *)ap_output(model, 0) - plan.outputs->offset);
    for (int32_t i = 0; i < plan.input_count; i++) {
        const ap_tensor *tensor = &plan.inputs[i];
        if (tensor->varies) {
            take(shape, (size_t)tensor->rank * sizeof *shape);
            require_ok(ap_set_input_shape(model, i, shape));
        }
        take(ap_input(model, i), tensor->varies ? ap_bytes_at(tensor, shape) : tensor->bytes);
    }
    require_ok(ap_run(model));
    for (int32_t i = 0; i < plan.output_count; i++) {
        size_t bytes = ap_output_shape(model, i, shape);
        require(bytes <= plan.outputs[i].bytes, "an output is longer than its capacity");
        if (plan.outputs[i].varies) fwrite(shape, sizeof *shape, (size_t)plan.outputs[i].rank, outputs);
        fwrite(ap_output(model, i), 1, bytes, outputs);
    }
}

int main(int count, char **words) {
    require(count == 7, "expected WEIGHTS INPUTS OUTPUTS RUNS POISON SHARES");
    inputs = fopen(words[2], "rb"), outputs = fopen(words[3], "wb");
    require(inputs && outputs, "a file cannot be opened");
    poison = (uint8_t)atoi(words[5]), shares = atoi(words[6]);
    signal(SIGSEGV, crashed), signal(SIGBUS, crashed), signal(SIGFPE, crashed);
    wrap_stages();
    ap_model *model;
    require_ok(ap_open(&plan, words[1], 1, &model));
    for (int runs = atoi(words[4]); runs > 0; runs--) run_once(model);
    ap_close(model);
    return fclose(outputs) != 0;
}
