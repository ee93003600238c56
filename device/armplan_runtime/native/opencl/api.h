/* The part of OpenCL 1.2's interface that the runtime uses, so that building it needs no OpenCL headers. */
#ifndef ARMPLAN_OPENCL_API_H
#define ARMPLAN_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef struct cl_object *cl_platform_id, *cl_device_id, *cl_context, *cl_command_queue, *cl_mem, *cl_program,
    *cl_kernel, *cl_event;

enum {
    CL_DEVICE_TYPE_GPU = 1 << 2,
    CL_QUEUE_PROFILING_ENABLE = 1 << 1,
    CL_MEM_READ_WRITE = 1 << 0,
    CL_MEM_READ_ONLY = 1 << 2,
    CL_MEM_ALLOC_HOST_PTR = 1 << 4,
    CL_MAP_READ = 1 << 0,
    CL_MAP_WRITE_INVALIDATE_REGION = 1 << 2,
    CL_PLATFORM_VERSION = 0x0901,
    CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
    CL_DEVICE_NAME = 0x102B,
    CL_DRIVER_VERSION = 0x102D,
    CL_DEVICE_EXTENSIONS = 0x1030,
    CL_CONTEXT_PLATFORM = 0x1084,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    CL_PROFILING_COMMAND_START = 0x1282,
    CL_PROFILING_COMMAND_END = 0x1283,
};
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu

/* The last parameters of every query, and of every command. */
#define CL_QUERY uint32_t what, size_t room, void *answer, size_t *size
#define CL_EVENTS uint32_t awaited_count, const cl_event *awaited, cl_event *event

#define CL_FUNCTIONS(X) \
    X(int32_t, GetPlatformIDs, uint32_t, cl_platform_id *, uint32_t *) \
    X(int32_t, GetPlatformInfo, cl_platform_id, CL_QUERY) \
    X(int32_t, GetDeviceIDs, cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *) \
    X(int32_t, GetDeviceInfo, cl_device_id, CL_QUERY) \
    X(cl_context, CreateContext, const intptr_t *, uint32_t, const cl_device_id *, void *, void *, int32_t *) \
    X(cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, uint64_t, int32_t *) \
    X(cl_mem, CreateBuffer, cl_context, uint64_t, size_t, void *, int32_t *) \
    X(cl_program, CreateProgramWithSource, cl_context, uint32_t, const char *const *, const size_t *, int32_t *) \
    X(cl_program, CreateProgramWithBinary, cl_context, uint32_t, const cl_device_id *, const size_t *, \
      uint8_t *const *, int32_t *, int32_t *) \
    X(int32_t, BuildProgram, cl_program, uint32_t, const cl_device_id *, const char *, void *, void *) \
    X(int32_t, GetProgramInfo, cl_program, CL_QUERY) \
    X(int32_t, GetProgramBuildInfo, cl_program, cl_device_id, CL_QUERY) \
    X(cl_kernel, CreateKernel, cl_program, const char *, int32_t *) \
    X(int32_t, SetKernelArg, cl_kernel, uint32_t, size_t, const void *) \
    X(int32_t, GetKernelWorkGroupInfo, cl_kernel, cl_device_id, CL_QUERY) \
    X(int32_t, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, uint32_t, const size_t *, const size_t *, \
      const size_t *, CL_EVENTS) \
    X(void *, EnqueueMapBuffer, cl_command_queue, cl_mem, uint32_t, uint64_t, size_t, size_t, CL_EVENTS, int32_t *) \
    X(int32_t, EnqueueUnmapMemObject, cl_command_queue, cl_mem, void *, CL_EVENTS) \
    X(int32_t, GetEventInfo, cl_event, CL_QUERY) \
    X(int32_t, GetEventProfilingInfo, cl_event, CL_QUERY) \
    X(int32_t, Flush, cl_command_queue) \
    X(int32_t, Finish, cl_command_queue) \
    X(int32_t, RetainProgram, cl_program) \
    X(int32_t, ReleaseEvent, cl_event) \
    X(int32_t, ReleaseKernel, cl_kernel) \
    X(int32_t, ReleaseProgram, cl_program) \
    X(int32_t, ReleaseMemObject, cl_mem) \
    X(int32_t, ReleaseCommandQueue, cl_command_queue) \
    X(int32_t, ReleaseContext, cl_context)

typedef struct {
#define CL_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
    CL_FUNCTIONS(CL_MEMBER)
#undef CL_MEMBER
} cl_functions;

#endif
