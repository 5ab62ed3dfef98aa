/* Products with float matrices. */
#include "arithmetic.h"

INLINE vf load_weights(uint32_t id, const uint8_t *p)
{
    return id == EDGE_F16 ? load_f16(p) : id == EDGE_BF16 ? load_bf16(p) : (vf)load_int(p);
}

enum { FLOAT_TILES = PARTS == 1 ? 2 : 1 }; /* taken together, so that a quad has eight sums in flight or more */

INLINE void float_strip(uint32_t id, int tiles, int tokens, const uint8_t *w, const float *x, size_t columns,
                        float *out, size_t stride)
{
    size_t column_bytes = EDGE_TILE * float_bytes(id), bytes = columns * column_bytes;
    vf sums[EDGE_QUAD][FLOAT_TILES * PARTS] = {0};
    for (const uint8_t *end = w + bytes; w < end; x += EDGE_QUAD, w += column_bytes)
        UNROLL for (int v = 0; v < tiles * PARTS; v++) {
            const uint8_t *column = w + (size_t)(v / PARTS) * bytes;
            if (v % PARTS == 0)
                prefetch(column, PREFETCH_DISTANCE);
            vf weights = load_weights(id, column + (size_t)(v % PARTS) * LANES * float_bytes(id));
            UNROLL for (int t = 0; t < tokens; t++)
                sums[t][v] = vfused(weights, nth_factor(x, t), sums[t][v]);
        }
    UNROLL for (int t = 0; t < tokens; t++)
        UNROLL for (int v = 0; v < tiles * PARTS; v++)
            store(out + t * stride + v * LANES, sums[t][v]);
}

INLINE void float_product(uint32_t id, const edge_product *p)
{
    for (size_t tile = 0, tiles; tile < p->tiles; tile += tiles) {
        tiles = p->tokens > 1 && tile + FLOAT_TILES <= p->tiles ? FLOAT_TILES : 1;
        for (size_t token = 0; token < p->tokens; token += EDGE_QUAD) {
            const uint8_t *w = p->weights + tile * EDGE_TILE * p->columns * float_bytes(id);
            const float *x = (const float *)p->input + token * p->columns;
            float *out = p->out + token * p->stride + tile * EDGE_TILE;
            if (tiles > 1)
                float_strip(id, FLOAT_TILES, EDGE_QUAD, w, x, p->columns, out, p->stride);
            else if (p->tokens - token == 1)
                float_strip(id, 1, 1, w, x, p->columns, out, p->stride);
            else
                float_strip(id, 1, EDGE_QUAD, w, x, p->columns, out, p->stride);
        }
    }
}

#define FLOAT_MATMUL(name) \
    static void matmul_##name(const edge_product *p) { float_product(EDGE_##name, p); }
FLOAT_LAYOUTS(FLOAT_MATMUL)

static void use_float_matmul(edge_kernels *kernels) { FLOAT_LAYOUTS(USE_MATMUL) }
