/* Mixtures of experts. A row is copied for each expert that it chose, and the copies are sorted by expert. Each
   expert's copies then go through the usual column stages as a chunk, so its matrices are read once. */
#include <string.h>

#include "../cpu/layouts.h"
#include "program.h"

size_t edge_expert_rows(size_t rows, size_t choices, size_t experts)
{
    return divide_up(rows * choices, EDGE_QUAD) * EDGE_QUAD + experts * EDGE_QUAD;
}

void edge_group_by_expert(edge_program *p, const edge_op *op)
{
    uint32_t counts[EDGE_MAX_EXPERTS], next[EDGE_MAX_EXPERTS], end = 0;
    memset(counts, 0, op->count * sizeof *counts);
    for (size_t row = 0; row < p->row_count; row++)
        for (size_t i = 0; i < op->width; i++)
            counts[((edge_choice *)address(p, op->a, row))[i].expert]++;

    p->chunk_count = 0;
    for (uint32_t expert = 0; expert < op->count; expert++) {
        next[expert] = end;
        edge_add_chunks(p, (edge_chunk){end, end + counts[expert], expert, 0});
        for (end += counts[expert]; end % EDGE_QUAD; end++)
            p->sources[end] = NO_ROW;
    }
    for (uint32_t row = 0; row < p->row_count; row++)
        for (edge_choice *c = (edge_choice *)address(p, op->a, row), *last = c + op->width; c < last; c++)
            p->sources[c->place = next[c->expert]++] = row;
    p->unsorted_count = p->row_count;
    p->row_count = end;
    if (p->expert_cache)
        edge_request_experts(p);
}

void edge_gather_input(const edge_program *p, const edge_op *op, size_t row)
{
    uint32_t source = p->sources[row];
    if (source == NO_ROW)
        return;
    void *to = address(p, op->out, row / EDGE_QUAD), *from = address(p, op->a, source / EDGE_QUAD);
    size_t t = row % EDGE_QUAD, s = source % EDGE_QUAD;
    if (is_float(op->format)) {
        for (size_t i = 0; i < op->width; i++)
            ((float *)to)[i * EDGE_QUAD + t] = ((float *)from)[i * EDGE_QUAD + s];
        return;
    }
    const edge_block *restrict x = from;
    for (edge_block *restrict y = to, *end = y + op->width / EDGE_BLOCK; y < end; x++, y++) {
        UNROLL for (int i = 0; i < 4; i++)
            memcpy(y->q[i][t], x->q[i][s], sizeof y->q[i][t]);
        y->scale[t] = x->scale[s];
        UNROLL for (int i = 0; i < 3; i++)
            y->offset[i][t] = x->offset[i][s];
    }
}

/* The order of the sum is the router's ranking, so it doesn't depend on the other rows of the step. */
void edge_sum_experts(const edge_program *p, const edge_op *op, size_t row)
{
    const edge_choice *choices = (const edge_choice *)address(p, op->b, row);
    float *sum = floats(p, op->out, row);
    p->kernels->scale(sum, floats(p, op->a, choices->place), choices->weight, op->width);
    for (const edge_choice *c = choices + 1; c < choices + op->count; c++)
        p->kernels->map[EDGE_ADD_SCALED](
            &(edge_map){{sum, 0}, {sum, 0}, {floats(p, op->a, c->place), 0}, {sum, 0}, 1, op->width, c->weight});
}
