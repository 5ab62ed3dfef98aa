/* Checks of the kernels that work on one row. Work is counted in values. */
#include "../cpu/arithmetic.h"
#include "harness.h"

static size_t width(const trial *t) { return t->timing ? 960 : 16 * awkward(70); }
static size_t head_size(const trial *t) { return t->timing ? 64 : 16 * awkward(EDGE_MAX_HEAD / 16); }
static size_t vocabulary(const trial *t) { return t->timing ? 49152 : awkward(below(8) ? 300 : 70000); }

static float *cut_floats(const trial *t, size_t n)
{
    float *x = random_floats(t, n);
    for (size_t i = 0; i < n; i++)
        x[i] = cut(x[i]);
    return x;
}

static void scale(const trial *t)
{
    size_t n = head_size(t);
    float *y = guarded(4 * n), *x = random_floats(t, n), factor = uniform(1e-4f, 2);
    while (again(t, (double)n))
        t->kernels->scale(y, x, factor, n);
    output(y, 4 * n);
}

static void divide(const trial *t)
{
    size_t n = head_size(t);
    float *y = guarded(4 * n), *x = random_floats(t, n), divisor = uniform(1, 4000);
    while (again(t, (double)n))
        t->kernels->divide(y, x, divisor, n);
    output(y, 4 * n);
}

static void rms_norm(const trial *t)
{
    size_t n = width(t);
    float *y = guarded(4 * n), *x = random_floats(t, n), *weight = cut_floats(t, n);
    float epsilon = below(2) ? 1e-5f : TINY * TINY;
    while (again(t, (double)n))
        t->kernels->rms_norm(y, x, weight, n, epsilon);
    output(y, 4 * n);
}

static void layer_norm(const trial *t)
{
    size_t n = width(t);
    float *y = guarded(4 * n), *x = random_floats(t, n), epsilon = below(2) ? 1e-5f : TINY * TINY;
    while (again(t, (double)n))
        t->kernels->layer_norm(y, x, n, epsilon);
    output(y, 4 * n);
}

static void wkv_bonus(const trial *t)
{
    size_t n = head_size(t);
    float *y = random_floats(t, n), *a = random_floats(t, n), *b = random_floats(t, n), *c = random_floats(t, n);
    while (again(t, (double)n))
        t->kernels->wkv_bonus(y, a, b, c, n);
    output(y, 4 * n);
}

static void rope(const trial *t)
{
    size_t n = t->timing || below(2) ? head_size(t) : 2 * awkward(EDGE_MAX_HEAD / 2);
    float *x = random_floats(t, n), *angles = guarded(4 * n);
    const uint32_t *turns = (uint32_t *)random_bytes(2 * n);
    uint32_t position = (uint32_t)awkward(200000) - 1; /* apart, as machines evaluate arguments in different orders */
    edge_angles(angles, turns, NULL, &position, n, uniform(0.5f, 2));
    while (again(t, (double)n))
        t->kernels->rope(x, angles, n);
    output(x, 4 * n);
}

static void quantise(const trial *t)
{
    size_t blocks = divide_up(width(t), EDGE_BLOCK), n = blocks * EDGE_BLOCK, token = below(EDGE_QUAD);
    edge_block *staged = (edge_block *)random_bytes(blocks * sizeof *staged);
    float *x = random_floats(t, n);
    while (again(t, (double)n))
        t->kernels->quantise(staged, token, x, n);
    output(staged, blocks * sizeof *staged);
}

static void quantise_quads(const trial *t)
{
    edge_quads q = {.count = divide_up(width(t), EDGE_BLOCK), .block_step = 1, .x_step = EDGE_BLOCK};
    q.stride = q.count * EDGE_BLOCK + 16 * below(3);
    if (!t->timing && below(2))
        q.stride = EDGE_BLOCK + 16 * below(3), q.x_step = EDGE_QUAD * q.stride, q.block_step = 2;
    size_t bytes = ((q.count - 1) * q.block_step + 1) * sizeof *q.blocks;
    q.blocks = (edge_block *)random_bytes(bytes);
    q.x = random_floats(t, (q.count - 1) * q.x_step + (EDGE_QUAD - 1) * q.stride + EDGE_BLOCK);
    while (again(t, (double)(q.count * EDGE_QUAD * EDGE_BLOCK)))
        t->kernels->quantise_quads(&q);
    output(q.blocks, bytes);
}

static void quantise_heads(const trial *t)
{
    edge_heads heads = {.size = head_size(t)};
    heads.transformed = t->timing || below(2);
    for (int i = 0; i < EDGE_QUAD; i++)
        heads.x[i] = random_floats(t, heads.size), heads.q[i] = guarded(heads.size);
    while (again(t, (double)(EDGE_QUAD * heads.size)))
        t->kernels->quantise_heads(&heads);
    for (int i = 0; i < EDGE_QUAD; i++)
        output(heads.q[i], heads.size);
    output(heads.scale, sizeof heads.scale);
    output(heads.sum, sizeof heads.sum);
}

static void to_int8(const trial *t)
{
    size_t n = head_size(t);
    int8_t *q = guarded(n);
    float *x = random_floats(t, n), unit = 0;
    while (again(t, (double)n))
        unit = t->kernels->to_int8(q, x, n);
    output(q, n);
    output(&unit, sizeof unit);
}

static void narrow(const trial *t)
{
    size_t n = head_size(t);
    uint16_t *h = guarded(2 * n);
    float *x = random_floats(t, n);
    for (size_t i = 0; i < n; i += 3) /* halfway between two f16 values */
        x[i] = from_bits((bits_of(x[i]) & ~0x1fffu) | 0x1000u);
    while (again(t, (double)n))
        t->kernels->to_f16(h, x, n);
    output(h, 2 * n);
}

static edge_partial *random_partial(const trial *t, size_t n)
{
    edge_partial *partial = (edge_partial *)random_floats(t, edge_partial_bytes(n) / 4);
    partial->max = uniform(-30, 30);
    partial->total = uniform(1, EDGE_SPAN);
    return partial;
}

static void merge(const trial *t)
{
    size_t n = head_size(t);
    edge_partial *into = random_partial(t, n), *part = random_partial(t, n);
    while (again(t, (double)n))
        t->kernels->merge(into, part, n);
    output(into, edge_partial_bytes(n));
}

static float *logits(const trial *t, size_t n)
{
    float *x = random_floats(t, n);
    for (size_t banned = below(4); banned > 0 && n > 1; banned--)
        x[1 + below(n - 1)] = banned % 2 ? -__builtin_inff() : __builtin_nanf("");
    return x;
}

static void max(const trial *t)
{
    size_t n = vocabulary(t);
    float *x = logits(t, n), top = 0;
    while (again(t, (double)n))
        top = t->kernels->max(x, n);
    output(&top, sizeof top);
}

static void find(const trial *t)
{
    size_t n = vocabulary(t), index = 0;
    float *x = logits(t, n), least = t->timing || !below(8) ? 1e9f : cut(x[below(n)]);
    if (!t->timing && below(2))
        least = edge_isa_kernels(0)->max(x, n);
    while (again(t, (double)n))
        index = t->kernels->find(x, n, least);
    output(&index, sizeof index);
}

static void weigh(const trial *t)
{
    size_t n = vocabulary(t);
    uint32_t *weights = guarded(4 * n);
    float *x = logits(t, n), top = edge_isa_kernels(0)->max(x, n), factor = uniform(0.1f, 30);
    while (again(t, (double)n))
        t->kernels->weigh(weights, x, n, top, factor);
    output(weights, 4 * n);
}

static void mass(const trial *t)
{
    size_t n = vocabulary(t);
    uint32_t *weights = (uint32_t *)random_bytes(4 * n);
    for (size_t i = 0; i < n; i++)
        weights[i] >>= 2;
    uint32_t least = below(2) ? weights[below(n)] : 0;
    uint64_t sum = 0;
    while (again(t, (double)n))
        sum = t->kernels->mass(weights, n, least);
    output(&sum, sizeof sum);
}

static void read_lines(const trial *t)
{
    size_t lines = width(t) / 16;
    const uint8_t *memory = random_bytes(lines * EDGE_LINE);
    uint32_t words = 0;
    while (again(t, (double)lines * EDGE_LINE))
        words = t->kernels->read(memory, lines);
    output(&words, sizeof words);
}

#define CHECK(label, function) {.name = label, .run = function}
const named_check ROW_CHECKS[] = {
    CHECK("bonus", wkv_bonus),   CHECK("scale", scale),       CHECK("rms_norm", rms_norm),
    CHECK("layer_norm", layer_norm), CHECK("quantise_quads", quantise_quads), CHECK("quantise_heads", quantise_heads),
    CHECK("rope", rope),         CHECK("quantise", quantise), CHECK("divide", divide),     CHECK("to_int8", to_int8),
    CHECK("to_f16", narrow),     CHECK("merge", merge),       CHECK("max", max),           CHECK("find", find),
    CHECK("weigh", weigh),       CHECK("mass", mass),         CHECK("read", read_lines),   {0},
};
