/* The definition of matrix products, and of how packed weights are read. */
#include "arithmetic.h"
#include "codebooks.h"
#include "layouts.h"
#include "scalar.h"

/* One row's block: weight i is scale[h] * value[i] + minimum[h], where h is i's half, or 0 with one scale. */
typedef struct {
    int8_t value[EDGE_BLOCK];
    float scale[2], minimum[2];
} row_block;

static float read_f16(const uint8_t *values, size_t index)
{
    uint16_t h;
    memcpy(&h, values + 2 * index, sizeof h);
    return from_f16(h);
}

/* Byte j of a row's bytes in a series of lines. */
static int read_byte(const uint8_t *lines, size_t row, int j) { return lines[j / 4 * EDGE_LINE + 4 * row + j % 4]; }

static int read_plane(const uint8_t *lines, int width, size_t row, int column)
{
    int group = column / 4;
    return read_byte(lines, row, group % width * 4 + column % 4) >> (group / width * width) & ((1 << width) - 1);
}

/* Numbers 0 to 7 are scales, and 8 to 15 minimums. */
static int read_six_bits(const uint8_t *lines, size_t row, int j)
{
    if (j < 12)
        return read_byte(lines, row, j) & 63;
    int value = 0;
    for (int line = 0; line < 3; line++)
        value |= read_byte(lines, row, 4 * line + j % 4) >> 6 << 2 * line;
    return value;
}

INLINE int8_t plane_value(layout l, const uint8_t *codes, size_t row, int column)
{
    int low = low_plane(l), code = read_plane(codes, low, row, column);
    if (l.bits > low)
        code |= read_plane(codes + low * EDGE_LINE, l.bits - low, row, column) << low;
    return l.table ? TABLES[l.table][code] : (int8_t)(code - l.zero);
}

#define AS_IT_IS(entry) entry
static const uint16_t *const CODEBOOKS[TABLE_COUNT] = {
    [TABLE_IQ2_XXS] = (const uint16_t[]){IQ2_XXS_CODEBOOK(AS_IT_IS)},
    [TABLE_IQ2_XS] = (const uint16_t[]){IQ2_XS_CODEBOOK(AS_IT_IS)},
    [TABLE_IQ2_S] = (const uint16_t[]){IQ2_S_CODEBOOK(AS_IT_IS)},
    [TABLE_IQ3_XXS] = (const uint16_t[]){IQ3_XXS_CODEBOOK(AS_IT_IS)},
    [TABLE_IQ3_S] = (const uint16_t[]){IQ3_S_CODEBOOK(AS_IT_IS)},
};

/* `codes` are those of the unit's block number `block`. */
INLINE int8_t codebook_value(layout l, const uint8_t *header, const uint8_t *codes, int block, size_t row, int column)
{
    int count = 4 * index_lines(l), columns = EDGE_BLOCK / count; /* a block's entries, and an entry's columns */
    int entry = read_byte(codes, row, column / columns);
    if (l.bits > 8) {
        int n = block * count + column / columns, width = l.bits - 8;
        entry |= read_plane(header + high_bits_offset(l) + n / 32 * width * EDGE_LINE, width, row, n % 32) << 8;
    }
    int level_bits = columns == 8 ? 2 : 3, group = column / 4;
    int level = CODEBOOKS[l.table][entry] >> (column % columns * level_bits) & ((1 << level_bits) - 1);
    int negative = read_byte(codes, row, count + column % 4) >> (group / 2 + group % 2 * 4) & 1;
    return TABLES[l.table][level + 8 * negative];
}

INLINE row_block read_block(layout l, const uint8_t *tile, size_t row, size_t block)
{
    const uint8_t *header = tile + tile_bytes(l, block), *sub = header + sub_scales_offset(l);
    int index = (int)(block % (size_t)unit_blocks(l));
    const uint8_t *codes = header + header_bytes(l) + (size_t)index * block_bytes(l);
    row_block b = {0};

    for (int i = 0; i < EDGE_BLOCK; i++)
        b.value[i] = has_codebook(l) ? codebook_value(l, header, codes, index, row, i) : plane_value(l, codes, row, i);
    /* These products are exact: eleven bits times at most eight. */
    float d = exponent_scale(l) ? from_bits((uint32_t)header[row] << 23) : read_f16(header, row);
    float m = l.minimum ? read_f16(header + HALF_LINE, row) : 0.0f;
    if (has_codebook(l))
        d *= scale_factor(l);
    for (int half = 0; half < l.scales; half++) {
        int j = index * l.scales + half, s = 1, n = -1;
        if (l.sub == SUB_SIGNED)
            s = (int8_t)read_byte(sub, row, j);
        if (l.sub == SUB_NIBBLES)
            s = read_byte(sub, row, j) & 15, n = read_byte(sub, row, j) >> 4;
        if (l.sub == SUB_SIX_BITS)
            s = read_six_bits(sub, row, j), n = read_six_bits(sub, row, 8 + j);
        if (l.sub == SUB_ODD)
            s = 2 * (read_byte(sub, row, j / 2) >> j % 2 * 4 & 15) + 1;
        b.scale[half] = d * (float)s;
        b.minimum[half] = m * (float)-n;
    }
    return b;
}

static float read_float(uint32_t id, const uint8_t *tile, size_t row, size_t column)
{
    size_t index = column * EDGE_TILE + row;
    if (id == EDGE_F16)
        return read_f16(tile, index);
    uint32_t bits = 0;
    memcpy(&bits, tile + index * float_bytes(id), float_bytes(id));
    return from_bits(id == EDGE_BF16 ? bits << 16 : bits);
}

/* An exact integer dot for each scale, added to the output in column order. */
INLINE void quantised_product(layout l, const edge_product *p)
{
    size_t blocks = p->columns / EDGE_BLOCK;
    int length = EDGE_BLOCK / l.scales;
    for (size_t row = 0; row < p->tiles * EDGE_TILE; row++) {
        const uint8_t *tile = p->weights + row / EDGE_TILE * tile_bytes(l, blocks);
        for (size_t token = 0; token < p->tokens; token++)
            p->out[token * p->stride + row] = 0.0f;
        for (size_t block = 0; block < blocks; block++) {
            row_block w = read_block(l, tile, row % EDGE_TILE, block);
            for (size_t token = 0; token < p->tokens; token++) {
                const edge_block *x = (const edge_block *)p->input + token / EDGE_QUAD * blocks + block;
                float *out = &p->out[token * p->stride + row];
                int8_t q[EDGE_BLOCK];
                for (int i = 0; i < 4; i++)
                    memcpy(q + 8 * i, x->q[i][token % EDGE_QUAD], 8);
                for (int half = 0; half < l.scales; half++) {
                    int32_t dot = 0, sum = 0;
                    for (int i = half * length; i < (half + 1) * length; i++)
                        dot += w.value[i] * q[i], sum += q[i];
                    float term = (float)dot * w.scale[half];
                    if (l.minimum)
                        term = fused(w.minimum[half], (float)sum, term);
                    *out = fused(term, x->scale[token % EDGE_QUAD], *out);
                }
            }
        }
    }
}

static void float_product(uint32_t id, const edge_product *p)
{
    for (size_t token = 0; token < p->tokens; token++) {
        const float *x = (const float *)p->input + token / EDGE_QUAD * EDGE_QUAD * p->columns + token % EDGE_QUAD;
        for (size_t row = 0; row < p->tiles * EDGE_TILE; row++) {
            const uint8_t *tile = p->weights + row / EDGE_TILE * EDGE_TILE * p->columns * float_bytes(id);
            float sum = 0.0f;
            for (size_t column = 0; column < p->columns; column++)
                sum = fused(read_float(id, tile, row % EDGE_TILE, column), x[column * EDGE_QUAD], sum);
            p->out[token * p->stride + row] = sum;
        }
    }
}

#define QUANTISED(name, ...) \
    static void matmul_##name(const edge_product *p) { quantised_product(LAYOUTS[EDGE_##name], p); }
#define FLOAT(name) \
    static void matmul_##name(const edge_product *p) { float_product(EDGE_##name, p); }
QUANTISED_LAYOUTS(QUANTISED)
FLOAT_LAYOUTS(FLOAT)

void edge_use_scalar_matmul(edge_kernels *kernels)
{
    QUANTISED_LAYOUTS(USE_MATMUL)
    FLOAT_LAYOUTS(USE_MATMUL)
}

INLINE void embed_quantised(layout l, float *y, const uint8_t *tile, size_t row, size_t columns)
{
    for (size_t block = 0; block < columns / EDGE_BLOCK; block++) {
        row_block w = read_block(l, tile, row, block);
        for (int i = 0; i < EDGE_BLOCK; i++) {
            int half = i * l.scales / EDGE_BLOCK;
            *y++ = w.scale[half] * (float)w.value[i] + w.minimum[half];
        }
    }
}

void edge_embed(float *y, uint32_t id, const uint8_t *weights, size_t row, size_t columns)
{
    const uint8_t *tile = weights + row / EDGE_TILE * edge_matrix_bytes(id, EDGE_TILE, columns);
    switch (id) {
#define EMBED(name, ...) \
    case EDGE_##name: embed_quantised(LAYOUTS[EDGE_##name], y, tile, row % EDGE_TILE, columns); break;
        QUANTISED_LAYOUTS(EMBED)
    default:
        for (size_t column = 0; column < columns; column++)
            y[column] = read_float(id, tile, row % EDGE_TILE, column);
    }
}

size_t edge_matrix_bytes(uint32_t id, size_t rows, size_t columns)
{
    size_t tile = is_float(id) ? EDGE_TILE * columns * float_bytes(id) : tile_bytes(LAYOUTS[id], columns / EDGE_BLOCK);
    return divide_up(rows, EDGE_TILE) * tile;
}

size_t edge_codebook_entries(uint32_t id) { return has_codebook(LAYOUTS[id]) ? (size_t)1 << LAYOUTS[id].bits : 0; }
const uint16_t *edge_codebook(uint32_t id) { return CODEBOOKS[LAYOUTS[id].table]; }

size_t edge_input_bytes(uint32_t id, size_t columns)
{
    return is_float(id) ? columns * EDGE_QUAD * sizeof(float) : columns / EDGE_BLOCK * sizeof(edge_block);
}
