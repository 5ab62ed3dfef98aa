/* cpu/scalar_recurrence.c. An item takes four channels of a head through the rows, in order. */
#include "common.h"

#define OWN(operand) cut(LOAD(work, PLACE(operand, row) + column))
#define RECALL(at) (fresh ? NOUGHT : LOAD(held, at))

vec4 wkv4(WITH uint op, uint row, uint column, uint state, bool fresh)
{
    uint n = WIDTH;
    vec4 sum = RECALL(state), total = RECALL(state + n), key = OWN(A), value = OWN(B), y = NOUGHT;
    vec4 past = pick(at_least(NOUGHT, total), MASKED, RECALL(state + 2u * n));
    for (uint pass = 0u; pass < 2u; pass++) { /* this position's average, and then the next one's past */
        vec4 old = pass == 0u ? past : past + OWN(D), newest = pass == 0u ? key + OWN(C) : key, top = larger(old, newest);
        vec4 kept = power_of_two((old - top) * LOG2_E), weight = power_of_two((newest - top) * LOG2_E);
        vec4 new_sum = cut(fused(kept, sum, weight * value)), new_total = fused(kept, total, weight);
        if (pass == 0u) {
            y = new_sum * reciprocal(new_total);
        } else {
            STORE(held, state, new_sum);
            STORE(held, state + n, new_total);
            STORE(held, state + 2u * n, cut(top));
        }
    }
    return y;
}

/* Versions 6 and 7, whose state is a matrix. */
vec4 wkv(WITH uint op, uint row, uint column, uint state, bool fresh)
{
    uint n = WIDTH, head = column / n * n;
    uint r = PLACE(A, row) + head, k = PLACE(B, row) + head, w = PLACE(D, row) + head;
    uint a = PLACE(E, row) + head, b = PLACE(F, row) + head;
    vec4 value = OWN(C), found = NOUGHT, y = NOUGHT;
    for (uint j = 0u; j < (FORMAT == EDGE_WKV7 ? n : 0u); j++)
        found = fused(RECALL(state + j * n), cut(SPREAD(work, a + j)), found);
    found = cut(found);
    for (uint j = 0u; j < n; j++) {
        vec4 old = RECALL(state + j * n), next = fused(value, cut(SPREAD(work, k + j)), old * cut(SPREAD(work, w + j)));
        if (FORMAT == EDGE_WKV7)
            next = fused(-found, cut(SPREAD(work, b + j)), next);
        next = cut(next);
        STORE(held, state + j * n, next);
        y = fused(FORMAT == EDGE_WKV7 ? next : old, cut(SPREAD(work, r + j)), y);
    }
    return y;
}

void run(WITH uint id, uint op)
{
    uint n = WIDTH, column = 4u * id;
    if (column >= n * COUNT)
        return;
    uint within = column / n * n * (FORMAT == EDGE_TOKEN_SHIFT ? 1u : FORMAT == EDGE_WKV4 ? 3u : n) + column % n;
    for (uint row = launch.first_row; row < launch.first_row + launch.rows; row++) {
        uint state = PLACE(STATE, SEQUENCE(row)) + within;
        bool fresh = POSITION(row) == 0u;
        vec4 y;
        if (FORMAT == EDGE_TOKEN_SHIFT) {
            y = RECALL(state);
            QUAD(held, state) = QUAD(work, PLACE(A, row) + column);
        } else {
            y = FORMAT == EDGE_WKV4 ? wkv4(USING op, row, column, state, fresh) : wkv(USING op, row, column, state, fresh);
        }
        STORE(work, PLACE(OUT, row) + column, y);
    }
}
