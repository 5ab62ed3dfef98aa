/* The part of OpenCL 1.2 that Edge calls, so that building needs none of its headers. */
#ifndef EDGE_OPENCL_API_H
#define EDGE_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef void *handle; /* a platform, device, context, queue, buffer, program, kernel or event */

enum {
    CL_COMPLETE = 0,
    CL_DEVICE_TYPE_CPU = 2,
    CL_DEVICE_TYPE_GPU = 4,
    CL_MEM_READ_WRITE = 1,
    CL_MEM_ALLOC_HOST_PTR = 16,
    CL_MAP_READ = 1,
    CL_MAP_WRITE = 2,
    CL_DEVICE_TYPE = 0x1000,
    CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
    CL_DEVICE_NAME = 0x102b,
    CL_DRIVER_VERSION = 0x102d,
    CL_DEVICE_VERSION = 0x102f,
    CL_DEVICE_EXTENSIONS = 0x1030,
    CL_DEVICE_HOST_UNIFIED_MEMORY = 0x1035,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11d3
};

#define INFO uint32_t what, size_t room, void *value, size_t *size
#define EVENTS uint32_t waits, const handle *before, handle *event

#define OPENCL_CALLS(X)                                                                                            \
    X(int, GetPlatformIDs, uint32_t room, handle *platforms, uint32_t *count)                                      \
    X(int, GetDeviceIDs, handle platform, uint64_t types, uint32_t room, handle *devices, uint32_t *count)         \
    X(int, GetDeviceInfo, handle device, INFO)                                                                     \
    X(handle, CreateContext, const intptr_t *properties, uint32_t count, const handle *devices, void *notify,      \
      void *data, int *status)                                                                                     \
    X(handle, CreateCommandQueue, handle context, handle device, uint64_t properties, int *status)                 \
    X(handle, CreateBuffer, handle context, uint64_t flags, size_t bytes, void *host, int *status)                 \
    X(void *, EnqueueMapBuffer, handle queue, handle buffer, uint32_t blocking, uint64_t flags, size_t offset,     \
      size_t bytes, EVENTS, int *status)                                                                           \
    X(int, EnqueueUnmapMemObject, handle queue, handle buffer, void *mapped, EVENTS)                               \
    X(handle, CreateProgramWithSource, handle context, uint32_t count, const char **texts, const size_t *lengths,  \
      int *status)                                                                                                 \
    X(handle, CreateProgramWithBinary, handle context, uint32_t count, const handle *devices, const size_t *sizes, \
      const void *const *binaries, int *statuses, int *status)                                                     \
    X(int, BuildProgram, handle program, uint32_t count, const handle *devices, const char *options, void *notify, \
      void *data)                                                                                                  \
    X(int, GetProgramInfo, handle program, INFO)                                                                   \
    X(int, GetProgramBuildInfo, handle program, handle device, INFO)                                               \
    X(handle, CreateKernel, handle program, const char *name, int *status)                                         \
    X(int, SetKernelArg, handle kernel, uint32_t index, size_t bytes, const void *value)                           \
    X(int, EnqueueNDRangeKernel, handle queue, handle kernel, uint32_t dimensions, const size_t *offsets,          \
      const size_t *items, const size_t *group, EVENTS)                                                            \
    X(int, EnqueueMarkerWithWaitList, handle queue, EVENTS)                                                        \
    X(int, Flush, handle queue)                                                                                    \
    X(int, SetEventCallback, handle event, int status, void (*notify)(handle, int, void *), void *data)            \
    X(int, GetEventInfo, handle event, INFO)                                                                       \
    X(int, ReleaseEvent, handle event)                                                                             \
    X(int, ReleaseKernel, handle kernel)                                                                           \
    X(int, ReleaseProgram, handle program)                                                                         \
    X(int, ReleaseMemObject, handle buffer)                                                                        \
    X(int, ReleaseCommandQueue, handle queue)                                                                      \
    X(int, ReleaseContext, handle context)

#endif
