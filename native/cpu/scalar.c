/* The definition of the kernels that work on one row. */
#include "scalar.h"
#include "arithmetic.h"

static void scale(float *y, const float *x, float factor, size_t n)
{
    for (size_t i = 0; i < n; i++)
        y[i] = cut(x[i]) * factor;
}

static void divide(float *y, const float *x, float divisor, size_t n) { scale(y, x, reciprocal(divisor), n); }

static void rms_norm(float *y, const float *x, const float *weight, size_t n, float epsilon)
{
    float sums[PARTIAL_SUMS] = {0};
    for (size_t i = 0; i < n; i++)
        sums[i % PARTIAL_SUMS] = fused(cut(x[i]), cut(x[i]), sums[i % PARTIAL_SUMS]);
    float factor = inverse_rms(add_partial_sums(sums), n, epsilon);
    for (size_t i = 0; i < n; i++)
        y[i] = cut(x[i]) * factor * weight[i];
}

static void layer_norm(float *y, const float *x, size_t n, float epsilon)
{
    float sums[PARTIAL_SUMS] = {0}, squares[PARTIAL_SUMS] = {0};
    for (size_t i = 0; i < n; i++)
        sums[i % PARTIAL_SUMS] += cut(x[i]);
    float mean = cut(add_partial_sums(sums) * reciprocal((float)n));
    for (size_t i = 0; i < n; i++) {
        y[i] = cut(cut(x[i]) - mean);
        squares[i % PARTIAL_SUMS] = fused(y[i], y[i], squares[i % PARTIAL_SUMS]);
    }
    scale(y, y, inverse_rms(add_partial_sums(squares), n, epsilon), n);
}

static void wkv_bonus(float *y, const float *a, const float *b, const float *c, size_t n)
{
    float sums[PARTIAL_SUMS] = {0};
    for (size_t i = 0; i < n; i++)
        sums[i % PARTIAL_SUMS] = fused(cut(a[i]), cut(b[i]), sums[i % PARTIAL_SUMS]);
    float dot = cut(add_partial_sums(sums));
    for (size_t i = 0; i < n; i++)
        y[i] = fused(dot, cut(c[i]), cut(y[i]));
}

/* Value i turns with value i + n / 2. */
static void rope(float *x, const float *angles, size_t n)
{
    for (size_t i = 0, j = n / 2; j < n; i++, j++)
        rotate(&x[i], &x[j], angles[i], angles[j]);
}

/* A phase is a whole number of 2^-32 turns, so it is exact at any position. */
void edge_angles(float *angles, const uint32_t *turns, const uint32_t *axes, const uint32_t *positions, size_t n,
                 float radius)
{
    static const float SINE[] = {1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1.0f};
    static const float COSINE[] = {1.0f / 40320, -1.0f / 720, 1.0f / 24, -1.0f / 2, 1.0f};
    for (size_t i = 0; i < n / 2; i++) {
        uint32_t phase = turns[i] * positions[axes ? axes[i] : 0], quarter = (phase + (1u << 29)) >> 30;
        float x = (float)(int32_t)(phase - (quarter << 30)) * 0x1.921fb6p-30f; /* radians, within pi / 4 */
        float s = 0.0f, c = 0.0f;
        for (int term = 0; term < 5; term++)
            s = fused(s, x * x, SINE[term]), c = fused(c, x * x, COSINE[term]);
        s = s * x * radius, c *= radius;
        const float by_quarter[4] = {s, c, -s, -c};
        angles[i] = by_quarter[(quarter + 1) % 4];
        angles[i + n / 2] = by_quarter[quarter];
    }
}

static float to_int8(int8_t *q, const float *x, size_t n)
{
    float largest = 0.0f;
    for (size_t i = 0; i < n; i++)
        largest = larger(largest, magnitude(x[i]));
    float factor = int8_factor(largest);
    for (size_t i = 0; i < n; i++)
        q[i] = (int8_t)nearest(x[i] * factor);
    return int8_scale(largest);
}

static void quantise(edge_block *block, size_t token, const float *x, size_t n)
{
    for (; n > 0; n -= EDGE_BLOCK, x += EDGE_BLOCK, block++) {
        int8_t q[EDGE_BLOCK];
        int32_t sums[2] = {0, 0};
        block->scale[token] = to_int8(q, x, EDGE_BLOCK);
        for (int i = 0; i < EDGE_BLOCK; i++) {
            block->q[i / 8][token][i % 8] = q[i];
            sums[i / 16] += q[i];
        }
        block->offset[0][token] = -128 * sums[0];
        block->offset[1][token] = -128 * sums[1];
        block->offset[EDGE_WHOLE][token] = -128 * (sums[0] + sums[1]);
    }
}

static void quantise_quads(const edge_quads *q)
{
    for (size_t i = 0; i < q->count; i++)
        for (size_t token = 0; token < EDGE_QUAD; token++)
            quantise(q->blocks + i * q->block_step, token, q->x + i * q->x_step + token * q->stride, EDGE_BLOCK);
}

static void narrow(uint16_t *h, const float *x, size_t n)
{
    for (size_t i = 0; i < n; i++)
        h[i] = to_f16(x[i]);
}

/* Spreads a key's few large channels over all of them, so that one int8 scale suits the whole head. A dot
   product of two transformed vectors is hadamard_run(n) times that of the originals. */
static void hadamard(float *y, const float *x, size_t n)
{
    for (size_t i = 0; i < n; i++)
        y[i] = cut(x[i]);
    for (size_t distance = 1; distance < hadamard_run(n); distance *= 2)
        for (size_t i = 0; i < n; i++)
            if (!(i & distance)) {
                float a = y[i], b = y[i + distance];
                y[i] = a + b;
                y[i + distance] = a - b;
            }
}

static void quantise_heads(edge_heads *h)
{
    for (int t = 0; t < EDGE_QUAD; t++) {
        float spread[EDGE_MAX_HEAD];
        if (h->transformed)
            hadamard(spread, h->x[t], h->size);
        h->scale[t] = to_int8(h->q[t], h->transformed ? spread : h->x[t], h->size);
        h->sum[t] = 0;
        for (size_t i = 0; i < h->size; i++)
            h->sum[t] += h->q[t][i];
    }
}

static float max(const float *x, size_t n)
{
    float best = -__builtin_inff();
    for (size_t i = 0; i < n; i++)
        best = larger(cut(x[i]), best);
    return best;
}

static size_t find(const float *x, size_t n, float least)
{
    size_t i = 0;
    while (i < n && !(cut(x[i]) >= least))
        i++;
    return i;
}

static void weigh(uint32_t *weights, const float *x, size_t n, float top, float factor)
{
    for (size_t i = 0; i < n; i++)
        weights[i] = token_weight(x[i], top, factor);
}

static uint64_t mass(const uint32_t *weights, size_t n, uint32_t least)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += weights[i] >= least ? weights[i] : 0;
    return sum;
}

static uint32_t read_lines(const uint8_t *memory, size_t lines)
{
    uint32_t result = 0;
    for (size_t i = 0; i < lines * EDGE_LINE / sizeof result; i++)
        result ^= ((const uint32_t *)memory)[i];
    return result;
}

void edge_use_scalar(edge_kernels *kernels)
{
    *kernels = (edge_kernels){
        .scale = scale, .rms_norm = rms_norm, .layer_norm = layer_norm, .wkv_bonus = wkv_bonus, .rope = rope,
        .quantise = quantise, .quantise_quads = quantise_quads, .quantise_heads = quantise_heads,
        .to_int8 = to_int8, .to_f16 = narrow, .divide = divide,
        .max = max, .find = find, .weigh = weigh, .mass = mass, .read = read_lines,
    };
    edge_use_scalar_maps(kernels);
    edge_use_scalar_recurrences(kernels);
    edge_use_scalar_matmul(kernels);
    edge_use_scalar_sketch(kernels);
    edge_use_scalar_attention(kernels);
}
