/* Cuts each stage of a step into tasks. The cuts follow the batch and the threads, and change no result: no sum
   crosses one. */
#include <string.h>

#include "program.h"

/* A column stage's tasks go through chunks of rows; in each chunk through its strips; and in each strip through its
   slices. */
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

void edge_add_chunks(edge_program *p, edge_chunk rows)
{
    uint32_t count = (uint32_t)divide_up(rows.end - rows.first, CHUNK_ROWS);
    uint32_t quads = (uint32_t)divide_up(rows.end - rows.first, EDGE_QUAD);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t first = rows.first + quads * i / count * EDGE_QUAD, end = rows.first + quads * (i + 1) / count * EDGE_QUAD;
        p->chunks[p->chunk_count++] = (edge_chunk){first, end < rows.end ? end : rows.end, rows.expert, 0};
    }
}

static void set_row_count(edge_program *p, size_t count)
{
    p->row_count = count;
    p->chunk_count = p->unsorted_count = 0;
    edge_add_chunks(p, (edge_chunk){.end = (uint32_t)count});
}

static bool has_allowed_token(const uint32_t *allowed, size_t column)
{
    return allowed[column / 32] >> column % 32 & ((1u << EDGE_TILE) - 1);
}

static void run_strip(const edge_program *p, const edge_op *strip, edge_chunk rows, size_t column, size_t count)
{
    _Alignas(EDGE_LINE) edge_temporary temporaries[TEMPORARIES];
    for (const edge_op *op = strip, *last = strip_end(p->stage, strip); op < last; op++)
        edge_run_columns(p, op, rows, column, count, count <= SLICE ? temporaries : NULL);
}

/* Neighbouring slices run as one, as long as their results stay in the cache for the operations that follow. */
static void run_columns(const edge_program *p, size_t task, size_t end_task)
{
    for (size_t slices = count_slices(p->stage), column, count; task < end_task; task += divide_up(count, SLICE)) {
        edge_chunk rows = p->chunks[task / slices];
        const edge_op *strip = find_slice(p->stage, task % slices, &column);
        count = SLICE * min_size(end_task - task, CHUNK_ROWS / (rows.end - rows.first));
        count = min_size(count, strip->width - column);
        if (!p->allowed || strip->out.buffer != p->end[-1].end[-1].out.buffer) { /* the last operation writes logits */
            run_strip(p, strip, rows, column, count);
            continue;
        }
        for (size_t at = column; at < column + count; at += EDGE_TILE)
            if (has_allowed_token(p->allowed, at))
                run_strip(p, strip, rows, at, min_size(EDGE_TILE, column + count - at));
    }
}

/* The weights of the thread's first task in the next column stage: memory need not idle between stages. */
static const void *upcoming(const void *state, size_t thread)
{
    const edge_program *p = state;
    const edge_stage *stage = p->next;
    while (stage < p->end && stage->split != EDGE_BY_COLUMNS)
        stage++;
    /* Where the rows are about to be sorted by expert, or to stop being so, the chunks are not known yet. */
    if (stage == p->end || (stage->first->b.stride != 0) != (p->unsorted_count != 0))
        return NULL;
    size_t slices = count_slices(stage), column;
    size_t task = min_size(edge_first_task(p->chunk_count * slices, thread, p->threads), p->chunk_count * slices - 1);
    const edge_op *op = find_slice(stage, task % slices, &column);
    if (op->code != EDGE_OP_MATMUL)
        return NULL;
    return matrix_for(p, op, p->chunks[task / slices], column);
}

static void select_rows(edge_program *p, const edge_op *op)
{
    const edge_ref moved[EDGE_OPERANDS] = {op->a, op->b, op->c, op->d, op->e, op->f};
    size_t kept = 0;
    for (size_t row = 0; row < p->row_count; row++)
        if (p->rows[row].outputs) {
            for (int i = 0; i < EDGE_OPERANDS && kept < row; i++)
                memmove(address(p, moved[i], kept), address(p, moved[i], row), moved[i].stride);
            p->rows[kept++] = p->rows[row];
        }
    set_row_count(p, kept);
}

static size_t next_stage(void *state)
{
    edge_program *p = state;
    if (p->next == p->end || p->row_count == 0)
        return 0;
    if (p->expert_cache && p->unsorted_count &&
        (p->next == p->first_of_wave || p->next->first->code == EDGE_OP_SUM_EXPERTS)) {
        if (edge_next_wave(p))
            p->next = p->first_of_wave;
        else if (edge_expert_cache_error(p->expert_cache))
            return 0;
    }
    p->stage = p->next++;
    if (p->stage->first->code == EDGE_OP_SUM_EXPERTS)
        set_row_count(p, p->unsorted_count);
    switch (p->stage->split) {
    case EDGE_BY_ROWS: return divide_up(p->row_count, EDGE_QUAD);
    case EDGE_BY_COLUMNS: return p->chunk_count * count_slices(p->stage);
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
    case EDGE_BY_ONE_TASK:
        (p->stage->first->code == EDGE_OP_SELECT_ROWS ? select_rows : edge_group_by_expert)(p, p->stage->first);
        break;
    case EDGE_BY_NOTHING: __builtin_trap();
    }
}

static bool valid_row(const edge_program *p, const edge_row *row)
{
    const edge_limits *limits = &p->limits;
    if (row->sequence >= limits->sequences || (uint64_t)row->position + row->ahead >= limits->context ||
        row->vector > limits->max_rows || (p->ops->code == EDGE_OP_EMBED && row->token >= p->ops->count))
        return false;
    if (row->logged > min_size(row->position, EDGE_MAX_TENTATIVE) ||
        row->tentative > min_size(row->logged + 1, EDGE_MAX_TENTATIVE))
        return false;
    for (const edge_cache_group *group = limits->groups; group < limits->groups + EDGE_CACHE_GROUPS; group++)
        if (group->pages && (page_number(p, group, row->sequence, row->position) >= group->pages ||
                             page_number(p, group, row->sequence, row->position + row->ahead) >= group->pages))
            return false;
    return true;
}

static const edge_stage *first_stage_of(const edge_program *p, uint32_t layer)
{
    const edge_stage *stage = p->stages;
    while (stage < p->stages + p->stage_count && stage->first->layer < layer)
        stage++;
    return stage;
}

static bool run_stages(edge_program *p, size_t row_count, const uint32_t *allowed, const edge_placement *placement)
{
    set_row_count(p, row_count);
    p->threads = placement->threads;
    p->allowed = allowed;
    return edge_pool_run(p->pool, &(edge_job){next_stage, run_tasks, upcoming, p}, placement);
}

edge_status edge_step(edge_program *p, const edge_row *rows, size_t row_count, uint32_t first_layer,
                      uint32_t end_layer, const edge_placement *placement)
{
    if (row_count > p->limits.max_rows || first_layer > end_layer)
        return EDGE_BAD_ROW;
    uint32_t outputs = 0;
    for (size_t i = 0; i < row_count; i++) {
        if (!valid_row(p, &rows[i]))
            return EDGE_BAD_ROW;
        if (!edge_prepare_log(p, &rows[i]))
            return EDGE_NO_MEMORY;
        p->rows[i] = rows[i];
        outputs |= rows[i].outputs;
    }
    p->next = first_stage_of(p, first_layer);
    p->end = first_stage_of(p, end_layer);
    while (!(outputs & EDGE_LOGITS) && p->end > p->next && p->end[-1].first >= p->ops + p->limits.head)
        p->end--;
    if ((p->expert_cache && !edge_begin_streaming(p->expert_cache)) || !run_stages(p, row_count, NULL, placement))
        return EDGE_NO_THREADS;
    return p->expert_cache && edge_expert_cache_error(p->expert_cache) ? EDGE_READ_FAILED : EDGE_OK;
}

edge_status edge_run_head(edge_program *p, size_t row_count, const uint32_t *allowed, const edge_placement *placement)
{
    if (row_count > p->limits.max_rows)
        return EDGE_BAD_ROW;
    p->next = p->end = p->stages + p->stage_count;
    while (p->next > p->stages && p->next[-1].first >= p->ops + p->limits.head)
        p->next--;
    return run_stages(p, row_count, allowed, placement) ? EDGE_OK : EDGE_NO_THREADS;
}
