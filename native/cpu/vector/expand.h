/* Expands a unit of a codebook layout to int8 codes, which the products then read as they read Q8_0's. Vectors have no
   fast way to look up so large a table, so that one step runs in integer registers. A whole unit goes through each
   step before the next starts, so no vector load has to wait for the small stores that made its value. */
#ifndef EDGE_VECTOR_EXPAND_H
#define EDGE_VECTOR_EXPAND_H

#include "../codebooks.h"
#include "unpack.h"

/* An entry's levels, spread out to a nibble each. Byte i holds column i, and above it column 4 + i if there is one. */
#define LEVEL(n, column, width) ((uint32_t)(n) >> (column) * (width) & ((1u << (width)) - 1))
#define FOUR_LEVELS(n, width) \
    (LEVEL(n, 0, width) | LEVEL(n, 1, width) << 8 | LEVEL(n, 2, width) << 16 | LEVEL(n, 3, width) << 24)
#define IQ2_NIBBLES(n) (FOUR_LEVELS(n, 2) | FOUR_LEVELS((n) >> 8, 2) << 4)
#define IQ3_NIBBLES(n) FOUR_LEVELS(n, 3)

static const uint32_t *const NIBBLES[TABLE_COUNT] = {
    [TABLE_IQ2_XXS] = (const uint32_t[]){IQ2_XXS_CODEBOOK(IQ2_NIBBLES)},
    [TABLE_IQ2_XS] = (const uint32_t[]){IQ2_XS_CODEBOOK(IQ2_NIBBLES)},
    [TABLE_IQ2_S] = (const uint32_t[]){IQ2_S_CODEBOOK(IQ2_NIBBLES)},
    [TABLE_IQ3_XXS] = (const uint32_t[]){IQ3_XXS_CODEBOOK(IQ3_NIBBLES)},
    [TABLE_IQ3_S] = (const uint32_t[]){IQ3_S_CODEBOOK(IQ3_NIBBLES)},
};

enum { UNIT_BLOCKS = 8, GROUP_PAIRS = GROUPS / 2 };

typedef struct {
    vi codes[UNIT_BLOCKS][GROUPS][PARTS];
} expanded_unit;

/* How a product gets a codebook layout's units. It is chosen at run time, so those layouts share their products. */
typedef struct {
    void (*expand)(const uint8_t *unit, unit_scales *s, expanded_unit *expanded);
    size_t unit_bytes;
} expander;

/* What the products see of a codebook layout. */
INLINE layout expanded_layout(int scales) { return (layout){.bits = 8, .scales = scales, .sub = SUB_ODD}; }
INLINE bool is_expanded(layout l) { return l.sub == SUB_ODD; }

/* Of a tile's first `blocks` blocks. Wherever it is passed, `e` is NULL unless `l` is an expanded layout. */
INLINE size_t packed_bytes(layout l, const expander *e, size_t blocks)
{
    return is_expanded(l) ? blocks / UNIT_BLOCKS * e->unit_bytes : tile_bytes(l, blocks);
}

/* A line of indices that have more than eight bits, in 16 bits each: every row's numbers 0 and 2, then 1 and 3. */
typedef struct {
    vu halves[2][PARTS];
} wide_line;

INLINE void widen_indices(layout l, const uint8_t *unit, wide_line *wide)
{
    int width = l.bits - 8;
    UNROLL for (int n = 0; n < UNIT_BLOCKS * index_lines(l); n++)
        UNROLL for (int part = 0; part < PARTS; part++) {
            const uint8_t *block = unit + header_bytes(l) + (size_t)(n / index_lines(l)) * block_bytes(l);
            const uint8_t *plane = unit + high_bits_offset(l) + n / GROUPS * width * EDGE_LINE;
            vu low = (vu)load_int(block + n % index_lines(l) * EDGE_LINE + part * VECTOR);
            vu high = (vu)read_plane(plane + part * VECTOR, width, n % GROUPS, 0);
            wide[n].halves[0][part] = (low & 0x00ff00ff) | (high << 8 & 0xff00ff00);
            wide[n].halves[1][part] = (low >> 8 & 0x00ff00ff) | (high & 0xff00ff00);
        }
}

/* Index k of a row in a line of indices. Two rows share a load. */
INLINE size_t read_index(layout l, const uint8_t *line, const wide_line *wide, int row, int k)
{
    uint64_t two_rows;
    memcpy(&two_rows, (l.bits > 8 ? (const uint8_t *)wide->halves[k % 2] : line) + row / 2 * 8, sizeof two_rows);
    two_rows >>= row % 2 * 32;
    return l.bits > 8 ? (uint16_t)(two_rows >> k / 2 * 16) : (uint8_t)(two_rows >> k * 8);
}

/* Writes the levels of groups 2k and 2k + 1 to the low and high nibbles of line k. */
INLINE void look_up_block(layout l, const uint8_t *block, const wide_line *wide, uint32_t (*levels)[EDGE_TILE])
{
    const uint32_t *entries = NIBBLES[l.table];
    UNROLL for (int first = 0; first < EDGE_TILE; first += 2)
        UNROLL for (int k = 0; k < GROUP_PAIRS; k++)
            UNROLL for (int row = first; row < first + 2; row++) {
                int line = k * index_lines(l) / 4, at = k * index_lines(l) % 4;
                uint32_t word = entries[read_index(l, block + line * EDGE_LINE, wide + line, row, at)];
                if (index_lines(l) == 2)
                    word |= entries[read_index(l, block + line * EDGE_LINE, wide + line, row, at + 1)] << 4;
                __asm__("" : "+r"(word)); /* or GCC builds vectors lane by lane, which is slower */
                levels[k][row] = word;
            }
}

INLINE void expand_unit(layout l, const uint8_t *unit, unit_scales *s, expanded_unit *expanded)
{
    const uint8_t *blocks = unit + header_bytes(l);
    wide_line wide[2 * UNIT_BLOCKS];
    _Alignas(EDGE_LINE) uint32_t levels[UNIT_BLOCKS][GROUP_PAIRS][EDGE_TILE];
    prefetch_lines(l, unit, header_bytes(l));
    if (l.bits > 8)
        widen_indices(l, unit, wide);
    read_scales(l, unit, s);
    _Pragma("GCC unroll 1") for (int j = 0; j < UNIT_BLOCKS; j++) {
        prefetch_lines(l, blocks + (size_t)j * block_bytes(l), block_bytes(l));
        look_up_block(l, blocks + (size_t)j * block_bytes(l), wide + j * index_lines(l), levels[j]);
    }
    /* With its sign as the top bit, a level's nibble indexes the layout's table. */
    _Pragma("GCC unroll 1") for (int j = 0; j < UNIT_BLOCKS; j++)
        UNROLL for (int part = 0; part < PARTS; part++) {
            vu signs = (vu)load_int(blocks + (size_t)(j + 1) * block_bytes(l) - EDGE_LINE + part * VECTOR);
            UNROLL for (int k = 0; k < GROUP_PAIRS; k++) {
                vi nibbles = load_int(levels[j][k] + part * LANES) | (vi)(signs << (3 - k) & 0x88888888);
                UNROLL for (int i = 0; i < 2; i++)
                    expanded->codes[j][2 * k + i][part] = (vi)lookup(TABLES[l.table], field(nibbles, 4 * i, 4, 0));
            }
        }
}

#endif
