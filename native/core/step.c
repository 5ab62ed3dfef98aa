/* Cuts each stage of a step into tasks. The cuts follow the batch and the threads, and change no result: no sum
   crosses one. */
#include <string.h>

#include "program.h"

enum {
    SLICE = 32,           /* columns of a task: whole tiles, whole blocks and whole panels */
    TASK_TOKENS = 128,    /* few enough that their staged input stays in the second-level cache */
    TASK_BYTES = 64 << 10 /* of weights, where one token makes a slice too little work */
};

static size_t plan_columns(edge_program *p, const edge_stage *stage)
{
    size_t chunks = divide_up(p->row_count, TASK_TOKENS);
    p->task_rows = divide_up(divide_up(p->row_count, chunks), EDGE_QUAD) * EDGE_QUAD;
    p->slices = 0;
    edge_strip *strip = p->strips;
    for (const edge_op *op = stage->first; op < stage->end; strip++) {
        size_t width = op->width, bytes = 0;
        for (strip->first = op; op < stage->end && op->width == width; op++)
            if (op->code == EDGE_OP_MATMUL)
                bytes += edge_matrix_bytes(op->format, SLICE, op->count);
        strip->end = op;
        strip->slice = SLICE * max_size(1, min_size(TASK_BYTES / bytes / divide_up(p->row_count, EDGE_QUAD),
                                                    width / SLICE / (4 * p->threads)));
        strip->slices = divide_up(width, strip->slice);
        p->slices += strip->slices;
    }
    return chunks * p->slices;
}

static void columns_task(const edge_program *p, size_t task)
{
    size_t first = task / p->slices * p->task_rows, end = min_size(first + p->task_rows, p->row_count);
    size_t slice = task % p->slices;
    const edge_strip *strip = p->strips;
    for (; slice >= strip->slices; strip++)
        slice -= strip->slices;
    size_t column = slice * strip->slice, count = min_size(strip->slice, strip->first->width - column);
    for (const edge_op *op = strip->first; op < strip->end; op++)
        edge_run_columns(p, op, first, end, column, count);
}

static void select_rows(edge_program *p, const edge_op *op)
{
    size_t kept = 0;
    for (size_t row = 0; row < p->row_count; row++)
        if (p->rows[row].logits) {
            memmove(address(p, op->a, kept), address(p, op->a, row), op->a.stride);
            memmove(address(p, op->b, kept), address(p, op->b, row), op->b.stride);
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
    switch (p->stage->kind) {
    case STAGE_ROWS: return divide_up(p->row_count, EDGE_QUAD);
    case STAGE_COLUMNS: return plan_columns(p, p->stage);
    case STAGE_ATTENTION: return edge_plan_attention(p, p->stage->first);
    default: return 1;
    }
}

static void run_task(void *state, size_t task)
{
    edge_program *p = state;
    switch (p->stage->kind) {
    case STAGE_ROWS:
        for (const edge_op *op = p->stage->first; op < p->stage->end; op++)
            edge_run_rows(p, op, task * EDGE_QUAD, min_size((task + 1) * EDGE_QUAD, p->row_count));
        break;
    case STAGE_COLUMNS: columns_task(p, task); break;
    case STAGE_ATTENTION: edge_attention_task(p, p->stage->first, task); break;
    case STAGE_SELECT: select_rows(p, p->stage->first);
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
    return edge_pool_run(p->pool, &(edge_job){next_stage, run_task, p}, placement) ? EDGE_OK : EDGE_NO_THREADS;
}
