/* Checks of the matrix products. Work is counted in multiply-adds. */
#include "../cpu/arithmetic.h"
#include "../cpu/layouts.h"
#include "harness.h"

/* Any finite f16, subnormals included. */
static void fill_f16(uint8_t *memory, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t sign = below(2) << 15;
        ((uint16_t *)memory)[i] = (uint16_t)(sign | below(below(8) ? 0x7c00 : 0x400));
    }
}

/* Zero, or a power of two from 2^-56 to 2^56, which is all that packing lets through. */
static void fill_exponents(uint8_t *memory, size_t count)
{
    for (size_t i = 0; i < count; i++)
        memory[i] = (uint8_t)(below(8) ? 127 - 56 + below(2 * 56 + 1) : 0);
}

static uint8_t *random_weights(const trial *t, size_t rows, size_t columns)
{
    size_t bytes = edge_matrix_bytes(t->variant, rows, columns);
    uint8_t *w = random_bytes(bytes);
    if (t->variant == EDGE_F16) {
        fill_f16(w, bytes / 2);
    } else if (is_float(t->variant)) {
        const float *values = random_floats(t, rows * columns);
        size_t size = float_bytes(t->variant);
        for (size_t i = 0; i < rows * columns; i++) {
            uint32_t bits = bits_of(cut(values[i])) >> (32 - 8 * size);
            memcpy(w + i * size, &bits, size);
        }
    } else {
        layout l = LAYOUTS[t->variant];
        for (size_t unit = 0; unit < bytes; unit += unit_bytes(l))
            if (exponent_scale(l))
                fill_exponents(w + unit, EDGE_TILE);
            else
                fill_f16(w + unit, sub_scales_offset(l) / 2);
    }
    return w;
}

static void *random_input(const trial *t, size_t quads, size_t columns)
{
    const float *x = random_floats(t, quads * EDGE_QUAD * columns);
    void *input = guarded(quads * edge_input_bytes(t->variant, columns));
    for (size_t token = 0; token < quads * EDGE_QUAD; token++, x += columns)
        if (is_float(t->variant))
            for (size_t i = 0; i < columns; i++)
                ((float *)input)[token * columns + i] = cut(x[i]);
        else
            edge_isa_kernels(0)->quantise((edge_block *)input + token / EDGE_QUAD * (columns / EDGE_BLOCK),
                                          token % EDGE_QUAD, x, columns);
    return input;
}

static void matmul(const trial *t)
{
    size_t unit = is_float(t->variant) ? 16 : EDGE_BLOCK * (size_t)unit_blocks(LAYOUTS[t->variant]);
    edge_product p = {.tiles = 8, .columns = 1024, .tokens = t->tokens};
    if (!t->timing) {
        p.tiles = awkward(5);
        p.columns = unit * awkward(is_float(t->variant) ? 8 : 1280 / unit);
        p.tokens = awkward(26);
    }
    size_t rows = p.tiles * EDGE_TILE, quads = divide_up(p.tokens, EDGE_QUAD);
    p.stride = rows + EDGE_TILE * below(3);
    p.weights = random_weights(t, rows, p.columns);
    p.input = random_input(t, quads, p.columns);
    p.out = random_floats(t, (quads * EDGE_QUAD - 1) * p.stride + rows);
    while (again(t, (double)(rows * p.columns * p.tokens)))
        t->kernels->matmul[t->variant](&p);
    output(p.out, ((p.tokens - 1) * p.stride + rows) * sizeof(float));
}

#define CHECK(name, ...) {"matmul " #name, matmul, EDGE_##name, true},
const named_check MATMUL_CHECKS[] = {FLOAT_LAYOUTS(CHECK) QUANTISED_LAYOUTS(CHECK){0}};
