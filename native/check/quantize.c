/* Checks of the search for weights' scales. It has one version, so these show only that its bytes depend neither on
   denormals nor, through the printed hash, on the machine. Work is counted in weights. */
#include <string.h>

#include "harness.h"

static void search(const trial *t)
{
    bool q4_k = t->variant == EDGE_Q4_K;
    size_t blocks = t->timing ? 16 : awkward(8), scale_bytes = (q4_k ? 4 : 2) * blocks;
    float *values = random_floats(t, 256 * blocks);
    uint16_t *scales = guarded(scale_bytes);
    uint8_t *sub_scales = memset(guarded(16 * blocks), 0, 16 * blocks);
    uint8_t *codes = memset(guarded(256 * blocks), 0, 256 * blocks);
    while (again(t, 256.0 * (double)blocks))
        (q4_k ? edge_quantize_q4_k : edge_quantize_q6_k)(scales, sub_scales, codes, values, blocks);
    output(scales, scale_bytes);
    output(sub_scales, 16 * blocks);
    output(codes, 256 * blocks);
}

const named_check QUANTIZE_CHECKS[] = {
    {.name = "search_Q4_K", .run = search, .variant = EDGE_Q4_K},
    {.name = "search_Q6_K", .run = search, .variant = EDGE_Q6_K},
    {0},
};
