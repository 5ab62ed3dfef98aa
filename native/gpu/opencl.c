/* The OpenCL back end. */
#include <dlfcn.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "gpu.h"
#include "opencl_api.h"

#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);

typedef struct {
    edge_gpu gpu;
    OPENCL_CALLS(MEMBER)
    handle devices[GPU_DEVICES], device, context;
    handle queue, maps; /* a map in the kernels' queue would wait for the other slot's kernels too */
    handle ends[EDGE_GPU_SLOTS];
} opencl;

typedef struct {
    edge_gpu_buffer buffer;
    handle memory;
} opencl_buffer;

typedef struct {
    edge_gpu_kernel kernel;
    handle program, entry;
} opencl_kernel;

static bool ok(opencl *cl, int status, const char *call)
{
    const char *meaning = status == -2                 ? " (the device is not available)"
                          : status == -4 || status == -6 ? " (out of memory)"
                          : status == -5               ? " (out of resources, or the device was lost)"
                          : status == -61              ? " (the buffer is too large)"
                                                       : "";
    if (status)
        gpu_fail(&cl->gpu, "%s failed with error %d%s", call, status, meaning);
    return !status;
}

#define CALL(name, ...) ok(cl, cl->name(__VA_ARGS__), "cl" #name)
#define MAKE(result, name, ...) (result = cl->name(__VA_ARGS__, &status), ok(cl, status, "cl" #name))

/* Some drivers spin in clWaitForEvents, and none gives up. A callback may come after its device has been freed, so all
   of them share one counter. */
static _Atomic uint32_t endings;

static void ended(handle event, int status, void *data)
{
    (void)event, (void)status, (void)data;
    atomic_fetch_add(&endings, 1);
    syscall(SYS_futex, &endings, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static bool send(opencl *cl, handle queue, handle event)
{
    return CALL(SetEventCallback, event, CL_COMPLETE, ended, NULL) && CALL(Flush, queue);
}

static void await(opencl *cl, handle *event, double seconds)
{
    const struct timespec nap = {0, 100000000}; /* in case a failed command calls nobody back */
    for (double deadline = gpu_seconds() + seconds;;) {
        uint32_t seen = atomic_load(&endings);
        int state = 0;
        if (!CALL(GetEventInfo, *event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL) ||
            state <= CL_COMPLETE) {
            ok(cl, state, "a command");
            break;
        }
        if (gpu_seconds() > deadline) {
            gpu_give_up(&cl->gpu, seconds);
            return;
        }
        syscall(SYS_futex, &endings, FUTEX_WAIT_PRIVATE, seen, &nap, NULL, 0);
    }
    cl->ReleaseEvent(*event);
    *event = NULL;
}

static void start(edge_gpu *gpu)
{
    opencl *cl = (opencl *)gpu;
    void *library = gpu_loader(gpu, "libOpenCL.so.1");
#define LOOK_UP(result, name, ...)                          \
    if (library && !(cl->name = dlsym(library, "cl" #name))) \
        gpu_fail(gpu, "the loader has no cl" #name ", so it is older than OpenCL 1.2");
    OPENCL_CALLS(LOOK_UP)

    /* Having no platform, or no device, counts as an error in OpenCL. */
    handle platforms[GPU_DEVICES];
    uint32_t count, found;
    if (!gpu_sound(gpu) || cl->GetPlatformIDs(GPU_DEVICES, platforms, &count))
        return;
    for (uint32_t i = 0; i < count && i < GPU_DEVICES && gpu->devices < GPU_DEVICES; i++) {
        uint32_t room = GPU_DEVICES - (uint32_t)gpu->devices;
        if (!cl->GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU, room, cl->devices + gpu->devices, &found))
            gpu->devices += found < room ? found : room;
    }
}

static void describe(edge_gpu *gpu, size_t device, edge_gpu_info *info)
{
    static const char *const EXTENSIONS[EDGE_DOTS] = {
        [EDGE_DOT_KHRONOS] = "cl_khr_integer_dot_product",
        [EDGE_DOT_ARM] = "cl_arm_integer_dot_product_int8",
        [EDGE_DOT_ARM_ACCUMULATE] = "cl_arm_integer_dot_product_accumulate_int8",
    };
    opencl *cl = (opencl *)gpu;
    char driver[200] = "", version[300] = "", extensions[16384] = "";
    uint64_t type = 0;
    size_t group = 0;
#define ASK(what, value) CALL(GetDeviceInfo, cl->devices[device], what, sizeof value, &value, NULL)
    ASK(CL_DEVICE_NAME, info->name), ASK(CL_DRIVER_VERSION, driver), ASK(CL_DEVICE_VERSION, version);
    ASK(CL_DEVICE_EXTENSIONS, extensions), ASK(CL_DEVICE_TYPE, type), ASK(CL_DEVICE_HOST_UNIFIED_MEMORY, info->shared);
    ASK(CL_DEVICE_MAX_WORK_GROUP_SIZE, group), ASK(CL_DEVICE_MAX_MEM_ALLOC_SIZE, info->max_buffer);
    snprintf(info->driver, sizeof info->driver, "%s (%s)", driver, version); /* Arm's release is in the second */
    info->software = (type & CL_DEVICE_TYPE_CPU) != 0;
    info->max_group = (uint32_t)group;
    for (int dot = EDGE_DOT_KHRONOS; dot < EDGE_DOTS; dot++)
        info->dots |= (uint32_t)(strstr(extensions, EXTENSIONS[dot]) != NULL) << dot;
}

static void open_device(edge_gpu *gpu, size_t device)
{
    opencl *cl = (opencl *)gpu;
    int status;
    cl->device = cl->devices[device];
    if (MAKE(cl->context, CreateContext, NULL, 1, &cl->device, NULL, NULL) &&
        MAKE(cl->queue, CreateCommandQueue, cl->context, cl->device, 0))
        MAKE(cl->maps, CreateCommandQueue, cl->context, cl->device, 0);
}

static void release(int (*call)(handle), handle object)
{
    if (object)
        call(object);
}

static void stop(edge_gpu *gpu)
{
    opencl *cl = (opencl *)gpu;
    for (int slot = 0; slot < EDGE_GPU_SLOTS; slot++)
        release(cl->ReleaseEvent, cl->ends[slot]);
    release(cl->ReleaseCommandQueue, cl->maps);
    release(cl->ReleaseCommandQueue, cl->queue);
    release(cl->ReleaseContext, cl->context);
}

/* Arm's driver shares only memory that it allocates itself. */
static void make_buffer(edge_gpu *gpu, edge_gpu_buffer *buffer)
{
    opencl *cl = (opencl *)gpu;
    int status;
    MAKE(((opencl_buffer *)buffer)->memory, CreateBuffer, cl->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
         buffer->bytes, NULL);
}

static void *map(edge_gpu *gpu, edge_gpu_buffer *buffer)
{
    opencl *cl = (opencl *)gpu;
    uint64_t flags = CL_MAP_READ | (buffer->writable ? CL_MAP_WRITE : 0);
    handle event, mapped;
    int status;
    if (MAKE(mapped, EnqueueMapBuffer, cl->maps, ((opencl_buffer *)buffer)->memory, 0, flags, buffer->start,
             buffer->end - buffer->start, 0, NULL, &event) && send(cl, cl->maps, event))
        await(cl, &event, gpu->patience);
    return mapped;
}

static void unmap(edge_gpu *gpu, edge_gpu_buffer *buffer)
{
    opencl *cl = (opencl *)gpu;
    handle event;
    if (CALL(EnqueueUnmapMemObject, cl->maps, ((opencl_buffer *)buffer)->memory, buffer->mapped, 0, NULL, &event) &&
        send(cl, cl->maps, event))
        await(cl, &event, gpu->patience);
}

static void free_buffer(edge_gpu *gpu, edge_gpu_buffer *buffer)
{
    release(((opencl *)gpu)->ReleaseMemObject, ((opencl_buffer *)buffer)->memory);
}

static void report_log(opencl *cl, handle program)
{
    size_t size = 0;
    cl->GetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log)
        cl->GetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    gpu_fail(&cl->gpu, "the driver can't compile a kernel: %s", log ? log : "");
    free(log);
}

static void make_kernel(edge_gpu *gpu, edge_gpu_kernel *base, const gpu_source *source)
{
    opencl *cl = (opencl *)gpu;
    opencl_kernel *kernel = (opencl_kernel *)base;
    char options[512] = "";
    int status, length = 0;
#define DEFINE(name) length += sprintf(options + length, " -D" #name "=%uu", source->constants[CONSTANT_##name]);
    GPU_CONSTANTS(DEFINE)

    if (source->saved_bytes) {
        kernel->program =
            cl->CreateProgramWithBinary(cl->context, 1, &cl->device, &source->saved_bytes, &source->saved, NULL, &status);
        if (status || cl->BuildProgram(kernel->program, 1, &cl->device, options, NULL, NULL)) {
            release(cl->ReleaseProgram, kernel->program); /* a driver may refuse its own binary */
            kernel->program = NULL;
        }
    }
    if (!kernel->program) {
        const char *text = source->code;
        if (MAKE(kernel->program, CreateProgramWithSource, cl->context, 1, &text, &source->code_bytes) &&
            cl->BuildProgram(kernel->program, 1, &cl->device, options, NULL, NULL))
            report_log(cl, kernel->program);
    }
    if (gpu_sound(gpu))
        MAKE(kernel->entry, CreateKernel, kernel->program, "entry");
}

static size_t save_kernel(edge_gpu *gpu, edge_gpu_kernel *kernel, void *saved, size_t room)
{
    opencl *cl = (opencl *)gpu;
    handle program = ((opencl_kernel *)kernel)->program;
    size_t size;
    if (cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) ||
        (saved && (size > room || cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof saved, &saved, NULL))))
        return 0;
    return size;
}

static void free_kernel(edge_gpu *gpu, edge_gpu_kernel *kernel)
{
    release(((opencl *)gpu)->ReleaseKernel, ((opencl_kernel *)kernel)->entry);
    release(((opencl *)gpu)->ReleaseProgram, ((opencl_kernel *)kernel)->program);
}

static void dispatch(edge_gpu *gpu, uint32_t slot, edge_gpu_kernel *kernel, edge_gpu_buffer *const *bindings,
                     const gpu_arguments *arguments, uint32_t groups, uint32_t sides)
{
    (void)slot;
    opencl *cl = (opencl *)gpu;
    handle entry = ((opencl_kernel *)kernel)->entry;
    const size_t items[2] = {(size_t)groups * kernel->group, sides}, group[2] = {kernel->group, 1};
    for (uint32_t i = 0; i < GPU_BINDINGS; i++)
        CALL(SetKernelArg, entry, i, sizeof(handle), &((opencl_buffer *)bindings[i])->memory);
    if (CALL(SetKernelArg, entry, GPU_BINDINGS, sizeof *arguments, arguments))
        CALL(EnqueueNDRangeKernel, cl->queue, entry, 2, NULL, items, group, 0, NULL, NULL);
}

static void flush(edge_gpu *gpu, uint32_t slot, bool last)
{
    opencl *cl = (opencl *)gpu;
    if (!last)
        CALL(Flush, cl->queue);
    else if (CALL(EnqueueMarkerWithWaitList, cl->queue, 0, NULL, &cl->ends[slot]))
        send(cl, cl->queue, cl->ends[slot]);
}

static void wait_for(edge_gpu *gpu, uint32_t slot, double seconds)
{
    await((opencl *)gpu, &((opencl *)gpu)->ends[slot], seconds);
}

const gpu_backend edge_opencl = {
    sizeof(opencl), sizeof(opencl_buffer), sizeof(opencl_kernel),
    start, describe, open_device, stop,
    make_buffer, map, unmap, free_buffer,
    make_kernel, save_kernel, free_kernel,
    dispatch, flush, wait_for, NULL,
};
