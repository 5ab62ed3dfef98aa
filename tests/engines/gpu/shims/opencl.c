/* A layer for the OpenCL loader (OPENCL_LAYERS). As a Mali, the device has the three dot-product extensions.
   In each source that has the text SHIM_WHEN, the first SHIM_FIND becomes SHIM_PUT.
   With SHIM_COPIES, each mapping is a copy, as in Rusticl. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <sys/mman.h>

#include "shim.h"

static const cl_icd_dispatch *real;
static cl_icd_dispatch layer;

static const char EXTENSIONS[] =
    "cl_khr_integer_dot_product cl_arm_integer_dot_product_int8 cl_arm_integer_dot_product_accumulate_int8";

/* With the types that the extensions declare. */
static const char DOTS[] =
    "int shim_dot(char4 a, char4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }\n"
    "int shim_accumulate(char4 a, char4 b, int sum) { return sum + shim_dot(a, b); }\n"
    "int shim_packed(uint a, uint b) { return shim_dot(as_char4(a), as_char4(b)); }\n"
    "#define arm_dot shim_dot\n#define arm_dot_acc shim_accumulate\n#define dot_4x8packed_ss_int shim_packed\n";

static cl_int device_info(cl_device_id device, cl_device_info what, size_t room, void *value, size_t *size)
{
    cl_int status = real->clGetDeviceInfo(device, what, room, value, size);
    if (value && *setting("SHIM_MALI")) {
        if (what == CL_DEVICE_NAME)
            snprintf(value, room, "Mali-LODX");
        if (what == CL_DEVICE_EXTENSIONS)
            snprintf(value, room, "%s", EXTENSIONS);
        if (what == CL_DEVICE_TYPE)
            *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
        if (what == CL_DRIVER_VERSION)
            snprintf(value, room, "%s", setting("SHIM_MALI"));
    }
    return status;
}

static cl_program from_source(cl_context context, cl_uint count, const char **texts, const size_t *sizes, cl_int *status)
{
    char *text = strndup(texts[0], sizes[0]), *edited;
    char *found = *setting("SHIM_FIND") && strstr(text, setting("SHIM_WHEN")) ? strstr(text, setting("SHIM_FIND")) : NULL;
    if (found)
        *found = 0;
    if (count != 1 || asprintf(&edited, "%s%s%s%s", *setting("SHIM_MALI") ? DOTS : "", text,
                               found ? setting("SHIM_PUT") : "", found ? found + strlen(setting("SHIM_FIND")) : "") < 0)
        abort();
    note("compiled");
    cl_program program = real->clCreateProgramWithSource(context, 1, (const char **)&edited, NULL, status);
    free(text), free(edited);
    return program;
}

static cl_program from_binary(cl_context context, cl_uint count, const cl_device_id *devices, const size_t *sizes,
                              const unsigned char **binaries, cl_int *each, cl_int *status)
{
    note("loaded");
    return real->clCreateProgramWithBinary(context, count, devices, sizes, binaries, each, status);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset, const size_t *items,
                     const size_t *group, cl_uint count, const cl_event *after, cl_event *event)
{
    if (trouble("lose"))
        return CL_OUT_OF_RESOURCES;
    return trouble("drop") ? CL_SUCCESS
                           : real->clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, items, group, count, after, event);
}

/* Its pages are returned at the unmapping, so that a later use of them crashes. */
typedef struct {
    void *original;
    size_t size;
    bool written;
    _Alignas(128) char bytes[];
} shadow;

static void *map(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset, size_t size,
                 cl_uint count, const cl_event *after, cl_event *event, cl_int *status)
{
    if (trouble("lose")) {
        *status = CL_OUT_OF_RESOURCES;
        return NULL;
    }
    bool copies = *setting("SHIM_COPIES");
    void *mapped = real->clEnqueueMapBuffer(queue, buffer, blocking || copies, flags, offset, size, count, after, event, status);
    if (!copies)
        return mapped;
    shadow *copy = mmap(NULL, sizeof *copy + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *copy = (shadow){mapped, size, flags & CL_MAP_WRITE};
    return memcpy(copy->bytes, mapped, size);
}

static cl_int unmap(cl_command_queue queue, cl_mem buffer, void *mapped, cl_uint count, const cl_event *after, cl_event *event)
{
    if (*setting("SHIM_COPIES")) {
        shadow *copy = (shadow *)mapped - 1;
        mapped = copy->written ? memcpy(copy->original, copy->bytes, copy->size) : copy->original;
        munmap(copy, sizeof *copy + copy->size);
    }
    return real->clEnqueueUnmapMemObject(queue, buffer, mapped, count, after, event);
}

static cl_int marker(cl_command_queue queue, cl_uint count, const cl_event *after, cl_event *event)
{
    if (!trouble("stall"))
        return real->clEnqueueMarkerWithWaitList(queue, count, after, event);
    cl_context context;
    real->clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    cl_event never = real->clCreateUserEvent(context, NULL);
    return real->clEnqueueMarkerWithWaitList(queue, 1, &never, event);
}

cl_int clGetLayerInfo(cl_layer_info what, size_t room, void *value, size_t *size)
{
    if (what != CL_LAYER_API_VERSION)
        return CL_INVALID_VALUE;
    if (value && room >= sizeof(cl_layer_api_version))
        *(cl_layer_api_version *)value = CL_LAYER_API_VERSION_100;
    if (size)
        *size = sizeof(cl_layer_api_version);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch *target, cl_uint *own_entries, const cl_icd_dispatch **own)
{
    real = target;
    layer.clGetDeviceInfo = device_info;
    layer.clCreateProgramWithSource = from_source;
    layer.clCreateProgramWithBinary = from_binary;
    layer.clEnqueueNDRangeKernel = launch;
    layer.clEnqueueMapBuffer = map;
    layer.clEnqueueUnmapMemObject = unmap;
    layer.clEnqueueMarkerWithWaitList = marker;
    *own_entries = entries < sizeof layer / sizeof(void *) ? entries : sizeof layer / sizeof(void *);
    *own = &layer;
    return CL_SUCCESS;
}
