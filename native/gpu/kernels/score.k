/* An item takes one query against 16 positions. */
#include "attention.h"

void run(WITH uint id, uint op)
{
    if (IDLE)
        return;
    uint row = ROW, head = ITEM / 32u / launch.spans, span = ITEM / 32u % launch.spans, first = FIRST_SEEN(POSITION(row));
    uint start = (first / SPAN + span) * SPAN + ITEM % 32u * 16u, slot = start % SLOTS;
    if (start > LAST_SEEN(row) || start + 16u <= first)
        return;
    uint query = PLACE(OUT, row) + head * SIZE, keys = KEYS(row, start, head);
    vec4 scores[4];
    if (FORMAT == EDGE_KV_Q8) {
        ivec4 dots[4];
        UNROLL for (uint k = 0u; k < 4u; k++)
            dots[k] = ints(0);
        for (uint i = 0u; i < SIZE / 4u; i++) {
            uint q = WORD(work, query + i);
            UNROLL for (uint k = 0u; k < 4u; k++)
                dots[k] = dot_bytes(QUAD(held, keys + SLOTS + i * SLOTS + slot + 4u * k), q, dots[k]);
        }
        UNROLL for (uint k = 0u; k < 4u; k++)
            scores[k] = to_floats(dots[k]) * LOAD(held, keys + slot + 4u * k) * SPREAD(work, query + SIZE / 4u);
    } else {
        UNROLL for (uint k = 0u; k < 4u; k++)
            scores[k] = NOUGHT;
        for (uint i = 0u; i < SIZE; i++) {
            vec4 q = SPREAD(work, query + i);
            UNROLL for (uint k = 0u; k < 4u; k += 2u) {
                uvec4 h = QUAD(held, keys + (i * SLOTS + slot) / 2u + 2u * k);
                scores[k] = fused(from_f16(halves_of(h.x, h.y)), q, scores[k]);
                scores[k + 1u] = fused(from_f16(halves_of(h.z, h.w)), q, scores[k + 1u]);
            }
        }
    }
    uint to = SCRATCH(row, head, span) + start % SPAN;
    UNROLL for (uint k = 0u; k < 4u; k++)
        STORE(work, to + 4u * k, scores[k]);
    if (GIVEN(C)) { /* the softcap. A second pass that isn't unrolled keeps the code small */
        vec4 cap = SPREAD(work, PLACE(C, 0u)), factor = 2.0f * reciprocal(cap);
        for (uint at = to; at < to + 16u; at += 4u) {
            vec4 sigmoid = reciprocal(ONE + capped_power_of_two(cut(LOAD(work, at)) * factor * -LOG2_E));
            STORE(work, at, fused(sigmoid, floats(2.0f), -ONE) * cap);
        }
    }
}
