/* Makes the sketch of an output head, and runs products with it on a program's threads. */
#include <math.h>
#include <stdlib.h>

#include "../cpu/arithmetic.h"
#include "program.h"

enum { SAMPLED_ROWS = 1024, TASK_TILES = 32 };

static size_t tile_size(const edge_sketch *s) { return edge_sketch_tile_bytes(s->bits, s->columns / EDGE_BLOCK); }

size_t edge_sketch_bytes(const edge_sketch *s) { return divide_up(s->rows, EDGE_TILE) * tile_size(s); }

/* The levels are one root mean square apart, which suits normally distributed weights. The scale is then the one
   with the least squared error. */
static void sketch_row(const edge_sketch *s, size_t row, const float *weights)
{
    uint8_t *tile = s->tiles + row / EDGE_TILE * tile_size(s), *own = tile + 4 * (row % EDGE_TILE);
    float squares = 0.0f, products = 0.0f;
    for (size_t i = 0; i < s->columns; i++)
        squares += weights[i] * weights[i];
    float step = sqrtf(squares / (float)s->columns);
    int top = (1 << s->bits) - 1, levels = 0;
    for (size_t i = 0, shift = s->bits - 1; i < s->columns; i++) {
        int code = (weights[i] > 0.0f) + (top > 1) * ((weights[i] > -step) + (weights[i] > step));
        size_t group = i % EDGE_BLOCK / 4, line = 1 + (i / EDGE_BLOCK << shift) + (group & shift);
        own[line * EDGE_LINE + i % 4] |= (uint8_t)(code << (group & ~shift));
        products += weights[i] * (float)(2 * code - top);
        levels += (2 * code - top) * (2 * code - top);
    }
    float scale = products / (float)levels;
    memcpy(own, &scale, sizeof scale);
}

/* The rows share a large common part. It moves all the logits alike, so no bits are spent on it. */
edge_status edge_make_sketch(const edge_sketch *s, uint32_t layout, const uint8_t *matrix)
{
    float *mean = calloc(2 * s->columns, sizeof(float));
    if (!mean)
        return EDGE_NO_MEMORY;
    float *weights = mean + s->columns;
    for (size_t sample = 0; sample < SAMPLED_ROWS; sample++) {
        edge_embed(weights, layout, matrix, sample * s->rows / SAMPLED_ROWS, s->columns);
        for (size_t i = 0; i < s->columns; i++)
            mean[i] += weights[i] / SAMPLED_ROWS;
    }
    memset(s->tiles, 0, edge_sketch_bytes(s));
    for (size_t row = 0; row < s->rows; row++) {
        edge_embed(weights, layout, matrix, row, s->columns);
        for (size_t i = 0; i < s->columns; i++)
            weights[i] -= mean[i];
        sketch_row(s, row, weights);
    }
    free(mean);
    return EDGE_OK;
}

typedef struct {
    void (*kernel)(const edge_sketch_product *);
    const edge_sketch_product *quads; /* each covers all the tiles */
    size_t quad_count, tile_bytes;
    bool started;
} scoring;

static size_t next_stage(void *state)
{
    scoring *s = state;
    size_t tasks = s->started ? 0 : divide_up(s->quads->tiles, TASK_TILES);
    s->started = true;
    return tasks;
}

static void run_tasks(void *state, size_t task, size_t end)
{
    const scoring *s = state;
    for (; task < end; task++)
        for (size_t quad = 0, tile = task * TASK_TILES; quad < s->quad_count; quad++) {
            edge_sketch_product part = s->quads[quad];
            part.weights += tile * s->tile_bytes;
            part.bias += tile * EDGE_TILE;
            part.best += tile;
            part.tiles = min_size(TASK_TILES, part.tiles - tile);
            s->kernel(&part);
        }
}

/* `q` is room for the input as int8. */
static void add_input(const edge_program *p, const edge_sketch *s, edge_sketch_product *quad, const float *x, int8_t *q)
{
    size_t token = quad->tokens++;
    quad->scale[token] = p->kernels->to_int8(q, x, s->columns);
    for (size_t i = 0; i < s->columns; i++) {
        ((edge_block *)quad->input)[i / EDGE_BLOCK].q[i % EDGE_BLOCK / 8][token][i % 8] = q[i];
        quad->offset[token] -= ((1 << s->bits) - 1) * q[i];
    }
}

edge_status edge_score_tiles(edge_program *p, const edge_sketch *s, const float *inputs, size_t count, const float *bias,
                             float *best, const edge_placement *placement)
{
    size_t quad_count = divide_up(count, EDGE_QUAD), blocks = s->columns / EDGE_BLOCK, tiles = divide_up(s->rows, EDGE_TILE);
    edge_sketch_product *quads = malloc(quad_count * sizeof *quads);
    edge_block *input = malloc(quad_count * blocks * sizeof *input + s->columns);
    edge_status status = count ? EDGE_NO_MEMORY : EDGE_BAD_ROW;
    if (count && quads && input) {
        for (size_t i = 0; i < count; i++) {
            edge_sketch_product *quad = &quads[i / EDGE_QUAD];
            if (i % EDGE_QUAD == 0)
                *quad = (edge_sketch_product){.weights = s->tiles, .tiles = tiles, .blocks = blocks, .bias = bias,
                                              .input = input + i / EDGE_QUAD * blocks, .best = best + i * tiles,
                                              .stride = tiles};
            add_input(p, s, quad, inputs + i * s->columns, (int8_t *)(input + quad_count * blocks));
        }
        scoring job = {p->kernels->sketch[s->bits - 1], quads, quad_count, tile_size(s), false};
        bool ran = edge_pool_run(p->pool, &(edge_job){next_stage, run_tasks, NULL, &job}, placement);
        status = ran ? EDGE_OK : EDGE_NO_THREADS;
    }
    free(input);
    free(quads);
    return status;
}
