/* Cuts a step's launches into dispatches, and those into submissions that end long before a kernel driver would kill
   them. The cuts are between rows, so they change no result. */
#include "../cpu/kernels.h"
#include "gpu.h"

enum {
    ROW_UNIT = 8,       /* fewer rows cost no less, since the weights are still read; every tile divides it */
    MOST_GROUPS = 65535 /* in a dispatch, on any Vulkan device */
};

#define SUBMISSION_SECONDS 0.1 /* Panfrost's limit is 0.5 */
#define FIRST_BUDGET 0x1p27    /* until the device has shown its pace; it takes the slowest Mali far less time */

static size_t count_spans(const edge_launch *launch, const edge_gpu_step *step)
{
    return min_size(step->spans, (size_t)launch->most_spans + step->spans_ahead);
}

static size_t count_items(const edge_launch *launch, const edge_gpu_step *step)
{
    return launch->items + launch->span_items * count_spans(launch, step);
}

static double row_work(const edge_launch *launch, const edge_gpu_step *step)
{
    return (double)launch->work + (double)launch->span_work * (double)count_spans(launch, step);
}

static size_t rows_at_once(const edge_gpu *gpu, const edge_launch *launch, const edge_gpu_step *step)
{
    size_t rows = launch->most_rows;
    if (row_work(launch, step) * (double)rows > gpu->budget)
        rows = max_size(max_size(1, launch->tile), (size_t)(gpu->budget / row_work(launch, step)));
    if (launch->tile)
        rows = min_size(rows, MOST_GROUPS * launch->kernel->group / count_items(launch, step) * launch->tile);
    if (launch->scratch)
        rows = min_size(rows, step->scratch_words / launch->scratch / count_spans(launch, step));
    return max_size(1, rows > ROW_UNIT ? rows - rows % ROW_UNIT : rows);
}

static void dispatch(edge_gpu *gpu, uint32_t slot, const edge_launch *launch, const edge_gpu_step *step,
                     size_t first_row, size_t rows)
{
    const gpu_arguments arguments = {
        launch->op, launch->ops, (uint32_t)first_row, (uint32_t)rows, step->tables[launch->selected],
        (uint32_t)count_items(launch, step), (uint32_t)count_spans(launch, step), step->scratch,
    };
    edge_gpu_buffer *const bindings[GPU_BINDINGS] = {step->work, step->held[launch->held], step->staging};
    size_t items = arguments.items * (launch->tile ? divide_up(rows, launch->tile) : 1);
    gpu->backend->dispatch(gpu, slot, launch->kernel, bindings, &arguments,
                           (uint32_t)divide_up(items, launch->kernel->group), launch->sides);
}

edge_gpu_counts edge_gpu_submit(edge_gpu *gpu, uint32_t slot, const edge_launch *launches, size_t count,
                                const edge_gpu_step *step)
{
    edge_gpu_counts counts = {0, 1};
    double unsent = 0;
    if (!gpu_sound(gpu))
        return counts;
    gpu->budget = gpu->budget ? gpu->budget : FIRST_BUDGET;
    gpu->slots[slot].start = gpu_seconds();
    gpu->slots[slot].work = 0;
    for (const edge_launch *launch = launches; launch < launches + count; launch += 1 + launch->followers) {
        size_t all = step->rows[launch->selected], most = rows_at_once(gpu, launch, step);
        for (size_t first = 0; first < all && !gpu->error[0]; first += most) {
            size_t rows = min_size(most, all - first);
            double work = row_work(launch, step) * (double)max_size(rows, ROW_UNIT);
            if (unsent > 0 && unsent + work > gpu->budget) {
                gpu->backend->flush(gpu, slot, false);
                counts.submissions++;
                unsent = 0;
            }
            for (size_t i = 0; i <= launch->followers && !gpu->error[0]; i++, counts.dispatches++)
                dispatch(gpu, slot, launch + i, step, first, rows);
            unsent += work;
            gpu->slots[slot].work += work;
        }
    }
    if (!gpu->error[0])
        gpu->backend->flush(gpu, slot, true);
    gpu->slots[slot].submissions = counts.submissions;
    return counts;
}

/* Also sets the budget from the GPU's speed. The elapsed time includes the other slot's work and the caller's, so the
   speed is never overrated. The budget rises at once, but falls by at most half each time. */
void edge_gpu_wait(edge_gpu *gpu, uint32_t slot)
{
    if (!gpu_sound(gpu))
        return;
    gpu->backend->wait(gpu, slot, gpu->patience + SUBMISSION_SECONDS * gpu->slots[slot].submissions);
    double proved = gpu->slots[slot].work / (gpu_seconds() - gpu->slots[slot].start) * SUBMISSION_SECONDS;
    gpu->budget = proved > gpu->budget / 2 ? proved : gpu->budget / 2;
}
