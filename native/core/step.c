/* Cuts each stage of a step into tasks. The cuts follow the batch and the threads, and change no result: no sum
   crosses one. */
#include <string.h>

#include "program.h"

enum {
    SLICE = 32,      /* columns of a task: whole tiles, whole blocks and whole panels */
    CHUNK_ROWS = 128 /* few enough that their quantised input stays in the second-level cache */
};

/* A column stage's tasks go through chunks of rows; in each chunk through its strips, which are runs of
   operations of one width; and in each strip through its slices. */
static const edge_op *strip_end(const edge_stage *stage, const edge_op *strip)
{
    const edge_op *op = strip;
    while (op < stage->end && op->width == strip->width)
        op++;
    return op;
}

static size_t count_slices(const edge_stage *stage)
{
    size_t slices = 0;
    for (const edge_op *strip = stage->first; strip < stage->end; strip = strip_end(stage, strip))
        slices += divide_up(strip->width, SLICE);
    return slices;
}

static const edge_op *find_slice(const edge_stage *stage, size_t slice, size_t *column)
{
    const edge_op *strip = stage->first;
    for (; slice * SLICE >= strip->width; strip = strip_end(stage, strip))
        slice -= divide_up(strip->width, SLICE);
    *column = slice * SLICE;
    return strip;
}

static size_t count_chunks(const edge_program *p) { return divide_up(p->row_count, CHUNK_ROWS); }

static size_t chunk_start(const edge_program *p, size_t chunk)
{
    return min_size(divide_up(p->row_count, EDGE_QUAD) * chunk / count_chunks(p) * EDGE_QUAD, p->row_count);
}

/* Neighbouring slices run as one, as long as their results stay in the cache for the operations that follow. */
static void run_columns(const edge_program *p, size_t task, size_t end_task)
{
    for (size_t slices = count_slices(p->stage), column, count; task < end_task; task += divide_up(count, SLICE)) {
        size_t first = chunk_start(p, task / slices), end = chunk_start(p, task / slices + 1);
        const edge_op *strip = find_slice(p->stage, task % slices, &column), *last = strip_end(p->stage, strip);
        count = min_size(SLICE * min_size(end_task - task, CHUNK_ROWS / (end - first)), strip->width - column);
        for (const edge_op *op = strip; op < last; op++)
            edge_run_columns(p, op, first, end, column, count);
    }
}

/* The weights of the thread's first task in the next column stage: memory need not idle between stages. */
static const void *upcoming(const void *state, size_t thread)
{
    const edge_program *p = state;
    for (const edge_stage *stage = p->next; stage < p->end; stage++)
        if (stage->split == EDGE_BY_COLUMNS) {
            size_t slices = count_slices(stage), task = edge_first_task(count_chunks(p) * slices, thread, p->threads);
            size_t column;
            const edge_op *op = find_slice(stage, task % slices, &column);
            return address(p, op->b, 0) + edge_matrix_bytes(op->format, column, op->count);
        }
    return NULL;
}

static void select_rows(edge_program *p, const edge_op *op)
{
    size_t kept = 0;
    for (size_t row = 0; row < p->row_count; row++)
        if (p->rows[row].logits) {
            const edge_ref moved[] = {op->a, op->b, op->c};
            for (int i = 0; i < 3; i++)
                memmove(address(p, moved[i], kept), address(p, moved[i], row), moved[i].stride);
            p->rows[kept++] = p->rows[row];
        }
    p->row_count = kept;
}

static size_t next_stage(void *state)
{
    edge_program *p = state;
    if (p->next == p->end || p->row_count == 0)
        return 0;
    p->stage = p->next++;
    switch (p->stage->split) {
    case EDGE_BY_ROWS: return divide_up(p->row_count, EDGE_QUAD);
    case EDGE_BY_COLUMNS: return count_chunks(p) * count_slices(p->stage);
    case EDGE_BY_KV_HEADS: return edge_plan_attention(p, p->stage->first);
    case EDGE_BY_HEADS: return edge_plan_recurrence(p, p->stage->first);
    case EDGE_BY_ONE_TASK: return 1;
    case EDGE_BY_NOTHING: break;
    }
    __builtin_trap();
}

static void run_tasks(void *state, size_t task, size_t end)
{
    edge_program *p = state;
    switch (p->stage->split) {
    case EDGE_BY_ROWS:
        for (; task < end; task++)
            for (const edge_op *op = p->stage->first; op < p->stage->end; op++)
                edge_run_rows(p, op, task * EDGE_QUAD, min_size((task + 1) * EDGE_QUAD, p->row_count));
        break;
    case EDGE_BY_COLUMNS: run_columns(p, task, end); break;
    case EDGE_BY_KV_HEADS:
        for (; task < end; task++)
            edge_attention_task(p, p->stage->first, task);
        break;
    case EDGE_BY_HEADS:
        for (; task < end; task++)
            edge_recurrence_task(p, p->stage->first, task);
        break;
    case EDGE_BY_ONE_TASK: select_rows(p, p->stage->first); break;
    case EDGE_BY_NOTHING: __builtin_trap();
    }
}

static bool valid_row(const edge_program *p, const edge_row *row)
{
    const edge_limits *limits = &p->limits;
    return row->sequence < limits->sequences && row->position < limits->context &&
           page_number(p, row->sequence, row->position) < limits->pages &&
           (p->ops->code != EDGE_OP_EMBED || row->token < p->ops->count);
}

static const edge_stage *first_stage_of(const edge_program *p, uint32_t layer)
{
    const edge_stage *stage = p->stages;
    while (stage < p->stages + p->stage_count && stage->first->layer < layer)
        stage++;
    return stage;
}

edge_status edge_step(edge_program *p, const edge_row *rows, size_t row_count, uint32_t first_layer,
                      uint32_t end_layer, const edge_placement *placement)
{
    if (row_count > p->limits.max_rows || first_layer > end_layer)
        return EDGE_BAD_ROW;
    for (size_t i = 0; i < row_count; i++) {
        if (!valid_row(p, &rows[i]))
            return EDGE_BAD_ROW;
        p->rows[i] = rows[i];
    }
    p->row_count = row_count;
    p->threads = placement->threads;
    p->next = first_stage_of(p, first_layer);
    p->end = first_stage_of(p, end_layer);
    const edge_job job = {next_stage, run_tasks, upcoming, p};
    return edge_pool_run(p->pool, &job, placement) ? EDGE_OK : EDGE_NO_THREADS;
}
