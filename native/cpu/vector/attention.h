/* Attention over one span. Keys and values are both matrices whose columns are lanes, so one inner loop for each
   format serves both, and reads them once for up to a quad of queries. ATTENTION_VECTORS is that loop's width. */
#include "maps.h"
#include "page.h"

enum { WIDE = ATTENTION_VECTORS * LANES };

INLINE void float_dots(int count, int vectors, float_sums sums, page_matrix m, size_t lane, const float *x,
                       size_t x_stride)
{
    const uint8_t *row = m.data + 2 * lane;
    for (size_t i = 0; i < m.rows; i += FACTORS)
        UNROLL for (int k = 0; k < FACTORS; k++, row += m.row_bytes)
            UNROLL for (int v = 0; v < vectors; v++) {
                if (v * VECTOR / 2 % EDGE_LINE == 0)
                    prefetch(row, m.ahead + v * VECTOR / 2);
                vf values = load_f16(row + v * VECTOR / 2);
                UNROLL for (int t = 0; t < count; t++)
                    sums[t][v] = vfused(values, nth_factor(x + t * x_stride + i, k), sums[t][v]);
            }
}

#ifndef OWN_INT_DOTS
/* A row holds a group of four, and there is a multiple of four rows. */
INLINE void int_dots(int count, int vectors, int_sums sums, page_matrix m, size_t lane, const int8_t *x,
                     size_t x_stride, bool positive_x)
{
    enum { RUN = DOT_RUN < 4 ? DOT_RUN : 4 };
    int batch = LANES == 4 ? vectors : 1; /* NEON has the registers to load a row before it multiplies */
    const uint8_t *row = m.data + 4 * lane;
    for (const int8_t *end = x + 4 * m.rows; x < end; x += 16)
        UNROLL for (int group = 0; group < 4; group += RUN, row += RUN * m.row_bytes)
            UNROLL for (int first = 0; first < vectors; first += batch) {
                vi codes[ATTENTION_VECTORS][RUN];
                UNROLL for (int v = first; v < first + batch; v++)
                    UNROLL for (int i = 0; i < RUN; i++) {
                        const uint8_t *line = row + i * m.row_bytes + v * VECTOR;
                        if (v % PARTS == 0)
                            prefetch(line, m.ahead);
                        codes[v][i] = (vi)((vb)load_int(line) ^ (uint8_t)(positive_x ? 0 : SIGNED_ZERO));
                    }
                UNROLL for (int t = 0; t < count; t++) {
                    vx operands[RUN];
                    UNROLL for (int i = 0; i < RUN; i++)
                        operands[i] = operand(x + t * x_stride, group + i);
                    UNROLL for (int v = first; v < first + batch; v++)
                        sums[t][v] = dot(sums[t][v], codes[v], operands, RUN, (dot_range){128, positive_x});
                }
            }
}
#endif

INLINE void score_page(uint32_t format, int count, const edge_attention *a, const uint8_t *page, intptr_t ahead,
                       float *scores)
{
    const edge_query *queries = a->queries;
    for (size_t slot = 0; slot < EDGE_PAGE; slot += WIDE) {
        float_sums sums = {0};
        if (format == EDGE_KV_F16) {
            page_matrix keys = {page, 2 * EDGE_PAGE, a->size, ahead};
            float_dots(count, ATTENTION_VECTORS, sums, keys, slot, queries->f, sizeof *queries / sizeof(float));
        } else {
            page_matrix keys = {page + EDGE_PAGE * sizeof(float), 4 * EDGE_PAGE, a->size / 4, ahead};
            int_sums dots;
            UNROLL for (int t = 0; t < count; t++)
                UNROLL for (int v = 0; v < ATTENTION_VECTORS; v++)
                    dots[t][v] = splat_int(SIGNED_ZERO ? queries[t].offset : 0);
            int_dots(count, ATTENTION_VECTORS, dots, keys, slot, queries->q, sizeof *queries, false);
            UNROLL for (int v = 0; v < ATTENTION_VECTORS; v++) {
                const float *scales = (const float *)page + slot + v * LANES;
                if (v % PARTS == 0)
                    prefetch(scales, ahead);
                UNROLL for (int t = 0; t < count; t++)
                    sums[t][v] = to_float(dots[t][v]) * load(scales) * queries[t].scale;
            }
        }
        UNROLL for (int t = 0; t < count; t++)
            UNROLL for (int v = 0; v < ATTENTION_VECTORS; v++)
                store(scores + t * EDGE_SPAN + slot + v * LANES, sums[t][v]);
    }
}

static void cap_scores(float *scores, size_t n, float cap)
{
    edge_columns all = {scores, 0};
    map(EDGE_SOFTCAP, (edge_map){all, all, all, all, 1, n, cap});
}

INLINE void mask_vector(float *scores, const edge_query *query, int32_t at)
{
    vi positions = lane_numbers() + at, seen = (positions >= query->first) & (positions < query->end);
    store(scores + at, (vf)((vi)keep(seen, load(scores + at)) | (vi)keep(~seen, splat(MASKED))));
}

/* Masks what a query can't see of scores [first, end), and returns each lane's largest. */
static vf mask_scores(float *scores, const edge_query *query, int32_t first, int32_t end)
{
    for (int32_t i = first, until = query->first < end ? query->first : end; i < until; i += LANES)
        mask_vector(scores, query, i);
    for (int32_t i = query->end > first ? query->end & -LANES : first; i < end; i += LANES)
        mask_vector(scores, query, i);
    vf tops[4] = {splat(MASKED), splat(MASKED), splat(MASKED), splat(MASKED)};
    for (int32_t i = first; i < end; i += 4 * LANES)
        UNROLL for (int k = 0; k < 4; k++)
            tops[k] = vlarger(tops[k], load(scores + i + k * LANES));
    return vlarger(vlarger(tops[0], tops[1]), vlarger(tops[2], tops[3]));
}

/* Lane t has the largest of v[t], for the first `count`. */
INLINE vf maxima(int count, const vf *v)
{
    return count == 1 ? splat(across_max(v[0])) : quad_max((const vf[]){v[0], v[1], v[2 % count], v[3 % count]});
}

/* Turns a page's scores into weights, in place, and adds them to `totals`. For q8, they then take in their values'
   scales, and the result is each lane's largest. */
INLINE vf weigh_page(uint32_t format, float *scores, float max, vf *totals, const float *scales)
{
    vf top = {0}, sums[PARTS];
    UNROLL for (int part = 0; part < PARTS; part++)
        sums[part] = totals[part];
    const int n = CHAINS;
    for (int slot = 0; slot < EDGE_PAGE; slot += CHAINS * LANES) {
        vf weights[CHAINS];
        EACH_VECTOR weights[k] = load(scores + slot + k * LANES) - max;
        powers_of_two(weights, n);
        EACH_VECTOR {
            sums[k % PARTS] += weights[k];
            if (format == EDGE_KV_Q8) {
                weights[k] *= load(scales + slot + k * LANES);
                top = vlarger(top, weights[k]);
            }
        }
        EACH_VECTOR store(scores + slot + k * LANES, weights[k]);
    }
    UNROLL for (int part = 0; part < PARTS; part++)
        totals[part] = sums[part];
    return top;
}

/* A page's weights, as each format's inner loop takes them. */
typedef struct {
    int8_t q[EDGE_QUAD][EDGE_PAGE];
    float scale[EDGE_QUAD];
    const float *f;
} __attribute__((aligned(EDGE_LINE))) page_weights;

INLINE void mix_channels(uint32_t format, int count, int vectors, const edge_attention *a, page_matrix values,
                         size_t channel, const page_weights *w)
{
    float_sums sums;
    int_sums dots = {0};
    if (format == EDGE_KV_Q8)
        int_dots(count, vectors, dots, values, channel, w->q[0], EDGE_PAGE, true);
    UNROLL for (int t = 0; t < count; t++)
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[t][v] = load(a->results[t]->out + channel + v * LANES);
            if (format == EDGE_KV_Q8)
                sums[t][v] = vfused(to_float(dots[t][v]), splat(w->scale[t]), sums[t][v]);
        }
    if (format == EDGE_KV_F16)
        float_dots(count, vectors, sums, values, channel, w->f, EDGE_SPAN);
    UNROLL for (int t = 0; t < count; t++)
        UNROLL for (int v = 0; v < vectors; v++)
            store(a->results[t]->out + channel + v * LANES, sums[t][v]);
}

INLINE void mix_page(uint32_t format, int count, const edge_attention *a, const uint8_t *page, intptr_t ahead,
                     float *scores, vf (*totals)[PARTS])
{
    page_weights w;
    page_matrix values = {page, 2 * a->size, EDGE_PAGE, ahead};
    vf tops[EDGE_QUAD];
    w.f = scores;
    for (int t = 0; t < count; t++)
        tops[t] = weigh_page(format, scores + t * EDGE_SPAN, a->results[t]->max, totals[t], (const float *)page);
    if (format == EDGE_KV_Q8) {
        values = (page_matrix){page + EDGE_PAGE * sizeof(float), 4 * a->size, EDGE_PAGE / 4, ahead};
        UNROLL for (size_t i = 0; i < EDGE_PAGE * sizeof(float); i += EDGE_LINE)
            prefetch(page + i, ahead);
        vf largest = maxima(count, tops), factors = int8_factors(largest);
        store_quad(w.scale, (vu)int8_scales(largest));
        UNROLL for (int t = 0; t < count; t++) {
            const float *weights = scores + t * EDGE_SPAN;
            float factor = factors[t];
            UNROLL for (int i = 0; i < EDGE_PAGE; i += 2 * LANES)
                store_int8(w.q[t] + i, vnearest(load(weights + i) * factor),
                           vnearest(load(weights + i + LANES) * factor));
        }
    }
    size_t channel = 0;
    for (; channel + WIDE <= a->size; channel += WIDE)
        mix_channels(format, count, ATTENTION_VECTORS, a, values, channel, &w);
    for (; WIDE / EDGE_TILE > 2 && channel + 2 * LANES <= a->size; channel += 2 * LANES)
        mix_channels(format, count, 2, a, values, channel, &w);
    for (; WIDE / EDGE_TILE > 1 && channel < a->size; channel += LANES)
        mix_channels(format, count, 1, a, values, channel, &w);
}

INLINE void attend_queries(uint32_t format, int count, const edge_attention *a)
{
    float scores[EDGE_QUAD * EDGE_SPAN] __attribute__((aligned(EDGE_LINE)));
    vf totals[EDGE_QUAD][PARTS] = {0}, tops[EDGE_QUAD];
    size_t keys_bytes = edge_keys_bytes(format, a->size);

    for (size_t page = a->first_page; page < a->end_page; page++) {
        const uint8_t *next = page + 1 < a->end_page ? a->pages[page + 1] : a->pages[a->first_page] + keys_bytes;
        score_page(format, count, a, a->pages[page], (intptr_t)next - (intptr_t)a->pages[page],
                   scores + page * EDGE_PAGE);
    }
    for (int t = 0; t < count; t++) {
        if (a->softcap != 0.0f)
            cap_scores(scores + t * EDGE_SPAN + a->first_page * EDGE_PAGE, (a->end_page - a->first_page) * EDGE_PAGE,
                       a->softcap);
        tops[t] = mask_scores(scores + t * EDGE_SPAN, &a->queries[t], (int32_t)a->first_page * EDGE_PAGE,
                              (int32_t)a->end_page * EDGE_PAGE);
        memset(a->results[t]->out, 0, a->size * sizeof(float));
    }
    vf largest = vcut(maxima(count, tops));
    UNROLL for (int t = 0; t < count; t++)
        a->results[t]->max = largest[t];
    for (size_t page = a->first_page; page < a->end_page; page++) {
        const uint8_t *values = a->pages[page] + keys_bytes;
        const uint8_t *next = page + 1 < a->end_page ? a->pages[page + 1] + keys_bytes : a->next;
        mix_page(format, count, a, values, (intptr_t)next - (intptr_t)values, scores + page * EDGE_PAGE, totals);
    }
    for (int t = 0; t < count; t++)
        a->results[t]->total = add_partial_sums(totals[t]);
}

INLINE void attend(uint32_t format, const edge_attention *a)
{
    switch (a->count) {
    case 1: attend_queries(format, 1, a); break;
    case 2: attend_queries(format, 2, a); break;
    case 3: attend_queries(format, 3, a); break;
    default: attend_queries(format, 4, a);
    }
}

static void attend_f16(const edge_attention *a) { attend(EDGE_KV_F16, a); }
static void attend_q8(const edge_attention *a) { attend(EDGE_KV_Q8, a); }

/* Sets that differ only in their int8 dot share the f16 kernel. */
INLINE void use_attention(edge_kernels *kernels, bool with_f16)
{
    if (with_f16)
        kernels->attend[EDGE_KV_F16] = attend_f16;
    kernels->attend[EDGE_KV_Q8] = attend_q8;
}
