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

vec4 convolution(WITH uint op, uint row, uint column, uint state, bool fresh)
{
    uint n = WIDTH, m = WINDOW, taps = PLACE(B, 0u) + column, channels = COUNT * n;
    vec4 x = OWN(A), sum = x * LOAD(work, taps);
    for (uint delay = 1u; delay < m; delay++, state += n) {
        vec4 earlier = RECALL(state);
        STORE(held, state, x);
        x = earlier;
        sum = fused(x, LOAD(work, taps + delay * channels), cut(sum));
    }
    return sum;
}

/* Mamba-2 and DeltaNet. The item's part of the state has a row for each key channel, `strip` words apart. */
vec4 linear_attention(WITH uint op, uint row, uint column, uint state, uint strip, bool fresh)
{
    uint m = WINDOW, head = column / WIDTH, key_head = head / as_unsigned(nearest(VALUE)).x % KV_HEADS;
    uint queries = PLACE(A, row) + key_head * m, keys = PLACE(B, row) + key_head * m;
    vec4 decay = cut(SPREAD(work, PLACE(D, row) + head)), value = OWN(C), y = NOUGHT;
    if (FORMAT == EDGE_DELTA_NET) {
        vec4 found = NOUGHT;
        for (uint j = 0u; j < m; j += 4u) {
            vec4 k = cut(LOAD(work, keys + j));
            UNROLL for (uint i = 0u; i < 4u; i++, k = k.yzwx)
                found = fused(RECALL(state + (j + i) * strip), k.xxxx, found);
        }
        value = cut(fused(-cut(found), decay, value));
    }
    value = cut(value * cut(SPREAD(work, PLACE(E, row) + head)));
    for (uint j = 0u; j < m; j += 4u) {
        vec4 k = cut(LOAD(work, keys + j)), q = cut(LOAD(work, queries + j));
        UNROLL for (uint i = 0u; i < 4u; i++, k = k.yzwx, q = q.yzwx) {
            vec4 next = cut(fused(value, k.xxxx, RECALL(state + (j + i) * strip) * decay));
            STORE(held, state + (j + i) * strip, next);
            y = fused(next, q.xxxx, y);
        }
    }
    return y;
}

/* As edge_state_bytes: how many values the state holds for each channel. */
uint state_rows(uint recurrence, uint n, uint m)
{
    switch (recurrence) {
    case EDGE_TOKEN_SHIFT: return 1u;
    case EDGE_WKV4: return 3u;
    case EDGE_WKV6:
    case EDGE_WKV7: return n;
    case EDGE_CONVOLUTION: return m - 1u;
    }
    return m;
}

/* As edge_strip_width: how many channels of a head keep their state together. */
uint strip_width(uint recurrence, uint n)
{
    return (recurrence == EDGE_MAMBA2 || recurrence == EDGE_DELTA_NET) && n % 64u == 0u ? 64u : n;
}

vec4 token_shift(WITH uint op, uint row, uint column, uint state, bool fresh)
{
    vec4 earlier = RECALL(state);
    QUAD(held, state) = QUAD(work, PLACE(A, row) + column);
    return earlier;
}

void run(WITH uint id, uint op)
{
    uint column = 4u * id, strip = strip_width(FORMAT, WIDTH);
    if (column >= WIDTH * COUNT)
        return;
    uint within = column / strip * strip * state_rows(FORMAT, WIDTH, WINDOW) + column % strip;
    for (uint row = launch.first_row; row < launch.first_row + launch.rows; row++) {
        uint state = PLACE(STATE, SEQUENCE(row)) + within;
        bool fresh = POSITION(row) == 0u;
        vec4 y = NOUGHT;
        switch (FORMAT) {
        case EDGE_TOKEN_SHIFT: y = token_shift(USING op, row, column, state, fresh); break;
        case EDGE_WKV4: y = wkv4(USING op, row, column, state, fresh); break;
        case EDGE_WKV6:
        case EDGE_WKV7: y = wkv(USING op, row, column, state, fresh); break;
        case EDGE_CONVOLUTION: y = convolution(USING op, row, column, state, fresh); break;
        case EDGE_MAMBA2:
        case EDGE_DELTA_NET: y = linear_attention(USING op, row, column, state, strip, fresh); break;
        default: REPORT_UNKNOWN_OPERATION; break;
        }
        STORE(work, PLACE(OUT, row) + column, y);
    }
}
