#include "launch.h"

#include <string.h>

#include "driver.h"
#include "program.h"

/* A kernel takes its output, its inputs, and then its constants. */
static ap_operand operand_of(const ap_step *step, int32_t index) {
    if (index == 0) return step->output;
    if (index <= step->input_count) return step->inputs[index - 1];
    return (ap_operand){.region = AP_WEIGHTS, .offset = ap_layer_of(step)->constants[index - 1 - step->input_count]};
}

static bool bind(ap_session *session, const ap_step *step, cl_kernel kernel) {
    const ap_opencl_layer *layer = ap_layer_of(step);
    int32_t error = 0;
    for (int32_t i = 0; !error && i < 1 + step->input_count + layer->constant_count; i++) {
        ap_operand operand = operand_of(step, i);
        uint32_t argument = 2 * (uint32_t)i;
        cl_mem buffer = operand.region == AP_WEIGHTS ? session->weights : session->arena;
        error = session->cl.SetKernelArg(kernel, argument, sizeof buffer, &buffer);
        if (!error) error = session->cl.SetKernelArg(kernel, argument + 1, sizeof operand.offset, &operand.offset);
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

bool ap_prepare_like(ap_session *session, const ap_step *step, ap_launch *launch, const ap_launch *ready) {
    *launch = (ap_launch){.choice = ready->choice, .program = ready->program};
    session->cl.RetainProgram(launch->program);
    return ap_prepare(session, step, launch);
}

/* Doubles a work group along an axis while it stays within the device's limits and the size of the work. */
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

/* A driver's watchdog ends a job that takes too long, so a large layer is launched in parts along its longest axis. */
int32_t ap_start(ap_session *session, const ap_step *step, ap_launch *launch, bool timed) {
    cl_command_queue queue = ap_queue(session, timed);
    const bool host_times = timed && !session->timed_queue;
    const size_t *global = launch->global, *local = launch->local, parts = (size_t)ap_max(ap_layer_of(step)->parts, 1);
    int axis = 0;
    for (int other = 1; other < 3; other++)
        if (global[other] / local[other] > global[axis] / local[axis]) axis = other;
    const size_t each = ((global[axis] / local[axis] - 1) / parts + 1) * local[axis];

    launch->nanoseconds = 0;
    const uint64_t start = host_times ? ap_nanoseconds() : 0;
    for (size_t first[3] = {0}, size[3] = {global[0], global[1], global[2]};; first[axis] += each) {
        const bool is_last = first[axis] + each >= global[axis];
        size[axis] = is_last ? global[axis] - first[axis] : each;
        int32_t error = session->cl.EnqueueNDRangeKernel(queue, launch->kernel, 3, first[axis] ? first : NULL, size,
                                                         local, 0, NULL, &launch->event);
        if (!error && (host_times || !is_last)) error = session->cl.Finish(queue);
        if (host_times) launch->nanoseconds = ap_nanoseconds() - start;
        if (error || is_last || !ap_conclude(session, step, launch, timed)) return error;
    }
}

static uint64_t elapsed(ap_session *session, ap_launch *launch) {
    uint64_t start = 0, end = 0;
    int32_t error = session->cl.GetEventProfilingInfo(launch->event, CL_PROFILING_COMMAND_START, 8, &start, NULL);
    if (!error) error = session->cl.GetEventProfilingInfo(launch->event, CL_PROFILING_COMMAND_END, 8, &end, NULL);
    return ap_succeeded(session, error, "time a kernel", NULL) && end > start ? end - start : 0;
}

/* clFinish succeeds even where a kernel was stopped by a fault or a watchdog. Only the kernel's event shows that. */
bool ap_conclude(ap_session *session, const ap_step *step, ap_launch *launch, bool timed) {
    int32_t outcome = 0;
    int32_t error =
        session->cl.GetEventInfo(launch->event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof outcome, &outcome, NULL);
    const bool finished = ap_succeeded(session, error ? error : ap_min(outcome, 0), "finish the kernel of", step);
    if (finished && timed && session->timed_queue) launch->nanoseconds += elapsed(session, launch);
    session->cl.ReleaseEvent(launch->event);
    launch->event = NULL;
    return session->status == AP_OK;
}

void ap_release(ap_session *session, ap_launch *launch) {
    if (launch->kernel) session->cl.ReleaseKernel(launch->kernel);
    if (launch->program) session->cl.ReleaseProgram(launch->program);
    launch->kernel = launch->program = NULL;
}

/* The compiler writes identical strings only once, so comparing their addresses is enough. */
const ap_step *ap_first_like(const ap_plan *plan, const ap_step *step) {
    const ap_opencl_layer *layer = ap_layer_of(step);
    const ap_step *other = plan->steps;
    while (!ap_launches_kernel(other) || memcmp(ap_layer_of(other)->sources, layer->sources, sizeof layer->sources))
        other++;
    return other;
}
