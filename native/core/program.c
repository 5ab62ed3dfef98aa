/* Turns a list of operations into as few stages as their dependencies allow. */
#include "program.h"

#include <stdlib.h>
#include <string.h>

static bool same_place(edge_ref a, edge_ref b) { return a.buffer == b.buffer && a.offset == b.offset; }

static stage_kind kind_of(const edge_op *op)
{
    switch (op->code) {
    case EDGE_OP_MATMUL: return STAGE_COLUMNS;
    case EDGE_OP_ATTEND: return STAGE_ATTENTION;
    case EDGE_OP_RECUR: return STAGE_RECUR;
    case EDGE_OP_SELECT: return STAGE_SELECT;
    default: return STAGE_ROWS;
    }
}

/* Whether `writer` changes what `op` uses, at columns that another task of a column stage might have. */
static bool conflicts(const edge_op *writer, const edge_op *op, bool same_strip)
{
    edge_ref out = writer->out;
    if (same_place(out, op->a))
        return !same_strip || op->code == EDGE_OP_MATMUL; /* a product reads all of its input */
    return !same_strip && (same_place(out, op->b) || same_place(out, op->c) || same_place(out, op->out));
}

static bool joins_columns(const edge_stage *stage, const edge_op *op)
{
    if (op->code != EDGE_OP_MATMUL && op->code != EDGE_OP_MAP && op->code != EDGE_OP_STAGE)
        return false;
    bool same_strip = true;
    for (const edge_op *earlier = op; earlier > stage->first;) {
        earlier--;
        same_strip &= earlier->width == op->width;
        if (conflicts(earlier, op, same_strip) || conflicts(op, earlier, same_strip))
            return false;
    }
    return true;
}

static bool joins(const edge_stage *stage, const edge_op *op)
{
    if (op->layer != stage->first->layer)
        return false;
    if (stage->kind == STAGE_COLUMNS)
        return joins_columns(stage, op);
    return stage->kind == STAGE_ROWS && kind_of(op) == STAGE_ROWS;
}

static void plan(edge_program *p, size_t op_count)
{
    for (const edge_op *op = p->ops; op < p->ops + op_count; op++) {
        if (p->stage_count && joins(&p->stages[p->stage_count - 1], op)) {
            p->stages[p->stage_count - 1].end++;
            continue;
        }
        p->stages[p->stage_count++] = (edge_stage){kind_of(op), op, op + 1};
        if (op->code == EDGE_OP_ATTEND) /* its spans are joined row by row */
            p->stages[p->stage_count++] = (edge_stage){STAGE_ROWS, op, op + 1};
    }
}

static void *copy(const void *source, size_t bytes)
{
    void *memory = malloc(bytes);
    return memory ? memcpy(memory, source, bytes) : NULL;
}

edge_program *edge_program_new(const edge_kernels *kernels, const edge_op *ops, size_t op_count,
                               void *const *buffers, size_t buffer_count, const edge_limits *limits)
{
    edge_program *p = calloc(1, sizeof *p);
    if (!p)
        return NULL;
    size_t span_bytes = EDGE_LINE;
    for (size_t i = 0; i < op_count; i++)
        if (ops[i].code == EDGE_OP_ATTEND)
            span_bytes = max_size(span_bytes, ops[i].count * edge_partial_bytes(ops[i].width));

    p->kernels = kernels;
    p->limits = *limits;
    p->ops = copy(ops, op_count * sizeof *ops);
    p->buffers = copy(buffers, buffer_count * sizeof *buffers);
    p->stages = calloc(2 * op_count, sizeof *p->stages);
    p->rows = calloc(limits->max_rows, sizeof *p->rows);
    p->groups = calloc(limits->max_rows + 1, sizeof *p->groups);
    p->partials = aligned_alloc(EDGE_LINE, SPLIT_ROWS * divide_up(limits->context, EDGE_SPAN) * span_bytes);
    p->pool = edge_pool_new();
    if (!p->ops || !p->buffers || !p->stages || !p->rows || !p->groups || !p->partials || !p->pool) {
        edge_program_free(p);
        return NULL;
    }
    plan(p, op_count);
    return p;
}

void edge_program_bind(edge_program *p, size_t buffer, void *memory) { p->buffers[buffer] = memory; }

void edge_program_free(edge_program *p)
{
    edge_pool_free(p->pool);
    free(p->partials);
    free(p->groups);
    free(p->rows);
    free(p->stages);
    free(p->buffers);
    free(p->ops);
    free(p);
}
