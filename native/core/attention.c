/* Writes the cache, and cuts attention into tasks. Spans are merged in the order of their positions, whether one
   task computes them all or each has its own, so the cut changes no bit. */
#include "../cpu/arithmetic.h"
#include "program.h"

enum { TASK_QUERIES = 32 };

typedef union {
    _Alignas(EDGE_LINE) uint8_t bytes[sizeof(edge_partial) + EDGE_MAX_HEAD * sizeof(float)];
} partial_room;

static uint8_t *head_page(const edge_program *p, const edge_op *op, edge_ref cache, uint32_t sequence,
                          size_t position, size_t head)
{
    const edge_cache_group *group = &p->limits.groups[p->limits.group_of[cache.buffer]];
    return address(p, cache, page_number(p, group, sequence, position)) + head * edge_head_bytes(op->format, op->width);
}

/* These take up to a quad of heads, which lie side by side in the row and in the page. */
static void store_kv_f16(const edge_kernels *k, uint8_t *page, size_t slot, const float *key, const float *value,
                         size_t size, size_t count)
{
    for (; count > 0; count--, key += size, value += size, page += 2 * edge_keys_bytes(EDGE_KV_F16, size)) {
        uint16_t narrow[EDGE_MAX_HEAD], *keys = (uint16_t *)page, *values = keys + EDGE_PAGE * size;
        k->to_f16(narrow, key, size);
        for (size_t i = 0; i < size; i++)
            keys[i * EDGE_PAGE + slot] = narrow[i];
        k->to_f16(values + slot * size, value, size);
    }
}

static void store_kv_q8(const edge_kernels *k, uint8_t *page, size_t slot, const float *key, const float *value,
                        size_t size, size_t count)
{
    _Alignas(EDGE_LINE) int8_t q[2][EDGE_QUAD][EDGE_MAX_HEAD];
    edge_heads new_keys = {.size = size, .transformed = true}, new_values = {.size = size};
    for (size_t t = 0; t < EDGE_QUAD; t++) {
        size_t at = min_size(t, count - 1) * size;
        new_keys.x[t] = key + at, new_keys.q[t] = q[0][t];
        new_values.x[t] = value + at, new_values.q[t] = q[1][t];
    }
    k->quantise_heads(&new_keys);
    k->quantise_heads(&new_values);
    for (size_t t = 0, half = edge_keys_bytes(EDGE_KV_Q8, size); t < count; t++, page += 2 * half) {
        float *key_scales = (float *)page, *value_scales = (float *)(page + half);
        int8_t *keys = (int8_t *)(key_scales + EDGE_PAGE) + 4 * slot;
        int8_t *values = (int8_t *)(value_scales + EDGE_PAGE) + slot / 4 * 4 * size + slot % 4;
        key_scales[slot] = new_keys.scale[t];
        /* Finite even after an overflow: rows that can't see this slot still multiply its scale by zero. */
        value_scales[slot] = smaller(new_values.scale[t], 0x1p100f);
        for (size_t i = 0; i < size; i += 16) {
            UNROLL for (size_t j = 0; j < 16; j += 4)
                memcpy(keys + (i + j) * EDGE_PAGE, q[0][t] + i + j, 4);
            UNROLL for (size_t j = 0; j < 16; j++)
                values[4 * (i + j)] = q[1][t][i + j];
        }
    }
}

void edge_store_kv(const edge_program *p, const edge_op *op, size_t row)
{
    const edge_row *r = &p->rows[row];
    for (size_t head = 0; head < op->kv_heads; head += EDGE_QUAD)
        (op->format == EDGE_KV_Q8 ? store_kv_q8 : store_kv_f16)(
            p->kernels, head_page(p, op, op->out, r->sequence, r->position, head), r->position % EDGE_PAGE,
            floats(p, op->a, row) + head * op->width, floats(p, op->b, row) + head * op->width, op->width,
            min_size(EDGE_QUAD, op->kv_heads - head));
}

static size_t first_seen(const edge_op *op, size_t position)
{
    return op->window && position >= op->window ? position + 1 - op->window : 0;
}

static size_t last_seen(const edge_program *p, const edge_op *op, const edge_row *row)
{
    return row->position + (given(op->d) ? min_size(row->ahead, *(const uint32_t *)address(p, op->d, 0)) : row->ahead);
}

/* Rows of a group follow each other in one sequence, so their queries share keys and values. */
size_t edge_plan_attention(edge_program *p, const edge_op *op)
{
    size_t most = max_size(1, TASK_QUERIES / (op->count / op->kv_heads)), last = 0;
    if (most > EDGE_QUAD)
        most -= most % EDGE_QUAD;
    p->group_count = 0;
    for (uint32_t row = 0; row < p->row_count; row++) {
        const edge_row *r = &p->rows[row];
        if (row == 0 || r->sequence != r[-1].sequence || r->position != r[-1].position + 1 ||
            last_seen(p, op, r) < last_seen(p, op, r - 1) || row - p->groups[p->group_count - 1] == most)
            p->groups[p->group_count++] = row;
        last = max_size(last, last_seen(p, op, r));
    }
    p->groups[p->group_count] = (uint32_t)p->row_count;
    p->split_spans = p->row_count <= SPLIT_ROWS && p->threads > 1 && last >= EDGE_SPAN ? last / EDGE_SPAN + 1 : 0;
    /* An encoder's short texts have few keys to keep in a core's cache. It matters more that a thread stays with the
       rows that it had in the stage before. */
    p->heads_inside = p->rows[0].ahead && last < EDGE_SPAN;
    return op->kv_heads * p->group_count * max_size(1, p->split_spans);
}

static edge_partial *split_partial(const edge_program *p, const edge_op *op, size_t row, size_t head, size_t span)
{
    return (edge_partial *)(p->partials +
                            ((row * op->count + head) * p->split_spans + span) * edge_partial_bytes(op->width));
}

static void finish(const edge_program *p, const edge_op *op, size_t row, size_t head, const edge_partial *all)
{
    p->kernels->divide(floats(p, op->out, row) + head * op->width, all->out, all->total, op->width);
}

void edge_join_spans(const edge_program *p, const edge_op *op, size_t row)
{
    size_t first = first_seen(op, p->rows[row].position) / EDGE_SPAN;
    for (size_t head = 0; p->split_spans && head < op->count; head++) {
        edge_partial *all = split_partial(p, op, row, head, first);
        for (size_t span = first + 1; span <= last_seen(p, op, &p->rows[row]) / EDGE_SPAN; span++)
            p->kernels->merge(all, split_partial(p, op, row, head, span), op->width);
        finish(p, op, row, head, all);
    }
}

/* Queries that share one key head, in the order of their positions. */
typedef struct {
    edge_query queries[TASK_QUERIES];
    partial_room all[TASK_QUERIES]; /* the spans so far */
    size_t rows[TASK_QUERIES], heads[TASK_QUERIES], count, kv_head;
} query_set;

static const float *query_values(const edge_program *p, const edge_op *op, const query_set *set, size_t index)
{
    return floats(p, op->a, set->rows[index]) + set->heads[index] * op->width;
}

static void prepare_queries(const edge_program *p, const edge_op *op, query_set *set)
{
    if (op->format == EDGE_KV_F16) {
        for (size_t i = 0; i < set->count; i++)
            p->kernels->scale(set->queries[i].f, query_values(p, op, set, i), op->value, op->width);
        return;
    }
    float inverse_run = from_bits((127u - (uint32_t)__builtin_ctz(op->width)) << 23);
    edge_heads heads = {.size = op->width, .transformed = true};
    for (size_t index = 0; index < set->count; index += EDGE_QUAD) {
        edge_query *queries = &set->queries[index]; /* there is room for a whole quad */
        for (size_t t = 0; t < EDGE_QUAD; t++)
            heads.x[t] = query_values(p, op, set, min_size(index + t, set->count - 1)), heads.q[t] = queries[t].q;
        p->kernels->quantise_heads(&heads);
        for (size_t t = 0; t < EDGE_QUAD; t++) {
            queries[t].scale = heads.scale[t] * (op->value * inverse_run);
            /* Unsigned, since a query that is not finite, from damaged weights, can have any sum. */
            queries[t].offset = (int32_t)(-128u * (uint32_t)heads.sum[t]);
        }
    }
}

/* A quad of the set, from `index` on, against one span. `next` is what the thread will probably read afterwards. */
static void attend_quad(const edge_program *p, const edge_op *op, query_set *set, size_t index, size_t span,
                        const uint8_t *next)
{
    partial_room later[EDGE_QUAD];
    edge_query *queries = &set->queries[index];
    edge_attention a = {.queries = queries, .count = min_size(EDGE_QUAD, set->count - index), .size = op->width};
    a.softcap = given(op->c) ? *floats(p, op->c, 0) : 0.0f;
    size_t start = span * EDGE_SPAN;
    for (size_t t = 0; t < a.count; t++) {
        const edge_row *row = &p->rows[set->rows[index + t]];
        queries[t].first = (int32_t)first_seen(op, row->position) - (int32_t)start;
        queries[t].end = (int32_t)last_seen(p, op, row) + 1 - (int32_t)start;
        a.results[t] = p->split_spans ? split_partial(p, op, set->rows[index + t], set->heads[index + t], span)
                                      : (edge_partial *)(queries[t].first >= 0 && queries[t].first < EDGE_SPAN
                                                             ? &set->all[index + t] : &later[t]);
    }
    int32_t first = queries[0].first, end = queries[a.count - 1].end;
    if (first >= EDGE_SPAN || end <= 0)
        return;
    a.first_page = first > 0 ? (size_t)first / EDGE_PAGE : 0;
    a.end_page = min_size(EDGE_SPAN_PAGES, divide_up((size_t)end, EDGE_PAGE));
    for (size_t page = a.first_page; page < a.end_page; page++)
        a.pages[page] = head_page(p, op, op->b, p->rows[set->rows[0]].sequence, start + page * EDGE_PAGE, set->kv_head);
    a.next = index + a.count < set->count ? a.pages[a.first_page] : next;
    p->kernels->attend[op->format](&a);

    for (size_t t = 0; !p->split_spans && t < a.count; t++)
        if (queries[t].first < 0 && queries[t].end > 0)
            p->kernels->merge((edge_partial *)&set->all[index + t], a.results[t], op->width);
}

static void attend_set(const edge_program *p, const edge_op *op, query_set *set, size_t split_span)
{
    const edge_row *first_row = &p->rows[set->rows[0]];
    size_t first = first_seen(op, first_row->position) / EDGE_SPAN;
    size_t last = last_seen(p, op, &p->rows[set->rows[set->count - 1]]) / EDGE_SPAN;
    if (p->split_spans && (split_span < first || split_span > last))
        return;
    prepare_queries(p, op, set);

    for (size_t span = p->split_spans ? split_span : first; span <= (p->split_spans ? split_span : last); span++) {
        const uint8_t *next = head_page(p, op, op->b, first_row->sequence, (span < last ? span + 1 : first) * EDGE_SPAN,
                                        span < last ? set->kv_head : (set->kv_head + 1) % op->kv_heads);
        for (size_t index = 0; index < set->count; index += EDGE_QUAD)
            attend_quad(p, op, set, index, span, next);
    }
    for (size_t i = 0; !p->split_spans && i < set->count; i++)
        finish(p, op, set->rows[i], set->heads[i], (edge_partial *)&set->all[i]);
}

void edge_attention_task(const edge_program *p, const edge_op *op, size_t task)
{
    size_t spans = max_size(1, p->split_spans), pair = task / spans;
    size_t group = p->heads_inside ? pair / op->kv_heads : pair % p->group_count;
    size_t sharing = op->count / op->kv_heads;
    query_set set;
    set.count = 0;
    set.kv_head = p->heads_inside ? pair % op->kv_heads : pair / p->group_count;
    for (size_t row = p->groups[group]; row < p->groups[group + 1]; row++)
        for (size_t head = set.kv_head * sharing; head < (set.kv_head + 1) * sharing; head++) {
            if (set.count == TASK_QUERIES) {
                attend_set(p, op, &set, task % spans);
                set.count = 0;
            }
            set.rows[set.count] = row;
            set.heads[set.count++] = head;
        }
    attend_set(p, op, &set, task % spans);
}
