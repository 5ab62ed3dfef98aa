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

static void wkv4(float *y, float *state, const float *const *operands, size_t n)
{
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

enum { WKV_VECTORS = 4 }; /* of value channels: enough sums to hide each one's latency */

/* The operands that go with key channels, already cut. */
typedef struct {
    float r[EDGE_MAX_HEAD], k[EDGE_MAX_HEAD], w[EDGE_MAX_HEAD], a[EDGE_MAX_HEAD], b[EDGE_MAX_HEAD];
} __attribute__((aligned(EDGE_LINE))) key_factors;

#define EACH_COLUMN UNROLL for (int i = 0; i < vectors; i++)
#define FACTOR(name) nth_factor(f->name + j, lane)

INLINE void wkv_columns(bool seven, int vectors, float *y, float *state, const float *values, const key_factors *f,
                        size_t n)
{
    vf v[WKV_VECTORS], found[WKV_VECTORS] = {0}, sums[WKV_VECTORS] = {0};
    for (size_t j = 0; seven && j < n; j += FACTORS)
        UNROLL for (int lane = 0; lane < FACTORS; lane++) {
            vf a = FACTOR(a);
            EACH_COLUMN found[i] = vfused(load(state + (j + (size_t)lane) * n + i * LANES), a, found[i]);
        }
    EACH_COLUMN found[i] = -vcut(found[i]), v[i] = load_cut(values + i * LANES);
    for (size_t j = 0; j < n; j += FACTORS) {
        UNROLL for (int lane = 0; lane < FACTORS; lane++, state += n) {
            vf old[WKV_VECTORS], new[WKV_VECTORS], r = FACTOR(r), k = FACTOR(k), w = FACTOR(w), b = FACTOR(b);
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
    for (; i + WKV_VECTORS * LANES <= n; i += WKV_VECTORS * LANES)
        wkv_columns(seven, WKV_VECTORS, y + i, state + i, operands[2] + i, &f, n);
    for (; (int)WKV_VECTORS > (int)PARTS && i < n; i += LANES)
        wkv_columns(seven, 1, y + i, state + i, operands[2] + i, &f, n);
}

static void wkv6(float *y, float *state, const float *const *operands, size_t n) { wkv(false, y, state, operands, n); }
static void wkv7(float *y, float *state, const float *const *operands, size_t n) { wkv(true, y, state, operands, n); }

INLINE void use_recurrences(edge_kernels *kernels)
{
    kernels->recur[EDGE_WKV4] = wkv4;
    kernels->recur[EDGE_WKV6] = wkv6;
    kernels->recur[EDGE_WKV7] = wkv7;
}
