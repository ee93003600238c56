/* Stands in for the runner: runs a plan twice between trace.c's marks, with a mark before each kernel call. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "schedule.h"

extern const ap_plan armplan_plan;

enum { MARK_START = 0x7A110001, MARK_STOP = 0x7A110002, MARK_LAYER = 0x7B000000 };

static void marked_kernel(const void *layer, const ap_call *call) {
    const ap_step *step = layer;
    close(MARK_LAYER + (int)(step - armplan_plan.steps));
    step->kernel(step->layer, call);
}

int main(int argc, char **argv) {
    ap_plan plan = armplan_plan;
    ap_step *steps = calloc((size_t)plan.step_count, sizeof *steps);
    ap_stage *stages = calloc((size_t)plan.stage_count, sizeof *stages);
    for (int32_t i = 0; i < plan.step_count; i++) {
        steps[i] = plan.steps[i];
        steps[i].kernel = marked_kernel;
        steps[i].layer = &plan.steps[i];
    }
    for (int32_t i = 0; i < plan.stage_count; i++) {
        stages[i] = plan.stages[i];
        stages[i].steps = steps + (plan.stages[i].steps - plan.steps);
    }
    plan.steps = steps;
    plan.stages = stages;

    ap_model *model;
    if (argc != 2 || ap_open(&plan, argv[1], 1, &model) != AP_OK) return 1;
    for (int pass = 0; pass < 2; pass++) {
        for (int32_t i = 0; i < plan.input_count; i++) memset(ap_input(model, i), 0, plan.inputs[i].bytes);
        close(MARK_START);
        ap_run(model);
        close(MARK_STOP);
    }
    return 0;
}
