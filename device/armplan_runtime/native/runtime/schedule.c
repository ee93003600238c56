/* Runs one thread's share of a stage. */
#include "schedule.h"

#include <string.h>

typedef struct {
    int32_t begin, end;
} range;

/* How far a step of a chain has come. Row numbers reach into the padding: below 0, and past the tensor's height. */
typedef struct {
    ap_view output;
    range due;    /* the rows to make in this band */
    int32_t made; /* the row after the last one made */
} cursor;

typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

static range share_of(int32_t units, int32_t part, int32_t parts) {
    if (parts == 1) return (range){0, units};
    int32_t each = units / parts, spare = units % parts;
    int32_t begin = part * each + ap_min(part, spare);
    return (range){begin, begin + each + (part < spare)};
}

static ap_view view_of(const ap_operand *operand, const ap_worker *worker) {
    const uint8_t *data;
    if (operand->region == AP_WINDOW) data = worker->scratch + operand->offset;
    else if (operand->region == AP_WEIGHTS) data = worker->weights + operand->offset;
    else if (operand->region == AP_INPUT && worker->lent_input)
        data = worker->lent_input + (operand->offset - worker->plan->inputs->offset);
    else data = worker->arena + operand->offset;
    return (ap_view){(uint8_t *)data, 0, operand->row_stride, operand->pixel_stride};
}

/* Fills `count` runs of `bytes`, `stride` apart. Most runs are one pixel, too short to repay a call of memset. */
static void fill_runs(uint8_t *run, int32_t count, int32_t stride, int32_t bytes, uint8_t byte) {
    sixteen_bytes vector = (sixteen_bytes){0} + byte;
    for (; count > 0; count--, run += stride) {
        if (bytes >= 16) {
            for (int32_t at = 0; at < bytes - 16; at += 16) memcpy(run + at, &vector, 16);
            memcpy(run + bytes - 16, &vector, 16);
        } else if (bytes >= 8) {
            memcpy(run, &vector, 8);
            memcpy(run + bytes - 8, &vector, 8);
        } else if (bytes >= 4) {
            memcpy(run, &vector, 4);
            memcpy(run + bytes - 4, &vector, 4);
        } else {
            run[0] = run[bytes / 2] = run[bytes - 1] = byte;
        }
    }
}

/* Fills pixels from the gap before `row` onwards. Other tensors may own the bytes between them. */
static void fill_pixels(const ap_view *view, const ap_halo *halo, int32_t row, int32_t count) {
    if (count <= 0) return;
    uint8_t *first = ap_pixel(view, row, -halo->gap);
    if (view->pixel_stride == halo->pixel_bytes)
        fill_runs(first, 1, 0, count * halo->pixel_bytes, halo->byte);
    else
        fill_runs(first, count, view->pixel_stride, halo->pixel_bytes, halo->byte);
}

/* Fills those of the rows that are padding and the gaps before the others. `closed` adds the gap after the last. */
static void fill_halo(const ap_view *view, const ap_halo *halo, range rows, int closed) {
    int32_t pitch = halo->gap + halo->width;
    int32_t first = ap_max(rows.begin, 0), below = ap_max(rows.begin, halo->rows);
    fill_pixels(view, halo, rows.begin, (ap_min(rows.end, 0) - rows.begin) * pitch);
    for (int32_t column = -halo->gap; column < 0; column++)
        fill_runs(ap_pixel(view, first, column), ap_min(rows.end, halo->rows) - first, view->row_stride,
                  halo->pixel_bytes, halo->byte);
    fill_pixels(view, halo, below, (rows.end - below) * pitch);
    if (closed) fill_pixels(view, halo, rows.end, halo->gap);
}

/* For a tensor in the arena, which threads share. The thread that makes an edge row fills the halo beyond it. */
static void fill_shared_halo(const ap_view *view, const ap_halo *halo, range rows) {
    if (rows.begin == rows.end) return;
    int last = rows.end == halo->rows;
    fill_halo(view, halo, (range){rows.begin ? rows.begin : -halo->top, rows.end + (last ? halo->bottom : 0)}, last);
}

static void call_kernel(const ap_step *step, const ap_worker *worker, const cursor *previous, const ap_view *output,
                        range units) {
    ap_view inputs[ap_max(step->input_count, 1)]; /* C has no empty arrays. */
    for (int32_t i = 0; i < step->input_count; i++)
        inputs[i] = previous && step->inputs[i].region == AP_PREVIOUS ? (previous - step->inputs[i].offset)->output
                                                                      : view_of(&step->inputs[i], worker);
    ap_call call = {inputs, *output, worker->weights, worker->scratch, units.begin, units.end};
    step->kernel(step->layer, &call);
}

static uint64_t start_clock(const ap_worker *worker) { return worker->step_nanoseconds ? ap_nanoseconds() : 0; }

/* Adds the time since the clock was last read to the step's total. */
static void charge(const ap_step *step, const ap_worker *worker, uint64_t *clock) {
    if (!worker->step_nanoseconds) return;
    uint64_t now = ap_nanoseconds();
    worker->step_nanoseconds[step - worker->plan->steps] += now - *clock;
    *clock = now;
}

static void run_alone(const ap_stage *stage, const ap_step *step, const ap_worker *worker, int32_t part,
                      int32_t parts) {
    uint64_t clock = start_clock(worker);
    ap_view output = view_of(&step->output, worker);
    range units = share_of(step->work, part, parts);
    if (units.begin < units.end) call_kernel(step, worker, NULL, &output, units);
    if (step->halo) fill_shared_halo(&output, step->halo, share_of(step->halo->rows, part, parts));
    charge(stage->steps, worker, &clock);
}

static range inside(range rows, int32_t height) { return (range){ap_max(rows.begin, 0), ap_min(rows.end, height)}; }

/* Moves bytes to a lower address. The static runner's C library has no NEON memmove. */
static void move_down(uint8_t *to, const uint8_t *from, size_t bytes) {
    for (; bytes >= 64; bytes -= 64, from += 64, to += 64) {
        sixteen_bytes parts[4];
        for (int i = 0; i < 4; i++) memcpy(&parts[i], from + 16 * i, 16);
        for (int i = 0; i < 4; i++) memcpy(to + 16 * i, &parts[i], 16);
    }
    for (uint32_t word; bytes >= 4; bytes -= 4, from += 4, to += 4) memcpy(&word, from, 4), memcpy(to, &word, 4);
    for (; bytes; bytes--) *to++ = *from++;
}

/* Slides the rolling window down to `first_row`, moving up the rows that it already holds from there on. */
static void slide(cursor *window, const ap_halo *halo, int32_t first_row) {
    ap_view *view = &window->output;
    if (window->made > first_row) {
        size_t gap = halo ? (size_t)halo->gap * view->pixel_stride : 0;
        size_t bytes = (size_t)(window->made - first_row) * view->row_stride + gap;
        move_down(view->data - gap, (uint8_t *)ap_row(view, first_row) - gap, bytes);
    }
    view->first_row = first_row;
}

/* Works back from the last step's rows to those that each step before it must add, and makes room for them. */
static void prepare_band(const ap_step *steps, int32_t last, cursor *cursors) {
    for (int32_t i = last - 1; i >= 0; i--) {
        const ap_step *step = &steps[i], *reader = step + 1;
        range wanted = inside(cursors[i + 1].due, reader->work);
        cursor *at = &cursors[i];
        if (wanted.begin >= wanted.end) {
            at->due = (range){0, 0};
        } else if (step->output.region == AP_NEXT) {
            at->output = cursors[i + 1].output;
            at->due = wanted;
        } else {
            ap_reach reach = reader->reach;
            int32_t first_row = wanted.begin * reach.stride - reach.pad;
            int32_t kept_row = step->shortcut ? ap_max(at[step->shortcut].due.begin, 0) : first_row;
            slide(at, step->halo, ap_min(first_row, kept_row));
            at->due = (range){ap_max(first_row, at->made), (wanted.end - 1) * reach.stride - reach.pad + reach.span};
            at->made = at->due.end;
        }
    }
}

static void run_chain(const ap_stage *stage, const ap_step *steps, const ap_worker *worker, range rows) {
    uint64_t clock = start_clock(worker);
    int32_t last = stage->step_count - 1;
    cursor cursors[stage->step_count];
    for (int32_t i = 0; i <= last; i++)
        cursors[i] = (cursor){view_of(&steps[i].output, worker), {0, 0}, INT32_MIN};

    for (int32_t row = rows.begin; row < rows.end; row += stage->band) {
        cursors[last].due = (range){row, ap_min(row + stage->band, rows.end)};
        prepare_band(steps, last, cursors);
        for (int32_t i = 0; i <= last; i++) {
            const ap_step *step = &steps[i];
            const cursor *at = &cursors[i];
            range real = inside(at->due, step->work);
            if (real.begin < real.end) call_kernel(step, worker, i ? at - 1 : NULL, &at->output, real);
            if (step->halo && i == last)
                fill_shared_halo(&at->output, step->halo, at->due);
            else if (step->halo && at->due.begin < at->due.end)
                fill_halo(&at->output, step->halo, at->due, 1);
            charge(stage->steps + i, worker, &clock);
        }
    }
}

void ap_run_steps(const ap_stage *stage, const ap_step *steps, const ap_worker *worker, int32_t part, int32_t parts) {
    if (stage->step_count == 1)
        run_alone(stage, steps, worker, part, parts);
    else
        run_chain(stage, steps, worker, share_of(steps[stage->step_count - 1].work, part, parts));
}

void ap_run_stage(const ap_stage *stage, const ap_worker *worker, int32_t part, int32_t parts) {
    if (stage->run)
        stage->run(stage, worker, part, parts);
    else if (stage->steps->kernel)
        ap_run_steps(stage, stage->steps, worker, part, parts);
    else
        worker->plan->accelerator->run_step(stage->steps, worker);
}
