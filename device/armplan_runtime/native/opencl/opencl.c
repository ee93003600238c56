/* The accelerator that runs a plan's GPU steps. Kernels are only queued; the CPU waits at each transfer. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cache.h"
#include "driver.h"
#include "launch.h"
#include "tuning.h"

enum { LAUNCHES_PER_FLUSH = 8 }; /* so that the GPU starts while the rest are being queued */

/* Mali shares the CPU's memory, so mapping a buffer that the driver allocated copies nothing. */
static bool copy(ap_session *session, cl_command_queue queue, cl_mem buffer, size_t offset, size_t bytes,
                 const void *from, void *to, const ap_step *step) {
    int32_t error;
    uint64_t access = from ? CL_MAP_WRITE_INVALIDATE_REGION : CL_MAP_READ;
    void *mapped = session->cl.EnqueueMapBuffer(queue, buffer, true, access, offset, bytes, 0, NULL, NULL, &error);
    if (!error) {
        memcpy(from ? mapped : to, from ? from : mapped, bytes);
        error = session->cl.EnqueueUnmapMemObject(queue, buffer, mapped, 0, NULL, NULL);
    }
    return ap_succeeded(session, error, step ? "share the values of" : "take the weights", step);
}

static bool allocate(ap_session *session, const uint8_t *weights) {
    const ap_plan *plan = session->plan;
    int32_t error;
    session->arena = session->cl.CreateBuffer(session->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                              plan->gpu_bytes, NULL, &error);
    if (!ap_succeeded(session, error, "allocate the activations", NULL)) return false;
    session->weights = session->cl.CreateBuffer(session->context, CL_MEM_READ_ONLY | CL_MEM_ALLOC_HOST_PTR,
                                                plan->weights_bytes, NULL, &error);
    if (!ap_succeeded(session, error, "allocate the weights", NULL)) return false;
    if (!copy(session, session->queue, session->weights, 0, plan->weights_bytes, weights, NULL, NULL)) return false;
    /* The CPU reads few of the weights again, and those are paged back in from the file. */
    madvise((void *)weights, plan->weights_bytes, MADV_DONTNEED);
    return ap_succeeded(session, session->cl.Finish(session->queue), "take the weights", NULL);
}

static void prepare_launches(ap_session *session) {
    const ap_plan *plan = session->plan;
    ap_find_cache(session);
    ap_load_tuning(session);
    for (int32_t i = 0; i < plan->step_count && session->status == AP_OK; i++) {
        const ap_step *step = &plan->steps[i];
        if (!ap_launches_kernel(step)) continue;
        ap_launch *launch = &session->launches[i], *first = &session->launches[ap_first_like(plan, step) - plan->steps];
        if (first == launch) {
            session->gpu.device.program_count++;
            ap_prepare(session, step, launch);
        } else {
            ap_prepare_like(session, step, launch, first);
        }
    }
}

static ap_status open_gpu(const ap_plan *plan, const uint8_t *weights, ap_gpu **gpu) {
    ap_session *session = calloc(1, sizeof *session + (size_t)plan->step_count * sizeof(ap_launch));
    if (!session) return AP_OUT_OF_MEMORY;
    *gpu = &session->gpu;
    session->plan = plan;
    if (ap_connect(session) && allocate(session, weights)) prepare_launches(session);
    if (session->gpu.device.programs_built) ap_prune_cache(session);
    return session->status;
}

static void close_gpu(ap_gpu *gpu) {
    ap_session *session = (ap_session *)gpu;
    if (!ap_is_forked()) {
        for (int32_t i = 0; i < session->plan->step_count; i++) ap_release(session, &session->launches[i]);
        if (session->arena) session->cl.ReleaseMemObject(session->arena);
        if (session->weights) session->cl.ReleaseMemObject(session->weights);
        ap_disconnect(session);
    }
    free(session);
}

static ap_status begin_run(ap_gpu *gpu) {
    ap_session *session = (ap_session *)gpu;
    session->status = AP_OK, session->unflushed = 0;
    ap_require_unforked(session);
    return session->status;
}

static void cross(ap_session *session, const ap_step *step, const ap_worker *worker, cl_command_queue queue) {
    const ap_opencl_layer *layer = ap_layer_of(step);
    uint32_t from = step->inputs[0].offset, to = step->output.offset;
    if (layer->action == AP_UPLOAD)
        copy(session, queue, session->arena, to, layer->bytes, worker->arena + from, NULL, step);
    else
        copy(session, queue, session->arena, from, layer->bytes, NULL, worker->arena + to, step);
}

static void run_step(const ap_step *step, const ap_worker *worker) {
    ap_session *session = (ap_session *)worker->gpu;
    if (session->status != AP_OK) return;
    ap_launch *launch = &session->launches[step - session->plan->steps];
    bool timed = worker->step_nanoseconds;
    cl_command_queue queue = ap_queue(session, timed);
    if (ap_launches_kernel(step)) {
        ap_succeeded(session, ap_start(session, step, launch, timed), "start the kernel of", step);
        if (++session->unflushed % LAUNCHES_PER_FLUSH == 0) session->cl.Flush(queue);
    } else if (timed) {
        /* Waiting for the earlier kernels counts as their time, not as the transfer's. */
        ap_succeeded(session, session->cl.Finish(queue), "finish its kernels", NULL);
        uint64_t start = ap_nanoseconds();
        cross(session, step, worker, queue);
        launch->nanoseconds = ap_nanoseconds() - start;
    } else {
        cross(session, step, worker, queue);
    }
}

static ap_status end_run(ap_gpu *gpu, uint64_t *layer_nanoseconds) {
    ap_session *session = (ap_session *)gpu;
    cl_command_queue queue = ap_queue(session, layer_nanoseconds);
    ap_succeeded(session, session->cl.Finish(queue), "finish its kernels", NULL);
    for (int32_t i = 0; i < session->plan->step_count; i++) {
        const ap_step *step = &session->plan->steps[i];
        ap_launch *launch = &session->launches[i];
        if (launch->event) ap_conclude(session, step, launch, layer_nanoseconds);
        if (layer_nanoseconds && ap_layer_of(step)) layer_nanoseconds[i] = launch->nanoseconds;
    }
    return session->status;
}

static ap_status tune(ap_gpu *gpu, double seconds, const char *path) {
    ap_session *session = (ap_session *)gpu;
    if (begin_run(gpu) == AP_OK) ap_search_tuning(session, seconds, path);
    ap_prune_cache(session);
    return session->status;
}

const ap_accelerator ap_opencl = {open_gpu, close_gpu, begin_run, run_step, end_run, tune};
