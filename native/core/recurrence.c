/* Steps recurrences through a step's rows. A task takes one head, or one strip of a wide head, so that its state
   stays in the first-level cache from one row to the next. */
#include <string.h>

#include "program.h"

enum { SHARED_BYTES = 16384 }; /* less state than this isn't worth another thread's attention */

static size_t count_strips(const edge_op *op) { return op->count * op->width / edge_strip_width(op->format, op->width); }

static bool shared(const edge_program *p, const edge_op *op)
{
    return p->row_count * op->count * edge_state_bytes(op->format, op->width, op->window) >= SHARED_BYTES;
}

size_t edge_plan_recurrence(const edge_program *p, const edge_op *op) { return shared(p, op) ? count_strips(op) : 1; }

/* What a strip reads for one of its kernel's operands: `count` floats, which move on by `stride` bytes a row. */
typedef struct {
    const uint8_t *first;
    size_t count, stride;
} part;

/* Follows the letters of EDGE_RECURRENCE_LIST, and returns the number of parts. */
static size_t find_parts(const edge_program *p, const edge_op *op, size_t column, size_t width, part *parts)
{
    const edge_ref refs[EDGE_OPERANDS] = {op->a, op->b, op->c, op->d, op->e, op->f};
    const char *kinds = edge_recurrence_operands[op->format];
    size_t head = column / op->width, count = 0;
    for (size_t i = 0; kinds[i]; i++)
        for (size_t tap = 0; tap < (kinds[i] == 'w' ? op->window : 1); tap++) {
            size_t first = tap * op->count * op->width + column, length = width;
            if (kinds[i] == 'k')
                first = head / (size_t)op->value % op->kv_heads * op->window, length = op->window;
            if (kinds[i] == 's')
                first = head, length = 1;
            parts[count++] = (part){(const uint8_t *)(floats(p, refs[i], 0) + first), length, refs[i].stride};
        }
    return count;
}

static void run_strip(const edge_program *p, const edge_op *op, size_t strip)
{
    const edge_kernels *k = head_kernels(p, op);
    size_t width = edge_strip_width(op->format, op->width), column = strip * width;
    size_t bytes = edge_state_bytes(op->format, width, op->window);
    part parts[1 + EDGE_MAX_TAPS];
    size_t count = find_parts(p, op, column, width, parts);

    for (size_t row = 0; row < p->row_count; row++) {
        const float *operands[1 + EDGE_MAX_TAPS];
        for (size_t i = 0; i < count; i++) {
            const uint8_t *own = parts[i].first + row * parts[i].stride;
            operands[i] = (const float *)own;
            /* A strip's part of a row is too short for the hardware to see the next one coming. */
            for (size_t at = 0; parts[i].stride && row + 1 < p->row_count && at < parts[i].count; at += EDGE_TILE)
                __builtin_prefetch(own + parts[i].stride + at * sizeof(float));
        }
        uint8_t *state = address(p, op->state, p->rows[row].sequence) + strip * bytes;
        if (p->rows[row].position == 0)
            memset(state, 0, bytes);
        k->recur[op->format](floats(p, op->out, row) + column, (float *)state, operands, width, op->window);
    }
}

void edge_recurrence_task(const edge_program *p, const edge_op *op, size_t task)
{
    for (size_t strip = task, end = shared(p, op) ? task + 1 : count_strips(op); strip < end; strip++)
        run_strip(p, op, strip);
}
