/* The recurrences, with lanes across value channels. ../scalar_recurrence.c defines them. */
#include "arithmetic.h"

typedef struct {
    vf sum, total, top;
} average;

INLINE average with_value(average old, vf key, vf value)
{
    vf top = vlarger(old.top, key), weights[2] = {(old.top - top) * LOG2_E, (key - top) * LOG2_E};
    UNROLL for (int i = 0; i < 2; i++)
        weights[i] = vpower_of_two(weights[i]);
    return (average){vcut(vfused(weights[0], old.sum, weights[1] * value)),
                     vfused(weights[0], old.total, weights[1]), vcut(top)};
}

static void wkv4(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    (void)m;
    for (size_t i = 0; i < n; i += LANES) {
        float *sum = state + i, *total = sum + n, *top = total + n;
        vf k = load_cut(operands[0] + i), v = load_cut(operands[1] + i);
        vi started = load(total) > 0.0f;
        average past = {load(sum), load(total), keep(started, load(top)) + keep(~started, splat(MASKED))};
        average now = with_value(past, k + load_cut(operands[2] + i), v);
        reciprocals(&now.total, 1);
        store(y + i, now.sum * now.total);
        past.top += load_cut(operands[3] + i);
        past = with_value(past, k, v);
        store(sum, past.sum), store(total, past.total), store(top, past.top);
    }
}

enum { STATE_VECTORS = 4 }; /* of value channels: enough sums to hide each one's latency */

/* The operands that go with key channels, already cut. */
typedef struct {
    float r[EDGE_MAX_HEAD], k[EDGE_MAX_HEAD], w[EDGE_MAX_HEAD], a[EDGE_MAX_HEAD], b[EDGE_MAX_HEAD];
} __attribute__((aligned(EDGE_LINE))) key_factors;

#define EACH_COLUMN UNROLL for (int i = 0; i < vectors; i++)
#define FACTOR(name) nth_factor(f->name + j, lane)

INLINE void wkv_columns(bool seven, int vectors, float *y, float *state, const float *values, const key_factors *f,
                        size_t n)
{
    vf v[STATE_VECTORS], found[STATE_VECTORS] = {0}, sums[STATE_VECTORS] = {0};
    for (size_t j = 0; seven && j < n; j += FACTORS)
        UNROLL for (int lane = 0; lane < FACTORS; lane++) {
            vf a = FACTOR(a);
            EACH_COLUMN found[i] = vfused(load(state + (j + (size_t)lane) * n + i * LANES), a, found[i]);
        }
    EACH_COLUMN found[i] = -vcut(found[i]), v[i] = load_cut(values + i * LANES);
    for (size_t j = 0; j < n; j += FACTORS) {
        UNROLL for (int lane = 0; lane < FACTORS; lane++, state += n) {
            vf old[STATE_VECTORS], new[STATE_VECTORS], r = FACTOR(r), k = FACTOR(k), w = FACTOR(w), b = FACTOR(b);
            EACH_COLUMN old[i] = load(state + i * LANES);
            EACH_COLUMN new[i] = vfused(v[i], k, old[i] * w);
            EACH_COLUMN new[i] = vcut(seven ? vfused(found[i], b, new[i]) : new[i]);
            EACH_COLUMN sums[i] = vfused(seven ? new[i] : old[i], r, sums[i]);
            EACH_COLUMN store(state + i * LANES, new[i]);
        }
    }
    EACH_COLUMN store(y + i * LANES, sums[i]);
}

INLINE void wkv(bool seven, float *y, float *state, const float *const *operands, size_t n)
{
    key_factors f;
    for (size_t j = 0; j < n; j += LANES) {
        store(f.r + j, load_cut(operands[0] + j));
        store(f.k + j, load_cut(operands[1] + j));
        store(f.w + j, load_cut(operands[3] + j));
        store(f.a + j, seven ? load_cut(operands[4] + j) : (vf){0});
        store(f.b + j, seven ? load_cut(operands[5] + j) : (vf){0});
    }
    size_t i = 0;
    for (; i + STATE_VECTORS * LANES <= n; i += STATE_VECTORS * LANES)
        wkv_columns(seven, STATE_VECTORS, y + i, state + i, operands[2] + i, &f, n);
    for (; (int)STATE_VECTORS > (int)PARTS && i < n; i += LANES)
        wkv_columns(seven, 1, y + i, state + i, operands[2] + i, &f, n);
}

static void wkv6(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    (void)m;
    wkv(false, y, state, operands, n);
}

static void wkv7(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    (void)m;
    wkv(true, y, state, operands, n);
}

static void convolution(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    const float *const *taps = operands + 1;
    for (size_t i = 0; i < n; i += EDGE_TILE) {
        vf inputs[PARTS], sums[PARTS];
        EACH_PART_OF_TILE inputs[part] = load_cut(operands[0] + i + at);
        EACH_PART_OF_TILE sums[part] = inputs[part] * load(taps[0] + i + at);
        for (size_t delay = 1; delay < m; delay++) {
            vf earlier[PARTS];
            float *stored = state + (delay - 1) * n + i;
            EACH_PART_OF_TILE earlier[part] = load(stored + at);
            EACH_PART_OF_TILE sums[part] = vfused(earlier[part], load(taps[delay] + i + at), vcut(sums[part]));
            store_tile(stored, inputs);
            EACH_PART_OF_TILE inputs[part] = earlier[part];
        }
        store_tile(y + i, sums);
    }
}

INLINE void attend_linearly(bool delta, int vectors, float *y, float *state, const float *values, const float *q,
                            const float *k, float decay, float rate, size_t n, size_t m)
{
    vf v[STATE_VECTORS], sums[STATE_VECTORS] = {0};
    for (size_t j = 0; delta && j < m; j += FACTORS)
        UNROLL for (int lane = 0; lane < FACTORS; lane++) {
            vf key = nth_factor(k + j, lane);
            EACH_COLUMN sums[i] = vfused(load(state + (j + (size_t)lane) * n + i * LANES), key, sums[i]);
        }
    EACH_COLUMN v[i] = load_cut(values + i * LANES);
    if (delta)
        EACH_COLUMN v[i] = vcut(vfused(-vcut(sums[i]), splat(decay), v[i]));
    EACH_COLUMN v[i] = vcut(v[i] * rate), sums[i] = (vf){0};
    for (size_t j = 0; j < m; j += FACTORS)
        UNROLL for (int lane = 0; lane < FACTORS; lane++, state += n) {
            vf key = nth_factor(k + j, lane), query = nth_factor(q + j, lane), new[STATE_VECTORS];
            EACH_COLUMN new[i] = load(state + i * LANES) * decay;
            EACH_COLUMN new[i] = vcut(vfused(v[i], key, new[i]));
            EACH_COLUMN sums[i] = vfused(new[i], query, sums[i]);
            EACH_COLUMN store(state + i * LANES, new[i]);
        }
    EACH_COLUMN store(y + i * LANES, sums[i]);
}

INLINE void linear_attention(bool delta, float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    float q[EDGE_MAX_HEAD] __attribute__((aligned(EDGE_LINE))), k[EDGE_MAX_HEAD] __attribute__((aligned(EDGE_LINE)));
    float decay = cut(*operands[3]), rate = cut(*operands[4]);
    for (size_t j = 0; j < m; j += LANES)
        store(q + j, load_cut(operands[0] + j)), store(k + j, load_cut(operands[1] + j));
    size_t i = 0;
    for (; i + STATE_VECTORS * LANES <= n; i += STATE_VECTORS * LANES)
        attend_linearly(delta, STATE_VECTORS, y + i, state + i, operands[2] + i, q, k, decay, rate, n, m);
    for (; (int)STATE_VECTORS > (int)PARTS && i < n; i += EDGE_TILE)
        attend_linearly(delta, PARTS, y + i, state + i, operands[2] + i, q, k, decay, rate, n, m);
}

static void mamba2(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    linear_attention(false, y, state, operands, n, m);
}

static void delta_net(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    linear_attention(true, y, state, operands, n, m);
}

INLINE void use_recurrences(edge_kernels *kernels)
{
    kernels->recur[EDGE_WKV4] = wkv4;
    kernels->recur[EDGE_WKV6] = wkv6;
    kernels->recur[EDGE_WKV7] = wkv7;
    kernels->recur[EDGE_CONVOLUTION] = convolution;
    kernels->recur[EDGE_MAMBA2] = mamba2;
    kernels->recur[EDGE_DELTA_NET] = delta_net;
}
