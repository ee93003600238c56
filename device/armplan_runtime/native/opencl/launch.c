#include "launch.h"

#include <string.h>

#include "program.h"

static bool bind(ap_session *session, const ap_step *step, cl_kernel kernel) {
    const ap_opencl_layer *layer = ap_layer_of(step);
    int32_t error = 0;
    for (int32_t i = 0; !error && i < 1 + step->input_count + layer->constant_count; i++) {
        ap_operand operand = i == 0                   ? step->output
                             : i <= step->input_count ? step->inputs[i - 1]
                                                      : (ap_operand){AP_WEIGHTS, layer->constants[i - 1 - step->input_count], 0, 0};
        cl_mem buffer = operand.region == AP_WEIGHTS ? session->weights : session->arena;
        error = session->cl.SetKernelArg(kernel, 2 * (uint32_t)i, sizeof buffer, &buffer);
        if (!error) error = session->cl.SetKernelArg(kernel, 2 * (uint32_t)i + 1, sizeof operand.offset, &operand.offset);
    }
    return ap_succeeded(session, error, "take the operands of", step);
}

bool ap_prepare(ap_session *session, const ap_step *step, ap_launch *launch) {
    if (!launch->program) launch->program = ap_program(session, step, launch->choice.blocking);
    if (!launch->program) return false;
    int32_t error;
    launch->kernel = session->cl.CreateKernel(launch->program, "layer", &error);
    return ap_succeeded(session, error, "make the kernel of", step) && bind(session, step, launch->kernel) &&
           ap_shape_groups(session, step, launch);
}

/* Doubles a group along an axis while that stays within the limits and finds work to do. */
static void grow(const ap_session *session, ap_launch *launch, int axis, size_t most, size_t most_in_all) {
    size_t *local = launch->local;
    while (local[axis] < launch->global[axis] && 2 * local[axis] <= most &&
           2 * local[axis] <= session->largest_group[axis] && 2 * local[0] * local[1] * local[2] <= most_in_all)
        local[axis] *= 2;
}

bool ap_shape_groups(ap_session *session, const ap_step *step, ap_launch *launch) {
    const ap_opencl_layer *layer = ap_layer_of(step);
    size_t most;
    int32_t error = session->cl.GetKernelWorkGroupInfo(launch->kernel, session->device, CL_KERNEL_WORK_GROUP_SIZE,
                                                       sizeof most, &most, NULL);
    if (!ap_succeeded(session, error, "size the work groups of", step)) return false;
    ap_blocking blocking = layer->blockings[launch->choice.blocking];
    int32_t each[3] = {blocking.vectors, blocking.pixels, 1};
    for (int axis = 0; axis < 3; axis++)
        launch->global[axis] = (size_t)((layer->extent[axis] - 1) / each[axis] + 1), launch->local[axis] = 1;
    if (layer->team) {
        launch->local[0] = (size_t)layer->team;
        return true;
    }
    if (most > launch->choice.group_size) most = launch->choice.group_size;
    grow(session, launch, 0, launch->choice.group_width, most);
    for (int axis = 1; axis <= 3; axis++) grow(session, launch, axis % 3, most, most);
    for (int axis = 0; axis < 3; axis++) launch->global[axis] += -launch->global[axis] % launch->local[axis];
    return true;
}

int32_t ap_start(ap_session *session, ap_launch *launch, bool timed) {
    return session->cl.EnqueueNDRangeKernel(timed ? session->timed_queue : session->queue, launch->kernel, 3, NULL,
                                            launch->global, launch->local, 0, NULL, timed ? &launch->event : NULL);
}

uint64_t ap_elapsed(ap_session *session, ap_launch *launch) {
    uint64_t start = 0, end = 0;
    int32_t error = session->cl.GetEventProfilingInfo(launch->event, CL_PROFILING_COMMAND_START, 8, &start, NULL);
    if (!error) error = session->cl.GetEventProfilingInfo(launch->event, CL_PROFILING_COMMAND_END, 8, &end, NULL);
    session->cl.ReleaseEvent(launch->event);
    launch->event = NULL;
    return ap_succeeded(session, error, "time a kernel", NULL) && end > start ? end - start : 0;
}

void ap_release(ap_session *session, ap_launch *launch) {
    if (launch->kernel) session->cl.ReleaseKernel(launch->kernel);
    if (launch->program) session->cl.ReleaseProgram(launch->program);
    launch->kernel = launch->program = NULL;
}

/* The compiler writes equal texts once, so their addresses tell. */
const ap_step *ap_first_like(const ap_plan *plan, const ap_step *step) {
    const ap_opencl_layer *layer = ap_layer_of(step);
    const ap_step *other = plan->steps;
    while (!ap_launches_kernel(other) || memcmp(ap_layer_of(other)->sources, layer->sources, sizeof layer->sources))
        other++;
    return other;
}
