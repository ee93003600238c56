#define _GNU_SOURCE
#include "driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(array)[0])

static const char *const LIBRARIES[] = {"libOpenCL.so.1", "libOpenCL.so", "libmali.so.1",
                                        "libmali.so",     "libMali.so",   "libGLES_mali.so"};
static const char *const DEVICE_FILES[] = {"/dev/mali0", "/dev/dri/renderD128", "/dev/dri/renderD129"};

static _Atomic(pid_t) opener; /* the process that opened the driver, or 0 */

typedef struct {
    const char *library; /* the first library that exports OpenCL */
    bool has_platform;
    char obstacle[512]; /* why a library that exists is of no use */
} search;

/* Libraries are never closed: drivers leave threads and exit handlers behind. */
static bool load(cl_functions *cl, const char *name, search *found) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        const char *why = dlerror();
        bool absent = !strncmp(why, name, strlen(name)) && strstr(why, strerror(ENOENT));
        if (!absent) snprintf(found->obstacle, sizeof found->obstacle, "; %s does not load: %s", name, why);
        return false;
    }
    bool whole = true;
#define LOAD(result, function, ...) whole &= (*(void **)&cl->function = dlsym(library, "cl" #function)) != NULL;
    CL_FUNCTIONS(LOAD)
    if (!whole) snprintf(found->obstacle, sizeof found->obstacle, "; this build of %s has no OpenCL", name);
    if (whole && !found->library) found->library = name;
    return whole;
}

static bool find_device(ap_session *session, uint64_t type, search *found) {
    for (size_t i = 0; i < COUNT(LIBRARIES); i++) {
        cl_platform_id platforms[16];
        uint32_t count = 0;
        if (!load(&session->cl, LIBRARIES[i], found)) continue;
        if (session->cl.GetPlatformIDs(COUNT(platforms), platforms, &count)) continue;
        for (size_t p = 0; p < count && p < COUNT(platforms); p++) {
            found->has_platform = true, session->platform = platforms[p];
            if (!session->cl.GetDeviceIDs(platforms[p], type, 1, &session->device, NULL)) return true;
        }
    }
    return false;
}

/* Drivers do not say that this is why they failed, so the device files' permissions are checked. */
static bool may_use_device_files(ap_session *session) {
    for (size_t i = 0; i < COUNT(DEVICE_FILES); i++) {
        if (access(DEVICE_FILES[i], R_OK | W_OK) == 0 || errno != EACCES) continue;
        return ap_fail(session, AP_GPU_DENIED,
                       "this user has no permission to use the GPU's %s. Join the group that `ls -l %s` shows, "
                       "usually video or render (sudo usermod -aG video $USER), and log in again",
                       DEVICE_FILES[i], DEVICE_FILES[i]);
    }
    return true;
}

static bool choose_device(ap_session *session) {
    search found = {0};
    setenv("RUSTICL_ENABLE", "panfrost", 0); /* Mesa offers no GPU without it, and Dropbear passes on no environment. */
    session->gpu.device.is_gpu = find_device(session, CL_DEVICE_TYPE_GPU, &found);
    if (session->gpu.device.is_gpu || find_device(session, CL_DEVICE_TYPE_ALL, &found)) return true;
    if (!found.library)
        return ap_fail(session, AP_NO_OPENCL_LIBRARY,
                       "no OpenCL library was found (libOpenCL.so.1, libmali.so or the like)%s. Install the GPU's "
                       "driver, which is the vendor's libmali or Mesa's mesa-opencl-icd, or use --backend cpu",
                       found.obstacle);
    return may_use_device_files(session) &&
           ap_fail(session, AP_NO_OPENCL_DEVICE,
                   "%s has no OpenCL platform%s. Check that /etc/OpenCL/vendors names the GPU's driver and that "
                   "RUSTICL_ENABLE=panfrost clinfo lists the GPU. Or use --backend cpu",
                   found.library, found.has_platform ? " with a device" : "");
}

static bool has_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; (at = strstr(at, word)); at += length)
        if (at[length] == ' ' || !at[length]) return true;
    return false;
}

static bool read_extensions(ap_session *session) {
    size_t size = 0;
    session->cl.GetDeviceInfo(session->device, CL_DEVICE_EXTENSIONS, 0, NULL, &size);
    char *extensions = calloc(size + 1, 1);
    if (!extensions) return ap_fail(session, AP_OUT_OF_MEMORY, "no memory");
    session->cl.GetDeviceInfo(session->device, CL_DEVICE_EXTENSIONS, size, extensions, NULL);
    ap_device *device = &session->gpu.device;
    session->has_dot_accumulate = has_word(extensions, "cl_arm_integer_dot_product_accumulate_int8");
    device->has_dot = session->has_dot_accumulate || has_word(extensions, "cl_arm_integer_dot_product_int8");
    device->has_fp16 = has_word(extensions, "cl_khr_fp16");
    free(extensions);
    return true;
}

static bool describe(ap_session *session) {
    const cl_functions *cl = &session->cl;
    char platform[AP_NAME_BYTES] = "", version[AP_NAME_BYTES - 2] = "";
    cl->GetDeviceInfo(session->device, CL_DEVICE_NAME, sizeof session->name - 1, session->name, NULL);
    cl->GetDeviceInfo(session->device, CL_DRIVER_VERSION, sizeof version - 1, version, NULL);
    cl->GetPlatformInfo(session->platform, CL_PLATFORM_VERSION, sizeof platform - 1, platform, NULL);
    snprintf(session->driver, sizeof session->driver, "%s, %s", platform, version);
    session->gpu.device.name = session->name, session->gpu.device.driver = session->driver;
    int32_t error = cl->GetDeviceInfo(session->device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof session->largest_group,
                                      session->largest_group, NULL);
    return ap_succeeded(session, error, "describe itself", NULL) && read_extensions(session);
}

bool ap_is_forked(void) { return opener && opener != getpid(); }

bool ap_require_unforked(ap_session *session) {
    return !ap_is_forked() ||
           ap_fail(session, AP_GPU_FAILED,
                   "an OpenCL driver does not survive fork, and this process's parent had opened it. Fork before any "
                   "model is opened, or start a new program, as multiprocessing's \"spawn\" does");
}

bool ap_connect(ap_session *session) {
    if (!ap_require_unforked(session) || !choose_device(session) || !describe(session)) return false;
    opener = getpid();
    const cl_functions *cl = &session->cl;
    intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)session->platform, 0};
    int32_t error;
    session->context = cl->CreateContext(properties, 1, &session->device, NULL, NULL, &error);
    if (error && !may_use_device_files(session)) return false;
    if (!error) session->queue = cl->CreateCommandQueue(session->context, session->device, 0, &error);
    return ap_succeeded(session, error, "be opened", NULL);
}

/* Mesa's driver has no timestamps on Linux 6.12 and older, and then refuses a profiling queue. */
cl_command_queue ap_queue(ap_session *session, bool timed) {
    if (timed && !session->asked_for_timestamps) {
        session->asked_for_timestamps = true;
        session->timed_queue =
            session->cl.CreateCommandQueue(session->context, session->device, CL_QUEUE_PROFILING_ENABLE, &(int32_t){0});
    }
    return timed && session->timed_queue ? session->timed_queue : session->queue;
}

void ap_disconnect(ap_session *session) {
    if (session->queue) session->cl.ReleaseCommandQueue(session->queue);
    if (session->timed_queue) session->cl.ReleaseCommandQueue(session->timed_queue);
    if (session->context) session->cl.ReleaseContext(session->context);
}
