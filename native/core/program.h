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

enum {
    SPLIT_ROWS = 8,   /* up to this many rows, each span of attention is a task of its own */
    CHUNK_ROWS = 128, /* few enough that their quantised input stays in the second-level cache */
    SLICE = 32,       /* columns of a task: whole tiles, whole blocks and whole panels */
    TEMPORARIES = 2
};

/* A product that nothing reads after its strip need never reach the activations, where each line would be a cache
   miss. A task keeps its slice of it here, on the stack. */
typedef float edge_temporary[CHUNK_ROWS][SLICE];

/* For an operation's out, a, b and c: 0, or 1 + the index of the temporary that can stand for it. */
typedef uint8_t edge_stand_ins[4];

/* Rows that go through a column stage together, and so use the same matrices. */
typedef struct {
    uint32_t first, end, expert;
    uintptr_t moved; /* for an expert in the cache: from its place in the mapped file to its slot. Otherwise 0 */
} edge_chunk;

#define NO_ROW UINT32_MAX

struct edge_program {
    const edge_kernels *kernels;
    edge_limits limits;
    edge_op *ops;
    uint8_t **buffers;
    edge_stand_ins *stand_ins; /* by operation */
    edge_stage *stages;
    size_t stage_count;
    edge_pool *pool;
    uint8_t *partials; /* [row][head][span], for split attention */
    uint8_t **logs;    /* by sequence; NULL until it has a tentative row */
    size_t *log_offsets, log_bytes; /* by operation; and of a whole log */

    /* The step. */
    edge_row *rows;
    size_t row_count, threads;
    const edge_stage *next, *end;
    edge_chunk *chunks;
    size_t chunk_count;
    const uint32_t *allowed; /* the tokens that need logits, or NULL for all */

    /* While rows are sorted by expert, `row_count` counts the sorted ones. */
    size_t unsorted_count; /* 0 at other times */
    uint32_t *sources;     /* the row that each came from, or NO_ROW for padding */
    edge_expert_cache *expert_cache; /* NULL unless experts are read from disk */
    const edge_stage *first_of_wave; /* each wave of experts runs from this stage up to their sum */

    /* The stage. */
    const edge_stage *stage;
    uint32_t *groups; /* attention's group i is rows [groups[i], groups[i + 1]) */
    size_t group_count;
    size_t split_spans; /* 0 unless attention is split */
    bool heads_inside;  /* neighbouring tasks of attention take the same rows, and not the same head */
};

INLINE uint8_t *address(const edge_program *p, edge_ref ref, size_t index)
{
    return p->buffers[ref.buffer] + ref.offset + index * ref.stride;
}

INLINE float *floats(const edge_program *p, edge_ref ref, size_t row) { return (float *)address(p, ref, row); }

/* A product's matrix for these rows, from `column` on. */
INLINE const uint8_t *matrix_for(const edge_program *p, const edge_op *op, edge_chunk rows, size_t column)
{
    uintptr_t matrix = (uintptr_t)address(p, op->b, rows.expert) + (op->b.buffer == 0 ? rows.moved : 0);
    return (const uint8_t *)matrix + edge_matrix_bytes(op->format, column, op->count);
}

/* A strip is a run of operations of one width in a column stage. */
INLINE const edge_op *strip_end(const edge_stage *stage, const edge_op *strip)
{
    const edge_op *op = strip;
    while (op < stage->end && op->width == strip->width)
        op++;
    return op;
}

INLINE bool given(edge_ref ref) { return ref.buffer || ref.stride || ref.offset; }

INLINE uint32_t page_number(const edge_program *p, const edge_cache_group *group, uint32_t sequence, size_t position)
{
    return ((const uint32_t *)address(p, group->page_table, sequence))[position / EDGE_PAGE];
}

/* Heads that fill no tile are found only in toy models, and have no vector kernels. */
INLINE const edge_kernels *head_kernels(const edge_program *p, const edge_op *op)
{
    return op->width % EDGE_TILE ? edge_isa_kernels(0) : p->kernels;
}

/* ops.c: one operation on rows [first, end), where `first` starts a quad. Element-wise ones and products take a
   range of columns too. `temporaries` is NULL unless that range is one slice. */
void edge_run_rows(const edge_program *p, const edge_op *op, size_t first, size_t end);
void edge_run_columns(const edge_program *p, const edge_op *op, edge_chunk rows, size_t column, size_t count,
                      edge_temporary *temporaries);

/* step.c: appends chunks of about equal size that cover `rows`. */
void edge_add_chunks(edge_program *p, edge_chunk rows);

/* experts.c */
void edge_group_by_expert(edge_program *p, const edge_op *op);
void edge_gather_input(const edge_program *p, const edge_op *op, size_t row);
void edge_sum_experts(const edge_program *p, const edge_op *op, size_t row);

/* expert_cache.c */
bool edge_begin_streaming(edge_expert_cache *cache); /* at the start of a step. False if threads can't be started */
void edge_request_experts(edge_program *p);          /* as soon as the rows are sorted by expert */
bool edge_next_wave(edge_program *p); /* sets the chunks, and may wait for the disk. False at the end, or on failure */

/* recurrence.c */
bool edge_prepare_log(edge_program *p, const edge_row *row); /* false when out of memory */
size_t edge_plan_recurrence(const edge_program *p, const edge_op *op);
void edge_recurrence_task(const edge_program *p, const edge_op *op, size_t task);

/* attention.c */
void edge_store_kv(const edge_program *p, const edge_op *op, size_t row);
size_t edge_plan_attention(edge_program *p, const edge_op *op);
void edge_attention_task(const edge_program *p, const edge_op *op, size_t task);
void edge_join_spans(const edge_program *p, const edge_op *op, size_t row);

#endif
