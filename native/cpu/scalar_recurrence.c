/* The definition of the recurrences: one head of n channels, at one position. State is cut as it is stored, so it
   never decays into denormals. */
#include <stdbool.h>

#include "arithmetic.h"
#include "scalar.h"

#define OPERANDS(name, letters) letters,
const char *const edge_recurrence_operands[EDGE_RECURRENCES] = {EDGE_RECURRENCE_LIST(OPERANDS)};

size_t edge_state_bytes(uint32_t recurrence, size_t n, size_t m)
{
    const size_t rows[EDGE_RECURRENCES] = {[EDGE_TOKEN_SHIFT] = 1, [EDGE_WKV4] = 3, [EDGE_WKV6] = n, [EDGE_WKV7] = n,
                                           [EDGE_CONVOLUTION] = m - 1, [EDGE_MAMBA2] = m, [EDGE_DELTA_NET] = m};
    return rows[recurrence] * n * sizeof(float);
}

static void token_shift(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    (void)m;
    memcpy(y, state, n * sizeof(float));
    memcpy(state, operands[0], n * sizeof(float));
}

/* A weighted sum and the total of its weights, both divided by e ^ top. */
typedef struct {
    float sum, total, top;
} average;

static average with_value(average old, float key, float value)
{
    float top = larger(old.top, key);
    float kept = power_of_two((old.top - top) * LOG2_E), weight = power_of_two((key - top) * LOG2_E);
    return (average){cut(fused(kept, old.sum, weight * value)), fused(kept, old.total, weight), cut(top)};
}

/* Each channel averages its values so far, weighted by e ^ key. Old keys gain `decay` at every position, and the
   newest gains `first` for this position only. */
static void wkv4(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    (void)m;
    const float *k = operands[0], *v = operands[1], *first = operands[2], *decay = operands[3];
    float *sums = state, *totals = state + n, *tops = state + 2 * n;
    for (size_t i = 0; i < n; i++) {
        average past = {sums[i], totals[i], totals[i] > 0.0f ? tops[i] : MASKED};
        average now = with_value(past, cut(k[i]) + cut(first[i]), cut(v[i]));
        y[i] = now.sum * reciprocal(now.total);
        past.top += cut(decay[i]);
        past = with_value(past, cut(k[i]), cut(v[i]));
        sums[i] = past.sum, totals[i] = past.total, tops[i] = past.top;
    }
}

/* From version 5 on, the state is a matrix: [key channel j][value channel i]. */
static float read_state(const float *state, const float *by, size_t i, size_t n, size_t m)
{
    float sum = 0.0f;
    for (size_t j = 0; j < m; j++)
        sum = fused(state[j * n + i], cut(by[j]), sum);
    return sum;
}

/* Reads by r, then decays by w and writes v under k. */
static void wkv6(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    (void)m;
    const float *r = operands[0], *k = operands[1], *v = operands[2], *w = operands[3];
    for (size_t i = 0; i < n; i++) {
        y[i] = read_state(state, r, i, n, n);
        for (size_t j = 0; j < n; j++)
            state[j * n + i] = cut(fused(cut(v[i]), cut(k[j]), state[j * n + i] * cut(w[j])));
    }
}

/* Also takes what it finds under a away from b. It reads by r last. */
static void wkv7(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    (void)m;
    const float *r = operands[0], *k = operands[1], *v = operands[2], *w = operands[3];
    const float *a = operands[4], *b = operands[5];
    for (size_t i = 0; i < n; i++) {
        float found = cut(read_state(state, a, i, n, n));
        for (size_t j = 0; j < n; j++) {
            float written = fused(cut(v[i]), cut(k[j]), state[j * n + i] * cut(w[j]));
            state[j * n + i] = cut(fused(-found, cut(b[j]), written));
        }
        y[i] = read_state(state, r, i, n, n);
    }
}

/* A causal convolution over the last m >= 2 positions of each channel. The taps follow the input as operands, and the
   state holds the m - 1 earlier inputs. Both start with the newest. */
static void convolution(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    const float *const *taps = operands + 1;
    for (size_t i = 0; i < n; i++) {
        float input = cut(operands[0][i]), sum = input * taps[0][i];
        for (size_t delay = 1; delay < m; delay++) {
            float earlier = state[(delay - 1) * n + i];
            state[(delay - 1) * n + i] = input;
            input = earlier;
            sum = fused(input, taps[delay][i], cut(sum));
        }
        y[i] = sum;
    }
}

/* Mamba-2 and gated DeltaNet. The state is [m key channels][n value channels]. It decays by one factor, gains v times
   `rate` under k, and is then read by q. DeltaNet first takes from v what the decayed state holds under k. */
INLINE void linear_attention(bool delta, float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    const float *q = operands[0], *k = operands[1], *v = operands[2];
    float decay = cut(*operands[3]), rate = cut(*operands[4]);
    for (size_t i = 0; i < n; i++) {
        float value = cut(v[i]);
        if (delta)
            value = cut(fused(-cut(read_state(state, k, i, n, m)), decay, value));
        value = cut(value * rate);
        for (size_t j = 0; j < m; j++)
            state[j * n + i] = cut(fused(value, cut(k[j]), state[j * n + i] * decay));
        y[i] = read_state(state, q, i, n, m);
    }
}

static void mamba2(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    linear_attention(false, y, state, operands, n, m);
}

static void delta_net(float *y, float *state, const float *const *operands, size_t n, size_t m)
{
    linear_attention(true, y, state, operands, n, m);
}

void edge_use_scalar_recurrences(edge_kernels *kernels)
{
    kernels->recur[EDGE_TOKEN_SHIFT] = token_shift;
    kernels->recur[EDGE_WKV4] = wkv4;
    kernels->recur[EDGE_WKV6] = wkv6;
    kernels->recur[EDGE_WKV7] = wkv7;
    kernels->recur[EDGE_CONVOLUTION] = convolution;
    kernels->recur[EDGE_MAMBA2] = mamba2;
    kernels->recur[EDGE_DELTA_NET] = delta_net;
}
