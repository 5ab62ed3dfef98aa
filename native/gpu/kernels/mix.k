/* An item takes four channels of one query's result through all its spans, and merges them in order. */
#include "attention.h"

vec4 mix_page(WITH uint weights, uint values, uint channel, vec4 sum)
{
    if (FORMAT == EDGE_KV_Q8) {
        ivec4 dots = ints(0);
        UNROLL for (uint group = 0u; group < SLOTS / 4u; group += 4u) {
            uvec4 q = QUAD(work, weights + group);
            UNROLL for (uint k = 0u; k < 4u; k++, q = q.yzwx)
                dots = dot_bytes(QUAD(held, values + SLOTS + (group + k) * SIZE + channel), q.x, dots);
        }
        return fused(to_floats(dots), LOAD(work, weights + SLOTS / 4u), sum);
    }
    for (uint slot = 0u; slot < SLOTS; slot += 4u) {
        vec4 w = LOAD(work, weights + slot);
        UNROLL for (uint k = 0u; k < 4u; k++, w = w.yzwx) {
            uint at = values + ((slot + k) * SIZE + channel) / 2u;
            sum = fused(from_f16(halves_of(WORD(held, at), WORD(held, at + 1u))), w.xxxx, sum);
        }
    }
    return sum;
}

void run(WITH uint id, uint op)
{
    if (IDLE)
        return;
    uint row = ROW, head = 4u * ITEM / SIZE, channel = 4u * ITEM % SIZE;
    uint first = FIRST_SEEN(POSITION(row)), last = LAST_SEEN(row);
    vec4 result = NOUGHT, top = NOUGHT, total = NOUGHT;
    for (uint span = 0u, start = first / SPAN * SPAN; start <= last; span++, start += SPAN) {
        uint weights = SCRATCH(row, head, span);
        vec4 sum = NOUGHT, facts = LOAD(work, weights + SPAN);
        for (uint page = max(start, first / SLOTS * SLOTS); page <= min(last, start + SPAN - 1u); page += SLOTS)
            sum = mix_page(USING weights + page - start, KEYS(row, page, head) + KEYS_WORDS, channel, sum);
        if (span == 0u) {
            result = sum, top = facts.xxxx, total = facts.yyyy;
        } else {
            vec4 both = larger(top, facts.xxxx), kept = power_of_two(top - both), added = power_of_two(facts.xxxx - both);
            total = fused(facts.yyyy, added, total * kept);
            result = fused(cut(sum), added, cut(result) * kept);
            top = both;
        }
    }
    STORE(work, PLACE(OUT, row) + 4u * ITEM, cut(result) * reciprocal(total));
}
