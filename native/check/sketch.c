/* Checks of the product with a sketch. Work is counted in multiply-adds. */
#include <string.h>

#include "harness.h"

static void sketch(const trial *t)
{
    edge_sketch_product p = {.tiles = 8, .blocks = 32, .tokens = min_size(t->tokens, EDGE_QUAD)};
    if (!t->timing)
        p = (edge_sketch_product){.tiles = awkward(5), .blocks = awkward(40), .tokens = 1 + below(EDGE_QUAD)};
    size_t bytes = edge_sketch_tile_bytes(t->variant, p.blocks);
    uint8_t *weights = random_bytes(p.tiles * bytes);
    for (size_t tile = 0; tile < p.tiles; tile++)
        memcpy(weights + tile * bytes, random_floats(t, EDGE_TILE), EDGE_LINE);
    edge_block *input = guarded(p.blocks * sizeof *input);
    for (size_t token = 0; token < EDGE_QUAD; token++) {
        edge_isa_kernels(0)->quantise(input, token, random_floats(t, p.blocks * EDGE_BLOCK), p.blocks * EDGE_BLOCK);
        p.scale[token] = input->scale[token];
        p.offset[token] = (int32_t)below(2000) - 1000;
    }
    p.weights = weights;
    p.input = input;
    p.bias = random_floats(t, p.tiles * EDGE_TILE);
    p.stride = p.tiles + below(3);
    p.best = random_floats(t, p.tokens * p.stride);
    while (again(t, (double)(p.tiles * EDGE_TILE * p.blocks * EDGE_BLOCK * p.tokens)))
        t->kernels->sketch[t->variant - 1](&p);
    output(p.best, p.tokens * p.stride * sizeof(float));
}

const named_check SKETCH_CHECKS[] = {{"sketch 1 bit", sketch, 1, true}, {"sketch 2 bits", sketch, 2, true}, {0}};
