/* What each API's back end provides. Back ends only pass calls on: submit.c decides what is dispatched. */
#ifndef EDGE_GPU_H
#define EDGE_GPU_H

#include <stdbool.h>
#include <sys/types.h>

#include "edge.h"

enum { GPU_DEVICES = 16, GPU_BINDINGS = 3 /* work, held and staging */ };

/* What a dispatch is told, in the order of `Launch` in kernels/common.h. */
typedef struct {
    uint32_t op, ops, first_row, rows, table, items, spans, scratch;
} gpu_arguments;

/* A kernel's constants, in the order of their ids in kernels/vulkan.h. */
#define GPU_CONSTANTS(X) X(GROUP) X(FORMAT) X(SIZE) X(TILE) X(BITS) X(ZERO) X(TABLE) X(MINIMUM) X(SCALES) X(SUB)
#define GPU_CONSTANT_ID(name) CONSTANT_##name,
enum { GPU_CONSTANTS(GPU_CONSTANT_ID) CONSTANT_COUNT };

typedef struct {
    const void *code, *saved;
    size_t code_bytes, saved_bytes;
    uint32_t constants[CONSTANT_COUNT];
} gpu_source;

/* Each back end's own structures start with these three. */
struct edge_gpu {
    const struct gpu_backend *backend;
    pid_t process;
    double patience;
    bool stuck; /* the driver may never return from another call */
    char error[1024];
    size_t devices;

    double budget; /* the work of one submission */
    struct {
        double start, work;
        uint32_t submissions;
    } slots[EDGE_GPU_SLOTS];
};

struct edge_gpu_buffer {
    size_t bytes;
    char *mapped;
    size_t start, end; /* of the bytes that are mapped */
    bool writable;
};

struct edge_gpu_kernel {
    uint32_t group;
};

/* A call that fails reports it with gpu_fail. Those that make something are given zeroed memory, and those that
   free it must cope with any part being unmade. */
typedef struct gpu_backend {
    size_t gpu_bytes, buffer_bytes, kernel_bytes;
    void (*start)(edge_gpu *gpu); /* counts the devices */
    void (*describe)(edge_gpu *gpu, size_t device, edge_gpu_info *info);
    void (*open)(edge_gpu *gpu, size_t device);
    void (*stop)(edge_gpu *gpu);

    void (*make_buffer)(edge_gpu *gpu, edge_gpu_buffer *buffer);
    void *(*map)(edge_gpu *gpu, edge_gpu_buffer *buffer);
    void (*unmap)(edge_gpu *gpu, edge_gpu_buffer *buffer);
    void (*free_buffer)(edge_gpu *gpu, edge_gpu_buffer *buffer);

    void (*make_kernel)(edge_gpu *gpu, edge_gpu_kernel *kernel, const gpu_source *source);
    size_t (*save_kernel)(edge_gpu *gpu, edge_gpu_kernel *kernel, void *saved, size_t room);
    void (*free_kernel)(edge_gpu *gpu, edge_gpu_kernel *kernel);

    /* Each dispatch sees all that earlier ones wrote. A flush hands them to the driver. */
    void (*dispatch)(edge_gpu *gpu, uint32_t slot, edge_gpu_kernel *kernel, edge_gpu_buffer *const *bindings,
                     const gpu_arguments *arguments, uint32_t groups, uint32_t sides);
    void (*flush)(edge_gpu *gpu, uint32_t slot, bool last);
    void (*wait)(edge_gpu *gpu, uint32_t slot, double seconds);
    void (*settle)(edge_gpu *gpu); /* after a failure, waits for what still runs; NULL if the driver sees to that */
} gpu_backend;

extern const gpu_backend edge_opencl, edge_vulkan;

__attribute__((format(printf, 2, 3))) void gpu_fail(edge_gpu *gpu, const char *format, ...);
void gpu_give_up(edge_gpu *gpu, double seconds);
bool gpu_sound(edge_gpu *gpu);
void *gpu_loader(edge_gpu *gpu, const char *name);
double gpu_seconds(void);

#endif
