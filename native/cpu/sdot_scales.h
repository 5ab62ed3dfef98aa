/* Works out a block's scales when they are needed. Storing a whole unit's first would take more of the vector pipes.

   Conversions have only one pipe. So a sub-scale is instead put into the low bits of -ROUNDER, and one exact fused
   operation multiplies that by `d` and takes ROUNDER * d away. An unaligned load brings its byte into place. */
#ifndef EDGE_SDOT_SCALES_H
#define EDGE_SDOT_SCALES_H

#include "vector/expand.h"

#define EACH_PART UNROLL for (int p = 0; p < parts; p++)

static const vf MINUS_ROUNDER = {-ROUNDER, -ROUNDER, -ROUNDER, -ROUNDER};

typedef enum { SCALE, MINIMUM } factor_kind;

/* Some blocks of a tile: a unit, or any number of blocks in the layouts without sub-scales. */
typedef struct {
    const uint8_t *header, *codes;
    uint8x16_t last_minimums[PARTS]; /* a line with n[4..7] of Q4_K and Q5_K */
    struct {
        vf factor, start; /* `d` or `dmin`, and -ROUNDER times that */
    } shared[PARTS][2];   /* by factor_kind */
    unit_scales expanded_scales;
    expanded_unit expanded;
} chunk;

/* From one block's codes to the next's. */
INLINE size_t block_step(layout l) { return l.sub == SUB_NONE ? unit_bytes(l) : block_bytes(l); }

/* `d` for the parts from `first` on; or `m` or `dmin`, divided by -128 to go with edge_block.offset. Q2_K's is divided
   by 16 more, since its sub-scale is a high nibble. */
INLINE void read_factors(layout l, factor_kind kind, int first, int parts, vf *factors, const uint8_t *header)
{
    if (exponent_scale(l)) {
        EACH_PART factors[p] = read_d(l, header, first + p);
        return;
    }
    const float16x4_t *line = (const float16x4_t *)(header + kind * HALF_LINE) + first;
    float16x4_t halves[PARTS];
    EACH_PART __asm__ volatile("ldr %d0, %1" : "=w"(halves[p]) : "m"(line[p]));
    EACH_PART factors[p] = (vf)vcvt_f32_f16(halves[p]);
    if (kind == MINIMUM)
        EACH_PART factors[p] *= l.sub == SUB_NONE ? -0x1p-7f : l.sub == SUB_NIBBLES ? 0x1p-11f : 0x1p-7f;
}

INLINE void open_chunk(layout l, const expander *e, const uint8_t *w, chunk *c)
{
    int parts = PARTS;
    c->header = w;
    c->codes = is_expanded(l) ? (const uint8_t *)c->expanded.codes : w + header_bytes(l);
    if (is_expanded(l))
        e->expand(w, &c->expanded_scales, &c->expanded);
    if (is_expanded(l) || l.sub == SUB_NONE)
        return;
    UNROLL for (int kind = 0; kind <= l.minimum; kind++) {
        vf factors[PARTS];
        read_factors(l, kind, 0, parts, factors, w);
        EACH_PART c->shared[p][kind].factor = factors[p];
        EACH_PART c->shared[p][kind].start = factors[p] * MINUS_ROUNDER;
    }
    if (l.sub == SUB_SIX_BITS) {
        uint8x16_t lines[3][PARTS];
        UNROLL for (int i = 2; i >= 0; i--)
            EACH_PART lines[i][p] = fetch_bytes(w + sub_scales_offset(l) + i * EDGE_LINE + p * VECTOR);
        EACH_PART c->last_minimums[p] = vsriq_n_u8(vsriq_n_u8(lines[2][p], lines[1][p], 2), lines[0][p], 4) >> 2;
    }
}

INLINE void apply_sub_scales(layout l, factor_kind kind, int first, int parts, vf *values, const chunk *c, size_t n)
{
    const uint8_t *line = c->header + sub_scales_offset(l) + n / 4 * EDGE_LINE;
    if (kind == MINIMUM && l.sub == SUB_SIX_BITS)
        line = n < 4 ? line + 2 * EDGE_LINE : (const uint8_t *)c->last_minimums;
    const uint8_t *bytes = hidden(line + n % 4 + first * VECTOR);
    const __typeof__(c->shared[0]) *shared = hidden(c->shared + first);
    vf biased[PARTS], words[PARTS], factors[PARTS];
    if (l.sub == SUB_SIGNED) {
        EACH_PART words[p] = fetch(bytes + p * VECTOR - 3);
        EACH_PART biased[p] = fetch(hidden(&MINUS_ROUNDER));
    } else {
        EACH_PART biased[p] = fetch(bytes + p * VECTOR);
    }
    EACH_PART values[p] = fetch(&shared[p][kind].start);
    if (l.sub == SUB_SIGNED)
        EACH_PART __asm__ volatile("ssra %0.4s, %1.4s, 24" : "+w"(biased[p]) : "w"(words[p]));
    else
        EACH_PART BIF(biased[p], MINUS_ROUNDER, splat_int(l.sub == SUB_SIX_BITS ? 63 : kind == SCALE ? 15 : 0xf0));
    EACH_PART factors[p] = fetch(&shared[p][kind].factor);
    EACH_PART FMLS(values[p], biased[p], factors[p]);
}

/* A chunk's scale or minimum number `n`, for the parts from `first` on. `codes` are those of its block. */
INLINE void block_factors(layout l, factor_kind kind, int first, int parts, vf *values, const chunk *c, size_t n,
                          const uint8_t *codes)
{
    if (is_expanded(l))
        EACH_PART values[p] = fetch(&c->expanded_scales.scale[n][first + p]);
    else if (l.sub == SUB_NONE)
        read_factors(l, kind, first, parts, values, codes - header_bytes(l));
    else
        apply_sub_scales(l, kind, first, parts, values, c, n);
}

#endif
