/* The definition of the product with a sketch. Its results only choose which logits to compute first. */
#include "arithmetic.h"
#include "scalar.h"

static int32_t dot_row(const uint8_t *planes, size_t bits, size_t row, const edge_sketch_product *p, size_t token)
{
    int32_t dot = 0;
    for (size_t block = 0; block < p->blocks; block++, planes += bits * EDGE_LINE)
        for (size_t i = 0; i < EDGE_BLOCK; i++) {
            size_t group = i / 4;
            int code = planes[group % bits * EDGE_LINE + 4 * row + i % 4] >> group / bits * bits & ((1 << bits) - 1);
            dot += code * p->input[block].q[i / 8][token][i % 8];
        }
    return dot;
}

static void sketch(const edge_sketch_product *p, size_t bits)
{
    for (size_t tile = 0; tile < p->tiles; tile++)
        for (size_t token = 0; token < p->tokens; token++) {
            const uint8_t *w = p->weights + tile * edge_sketch_tile_bytes(bits, p->blocks);
            float best = -__builtin_inff();
            for (size_t row = 0; row < EDGE_TILE; row++) {
                float sum = (float)(2 * dot_row(w + EDGE_LINE, bits, row, p, token) + p->offset[token]);
                float bias = cut(p->bias[tile * EDGE_TILE + row]);
                best = larger(cut(fused(sum * p->scale[token], cut(((const float *)w)[row]), bias)), best);
            }
            p->best[token * p->stride + tile] = best;
        }
}

static void sketch_1(const edge_sketch_product *p) { sketch(p, 1); }
static void sketch_2(const edge_sketch_product *p) { sketch(p, 2); }

void edge_use_scalar_sketch(edge_kernels *kernels)
{
    kernels->sketch[0] = sketch_1;
    kernels->sketch[1] = sketch_2;
}
