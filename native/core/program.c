/* Turns a list of operations into as few stages as their dependencies allow. */
#include "program.h"

#include <stdlib.h>
#include <string.h>

enum { OUT = EDGE_OUT, A = EDGE_A, B = EDGE_B, C = EDGE_C, D = EDGE_D, INPUTS = 2 * EDGE_F - A, STATE = EDGE_STATE, OPERANDS = 8 };

#define ROW(name, split, gpu, ...) {#name, EDGE_BY_##split, #gpu, __VA_ARGS__},
const edge_operation edge_operations[EDGE_OPCODES] = {EDGE_OPERATIONS(ROW)};

static bool runs_on_cpu(const edge_op *op)
{
    return op->code < EDGE_OPCODES && edge_operations[op->code].split != EDGE_BY_NOTHING &&
           op->format < edge_operations[op->code].formats;
}

static edge_ref operand(const edge_op *op, int index)
{
    return (edge_ref[OPERANDS]){op->out, op->a, op->b, op->c, op->d, op->e, op->f, op->state}[index];
}

/* The offset past the last byte that an operand of a column stage can touch, with `rows` rows. */
static uint64_t end_of(size_t rows, const edge_op *op, int index)
{
    edge_ref ref = operand(op, index);
    if (1 << index == (op->code == EDGE_OP_MATMUL ? A : op->code == EDGE_OP_QUANTISE_INPUT ? OUT : 0))
        return ref.offset + (uint64_t)ref.stride * divide_up(rows, EDGE_QUAD);
    return ref.offset + (uint64_t)ref.stride * (rows - 1) + op->width * sizeof(float);
}

/* Whether one task of a column stage might write memory for `writer` that another task uses for `op`. Tasks keep to
   their own columns only where both operations have one width, and one view of that memory. */
static bool conflicts(size_t rows, const edge_op *writer, const edge_op *op, bool same_width)
{
    const edge_operation *info = &edge_operations[op->code];
    for (int i = 0; i < OPERANDS; i++) {
        edge_ref out = writer->out, used = operand(op, i);
        if (!((info->reads | info->writes) >> i & 1) || used.buffer != out.buffer ||
            used.offset >= end_of(rows, writer, 0) || out.offset >= end_of(rows, op, i))
            continue;
        if (!same_width || used.offset != out.offset || used.stride != out.stride || info->whole >> i & 1)
            return true;
    }
    return false;
}

static bool joins_columns(size_t rows, const edge_stage *stage, const edge_op *op)
{
    if (op->code != EDGE_OP_MATMUL && op->code != EDGE_OP_MAP && op->code != EDGE_OP_QUANTISE_INPUT)
        return false;
    bool same_width = true;
    for (const edge_op *earlier = op; earlier > stage->first;) {
        earlier--;
        same_width &= earlier->width == op->width;
        if (conflicts(rows, earlier, op, same_width) || conflicts(rows, op, earlier, same_width))
            return false;
    }
    return true;
}

static bool joins(size_t rows, const edge_stage *stage, const edge_op *op)
{
    if (op->layer != stage->first->layer || op->code == EDGE_OP_SUM_EXPERTS)
        return false;
    if (stage->split == EDGE_BY_COLUMNS)
        return joins_columns(rows, stage, op);
    return stage->split == EDGE_BY_ROWS && edge_operations[op->code].split == EDGE_BY_ROWS;
}

static void plan(edge_program *p, size_t op_count)
{
    size_t rows = p->limits.max_rows; /* the most that the operation can have */
    for (const edge_op *op = p->ops; op < p->ops + op_count; op++) {
        if (op->code == EDGE_OP_GROUP_BY_EXPERT)
            rows = edge_expert_rows(rows, op->width, op->count);
        if (op->code == EDGE_OP_SUM_EXPERTS)
            rows = p->limits.max_rows;
        if (p->stage_count && op != p->ops + p->limits.head && joins(rows, &p->stages[p->stage_count - 1], op)) {
            p->stages[p->stage_count - 1].end++;
            continue;
        }
        /* Experts that are read from disk run in waves, and only a column stage keeps to its wave's rows. */
        bool in_expert = rows != p->limits.max_rows && (op->code == EDGE_OP_MAP || op->code == EDGE_OP_QUANTISE_INPUT);
        edge_split split = in_expert ? EDGE_BY_COLUMNS : edge_operations[op->code].split;
        p->stages[p->stage_count++] = (edge_stage){split, op, op + 1};
        if (op->code == EDGE_OP_ATTENTION) /* its spans are merged row by row */
            p->stages[p->stage_count++] = (edge_stage){EDGE_BY_ROWS, op, op + 1};
    }
}

/* Which of an operation's operands are `ref`, as bits. Activations share memory only as a whole. */
static unsigned uses(const edge_op *op, edge_ref ref)
{
    unsigned bits = 0;
    for (int i = 0; i < OPERANDS; i++)
        bits |= (unsigned)(operand(op, i).buffer == ref.buffer && operand(op, i).offset == ref.offset) << i;
    return bits;
}

/* Whether the rest of its strip turns a product into other values, and nothing after the strip reads it. */
static bool is_temporary(const edge_op *product, const edge_op *end, const edge_op *program_end)
{
    const edge_op *last = end - 1;
    while (!uses(last, product->out))
        last--;
    if (uses(last, product->out) & OUT)
        return false;
    for (const edge_op *op = end; op < program_end; op++)
        if (uses(op, product->out))
            return !(uses(op, product->out) & edge_operations[op->code].reads);
    return true;
}

static void plan_temporaries(edge_program *p, const edge_op *strip, const edge_op *end, const edge_op *program_end)
{
    uint8_t taken = 0;
    for (const edge_op *product = strip; product < end && taken < TEMPORARIES; product++) {
        if (product->code != EDGE_OP_MATMUL || !is_temporary(product, end, program_end))
            continue;
        taken++;
        for (const edge_op *op = product; op < end; op++)
            for (size_t i = 0; i < sizeof(edge_stand_ins); i++)
                if (uses(op, product->out) >> i & 1)
                    p->stand_ins[op - p->ops][i] = taken;
    }
}

static void *copy(const void *source, size_t bytes)
{
    void *memory = malloc(bytes);
    return memory ? memcpy(memory, source, bytes) : NULL;
}

edge_status edge_program_new(edge_program **program, const edge_kernels *kernels, const edge_op *ops, size_t op_count,
                             void *const *buffers, size_t buffer_count, const edge_limits *limits)
{
    size_t span_bytes = EDGE_LINE, most_rows = limits->max_rows;
    for (size_t i = 0; i < op_count; i++) {
        if (!runs_on_cpu(&ops[i]))
            return EDGE_UNKNOWN_OPERATION;
        if (ops[i].code == EDGE_OP_ATTENTION)
            span_bytes = max_size(span_bytes, ops[i].count * edge_partial_bytes(ops[i].width));
        if (ops[i].code == EDGE_OP_GROUP_BY_EXPERT)
            most_rows = max_size(most_rows, edge_expert_rows(limits->max_rows, ops[i].width, ops[i].count));
    }
    edge_program *p = calloc(1, sizeof *p);
    if (!p)
        return EDGE_NO_MEMORY;

    p->kernels = kernels;
    p->limits = *limits;
    p->ops = copy(ops, op_count * sizeof *ops);
    p->buffers = copy(buffers, buffer_count * sizeof *buffers);
    p->stand_ins = calloc(op_count, sizeof *p->stand_ins);
    p->stages = calloc(2 * op_count, sizeof *p->stages);
    p->rows = calloc(limits->max_rows, sizeof *p->rows);
    p->groups = calloc(limits->max_rows + 1, sizeof *p->groups);
    p->chunks = calloc(divide_up(most_rows, EDGE_QUAD), sizeof *p->chunks);
    p->sources = calloc(most_rows, sizeof *p->sources);
    p->partials = aligned_alloc(EDGE_LINE, SPLIT_ROWS * divide_up(limits->context, EDGE_SPAN) * span_bytes);
    p->logs = calloc(limits->sequences, sizeof *p->logs);
    p->log_offsets = calloc(op_count, sizeof *p->log_offsets);
    p->pool = edge_pool_new();
    if (!p->ops || !p->buffers || !p->stages || !p->rows || !p->groups || !p->chunks || !p->sources || !p->partials ||
        !p->logs || !p->log_offsets || !p->pool || !p->stand_ins) {
        edge_program_free(p);
        return EDGE_NO_MEMORY;
    }
    for (size_t i = 0; i < op_count; p->log_bytes += edge_log_bytes(&ops[i++]))
        p->log_offsets[i] = p->log_bytes;
    plan(p, op_count);
    for (const edge_stage *stage = p->stages; stage < p->stages + p->stage_count; stage++)
        for (const edge_op *strip = stage->first; strip < stage->end; strip = strip_end(stage, strip))
            plan_temporaries(p, strip, strip_end(stage, strip), p->ops + op_count);
    *program = p;
    return EDGE_OK;
}

void edge_program_bind(edge_program *p, size_t buffer, void *memory) { p->buffers[buffer] = memory; }

void edge_program_stream(edge_program *p, edge_expert_cache *cache) { p->expert_cache = cache; }

void edge_program_free(edge_program *p)
{
    edge_pool_free(p->pool);
    for (size_t i = 0; p->logs && i < p->limits.sequences; i++)
        free(p->logs[i]);
    free(p->logs);
    free(p->log_offsets);
    free(p->partials);
    free(p->sources);
    free(p->chunks);
    free(p->groups);
    free(p->rows);
    free(p->stages);
    free(p->stand_ins);
    free(p->buffers);
    free(p->ops);
    free(p);
}
