/* Stands in for the runner's main.c, and runs a plan between guard pages. fences.py builds it and writes its LAYOUT.
 *
 *   runner WEIGHTS LAYOUT INPUTS OUTPUTS SHARES start|end together|apart
 *
 * The arena, each share's scratch and the weights are mappings of their own, whose start or end touches a guard page.
 * `apart`, each kernel call also gets a copy of each operand in such a mapping, with only the bytes that it may use.
 * It faults if it reads before them or more than AP_OVERREAD past them, and must change no byte but its output's.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "schedule.h"

extern const ap_plan armplan_plan;

/* As a float it is NaN, which shows in any result that uses it. */
enum { POISON = 0xff, CANARY = 0xa5, MOST_OPERANDS = 16, ROOM = 1 << 22 };

/* The pixels of an operand that a call may use, halo included. If `reach` has a span, only the rows within reach. */
typedef struct {
    int32_t first_row, end_row, first_column, end_column, pixel_bytes;
    ap_reach reach;
} extent;

typedef struct {
    int32_t scratch_bytes;
    extent operands[]; /* the output, then the inputs */
} step_layout;

typedef struct {
    const ap_step *step;
    const step_layout *layout;
} fenced_step;

/* Bytes with slack after them, between two guard pages. */
typedef struct {
    uint8_t *data, *first, *end;
} pen;

static bool at_end;
static uint8_t *operand_rooms[MOST_OPERANDS], *scratch_room;
static ap_worker worker;
static volatile ptrdiff_t current_step;

__attribute__((noreturn)) static void fail(const char *problem) {
    fprintf(stderr, "step %td: %s\n", current_step, problem);
    _exit(1);
}

static void report_fault(int signal) { fail(signal == SIGBUS ? "a misaligned access" : "it touched a guard page"); }

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
static size_t page(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static uint8_t *guarded_room(size_t bytes) {
    uint8_t *all = mmap(NULL, bytes + 2 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED || mprotect(all + ROOM, bytes, PROT_READ | PROT_WRITE)) fail("out of memory");
    return all + ROOM;
}

static uint8_t *guarded(size_t bytes) {
    const size_t room = round_up(bytes, page());
    return (uint8_t *)memset(guarded_room(room), POISON, room) + (at_end ? room - bytes : 0);
}

/* On the side with no guard page, a margin catches stray writes. */
static pen pen_in(uint8_t *room, size_t bytes, uint8_t filler) {
    const size_t margin = 1024, whole = bytes + AP_OVERREAD + margin;
    if (whole > ROOM) fail("an operand is too large for this test");
    uint8_t *first = memset(at_end ? room + ROOM - whole : room, filler, whole);
    return (pen){first + (at_end ? margin : 0), first, first + whole};
}

static bool is_all(const uint8_t *first, const uint8_t *end, uint8_t byte) {
    return first == end || (*first == byte && !memcmp(first, first + 1, (size_t)(end - first - 1)));
}

static extent in_call(extent whole, const ap_call *call) {
    const ap_reach reach = whole.reach;
    if (reach.span) {
        whole.first_row = ap_max(whole.first_row, call->begin * reach.stride - reach.pad);
        whole.end_row = ap_min(whole.end_row, (call->end - 1) * reach.stride - reach.pad + reach.span);
    }
    return whole;
}

static size_t span_of(const ap_view *view, extent used) {
    if (used.first_row >= used.end_row) return 0;
    return (size_t)(used.end_row - 1 - used.first_row) * view->row_stride +
           (size_t)(used.end_column - 1 - used.first_column) * view->pixel_stride + used.pixel_bytes;
}

static bool lies_in(const uint8_t *first, size_t bytes, const uint8_t *region, size_t region_bytes) {
    return first >= region && first + bytes + AP_OVERREAD <= region + region_bytes;
}

static void require_slack(const ap_view *view, extent used) {
    const uint8_t *first = ap_pixel(view, used.first_row, used.first_column);
    const size_t bytes = span_of(view, used);
    if (bytes && !lies_in(first, bytes, worker.arena, armplan_plan.shared_bytes) &&
        !lies_in(first, bytes, worker.scratch, armplan_plan.scratch_bytes) &&
        !lies_in(first, bytes, worker.weights, armplan_plan.weights_bytes))
        fail("an operand and its slack are not inside the arena, the scratch or the weights");
}

/* Without a source, it fills them with CANARY. */
static void copy_pixels(const ap_view *to, const ap_view *from, extent used) {
    if (to->pixel_stride == used.pixel_bytes) {
        used.pixel_bytes *= used.end_column - used.first_column;
        used.end_column = used.first_column + 1;
    }
    for (int32_t row = used.first_row; row < used.end_row; row++)
        for (int32_t column = used.first_column; column < used.end_column; column++)
            if (from) memcpy(ap_pixel(to, row, column), ap_pixel(from, row, column), (size_t)used.pixel_bytes);
            else memset(ap_pixel(to, row, column), CANARY, (size_t)used.pixel_bytes);
}

static ap_view moved(const ap_view *view, extent used, uint8_t *first) {
    ap_view copy = *view;
    copy.data = first + (view->data - (uint8_t *)ap_pixel(view, used.first_row, used.first_column));
    return copy;
}

static void call_apart(const void *layer, const ap_call *call) {
    const fenced_step *fenced = layer;
    const ap_step *step = fenced->step;
    current_step = step - armplan_plan.steps;
    if (step->input_count >= MOST_OPERANDS) fail("too many operands for this test");
    ap_view views[MOST_OPERANDS];
    pen pens[MOST_OPERANDS];
    for (int32_t i = 0; i <= step->input_count; i++) {
        const ap_view *view = i ? &call->inputs[i - 1] : &call->output;
        const extent used = in_call(fenced->layout->operands[i], call);
        require_slack(view, used);
        pens[i] = pen_in(operand_rooms[i], span_of(view, used), i ? POISON : CANARY);
        views[i] = moved(view, used, pens[i].data);
        if (i || !used.reach.span) copy_pixels(&views[i], view, used);
        if (i) mprotect(operand_rooms[i], ROOM, PROT_READ);
    }
    const size_t scratch_bytes = (size_t)fenced->layout->scratch_bytes;
    const pen scratch = pen_in(scratch_room, round_up(scratch_bytes, 64), POISON);

    step->kernel(step->layer, &(ap_call){views + 1, views[0], call->weights, scratch.data, call->begin, call->end});

    const extent made = in_call(fenced->layout->operands[0], call);
    copy_pixels(&call->output, views, made);
    copy_pixels(views, NULL, made);
    if (!is_all(pens[0].first, pens[0].end, CANARY)) fail("it wrote outside its output");
    if (!is_all(scratch.first, scratch.data, POISON) || !is_all(scratch.data + scratch_bytes, scratch.end, POISON))
        fail("it wrote outside its scratch");
    for (int32_t i = 1; i <= step->input_count; i++) mprotect(operand_rooms[i], ROOM, PROT_READ | PROT_WRITE);
}

static const ap_step *steps_apart(const int32_t *layout) {
    ap_step *steps = calloc((size_t)armplan_plan.step_count + 1, sizeof *steps);
    fenced_step *fenced = calloc((size_t)armplan_plan.step_count + 1, sizeof *fenced);
    for (int32_t i = 0; i < armplan_plan.step_count; i++) {
        steps[i] = armplan_plan.steps[i];
        fenced[i] = (fenced_step){&armplan_plan.steps[i], (const step_layout *)layout};
        steps[i].kernel = call_apart, steps[i].layer = &fenced[i];
        layout += (sizeof(step_layout) + (1 + (size_t)steps[i].input_count) * sizeof(extent)) / sizeof *layout;
    }
    for (int i = 0; i < MOST_OPERANDS; i++) operand_rooms[i] = guarded_room(ROOM);
    scratch_room = guarded_room(ROOM);
    return steps;
}

static void read_into(void *to, size_t bytes, FILE *file) {
    if (!file || fread(to, 1, bytes, file) != bytes) fail("a file is missing or short");
}

/* The layout starts with its length in words, and the offsets of the weights' guard pages, which end with 0. */
static const int32_t *open_weights(const char *weights_path, const char *layout_path) {
    FILE *file = fopen(layout_path, "rb");
    uint32_t words;
    read_into(&words, sizeof words, file);
    int32_t *layout = calloc(words, sizeof *layout);
    read_into(layout, words * sizeof *layout, file);
    const size_t room = round_up(armplan_plan.weights_bytes, page());
    uint8_t *weights = guarded_room(room);
    read_into(weights, armplan_plan.weights_bytes, fopen(weights_path, "rb"));
    mprotect(weights, room, PROT_READ);
    for (; *layout; layout++)
        if (mprotect(weights + *layout, page(), PROT_NONE)) fail("cannot guard a constant");
    worker.weights = weights;
    return layout + 1;
}

int main(int count, char **words) {
    if (count != 8) fail("wrong arguments");
    const int32_t shares = atoi(words[5]);
    at_end = !strcmp(words[6], "end");
    signal(SIGSEGV, report_fault), signal(SIGBUS, report_fault);
    const int32_t *layout = open_weights(words[1], words[2]);
    const ap_step *steps = strcmp(words[7], "apart") ? armplan_plan.steps : steps_apart(layout);
    uint8_t *scratches[AP_MAX_THREADS];
    for (int32_t i = 0; i < shares; i++) scratches[i] = guarded(armplan_plan.scratch_bytes);
    worker.arena = guarded(armplan_plan.shared_bytes);

    FILE *inputs = fopen(words[3], "rb"), *outputs = fopen(words[4], "wb");
    for (int32_t i = 0; i < armplan_plan.input_count; i++)
        read_into(worker.arena + armplan_plan.inputs[i].offset, armplan_plan.inputs[i].bytes, inputs);
    for (int32_t i = 0; i < armplan_plan.stage_count; i++) {
        ap_stage stage = armplan_plan.stages[i];
        current_step = stage.steps - armplan_plan.steps;
        stage.steps = steps + current_step;
        /* Even the smallest stages are shared out. The last share goes first, so that writing into it shows. */
        const int32_t parts = ap_min(shares, stage.steps[stage.step_count - 1].work);
        for (int32_t part = parts; part--;) {
            worker.scratch = scratches[part];
            ap_run_stage(&stage, &worker, part, parts);
        }
    }
    for (int32_t i = 0; i < armplan_plan.output_count; i++)
        fwrite(worker.arena + armplan_plan.outputs[i].offset, 1, armplan_plan.outputs[i].bytes, outputs);
    return fclose(outputs);
}
