/* Steps recurrences through a step's rows. A task takes one head, or one strip of a wide head, so that its state
   stays in the first-level cache from one row to the next.

   A tentative row runs on a copy of the strip's state, and its operands go into the sequence's log. If it is kept, a
   later step advances the state itself from the log. So taking a row back costs nothing, and the state crosses the
   memory bus once a step, as it does without such rows. */
#include <stdlib.h>
#include <string.h>

#include "program.h"

enum {
    SHARED_BYTES = 16384, /* less state than this isn't worth another thread's attention */
    STACK_STATE = 32768   /* the copy of a larger one goes after its log */
};

static size_t count_strips(const edge_op *op) { return op->count * op->width / edge_strip_width(op->format, op->width); }

static bool shared(const edge_program *p, const edge_op *op)
{
    return p->row_count * op->count * edge_state_bytes(op->format, op->width, op->window) >= SHARED_BYTES;
}

size_t edge_plan_recurrence(const edge_program *p, const edge_op *op) { return shared(p, op) ? count_strips(op) : 1; }

/* What a strip reads for one of its kernel's operands: `count` floats, which move on by `stride` bytes a row. */
typedef struct {
    edge_ref ref;
    size_t first, count;
    size_t in_entry; /* its place in a position's entry of the log, unless it is the same for every row */
} part;

typedef struct {
    size_t index, width, state_bytes;
    size_t entry_floats, log_bytes;
    size_t part_count;
    part parts[1 + EDGE_MAX_TAPS];
} strip;

/* Follows the letters of EDGE_RECURRENCE_LIST. */
static void find_strip(const edge_op *op, size_t index, strip *s)
{
    const edge_ref refs[EDGE_OPERANDS] = {op->a, op->b, op->c, op->d, op->e, op->f};
    const char *kinds = edge_recurrence_operands[op->format];
    s->index = index;
    s->width = edge_strip_width(op->format, op->width);
    s->state_bytes = edge_state_bytes(op->format, s->width, op->window);
    s->part_count = s->entry_floats = 0;
    size_t column = index * s->width, head = column / op->width;
    for (size_t i = 0; kinds[i]; i++)
        for (size_t tap = 0; tap < (kinds[i] == 'w' ? op->window : 1); tap++) {
            size_t first = tap * op->count * op->width + column, count = s->width;
            if (kinds[i] == 'k')
                first = head / (size_t)op->value % op->kv_heads * op->window, count = op->window;
            if (kinds[i] == 's')
                first = head, count = 1;
            s->parts[s->part_count++] = (part){refs[i], first, count, s->entry_floats};
            s->entry_floats += refs[i].stride ? divide_up(count, EDGE_TILE) * EDGE_TILE : 0;
        }
    s->log_bytes = EDGE_MAX_TENTATIVE * s->entry_floats * sizeof(float);
    s->log_bytes += s->state_bytes > STACK_STATE ? divide_up(s->state_bytes, EDGE_LINE) * EDGE_LINE : 0;
}

size_t edge_log_bytes(const edge_op *op)
{
    if (op->code != EDGE_OP_RECURRENCE)
        return 0;
    strip s;
    find_strip(op, 0, &s);
    return count_strips(op) * s.log_bytes;
}

bool edge_prepare_log(edge_program *p, const edge_row *row)
{
    uint8_t **log = &p->logs[row->sequence];
    if (*log || !p->log_bytes || !(row->logged || row->tentative))
        return true;
    return (*log = aligned_alloc(EDGE_LINE, p->log_bytes)) != NULL;
}

static float *log_entry(const edge_program *p, const edge_op *op, const strip *s, uint32_t sequence, size_t slot)
{
    return (float *)(p->logs[sequence] + p->log_offsets[op - p->ops] + s->index * s->log_bytes) + slot * s->entry_floats;
}

/* Advances `state` through the logged positions [first, end). */
static void replay(const edge_program *p, const edge_op *op, const strip *s, uint32_t sequence, float *state,
                   size_t first, size_t end)
{
    for (size_t position = first; position < end; position++) {
        const float *entry = log_entry(p, op, s, sequence, position % EDGE_MAX_TENTATIVE), *operands[1 + EDGE_MAX_TAPS];
        for (size_t i = 0; i < s->part_count; i++) {
            const part *each = &s->parts[i];
            operands[i] = each->ref.stride ? entry + each->in_entry : floats(p, each->ref, 0) + each->first;
        }
        float unused[EDGE_MAX_HEAD];
        head_kernels(p, op)->recur[op->format](unused, state, operands, s->width, op->window);
    }
}

/* The sequence's own state, once it has gone from position `first` to `end`. */
static float *committed(const edge_program *p, const edge_op *op, const strip *s, uint32_t sequence, size_t first,
                        size_t end)
{
    float *state = (float *)(address(p, op->state, sequence) + s->index * s->state_bytes);
    if (first == 0)
        memset(state, 0, s->state_bytes);
    replay(p, op, s, sequence, state, first, end);
    return state;
}

static void run_strip(const edge_program *p, const edge_op *op, size_t index)
{
    strip s;
    find_strip(op, index, &s);
    float on_stack[STACK_STATE / sizeof(float)] __attribute__((aligned(EDGE_LINE))), *state = NULL;

    for (size_t row = 0; row < p->row_count; row++) {
        const edge_row *r = &p->rows[row];
        const float *operands[1 + EDGE_MAX_TAPS];
        for (size_t i = 0; i < s.part_count; i++) {
            const part *each = &s.parts[i];
            operands[i] = floats(p, each->ref, row) + each->first;
            /* A strip's part of a row is too short for the hardware to see the next one coming. */
            for (size_t at = 0; each->ref.stride && row + 1 < p->row_count && at < each->count; at += EDGE_TILE)
                __builtin_prefetch(floats(p, each->ref, row + 1) + each->first + at);
        }
        bool has_copy = row && r[-1].sequence == r->sequence && r[-1].tentative && r->tentative == r[-1].tentative + 1;
        if (!has_copy) {
            size_t kept = min_size(r->position, r->position + 1 - r->tentative);
            state = committed(p, op, &s, r->sequence, r->position - r->logged, kept);
            if (r->tentative) {
                float *copy = s.state_bytes > STACK_STATE ? log_entry(p, op, &s, r->sequence, EDGE_MAX_TENTATIVE) : on_stack;
                state = memcpy(copy, state, s.state_bytes);
                replay(p, op, &s, r->sequence, state, kept, r->position);
            }
        }
        for (size_t i = 0; r->tentative && i < s.part_count; i++)
            if (s.parts[i].ref.stride)
                memcpy(log_entry(p, op, &s, r->sequence, r->position % EDGE_MAX_TENTATIVE) + s.parts[i].in_entry,
                       operands[i], s.parts[i].count * sizeof(float));
        head_kernels(p, op)->recur[op->format](floats(p, op->out, row) + index * s.width, state, operands, s.width,
                                               op->window);
    }
}

void edge_commit(edge_program *p, uint32_t sequence, uint32_t length, uint32_t logged)
{
    for (const edge_op *op = p->ops; op < p->stages[p->stage_count - 1].end; op++)
        for (size_t index = 0; op->code == EDGE_OP_RECURRENCE && index < count_strips(op); index++) {
            strip s;
            find_strip(op, index, &s);
            committed(p, op, &s, sequence, length - logged, length);
        }
}

void edge_recurrence_task(const edge_program *p, const edge_op *op, size_t task)
{
    for (size_t index = task, end = shared(p, op) ? task + 1 : count_strips(op); index < end; index++)
        run_strip(p, op, index);
}
