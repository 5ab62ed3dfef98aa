/* The definition of attention over one span, and of how spans are merged. */
#include "arithmetic.h"
#include "scalar.h"

size_t edge_head_bytes(uint32_t format, size_t size) { return 2 * edge_keys_bytes(format, size); }

static float score_f16(const edge_query *query, const uint8_t *page, size_t slot, size_t size)
{
    const uint16_t *keys = (const uint16_t *)page;
    float dot = 0.0f;
    for (size_t i = 0; i < size; i++)
        dot = fused(from_f16(keys[i * EDGE_PAGE + slot]), query->f[i], dot);
    return dot;
}

static float score_q8(const edge_query *query, const uint8_t *page, size_t slot, size_t size)
{
    const float *scales = (const float *)page;
    const int8_t *keys = (const int8_t *)(scales + EDGE_PAGE);
    int32_t dot = 0;
    for (size_t i = 0; i < size; i++)
        dot += keys[(i / 4 * EDGE_PAGE + slot) * 4 + i % 4] * query->q[i];
    return (float)dot * scales[slot] * query->scale;
}

static void mix_f16(float *out, const float *weights, const uint8_t *page, size_t size)
{
    const uint16_t *values = (const uint16_t *)page;
    for (size_t slot = 0; slot < EDGE_PAGE; slot++)
        for (size_t i = 0; i < size; i++)
            out[i] = fused(from_f16(values[slot * size + i]), weights[slot], out[i]);
}

/* A page's weights take in their values' scales and become int8 together. */
static void mix_q8(float *out, const float *weights, const uint8_t *page, size_t size)
{
    const float *scales = (const float *)page;
    const int8_t *values = (const int8_t *)(scales + EDGE_PAGE);
    float largest = 0.0f;
    for (size_t slot = 0; slot < EDGE_PAGE; slot++)
        largest = larger(largest, weights[slot] * scales[slot]);
    int32_t dots[EDGE_MAX_HEAD] = {0};
    for (size_t slot = 0; slot < EDGE_PAGE; slot++) {
        int32_t weight = nearest(weights[slot] * scales[slot] * int8_factor(largest));
        for (size_t i = 0; i < size; i++)
            dots[i] += values[(slot / 4 * size + i) * 4 + slot % 4] * weight;
    }
    for (size_t i = 0; i < size; i++)
        out[i] = fused((float)dots[i], int8_scale(largest), out[i]);
}

/* A query that sees nothing of the span gets a result that means nothing. */
static void attend(uint32_t format, const edge_attention *a)
{
    size_t first = a->first_page * EDGE_PAGE, end = a->end_page * EDGE_PAGE;
    for (size_t index = 0; index < a->count; index++) {
        const edge_query *query = &a->queries[index];
        edge_partial *result = a->results[index];
        float weights[EDGE_SPAN], sums[PARTIAL_SUMS] = {0}, max = MASKED;

        for (size_t i = first; i < end; i++) {
            weights[i] = MASKED;
            if ((int32_t)i >= query->first && (int32_t)i < query->end) {
                float score = (format == EDGE_KV_Q8 ? score_q8 : score_f16)(query, a->pages[i / EDGE_PAGE],
                                                                            i % EDGE_PAGE, a->size);
                weights[i] = a->softcap != 0.0f ? softcap(cut(score), a->softcap) : score;
            }
            max = larger(max, weights[i]);
        }
        result->max = cut(max);
        for (size_t i = first; i < end; i++) {
            weights[i] = power_of_two(weights[i] - result->max);
            sums[i % PARTIAL_SUMS] += weights[i];
        }
        result->total = add_partial_sums(sums);
        memset(result->out, 0, a->size * sizeof(float));
        for (size_t page = a->first_page; page < a->end_page; page++)
            (format == EDGE_KV_Q8 ? mix_q8 : mix_f16)(result->out, weights + page * EDGE_PAGE,
                                                      a->pages[page] + edge_keys_bytes(format, a->size), a->size);
    }
}

static void attend_f16(const edge_attention *a) { attend(EDGE_KV_F16, a); }
static void attend_q8(const edge_attention *a) { attend(EDGE_KV_Q8, a); }

static void merge(edge_partial *into, const edge_partial *part, size_t n)
{
    float into_factor, part_factor;
    merge_totals(into, part, &into_factor, &part_factor);
    for (size_t i = 0; i < n; i++)
        into->out[i] = fused(cut(part->out[i]), part_factor, cut(into->out[i]) * into_factor);
}

void edge_use_scalar_attention(edge_kernels *kernels)
{
    kernels->attend[EDGE_KV_F16] = attend_f16;
    kernels->attend[EDGE_KV_Q8] = attend_q8;
    kernels->merge = merge;
}
