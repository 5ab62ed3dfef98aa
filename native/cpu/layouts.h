/* What each quantised layout holds (docs/core.md). Kernels are written once against this table; the
   compiler specialises them for each row. */
#ifndef EDGE_LAYOUTS_H
#define EDGE_LAYOUTS_H

#include <stdbool.h>

#include "kernels.h"

typedef enum {
    SUB_NONE,    /* a unit is one block */
    SUB_SIGNED,  /* a signed byte for each scale */
    SUB_NIBBLES, /* a scale and a minimum in each byte */
    SUB_SIX_BITS /* eight scales and eight minimums in three lines */
} sub_scales;

typedef struct {
    int bits;
    int zero;     /* the code that means zero */
    bool table;   /* codes index IQ4_TABLE */
    bool minimum; /* a weight is scale * value + minimum */
    int scales;   /* in a block: 1, or one for each half */
    sub_scales sub;
} layout;

/* clang-format off */
#define QUANTISED_LAYOUTS(X)                          \
    /* name bits zero table minimum scales sub */     \
    X(Q8_0,   8,  0, false, false, 1, SUB_NONE)       \
    X(Q4_0,   4,  8, false, false, 1, SUB_NONE)       \
    X(Q4_1,   4,  0, false, true,  1, SUB_NONE)       \
    X(Q5_0,   5, 16, false, false, 1, SUB_NONE)       \
    X(Q5_1,   5,  0, false, true,  1, SUB_NONE)       \
    X(IQ4_NL, 4,  0, true,  false, 1, SUB_NONE)       \
    X(IQ4_XS, 4,  0, true,  false, 1, SUB_SIGNED)     \
    X(Q2_K,   2,  0, false, true,  2, SUB_NIBBLES)    \
    X(Q3_K,   3,  4, false, false, 2, SUB_SIGNED)     \
    X(Q4_K,   4,  0, false, true,  1, SUB_SIX_BITS)   \
    X(Q5_K,   5,  0, false, true,  1, SUB_SIX_BITS)   \
    X(Q6_K,   6, 32, false, false, 2, SUB_SIGNED)
/* clang-format on */

#define FLOAT_LAYOUTS(X) X(F32) X(F16) X(BF16)

/* Puts a file's matmul_Q4_0 and the like into `kernels`. */
#define USE_MATMUL(name, ...) kernels->matmul[EDGE_##name] = matmul_##name;

#define LAYOUT_ROW(name, ...) [EDGE_##name] = {__VA_ARGS__},
static const layout LAYOUTS[EDGE_LAYOUTS] = {QUANTISED_LAYOUTS(LAYOUT_ROW)};
#undef LAYOUT_ROW

static const int8_t IQ4_TABLE[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

enum { HALF_LINE = EDGE_LINE / 2, GROUPS = 8 /* of four columns, in a block */ };

INLINE bool is_float(uint32_t id) { return id <= EDGE_BF16; }
INLINE size_t float_bytes(uint32_t id) { return id == EDGE_F32 ? 4 : 2; }

INLINE int unit_blocks(layout l) { return l.sub == SUB_NONE ? 1 : 8; }
INLINE int low_plane(layout l) { return l.bits >= 8 ? 8 : l.bits >= 4 ? 4 : 2; }
INLINE size_t block_bytes(layout l) { return (size_t)l.bits * EDGE_LINE; }
INLINE size_t sub_scales_offset(layout l) { return l.minimum ? EDGE_LINE : HALF_LINE; }

INLINE size_t header_bytes(layout l)
{
    size_t lines = l.sub == SUB_NONE ? 0 : l.sub == SUB_SIX_BITS ? 3 : 2 * (size_t)l.scales;
    return sub_scales_offset(l) + lines * EDGE_LINE;
}

INLINE size_t unit_bytes(layout l) { return header_bytes(l) + (size_t)unit_blocks(l) * block_bytes(l); }

/* Of a tile's first `blocks` blocks, which are whole units. */
INLINE size_t tile_bytes(layout l, size_t blocks) { return blocks / (size_t)unit_blocks(l) * unit_bytes(l); }

/* Which of edge_block.offset goes with a block's scale number `half`. */
INLINE int offset_index(layout l, int half) { return l.scales == 2 ? half : EDGE_WHOLE; }

#endif
