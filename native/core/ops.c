/* Hands each operation's rows to its kernel. */
#include "../cpu/arithmetic.h"
#include "../cpu/layouts.h"
#include "program.h"

/* In a form that the compiler turns into vector transposes. */
static void interleave(float *restrict quad, const float *restrict x, size_t stride, size_t count)
{
    for (size_t i = 0; i < count; i++)
        UNROLL for (size_t t = 0; t < EDGE_QUAD; t++)
            quad[i * EDGE_QUAD + t] = cut(x[t * stride + i]);
}

/* Up to a quad of rows, from the quad's first. */
static void stage(const edge_program *p, const edge_op *op, size_t row, size_t rows, size_t column, size_t count)
{
    const float *x = floats(p, op->a, row) + column;
    size_t stride = op->a.stride / sizeof(float);
    void *quad = address(p, op->out, row / EDGE_QUAD) + edge_staged_bytes(op->format, column);
    if (!is_float(op->format))
        for (size_t t = 0; t < rows; t++)
            p->kernels->quantise(quad, t, x + t * stride, count);
    else if (rows == 1) /* then it fills the quad, and one load serves */
        interleave(quad, x, 0, count);
    else
        interleave(quad, x, stride, count);
}

void edge_run_columns(const edge_program *p, const edge_op *op, size_t first, size_t end, size_t column, size_t count)
{
    const edge_kernels *k = p->kernels;
    if (op->code == EDGE_OP_MATMUL) {
        k->matmul[op->format](&(edge_product){
            .weights = address(p, op->b, 0) + edge_matrix_bytes(op->format, column, op->count),
            .tiles = divide_up(count, EDGE_TILE),
            .columns = op->count,
            .input = address(p, op->a, first / EDGE_QUAD),
            .tokens = end - first,
            .out = floats(p, op->out, first) + column,
            .stride = op->out.stride / sizeof(float),
        });
        return;
    }
    if (op->code == EDGE_OP_STAGE) {
        for (size_t row = first; row < end; row += EDGE_QUAD)
            stage(p, op, row, min_size(EDGE_QUAD, end - row), column, count);
        return;
    }
    for (size_t row = first; row < end; row++)
        k->map[op->format](floats(p, op->out, row) + column, floats(p, op->a, row) + column,
                           floats(p, op->b, row) + column, floats(p, op->c, row) + column, count);
}

static void run_heads(const edge_program *p, const edge_op *op, size_t row)
{
    const edge_kernels *k = head_kernels(p, op);
    float *out = floats(p, op->out, row);
    const float *a = floats(p, op->a, row), *b = floats(p, op->b, row), *c = floats(p, op->c, row);
    for (size_t n = op->width, at = 0; at < op->count * n; at += n)
        switch (op->code) {
        case EDGE_OP_RMS_NORM: k->rms_norm(out + at, a + at, b, n, op->value); break;
        case EDGE_OP_STANDARDISE: k->standardise(out + at, a + at, n, op->value); break;
        case EDGE_OP_BONUS: k->bonus(out + at, a + at, b + at, c + at, n); break;
        default: k->rope(out + at, a, op->window);
        }
}

void edge_run_rows(const edge_program *p, const edge_op *op, size_t first, size_t end)
{
    if (op->code == EDGE_OP_MAP || op->code == EDGE_OP_STAGE) {
        edge_run_columns(p, op, first, end, 0, op->width);
        return;
    }
    for (size_t row = first; row < end; row++)
        switch (op->code) {
        case EDGE_OP_EMBED:
            edge_embed(floats(p, op->out, row), op->format, address(p, op->b, 0), p->rows[row].token, op->width);
            break;
        case EDGE_OP_ANGLES:
            edge_angles(floats(p, op->out, row), (const uint32_t *)address(p, op->b, 0), p->rows[row].position,
                        op->width, op->value);
            break;
        case EDGE_OP_REMEMBER: edge_remember(p, op, row); break;
        case EDGE_OP_ATTEND: edge_join_spans(p, op, row); break;
        default: run_heads(p, op, row);
        }
}
