/* A program and the step that it is running: what the executor's files share. */
#ifndef EDGE_PROGRAM_H
#define EDGE_PROGRAM_H

#include "../cpu/kernels.h"
#include "pool.h"

/* Neighbouring operations that run with no wait between them: a task takes its part through all of them. */
typedef struct {
    edge_split split;
    const edge_op *first, *end;
} edge_stage;

enum { SPLIT_ROWS = 8 }; /* up to this many rows, each span of attention is a task of its own */

struct edge_program {
    const edge_kernels *kernels;
    edge_limits limits;
    edge_op *ops;
    uint8_t **buffers;
    edge_stage *stages;
    size_t stage_count;
    edge_pool *pool;
    uint8_t *partials; /* [row][head][span], for split attention */

    /* The step. */
    edge_row *rows;
    size_t row_count, threads;
    const edge_stage *next, *end;

    /* The stage. */
    const edge_stage *stage;
    uint32_t *groups; /* attention's group i is rows [groups[i], groups[i + 1]) */
    size_t group_count;
    size_t split_spans; /* 0 unless attention is split */
};

INLINE uint8_t *address(const edge_program *p, edge_ref ref, size_t index)
{
    return p->buffers[ref.buffer] + ref.offset + index * ref.stride;
}

INLINE float *floats(const edge_program *p, edge_ref ref, size_t row) { return (float *)address(p, ref, row); }

INLINE uint32_t page_number(const edge_program *p, uint32_t sequence, size_t position)
{
    return ((const uint32_t *)address(p, p->limits.page_table, sequence))[position / EDGE_PAGE];
}

/* Heads that fill no tile are found only in toy models, and have no vector kernels. */
INLINE const edge_kernels *head_kernels(const edge_program *p, const edge_op *op)
{
    return op->width % EDGE_TILE ? edge_isa_kernels(0) : p->kernels;
}

/* ops.c: one operation on rows [first, end), where `first` starts a quad. Element-wise ones and products take a
   range of columns too. */
void edge_run_rows(const edge_program *p, const edge_op *op, size_t first, size_t end);
void edge_run_columns(const edge_program *p, const edge_op *op, size_t first, size_t end, size_t column, size_t count);

/* recurrence.c */
size_t edge_plan_recurrence(const edge_program *p, const edge_op *op);
void edge_recurrence_task(const edge_program *p, const edge_op *op, size_t task);

/* attention.c */
void edge_store_kv(const edge_program *p, const edge_op *op, size_t row);
size_t edge_plan_attention(edge_program *p, const edge_op *op);
void edge_attention_task(const edge_program *p, const edge_op *op, size_t task);
void edge_join_spans(const edge_program *p, const edge_op *op, size_t row);

#endif
