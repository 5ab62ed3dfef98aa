/* An item turns one query's scores in one span into weights. For a q8 cache, each page's then become 16 words of int8
   and a scale, in the place of its first ones. */
#include "attention.h"

/* `base + position` is that position's score, where the query sees it. */
vec4 seen(WITH uint base, uint position, uint first, uint last)
{
    uvec4 positions = position + uints(0u, 1u, 2u, 3u);
    return pick(at_least(uints(last - first), positions - first), LOAD(work, base + position), MASKED);
}

void run(WITH uint id, uint op)
{
    if (IDLE)
        return;
    uint row = ROW, head = ITEM / launch.spans, span = ITEM % launch.spans;
    uint first = FIRST_SEEN(POSITION(row)), last = LAST_SEEN(row);
    uint start = (first / SPAN + span) * SPAN, base = SCRATCH(row, head, span) - start;
    if (start > last)
        return;
    uint first_page = max(start, first / SLOTS * SLOTS), end = min(start + SPAN, last / SLOTS * SLOTS + SLOTS);

    vec4 top = MASKED, sums[4];
    for (uint position = first_page; position < end; position += 4u)
        top = larger(top, seen(USING base, position, first, last));
    top = cut(largest_lane(top));
    UNROLL for (uint k = 0u; k < 4u; k++)
        sums[k] = NOUGHT;

    for (uint page = first_page; page < end; page += SLOTS) {
        uint scales = KEYS(row, page, head) + KEYS_WORDS;
        vec4 largest = NOUGHT;
        for (uint slot = 0u; slot < SLOTS; slot += 4u) {
            vec4 weights = power_of_two(seen(USING base, page + slot, first, last) - top), next = sums[0] + weights;
            UNROLL for (uint k = 0u; k < 3u; k++) /* after a whole page, they are back in their first order */
                sums[k] = sums[k + 1u];
            sums[3] = next;
            if (FORMAT == EDGE_KV_Q8)
                weights *= LOAD(held, scales + slot);
            largest = larger(largest, weights);
            STORE(work, base + page + slot, weights);
        }
        if (FORMAT == EDGE_KV_Q8) {
            largest = largest_lane(largest);
            vec4 factor = int8_factor(largest);
            for (uint slot = 0u; slot < SLOTS; slot += 16u) {
                uint q[4];
                UNROLL for (uint k = 0u; k < 4u; k++)
                    q[k] = pack_bytes(nearest(LOAD(work, base + page + slot + 4u * k) * factor));
                QUAD(work, base + page + slot / 4u) = uints(q[0], q[1], q[2], q[3]);
            }
            STORE(work, base + page + SLOTS / 4u, int8_scale(largest));
        }
    }
    STORE(work, base + start + SPAN, floats(top.x, add_partial_sums(sums[0], sums[1], sums[2], sums[3]).x, 0.0f, 0.0f));
}
