/* Hands each operation's rows to its kernel. */
#include "../cpu/arithmetic.h"
#include "../cpu/layouts.h"
#include "program.h"

/* Float matrices read [column][row]. The compiler turns this loop into vector transposes. */
static void interleave(float *restrict quad, const float *restrict x, size_t stride, size_t count)
{
    for (size_t i = 0; i < count; i++)
        UNROLL for (size_t t = 0; t < EDGE_QUAD; t++)
            quad[i * EDGE_QUAD + t] = cut(x[t * stride + i]);
}

static void quantise_input(const edge_kernels *k, const edge_op *op, uint8_t *quad, edge_columns x, size_t rows,
                           size_t count)
{
    size_t row = 0;
    if (!is_float(op->format) && count == EDGE_BLOCK && rows >= EDGE_QUAD) {
        k->quantise_quads(&(edge_quads){(edge_block *)quad, x.first, x.stride, rows / EDGE_QUAD,
                                        op->out.stride / sizeof(edge_block), EDGE_QUAD * x.stride});
        row = rows - rows % EDGE_QUAD;
    }
    for (; row < rows; row += EDGE_QUAD) {
        void *out = quad + row / EDGE_QUAD * op->out.stride;
        const float *from = x.first + row * x.stride;
        if (is_float(op->format) && rows - row == 1) /* a stride of 0 repeats the row, so nothing past it is read */
            interleave(out, from, 0, count);
        else if (is_float(op->format))
            interleave(out, from, x.stride, count);
        else if (rows - row >= EDGE_QUAD)
            k->quantise_quads(&(edge_quads){out, from, x.stride, count / EDGE_BLOCK, 1, EDGE_BLOCK});
        else
            for (size_t t = 0; t < rows - row; t++)
                k->quantise(out, t, from + t * x.stride, count);
    }
}

void edge_run_columns(const edge_program *p, const edge_op *op, edge_chunk rows, size_t column, size_t count,
                      edge_temporary *temporaries)
{
    const edge_kernels *k = p->kernels;
    const edge_ref refs[] = {op->out, op->a, op->b, op->c};
    size_t first = rows.first, tokens = rows.end - first;
    edge_columns at[4];
    UNROLL for (int i = 0; i < 4; i++) {
        int stand_in = temporaries ? p->stand_ins[op - p->ops][i] : 0;
        at[i] = stand_in ? (edge_columns){(float *)temporaries[stand_in - 1], SLICE}
                         : (edge_columns){floats(p, refs[i], first) + column, refs[i].stride / sizeof(float)};
    }
    if (op->code == EDGE_OP_MATMUL) {
        k->matmul[op->format](&(edge_product){
            .weights = matrix_for(p, op, rows, column),
            .tiles = divide_up(count, EDGE_TILE),
            .columns = op->count,
            .input = address(p, op->a, first / EDGE_QUAD),
            .tokens = tokens,
            .out = at[0].first,
            .stride = at[0].stride,
        });
    } else if (op->code == EDGE_OP_QUANTISE_INPUT) {
        uint8_t *quad = address(p, op->out, first / EDGE_QUAD) + edge_input_bytes(op->format, column);
        quantise_input(k, op, quad, at[1], tokens, count);
    } else if (op->code == EDGE_OP_MAP) {
        k->map[op->format](&(edge_map){at[0], at[1], at[2], at[3], tokens, count, op->value});
    } else {
        __builtin_trap(); /* program.c puts no other operation in a column stage */
    }
}

/* The main embedding is the program's first operation. Only that one gives way to a row's vector. */
static void embed(const edge_program *p, const edge_op *op, const edge_row *row, float *out)
{
    size_t pieces = max_size(1, op->window), width = op->width / pieces;
    if (row->vector && op == p->ops)
        memcpy(out, address(p, p->limits.vectors, row->vector - 1), op->width * sizeof(float));
    else if (given(op->a))
        memcpy(out, address(p, op->a, 0), op->width * sizeof(float));
    else
        for (size_t i = 0; i < pieces; i++)
            edge_embed(out + i * width, op->format, address(p, op->b, 0), row->token * pieces + i, width);
}

static void angles(const edge_program *p, const edge_op *op, const edge_row *row, float *out)
{
    uint32_t positions[EDGE_AXES];
    for (int axis = 0; axis < EDGE_AXES; axis++)
        positions[axis] = row->position + op->window + (uint32_t)row->rope_shift[axis];
    const uint32_t *axes = given(op->a) ? (const uint32_t *)address(p, op->a, 0) : NULL;
    edge_angles(out, (const uint32_t *)address(p, op->b, 0), axes, positions, op->width, op->value);
}

#define EACH_HEAD for (size_t n = op->width, at = 0; at < op->count * n; at += n)

/* There is no default, so an operation that has no case here doesn't compile. */
static void run_row(const edge_program *p, const edge_op *op, size_t row)
{
    const edge_kernels *k = head_kernels(p, op);
    float *out = floats(p, op->out, row);
    const float *a = floats(p, op->a, row), *b = floats(p, op->b, row), *c = floats(p, op->c, row);
    switch ((edge_opcode)op->code) {
    case EDGE_OP_EMBED: embed(p, op, &p->rows[row], out); break;
    case EDGE_OP_ANGLES: angles(p, op, &p->rows[row], out); break;
    case EDGE_OP_RMS_NORM: EACH_HEAD k->rms_norm(out + at, a + at, b, n, op->value); break;
    case EDGE_OP_LAYER_NORM: EACH_HEAD k->layer_norm(out + at, a + at, n, op->value); break;
    case EDGE_OP_WKV_BONUS: EACH_HEAD k->wkv_bonus(out + at, a + at, b + at, c + at, n); break;
    case EDGE_OP_ROPE: EACH_HEAD k->rope(out + at, a, op->window); break;
    case EDGE_OP_KV_STORE: edge_store_kv(p, op, row); break;
    case EDGE_OP_ATTENTION: edge_join_spans(p, op, row); break;
    case EDGE_OP_SLICE: memcpy(out, a + op->window, op->width * sizeof(float)); break;
    case EDGE_OP_SCALE_HEADS: EACH_HEAD k->scale(out + at, a + at, cut(b[at / n]), n); break;
    case EDGE_OP_ROUTE:
        edge_route((edge_choice *)out, op->width, op->format, a, op->count, given(op->b) ? b : NULL,
                   given(op->c) ? c : NULL, op->value);
        break;
    case EDGE_OP_GATHER_INPUT: edge_gather_input(p, op, row); break;
    case EDGE_OP_SUM_EXPERTS: edge_sum_experts(p, op, row); break;
    case EDGE_OP_GROUP_BY_EXPERT:
    case EDGE_OP_MAP:
    case EDGE_OP_QUANTISE_INPUT:
    case EDGE_OP_MATMUL:
    case EDGE_OP_RECURRENCE:
    case EDGE_OP_SELECT_ROWS:
    case EDGE_OP_STAGING_COPY:
    case EDGE_OPCODES: __builtin_trap(); /* these are not run a row at a time */
    }
}

void edge_run_rows(const edge_program *p, const edge_op *op, size_t first, size_t end)
{
    if (op->code == EDGE_OP_MAP || op->code == EDGE_OP_QUANTISE_INPUT)
        edge_run_columns(p, op, (edge_chunk){.first = (uint32_t)first, .end = (uint32_t)end}, 0, op->width, NULL);
    else
        for (size_t row = first; row < end; row++)
            run_row(p, op, row);
}
