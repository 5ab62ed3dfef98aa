/* An item takes one head: a key or a value into the cache, or a query to where `score` reads it. */
#include "attention.h"

#define RUN (SIZE & (0u - SIZE)) /* of the Hadamard transform */

/* Other rows' items are writing the rest of the word. */
void put(WITH uint at, uint step_words, uint shift, uint mask, uvec4 values)
{
    UNROLL for (uint k = 0u; k < 4u; k++, at += step_words, values = values.yzwx) {
        CLEAR_BITS(held, at, mask << shift);
        SET_BITS(held, at, (values.x & mask) << shift);
    }
}

void run(WITH uint id, uint op)
{
    bool query = CODE == EDGE_OP_ATTENTION, value = !query && ITEM % 2u == 1u;
    uint row = ROW, head = query ? ITEM : ITEM / 2u;
    if (IDLE || head >= (query ? COUNT : KV_HEADS))
        return;
    uint from = PLACE(value ? B : A, row) + head * SIZE, slot = POSITION(row) % SLOTS, to;
    if (query)
        to = PLACE(OUT, row) + head * SIZE;
    else
        to = HEAD_PAGE(OUT, row, POSITION(row), head) + (value ? KEYS_WORDS : 0u);

    if (FORMAT != EDGE_KV_Q8) {
        for (uint i = 0u; i < SIZE; i += 4u) {
            vec4 x = LOAD(work, from + i);
            uvec4 h = to_f16(x);
            if (query) {
                STORE(work, to + i, cut(x) * VALUE);
            } else if (value) {
                WORD(held, to + (slot * SIZE + i) / 2u) = h.x | h.y << 16;
                WORD(held, to + (slot * SIZE + i) / 2u + 1u) = h.z | h.w << 16;
            } else {
                put(USING to + (i * SLOTS + slot) / 2u, SLOTS / 2u, slot % 2u * 16u, 0xffffu, h);
            }
        }
        return;
    }

    vec4 x[SIZE / 4u], largest = NOUGHT, inverse_run = floats(0.25f);
    for (uint i = 0u; i < SIZE / 4u; i++) {
        vec4 y = LOAD(work, from + 4u * i);
        if (!value) {
            y = cut(y);
            y = floats(y.x + y.y, y.x - y.y, y.z + y.w, y.z - y.w);
            y = floats(y.x + y.z, y.y + y.w, y.x - y.z, y.y - y.w);
        }
        x[i] = y;
    }
    for (uint apart = 1u; apart < RUN / 4u && !value; apart *= 2u, inverse_run *= 0.5f) {
        for (uint i = 0u; i < SIZE / 4u; i++) {
            if ((i & apart) == 0u) {
                vec4 a = x[i], b = x[i + apart];
                x[i] = a + b;
                x[i + apart] = a - b;
            }
        }
    }
    for (uint i = 0u; i < SIZE / 4u; i++)
        largest = larger(largest, magnitude(x[i]));
    largest = largest_lane(largest);
    vec4 factor = int8_factor(largest), scale = int8_scale(largest);
    for (uint i = 0u; i < SIZE / 4u; i++) {
        ivec4 q = nearest(x[i] * factor);
        if (query)
            WORD(work, to + i) = pack_bytes(q);
        else if (value)
            put(USING to + SLOTS + slot / 4u * SIZE + 4u * i, 1u, slot % 4u * 8u, 255u, as_unsigned(q));
        else
            WORD(held, to + SLOTS + i * SLOTS + slot) = pack_bytes(q);
    }
    if (query)
        WORD(work, to + SIZE / 4u) = bits_of(scale * (VALUE * inverse_run)).x;
    else
        WORD(held, to + slot) = bits_of(value ? smaller(scale, REAL(0x71800000u)) : scale).x;
}
