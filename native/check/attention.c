/* Checks of attention. Work is counted in multiply-adds. */
#include "../cpu/arithmetic.h"
#include "harness.h"

static uint8_t *random_page(const trial *t, size_t size)
{
    size_t bytes = edge_head_bytes(t->variant, size);
    uint8_t *page = random_bytes(bytes);
    if (t->variant == EDGE_KV_F16) {
        const float *x = random_floats(t, bytes / 2);
        for (size_t i = 0; i < bytes / 2; i++)
            ((uint16_t *)page)[i] = to_f16(x[i]);
        return page;
    }
    const float *largest = random_floats(t, 2 * EDGE_PAGE);
    for (size_t i = 0; i < 2 * EDGE_PAGE; i++)
        ((float *)(page + i / EDGE_PAGE * bytes / 2))[i % EDGE_PAGE] = int8_scale(magnitude(largest[i]));
    return page;
}

static void random_query(const trial *t, edge_query *query, size_t size)
{
    const edge_kernels *scalar = edge_isa_kernels(0);
    const float *x = random_floats(t, size);
    if (t->variant == EDGE_KV_F16) {
        scalar->scale(query->f, x, 0.18f, size);
        return;
    }
    query->scale = scalar->to_int8(query->q, x, size) * 0.18f;
    for (size_t i = 0; i < size; i++)
        query->offset -= 128 * query->q[i];
}

static void attend(const trial *t)
{
    edge_attention a = {.count = min_size(t->tokens, EDGE_QUAD), .size = 64, .end_page = EDGE_SPAN_PAGES};
    if (!t->timing) {
        a.count = 1 + below(EDGE_QUAD);
        a.size = 16 * awkward(EDGE_MAX_HEAD / 16);
        a.softcap = below(4) ? 0.0f : uniform(1.0f, 80.0f);
        a.end_page = awkward(EDGE_SPAN_PAGES);
        a.first_page = below(2) ? below(a.end_page) : 0;
    }
    size_t first = a.first_page * EDGE_PAGE, end = a.end_page * EDGE_PAGE;
    edge_query *queries = guarded(a.count * sizeof *queries);
    for (size_t i = 0; i < a.count; i++) {
        random_query(t, &queries[i], a.size);
        size_t seen = first + below(end - first);
        queries[i].first = !t->timing && (first || below(2)) ? (int32_t)(first + below(seen + 1 - first)) : -700;
        queries[i].end = !t->timing && (end < EDGE_SPAN || below(2)) ? (int32_t)seen + 1 : 700;
        a.results[i] = (edge_partial *)random_floats(t, edge_partial_bytes(a.size) / 4);
    }
    a.queries = queries;
    for (size_t page = a.first_page; page < a.end_page; page++)
        a.pages[page] = random_page(t, a.size);
    a.next = a.pages[a.first_page];
    while (again(t, (double)(2 * a.count * a.size * (end - first))))
        t->kernels->attend[t->variant](&a);
    for (size_t i = 0; i < a.count; i++)
        output(a.results[i], edge_partial_bytes(a.size));
}

const named_check ATTENTION_CHECKS[] = {
    {"attend f16", attend, EDGE_KV_F16, true},
    {"attend q8", attend, EDGE_KV_Q8, true},
    {0},
};
