/* The kernels that turn activations into int8. ../scalar.c defines them. A scale ends a long chain of dependent
   instructions, so those that take a quad make its four scales in one vector. */
#include "arithmetic.h"

static float to_int8(int8_t *q, const float *x, size_t n)
{
    vf top = {0};
    for (size_t i = 0; i < n; i += LANES)
        top = vlarger(top, vmagnitude(load(x + i)));
    float largest = across_max(top), factor = int8_factor(largest);
    size_t i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES)
        store_int8(q + i, vnearest(load(x + i) * factor), vnearest(load(x + i + LANES) * factor));
    for (; i < n; i++)
        q[i] = (int8_t)nearest(x[i] * factor);
    return int8_scale(largest);
}

static void quantise(edge_block *block, size_t token, const float *x, size_t n)
{
    for (; n > 0; n -= EDGE_BLOCK, x += EDGE_BLOCK, block++) {
        vf top = vmagnitude(load(x));
        UNROLL for (int i = 1; i < 2 * PARTS; i++)
            top = vlarger(top, vmagnitude(load(x + i * LANES)));
        float largest = across_max(top), factor = int8_factor(largest);
        vi whole[2 * PARTS];
        vu sums[2] = {0}; /* unsigned, since input that isn't finite makes them wrap */
        int8_t q[EDGE_BLOCK];
        UNROLL for (int i = 0; i < 2 * PARTS; i++) {
            whole[i] = vnearest(load(x + i * LANES) * factor);
            sums[i / PARTS] += (vu)whole[i];
        }
        UNROLL for (int i = 0; i < 2 * PARTS; i += 2)
            store_int8(q + i * LANES, whole[i], whole[i + 1]);
        UNROLL for (int i = 0; i < 4; i++)
            memcpy(block->q[i][token], q + 8 * i, 8);
        /* Each half's sum fits in 16 bits, so one pass across the lanes adds both. */
        int32_t both = across_int((vi)(sums[0] + sums[1] * 65536)), first = (int16_t)both;
        int32_t second = (int32_t)((uint32_t)both - (uint32_t)first) >> 16;
        block->scale[token] = int8_scale(largest);
        block->offset[0][token] = -128 * first;
        block->offset[1][token] = -128 * second;
        block->offset[EDGE_WHOLE][token] = -128 * (first + second);
    }
}

#ifndef OWN_STORE_HALF_BLOCK
/* 16 values of each token, in the order of edge_block.q. */
INLINE void store_half_block(int8_t *q, vi (*whole)[PARTS])
{
    EACH_OF_QUAD {
        int8_t bytes[EDGE_TILE];
        UNROLL for (int part = 0; part < PARTS; part += 2)
            store_int8(bytes + part * LANES, whole[t][part], whole[t][part + 1]);
        UNROLL for (int i = 0; i < 2; i++)
            memcpy(q + 8 * (i * EDGE_QUAD + t), bytes + 8 * i, 8);
    }
}
#endif

INLINE vf block_maxima(const float *x, size_t stride)
{
    vf tops[EDGE_QUAD];
    EACH_OF_QUAD {
        tops[t] = vmagnitude(load(x + t * stride));
        UNROLL for (int i = 1; i < 2 * PARTS; i++)
            tops[t] = vlarger(tops[t], vmagnitude(load(x + t * stride + i * LANES)));
    }
    return quad_max(tops);
}

INLINE void round_block(edge_block *block, const float *x, size_t stride, const float *factors)
{
    vu sums[EDGE_QUAD] = {0}; /* each half's sum fits in 16 bits, so one pass across the lanes adds both */
    UNROLL for (int half = 0; half < 2; half++) {
        vi whole[EDGE_QUAD][PARTS];
        EACH_OF_QUAD EACH_PART_OF_TILE {
            whole[t][part] = vnearest(load(x + t * stride + half * EDGE_TILE + at) * factors[t]);
            sums[t] += (vu)whole[t][part] << 16 * half;
        }
        store_half_block((int8_t *)block->q + half * EDGE_QUAD * EDGE_TILE, whole);
    }
    vu both = quad_sum(sums), first = (vu)((vi)(both << 16) >> 16), second = (vu)((vi)(both - first) >> 16);
    store_quad(block->offset[0], -first << 7);
    store_quad(block->offset[1], -second << 7);
    store_quad(block->offset[EDGE_WHOLE], -(first + second) << 7);
}

/* Takes a few blocks at a time through each phase, so that their chains of instructions overlap. */
static void quantise_quads(const edge_quads *given)
{
    enum { RUN = 8 };
    const edge_quads q = *given;
    for (size_t first = 0; first < q.count; first += RUN) {
        float scales[RUN * EDGE_QUAD] = {0}, factors[RUN * EDGE_QUAD];
        size_t count = min_size(RUN, q.count - first);
        for (size_t i = 0; i < count; i++)
            store_quad(scales + i * EDGE_QUAD, (vu)block_maxima(q.x + (first + i) * q.x_step, q.stride));
        UNROLL for (int i = 0; i < RUN * EDGE_QUAD; i += LANES) {
            store(factors + i, int8_factors(load(scales + i)));
            store(scales + i, int8_scales(load(scales + i)));
        }
        for (size_t i = 0; i < count; i++) {
            edge_block *block = q.blocks + (first + i) * q.block_step;
            round_block(block, q.x + (first + i) * q.x_step, q.stride, factors + i * EDGE_QUAD);
            memcpy(block->scale, scales + i * EDGE_QUAD, sizeof block->scale);
        }
    }
}

INLINE void hadamard(float (*y)[EDGE_MAX_HEAD], const float *const *x, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        vf v[EDGE_QUAD];
        EACH_OF_QUAD v[t] = load_cut(x[t] + i);
        UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
            vf signs = 1.0f + keep((lane_numbers() & distance) != 0, splat(-2.0f));
            EACH_OF_QUAD v[t] = vfused(v[t], signs, swap_lanes(v[t], distance));
        }
        EACH_OF_QUAD store(y[t] + i, v[t]);
    }
    for (size_t distance = LANES; distance < hadamard_run(n); distance *= 2)
        for (size_t start = 0; start < n; start += 2 * distance)
            for (size_t i = start; i < start + distance; i += LANES)
                EACH_OF_QUAD {
                    vf a = load(y[t] + i), b = load(y[t] + i + distance);
                    store(y[t] + i, a + b);
                    store(y[t] + i + distance, a - b);
                }
}

static void quantise_heads(edge_heads *h)
{
    float spread[EDGE_QUAD][EDGE_MAX_HEAD] __attribute__((aligned(EDGE_LINE)));
    const float *x[EDGE_QUAD];
    size_t n = h->size;
    if (h->transformed)
        hadamard(spread, h->x, n);
    EACH_OF_QUAD x[t] = h->transformed ? spread[t] : h->x[t];
    vf tops[EDGE_QUAD] = {0};
    for (size_t i = 0; i < n; i += LANES)
        EACH_OF_QUAD tops[t] = vlarger(tops[t], vmagnitude(load(x[t] + i)));
    vf largest = quad_max(tops), factors = int8_factors(largest);
    vu sums[EDGE_QUAD] = {0};
    for (size_t i = 0; i < n; i += EDGE_TILE)
        EACH_OF_QUAD {
            vi whole[PARTS];
            int8_t bytes[2 * EDGE_TILE]; /* where a vector is a whole tile, it is stored twice */
            EACH_PART_OF_TILE sums[t] += (vu)(whole[part] = vnearest(load(x[t] + i + at) * factors[t]));
            UNROLL for (int part = 0; part < PARTS; part += 2)
                store_int8(bytes + part * LANES, whole[part], whole[(part + 1) % PARTS]);
            memcpy(h->q[t] + i, bytes, EDGE_TILE);
        }
    store_quad(h->scale, (vu)int8_scales(largest));
    store_quad(h->sum, quad_sum(sums));
}

INLINE void use_quantisers(edge_kernels *kernels)
{
    kernels->to_int8 = to_int8;
    kernels->quantise = quantise;
    kernels->quantise_quads = quantise_quads;
    kernels->quantise_heads = quantise_heads;
}
