/* What each quantised layout holds (docs/core.md). Kernels are written once against this table; the
   compiler specialises them for each row. */
#ifndef EDGE_LAYOUTS_H
#define EDGE_LAYOUTS_H

#include <stdbool.h>

#include "kernels.h"

typedef enum {
    SUB_NONE,     /* a unit is one block */
    SUB_SIGNED,   /* a signed byte for each scale */
    SUB_NIBBLES,  /* a scale and a minimum in each byte */
    SUB_SIX_BITS, /* eight scales and eight minimums in three lines */
    SUB_ODD       /* a nibble s for each scale, which stands for 2s + 1 */
} sub_scales;

/* What a code indexes. From TABLE_IQ2_XXS on it is a codebook, whose entries each cover several columns. */
typedef enum {
    TABLE_NONE, TABLE_IQ4, TABLE_FP4,
    TABLE_IQ2_XXS, TABLE_IQ2_XS, TABLE_IQ2_S, TABLE_IQ3_XXS, TABLE_IQ3_S,
    TABLE_COUNT
} code_table;

typedef struct {
    int bits;
    int zero; /* the code that means zero */
    code_table table;
    bool minimum; /* a weight is scale * value + minimum */
    int scales;   /* in a block: 1, or one for each half */
    sub_scales sub;
} layout;

/* clang-format off */
/* These have a code for each weight, in planes. */
#define PLANE_LAYOUTS(X)                                       \
    /* name bits zero table minimum scales sub */              \
    X(Q8_0,     8,  0, TABLE_NONE,    false, 1, SUB_NONE)      \
    X(Q4_0,     4,  8, TABLE_NONE,    false, 1, SUB_NONE)      \
    X(Q4_1,     4,  0, TABLE_NONE,    true,  1, SUB_NONE)      \
    X(Q5_0,     5, 16, TABLE_NONE,    false, 1, SUB_NONE)      \
    X(Q5_1,     5,  0, TABLE_NONE,    true,  1, SUB_NONE)      \
    X(IQ4_NL,   4,  0, TABLE_IQ4,     false, 1, SUB_NONE)      \
    X(IQ4_XS,   4,  0, TABLE_IQ4,     false, 1, SUB_SIGNED)    \
    X(Q2_K,     2,  0, TABLE_NONE,    true,  2, SUB_NIBBLES)   \
    X(Q3_K,     3,  4, TABLE_NONE,    false, 2, SUB_SIGNED)    \
    X(Q4_K,     4,  0, TABLE_NONE,    true,  1, SUB_SIX_BITS)  \
    X(Q5_K,     5,  0, TABLE_NONE,    true,  1, SUB_SIX_BITS)  \
    X(Q6_K,     6, 32, TABLE_NONE,    false, 2, SUB_SIGNED)    \
    X(MXFP4,    4,  0, TABLE_FP4,     false, 1, SUB_NONE)

/* These have a code for each four or eight weights, and a sign for each weight. */
#define CODEBOOK_LAYOUTS(X)                                    \
    X(IQ2_XXS,  8,  0, TABLE_IQ2_XXS, false, 1, SUB_ODD)       \
    X(IQ2_XS,   9,  0, TABLE_IQ2_XS,  false, 2, SUB_ODD)       \
    X(IQ2_S,   10,  0, TABLE_IQ2_S,   false, 2, SUB_ODD)       \
    X(IQ3_XXS,  8,  0, TABLE_IQ3_XXS, false, 1, SUB_ODD)       \
    X(IQ3_S,    9,  0, TABLE_IQ3_S,   false, 1, SUB_ODD)
/* clang-format on */

#define QUANTISED_LAYOUTS(X) PLANE_LAYOUTS(X) CODEBOOK_LAYOUTS(X)
#define FLOAT_LAYOUTS(X) X(F32) X(F16) X(BF16)

/* Puts a file's matmul_Q4_0 and the like into `kernels`. */
#define USE_MATMUL(name, ...) kernels->matmul[EDGE_##name] = matmul_##name;

#define LAYOUT_ROW(name, ...) [EDGE_##name] = {__VA_ARGS__},
static const layout LAYOUTS[EDGE_LAYOUTS] = {QUANTISED_LAYOUTS(LAYOUT_ROW)};
#undef LAYOUT_ROW

/* The value of each nibble. With a codebook, the nibble is a column's level in an entry, plus 8 if it is negative. */
#define MAGNITUDES(a, b, c, d, e, f, g, h) {a, b, c, d, e, f, g, h, -a, -b, -c, -d, -e, -f, -g, -h}
static const int8_t TABLES[TABLE_COUNT][16] = {
    [TABLE_IQ4] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
    [TABLE_FP4] = MAGNITUDES(0, 1, 2, 3, 4, 6, 8, 12),
    [TABLE_IQ2_XXS] = MAGNITUDES(8, 25, 43, 0, 0, 0, 0, 0),
    [TABLE_IQ2_XS] = MAGNITUDES(8, 25, 43, 0, 0, 0, 0, 0),
    [TABLE_IQ2_S] = MAGNITUDES(8, 25, 43, 0, 0, 0, 0, 0),
    [TABLE_IQ3_XXS] = MAGNITUDES(4, 12, 20, 28, 36, 44, 52, 62),
    [TABLE_IQ3_S] = MAGNITUDES(1, 3, 5, 7, 9, 11, 13, 15),
};
#undef MAGNITUDES

enum { HALF_LINE = EDGE_LINE / 2, GROUPS = 8 /* of four columns, in a block */ };

INLINE bool is_float(uint32_t id) { return id <= EDGE_BF16; }
INLINE size_t float_bytes(uint32_t id) { return id == EDGE_F32 ? 4 : 2; }

INLINE int unit_blocks(layout l) { return l.sub == SUB_NONE ? 1 : 8; }
INLINE int low_plane(layout l) { return l.bits >= 8 ? 8 : l.bits >= 4 ? 4 : 2; }

/* Whether `d` is one byte, a float's exponent field, instead of an f16. */
INLINE bool exponent_scale(layout l) { return l.table == TABLE_FP4; }
INLINE size_t sub_scales_offset(layout l) { return l.minimum ? EDGE_LINE : exponent_scale(l) ? EDGE_TILE : HALF_LINE; }

/* With a codebook, a block is the low bytes of its indices, then a line of signs. Higher bits end the unit's header. */
INLINE bool has_codebook(layout l) { return l.table >= TABLE_IQ2_XXS; }
INLINE int index_lines(layout l) { return l.table >= TABLE_IQ3_XXS ? 2 : 1; }
INLINE size_t high_bits_offset(layout l) { return sub_scales_offset(l) + (size_t)l.scales * EDGE_LINE; }

/* The power of two by which a codebook layout's `d` is multiplied. An f16 could not always hold the product. */
INLINE float scale_factor(layout l) { return l.table == TABLE_IQ3_S ? 1.0f : l.table == TABLE_IQ3_XXS ? 0.25f : 0.125f; }

INLINE size_t block_bytes(layout l) { return (size_t)(has_codebook(l) ? index_lines(l) + 1 : l.bits) * EDGE_LINE; }

INLINE size_t header_bytes(layout l)
{
    if (has_codebook(l))
        return high_bits_offset(l) + (size_t)((l.bits - 8) * index_lines(l)) * EDGE_LINE;
    size_t lines = l.sub == SUB_NONE ? 0 : l.sub == SUB_SIX_BITS ? 3 : 2 * (size_t)l.scales;
    return sub_scales_offset(l) + lines * EDGE_LINE;
}

INLINE size_t unit_bytes(layout l) { return header_bytes(l) + (size_t)unit_blocks(l) * block_bytes(l); }

/* Of a tile's first `blocks` blocks, which are whole units. */
INLINE size_t tile_bytes(layout l, size_t blocks) { return blocks / (size_t)unit_blocks(l) * unit_bytes(l); }

/* Which of edge_block.offset goes with a block's scale number `half`. */
INLINE int offset_index(layout l, int half) { return l.scales == 2 ? half : EDGE_WHOLE; }

#endif
