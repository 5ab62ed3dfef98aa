/* Steps recurrences through a step's rows. Heads are independent, so each is a task, and its state stays in the
   first-level cache from one row to the next. */
#include <string.h>

#include "program.h"

enum { SHARED_BYTES = 16384 }; /* less state than this isn't worth another thread's attention */

static bool shared(const edge_program *p, const edge_op *op)
{
    return p->row_count * op->count * edge_state_bytes(op->format, op->width) >= SHARED_BYTES;
}

size_t edge_plan_recurrence(const edge_program *p, const edge_op *op) { return shared(p, op) ? op->count : 1; }

static void run_head(const edge_program *p, const edge_op *op, size_t head)
{
    const edge_kernels *k = head_kernels(p, op);
    const edge_ref refs[EDGE_OPERANDS] = {op->a, op->b, op->c, op->d, op->e, op->f};
    size_t bytes = edge_state_bytes(op->format, op->width), column = head * op->width;
    for (size_t row = 0; row < p->row_count; row++) {
        const float *operands[EDGE_OPERANDS];
        for (int i = 0; i < EDGE_OPERANDS; i++) {
            operands[i] = floats(p, refs[i], row) + column;
            /* A head's part of a row is too short for the hardware to see the next one coming. */
            for (size_t at = 0; refs[i].stride && row + 1 < p->row_count && at < op->width; at += EDGE_TILE)
                __builtin_prefetch(floats(p, refs[i], row + 1) + column + at);
        }
        uint8_t *state = address(p, op->state, p->rows[row].sequence) + head * bytes;
        if (p->rows[row].position == 0)
            memset(state, 0, bytes);
        k->recur[op->format](floats(p, op->out, row) + column, (float *)state, operands, op->width);
    }
}

void edge_recurrence_task(const edge_program *p, const edge_op *op, size_t task)
{
    for (size_t head = task, end = shared(p, op) ? task + 1 : op->count; head < end; head++)
        run_head(p, op, head);
}
