/* Takes 32 columns of a row through a chain of operations. An item that needs a sum over a head makes the whole sum
   itself, which costs less than a second dispatch. */
#include "common.h"

/* 2 * atanh(z) / z, from z * z. The terms are ATANH_TERMS of cpu/arithmetic.h. */
vec4 atanh_series(vec4 square)
{
    vec4 series = fused(REAL(0x3e1d89d9u), square, REAL(0x3e3a2e8cu));
    series = fused(series, square, REAL(0x3e638e39u));
    series = fused(series, square, REAL(0x3e924925u));
    series = fused(series, square, REAL(0x3ecccccdu));
    series = fused(series, square, REAL(0x3f2aaaabu));
    return fused(series, square, floats(2.0f));
}

/* cpu/scalar_maps.c. The functions that need an exponential and a reciprocal share them, which keeps the code small. */
vec4 apply(uint function, vec4 a, vec4 b, vec4 c, vec4 value)
{
    switch (function) {
    case EDGE_ADD: return a + b;
    case EDGE_MULTIPLY: return a * b;
    case EDGE_MULTIPLY_ADD: return fused(a, b, c);
    case EDGE_LERP: return fused(cut(b - a), c, a);
    case EDGE_ADD_SCALED: return fused(b, value, a);
    case EDGE_CLAMP: return smaller(larger(a, b), c);
    case EDGE_SQUARED_RELU: return larger(a, NOUGHT) * larger(a, NOUGHT);
    }
    vec4 x = a;
    if (function == EDGE_TANH)
        x = a + a;
    if (function == EDGE_GEGLU || function == EDGE_GELU)
        x = a * fused(a * a, REAL(0x3d922279u), REAL(0x3fcc422au));
    if (function == EDGE_SOFTCAP)
        x = a * (2.0f * reciprocal(value));
    if (function == EDGE_SOFTPLUS)
        x = magnitude(a);
    vec4 power = capped_power_of_two(function == EDGE_EXP2 ? a * b : x * -LOG2_E);
    if (function == EDGE_EXP2)
        return power;
    vec4 sigmoid = reciprocal((function == EDGE_SOFTPLUS ? 2.0f : 1.0f) + power);
    if (function == EDGE_SOFTPLUS) {
        vec4 z = power * sigmoid;
        return fused(z, atanh_series(z * z), larger(a, NOUGHT));
    }
    switch (function) {
    case EDGE_SIGMOID: return sigmoid;
    case EDGE_TANH: return fused(sigmoid, floats(2.0f), -ONE);
    case EDGE_SOFTCAP: return fused(sigmoid, floats(2.0f), -ONE) * value;
    case EDGE_GELU:
    case EDGE_SILU: return a * sigmoid;
    case EDGE_GLU: return sigmoid * b;
    case EDGE_SWIGLU:
    case EDGE_GEGLU: return a * sigmoid * b;
    }
    return REAL(0x7fc00000u); /* not a number, so a function that has no case fails the self-check */
}

void map(WITH uint op, uint row, uint first, uint end)
{
    uint function = OP_FORMAT, y = PLACE(OUT, row), a = PLACE(A, row), b = PLACE(B, row), c = PLACE(C, row);
    vec4 value = VALUE;
    for (uint i = first; i < end; i += 4u)
        STORE(work, y + i,
              apply(function, cut(LOAD(work, a + i)), cut(LOAD(work, b + i)), cut(LOAD(work, c + i)), value));
}

/* A slice may start at any column, so it is read a word at a time. */
void slice(WITH uint op, uint row, uint first, uint end)
{
    uint y = PLACE(OUT, row), a = PLACE(A, row) + WINDOW;
    for (uint i = first; i < end; i += 4u)
        QUAD(work, y + i) = uints(WORD(work, a + i), WORD(work, a + i + 1u), WORD(work, a + i + 2u), WORD(work, a + i + 3u));
}

void scale_heads(WITH uint op, uint row, uint first, uint end)
{
    uint n = WIDTH, y = PLACE(OUT, row), a = PLACE(A, row), factors = PLACE(B, row);
    for (uint i = first; i < end; i += 4u)
        STORE(work, y + i, cut(LOAD(work, a + i)) * cut(SPREAD(work, factors + i / n)));
}

/* Of n values of a, less the mean, each times those of b, or times 1 if `plain`. */
vec4 head_sum(WITH uint a, uint b, uint n, vec4 mean, bool plain)
{
    vec4 sums[4];
    UNROLL for (uint k = 0u; k < 4u; k++)
        sums[k] = NOUGHT;
    for (uint i = 0u; i < n; i += 16u) {
        UNROLL for (uint k = 0u; k < 4u; k++) {
            if (i + 4u * k < n) {
                vec4 x = cut(cut(LOAD(work, a + i + 4u * k)) - mean), y = cut(cut(LOAD(work, b + i + 4u * k)) - mean);
                sums[k] = fused(x, plain ? ONE : y, sums[k]);
            }
        }
    }
    return add_partial_sums(sums[0], sums[1], sums[2], sums[3]);
}

/* Both norms, and the WKV bonus. */
void heads(WITH uint op, uint row, uint first, uint end)
{
    uint code = CODE, n = WIDTH, y = PLACE(OUT, row), a = PLACE(A, row), b = PLACE(B, row), c = PLACE(C, row);
    vec4 epsilon = VALUE, share = reciprocal(floats(to_float(n)));
    for (uint head = first / n * n; head < end; head += n) {
        vec4 mean = NOUGHT, sum = NOUGHT;
        for (uint pass = code == EDGE_OP_LAYER_NORM ? 0u : 1u; pass < 2u; pass++) {
            mean = cut(sum * share);
            sum = head_sum(USING a + head, (code == EDGE_OP_WKV_BONUS ? b : a) + head, n, mean, pass == 0u);
        }
        vec4 factor = inverse_root(fused(sum, share, epsilon));
        for (uint i = max(first, head); i < min(end, head + n); i += 4u) {
            vec4 result = cut(cut(LOAD(work, a + i)) - mean) * factor;
            if (code == EDGE_OP_RMS_NORM)
                result *= LOAD(work, b + i - head);
            if (code == EDGE_OP_WKV_BONUS)
                result = fused(cut(sum), cut(LOAD(work, c + i)), cut(LOAD(work, y + i)));
            STORE(work, y + i, result);
        }
    }
}

/* The item that has a pair's first column turns both. */
void rope(WITH uint op, uint row, uint first, uint end)
{
    uint n = WIDTH, pairs = WINDOW / 2u, x = PLACE(OUT, row), angles = PLACE(A, row);
    for (uint i = first; i < end; i++) {
        if (i % n < pairs) {
            vec4 a = cut(SPREAD(work, x + i)), b = cut(SPREAD(work, x + i + pairs));
            vec4 cosine = SPREAD(work, angles + i % n), sine = SPREAD(work, angles + i % n + pairs);
            WORD(work, x + i) = bits_of(fused(a, cosine, -(b * sine))).x;
            WORD(work, x + i + pairs) = bits_of(fused(a, sine, b * cosine)).x;
        }
    }
}

void quantise_input(WITH uint op, uint row, uint first, uint end)
{
    uint x = PLACE(A, row), y = PLACE(OUT, row);
    if (OP_FORMAT <= EDGE_BF16) {
        for (uint i = first; i < end; i += 4u)
            STORE(work, y + i, cut(LOAD(work, x + i)));
        return;
    }
    vec4 largest = NOUGHT;
    for (uint i = first; i < end; i += 4u)
        largest = larger(largest, magnitude(LOAD(work, x + i)));
    largest = largest_lane(largest);
    vec4 factor = int8_factor(largest);
    int sums[2];
    y += first / 32u * BLOCK_WORDS;
    UNROLL for (uint part = 0u; part < 2u; part++) {
        ivec4 q[4];
        UNROLL for (uint k = 0u; k < 4u; k++)
            q[k] = nearest(LOAD(work, x + first + 16u * part + 4u * k) * factor);
        QUAD(work, y + 4u * part) = uints(pack_bytes(q[0]), pack_bytes(q[1]), pack_bytes(q[2]), pack_bytes(q[3]));
        ivec4 sum = q[0] + q[1] + q[2] + q[3];
        sums[part] = sum.x + sum.y + sum.z + sum.w;
    }
    QUAD(work, y + 8u) = as_unsigned(ints(to_int(bits_of(int8_scale(largest)).x), sums[0], sums[1], sums[0] + sums[1]));
}

void run(WITH uint id, uint op)
{
    if (IDLE)
        return;
    uint row = ROW, first = 32u * ITEM;
    for (uint i = 0u; i < launch.ops; i++, op += OP_WORDS) {
        uint code = CODE, end = min(first + 32u, WIDTH * max(COUNT, 1u));
        if (first >= end)
            continue;
        if (code == EDGE_OP_MAP)
            map(USING op, row, first, end);
        else if (code == EDGE_OP_QUANTISE_INPUT)
            quantise_input(USING op, row, first, end);
        else if (code == EDGE_OP_ROPE)
            rope(USING op, row, first, end);
        else if (code == EDGE_OP_RMS_NORM || code == EDGE_OP_LAYER_NORM || code == EDGE_OP_WKV_BONUS)
            heads(USING op, row, first, end);
        else if (code == EDGE_OP_SLICE)
            slice(USING op, row, first, end);
        else if (code == EDGE_OP_SCALE_HEADS)
            scale_heads(USING op, row, first, end);
        else
            REPORT_UNKNOWN_OPERATION;
    }
}
