#include "program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"

static bool builds(ap_session *session, cl_program program, const char *options) {
    return !session->cl.BuildProgram(program, 1, &session->device, options, NULL, NULL);
}

static cl_program from_cache(ap_session *session, const char *path, const char *options) {
    size_t size;
    uint8_t *binary = ap_read_cached(path, &size);
    if (!binary) return NULL;
    cl_program program =
        session->cl.CreateProgramWithBinary(session->context, 1, &session->device, &size, &binary, NULL, NULL);
    free(binary);
    if (!program || builds(session, program, options)) return program;
    session->cl.ReleaseProgram(program);
    return NULL;
}

static bool to_cache(ap_session *session, const char *path, cl_program program) {
    size_t size = 0;
    session->cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    uint8_t *binary = size ? malloc(size) : NULL;
    bool kept = binary && !session->cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL) &&
                ap_write_cached(path, binary, size);
    free(binary);
    return kept;
}

static void report_build_failure(ap_session *session, const ap_step *step, cl_program program) {
    size_t size = 0;
    session->cl.GetProgramBuildInfo(program, session->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log) session->cl.GetProgramBuildInfo(program, session->device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    ap_fail(session, AP_KERNEL_NOT_BUILT,
            "the kernel of '%.200s' failed to build on %s (%s). Update the driver or use --backend cpu, and please "
            "report this with the compiler's log:\n%s",
            ap_layer_of(step)->name, session->name, session->driver, log ? log : "");
    free(log);
}

static cl_program from_source(ap_session *session, const ap_step *step, const char *options) {
    const ap_opencl_layer *layer = ap_layer_of(step);
    int32_t error;
    cl_program program = session->cl.CreateProgramWithSource(session->context, (uint32_t)layer->source_count,
                                                             layer->sources, NULL, &error);
    if (!ap_succeeded(session, error, "take the program of", step)) return NULL;
    if (builds(session, program, options)) return program;
    report_build_failure(session, step, program);
    session->cl.ReleaseProgram(program);
    return NULL;
}

cl_program ap_program(ap_session *session, const ap_step *step, int32_t blocking) {
    const ap_opencl_layer *layer = ap_layer_of(step);
    ap_device *device = &session->gpu.device;
    char options[256], path[AP_PATH_BYTES];
    snprintf(options, sizeof options,
             "-cl-std=CL1.2 -w -DPIXELS=%d -DVECTORS=%d -DHAS_FP16=%d -DHAS_DOT=%d -DHAS_DOT_ACCUMULATE=%d",
             layer->blockings[blocking].pixels, layer->blockings[blocking].vectors, device->has_fp16, device->has_dot,
             session->has_dot_accumulate);
    ap_cache_path(session, ap_hash_sources(ap_hash(AP_EMPTY_HASH, options, strlen(options)), layer), "program", path);
    cl_program program = from_cache(session, path, options);
    if (!program && (program = from_source(session, step, options))) {
        device->programs_built++;
        device->cache_failed |= !to_cache(session, path, program);
    }
    return program;
}
