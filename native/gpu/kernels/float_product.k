/* The product with an F32, F16 or BF16 matrix. */
#include "product.h"

#define COLUMN_WORDS (FORMAT == EDGE_F32 ? 16u : 8u)

vec4 weights_at(WITH uint at)
{
    if (FORMAT == EDGE_F32)
        return LOAD(held, at);
    uvec4 bits = halves_of(WORD(held, at), WORD(held, at + 1u));
    return FORMAT == EDGE_F16 ? from_f16(bits) : as_floats(bits << 16);
}

void run(WITH uint id, uint op)
{
    if (16u * MATRIX_TILE >= WIDTH)
        return;
    uint columns = COUNT, at = PLACE(B, 0u) + (MATRIX_TILE * columns * 4u + QUARTER) * (COLUMN_WORDS / 4u);
    uint inputs[TILE];
    vec4 sums[TILE];
    UNROLL for (uint t = 0u; t < TILE; t++) {
        inputs[t] = PLACE(A, min(FIRST_ROW + t, LAST_ROW));
        sums[t] = NOUGHT;
    }
    for (uint column = 0u; column < columns; column += 4u) {
        vec4 w[4];
        UNROLL for (uint k = 0u; k < 4u; k++)
            w[k] = weights_at(USING at + (column + k) * COLUMN_WORDS);
        UNROLL for (uint t = 0u; t < TILE; t++) {
            vec4 x = LOAD(work, inputs[t] + column);
            sums[t] = fused(w[3], x.wwww, fused(w[2], x.zzzz, fused(w[1], x.yyyy, fused(w[0], x.xxxx, sums[t]))));
        }
    }
    UNROLL for (uint t = 0u; t < TILE; t++)
        deliver(USING id, op, FIRST_ROW + t, sums[t]);
}
