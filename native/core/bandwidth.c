/* Reads memory the way a step does, without the arithmetic. */
#include "program.h"

enum { TASK_LINES = 4096 };

typedef struct {
    const edge_kernels *kernels;
    const uint8_t *memory;
    size_t lines;
    bool started;
} reading;

static size_t next_stage(void *state)
{
    reading *r = state;
    size_t tasks = r->started ? 0 : divide_up(r->lines, TASK_LINES);
    r->started = true;
    return tasks;
}

static void run_tasks(void *state, size_t first, size_t end)
{
    const reading *r = state;
    size_t line = first * TASK_LINES;
    r->kernels->read(r->memory + line * EDGE_LINE, min_size(end * TASK_LINES, r->lines) - line);
}

edge_status edge_read_memory(edge_program *p, const void *memory, size_t bytes, const edge_placement *placement)
{
    reading r = {p->kernels, memory, bytes / EDGE_LINE, false};
    return edge_pool_run(p->pool, &(edge_job){next_stage, run_tasks, NULL, &r}, placement) ? EDGE_OK : EDGE_NO_THREADS;
}
