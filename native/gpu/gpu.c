/* The lifetimes of devices, buffers and kernels, and what becomes of them after a failure. */
#include "gpu.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "../cpu/layouts.h"

#ifndef EDGE_HAS_VULKAN
static void left_out(edge_gpu *gpu) { gpu_fail(gpu, "Vulkan was left out of this build of Edge"); }
static void nothing(edge_gpu *gpu) { (void)gpu; }
const gpu_backend edge_vulkan = {.gpu_bytes = sizeof(edge_gpu), .start = left_out, .stop = nothing};
#endif

void gpu_fail(edge_gpu *gpu, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    if (!gpu->error[0])
        vsnprintf(gpu->error, sizeof gpu->error, format, values);
    va_end(values);
}

void gpu_give_up(edge_gpu *gpu, double seconds)
{
    gpu->stuck = true;
    gpu_fail(gpu, "the driver didn't answer within %.0f s", seconds);
}

bool gpu_sound(edge_gpu *gpu)
{
    if (gpu->process != getpid()) {
        gpu->stuck = true;
        gpu_fail(gpu, "a forked process can't use its parent's GPU");
    }
    return !gpu->error[0];
}

/* False if the driver has hung. Its resources are then never freed, since that call would hang too. */
static bool answers(edge_gpu *gpu)
{
    if (!gpu_sound(gpu) && !gpu->stuck && gpu->backend->settle)
        gpu->backend->settle(gpu);
    return !gpu->stuck;
}

/* Never closed: drivers leave threads and exit handlers behind. */
void *gpu_loader(edge_gpu *gpu, const char *name)
{
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        gpu_fail(gpu, "no loader: %s", dlerror());
    return library;
}

double gpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void *zeros(edge_gpu *gpu, size_t bytes)
{
    void *memory = gpu_sound(gpu) ? calloc(1, bytes) : NULL;
    if (!memory)
        gpu_fail(gpu, "out of memory");
    return memory;
}

edge_gpu *edge_gpu_new(uint32_t api, double patience)
{
    const gpu_backend *backend = api == EDGE_VULKAN ? &edge_vulkan : &edge_opencl;
    edge_gpu *gpu = calloc(1, backend->gpu_bytes);
    if (gpu) {
        gpu->backend = backend;
        gpu->process = getpid();
        gpu->patience = patience;
        backend->start(gpu);
    }
    return gpu;
}

const char *edge_gpu_error(edge_gpu *gpu) { return gpu_sound(gpu) ? NULL : gpu->error; }

int edge_gpu_describe(edge_gpu *gpu, size_t device, edge_gpu_info *info)
{
    if (!gpu_sound(gpu) || device >= gpu->devices)
        return 0;
    *info = (edge_gpu_info){.dots = 1 << EDGE_DOT_PLAIN};
    gpu->backend->describe(gpu, device, info);
    return gpu_sound(gpu);
}

void edge_gpu_open(edge_gpu *gpu, size_t device)
{
    if (device >= gpu->devices)
        gpu_fail(gpu, "the device has gone");
    if (gpu_sound(gpu))
        gpu->backend->open(gpu, device);
}

void edge_gpu_free(edge_gpu *gpu)
{
    if (answers(gpu))
        gpu->backend->stop(gpu);
    free(gpu);
}

edge_gpu_buffer *edge_gpu_buffer_new(edge_gpu *gpu, size_t bytes)
{
    edge_gpu_buffer *buffer = zeros(gpu, gpu->backend->buffer_bytes);
    if (!buffer)
        return NULL;
    buffer->bytes = bytes;
    gpu->backend->make_buffer(gpu, buffer);
    if (gpu_sound(gpu))
        return buffer;
    edge_gpu_buffer_free(gpu, buffer);
    return NULL;
}

void *edge_gpu_map(edge_gpu *gpu, edge_gpu_buffer *buffer, size_t start, size_t bytes, int writable)
{
    if (buffer->writable != (bool)writable || start < buffer->start || start + bytes > buffer->end)
        edge_gpu_unmap(gpu, buffer);
    if (gpu_sound(gpu) && !buffer->mapped) {
        buffer->start = start, buffer->end = start + bytes, buffer->writable = writable;
        buffer->mapped = gpu->backend->map(gpu, buffer);
    }
    return gpu_sound(gpu) ? buffer->mapped + (start - buffer->start) : NULL;
}

void edge_gpu_unmap(edge_gpu *gpu, edge_gpu_buffer *buffer)
{
    if (buffer->mapped && answers(gpu))
        gpu->backend->unmap(gpu, buffer);
    buffer->mapped = NULL;
}

void edge_gpu_buffer_free(edge_gpu *gpu, edge_gpu_buffer *buffer)
{
    edge_gpu_unmap(gpu, buffer);
    if (answers(gpu))
        gpu->backend->free_buffer(gpu, buffer);
    free(buffer);
}

edge_gpu_kernel *edge_gpu_kernel_new(edge_gpu *gpu, const void *code, size_t code_bytes, const edge_gpu_shape *shape,
                                     const void *saved, size_t saved_bytes)
{
    edge_gpu_kernel *kernel = zeros(gpu, gpu->backend->kernel_bytes);
    if (!kernel)
        return NULL;
    layout l = LAYOUTS[shape->format]; /* of use only where the format is a layout */
    const gpu_source source = {
        code, saved, code_bytes, saved_bytes,
        {shape->group, shape->format, shape->size, shape->tile, (uint32_t)l.bits, (uint32_t)l.zero, l.table, l.minimum,
         (uint32_t)l.scales, l.sub},
    };
    kernel->group = shape->group;
    gpu->backend->make_kernel(gpu, kernel, &source);
    if (gpu_sound(gpu))
        return kernel;
    edge_gpu_kernel_free(gpu, kernel);
    return NULL;
}

size_t edge_gpu_kernel_save(edge_gpu *gpu, edge_gpu_kernel *kernel, void *saved, size_t room)
{
    return gpu_sound(gpu) ? gpu->backend->save_kernel(gpu, kernel, saved, room) : 0;
}

void edge_gpu_kernel_free(edge_gpu *gpu, edge_gpu_kernel *kernel)
{
    if (answers(gpu))
        gpu->backend->free_kernel(gpu, kernel);
    free(kernel);
}
