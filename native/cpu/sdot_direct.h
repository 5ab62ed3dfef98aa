/* vector/matmul.h's direct_block for sdot. Every operation is done for several parts in a row, so that none
   waits for the one before it. */
#include "vector/unpack.h"

#define OWN_DIRECT_BLOCK
#define EACH_PART UNROLL for (int p = 0; p < parts; p++)

typedef struct {
    uint8x16_t low[PARTS], high[PARTS]; /* planes */
} group_lines;

/* Where registers allow, the two groups of a line follow each other, and it is loaded once. */
INLINE bool paired(layout l, int tokens) { return tokens <= 2 && l.scales == 1 && low_plane(l) == 4; }

INLINE int nth_group(layout l, int tokens, int half, int n)
{
    return paired(l, tokens) ? n / 2 + n % 2 * 4 : half * GROUPS / 2 + n;
}

/* Loads what the lines of the previous group don't hold. */
INLINE void fetch_lines(layout l, int tokens, int parts, group_lines *lines, const uint8_t *w, int group, bool first)
{
    int width = low_plane(l);
    if (!paired(l, tokens) || group < 4)
        EACH_PART lines->low[p] = fetch_bytes(w + group % width * EDGE_LINE + p * VECTOR);
    if (l.bits == 6 || (l.bits > width && first))
        EACH_PART lines->high[p] = fetch_bytes(w + (width + group % (l.bits - width)) * EDGE_LINE + p * VECTOR);
    if (l.bits == 5 && first)
        EACH_PART {
            lines->high[p] = ~lines->high[p];
            __asm__ volatile("" : "+w"(lines->high[p])); /* or GCC inverts it again for each group */
        }
}

/* Five bits come out as code - 16, which saves a mask: a clear fifth bit fills the top of the byte. */
INLINE int group_zero(layout l) { return l.bits == 5 ? l.zero - 16 : l.zero; }

INLINE void unpack_group(layout l, int parts, uint8x16_t *codes, const group_lines *lines, int group)
{
#define STEP(value)         \
    EACH_PART {             \
        codes[p] = (value); \
        NOW(codes[p]);      \
    }
    int width = low_plane(l);
    if (l.bits == 5) {
        uint8x16_t bit = vdupq_n_u8((uint8_t)(1 << group));
        EACH_PART __asm__ volatile("cmtst %0.16b, %1.16b, %2.16b" : "=w"(codes[p]) : "w"(lines->high[p]), "w"(bit));
    }
    if (l.bits == 6)
        STEP(group < 4 ? lines->high[p] << (4 - group / 2 * 2) : lines->high[p] >> (group / 2 * 2 - 4))
    if (l.bits == 5 || l.bits == 6) {
        if (group < 4)
            EACH_PART __asm__ volatile("bit %0.16b, %1.16b, %2.16b"
                                       : "+w"(codes[p])
                                       : "w"(lines->low[p]), "w"(vdupq_n_u8(15)));
        else
            STEP(vsriq_n_u8(codes[p], lines->low[p], 4))
    } else {
        STEP(lines->low[p] >> (group / width * width))
    }
    if (l.bits == 6 || (l.bits < 5 && group < GROUPS - width))
        STEP(codes[p] & (uint8_t)(l.bits == 6 ? 63 : (1 << width) - 1))
    if (l.bits == 3)
        STEP(codes[p] | (uint8x16_t)field((vi)lines->high[p], group, 1, 2))
    if (l.table)
        STEP((uint8x16_t)lookup(TABLES[l.table], (vb)codes[p]))
#undef STEP
}

/* One scale's dots, for `parts` parts from `w` on. */
INLINE void direct_dots(layout l, int tokens, int parts, int half, vi (*dots)[PARTS], const uint8_t *w,
                        const edge_block *x)
{
    const vi *start = hidden(&DOT_START);
    group_lines lines;
    vi words[GROUPS / 2][2];
    fetch_lines(l, tokens, parts, &lines, w, nth_group(l, tokens, half, 0), true);
    UNROLL for (int t = 0; t < tokens; t++)
        EACH_PART dots[t][p] = fetch_int(start);
    UNROLL for (int n = 0; n < GROUPS / l.scales; n++) {
        int group = nth_group(l, tokens, half, n);
        uint8x16_t codes[PARTS];
        UNROLL for (int t = 0; t < tokens; t += 2)
            if (group % 2 == 0)
                words[group / 2][t / 2] = fetch_int(x->q[group / 2][t]);
        unpack_group(l, parts, codes, &lines, group);
        if (n + 1 < GROUPS / l.scales)
            fetch_lines(l, tokens, parts, &lines, w, nth_group(l, tokens, half, n + 1), false);
        UNROLL for (int t = 0; t < tokens; t++)
            EACH_PART dots[t][p] = dot_lane(dots[t][p], (vi)codes[p], words[group / 2][t / 2], lane_of(t, group));
    }
}

/* As floats, the dots read ROUNDER + dot + zero * sum, so one exact subtraction removes both extras. */
INLINE void direct_finish(layout l, int tokens, int parts, int half, vf (*sums)[PARTS], int first, vi (*dots)[PARTS],
                          const vf *scales, const vf *minimums, const edge_block *x)
{
    vf terms[EDGE_QUAD][PARTS];
    const int32_t *offsets = x->offset[offset_index(l, half)];
    UNROLL for (int t = 0; t < tokens; t++) {
        int zero = group_zero(l), extra = zero ? offsets[t] >> (7 - __builtin_ctz((unsigned)zero)) : 0;
        vf excess = (vf)splat_int(zero > 0 ? DOT_BIAS - extra : DOT_BIAS + extra);
        EACH_PART {
            terms[t][p] = (vf)dots[t][p] - excess;
            NOW(terms[t][p]);
        }
    }
    vf x_scales = fetch(x->scale), x_sums = l.minimum ? to_float(fetch_int(offsets)) : (vf){0};
    UNROLL for (int t = 0; t < tokens; t++)
        EACH_PART {
            terms[t][p] *= scales[p];
            NOW(terms[t][p]);
        }
    UNROLL for (int t = 0; t < tokens * l.minimum; t++)
        EACH_PART terms[t][p] = fused_lane(minimums[p], x_sums, t, terms[t][p]);
    UNROLL for (int t = 0; t < tokens; t++)
        EACH_PART sums[t][first + p] = fused_lane(terms[t][p], x_scales, t, sums[t][first + p]);
}

INLINE void direct_block(layout l, int tokens, vf (*sums)[PARTS], const uint8_t *w, const unit_scales *s, int j,
                         const edge_block *x)
{
    int parts = tokens <= 2 ? PARTS : PARTS / 2;
    UNROLL for (int first = 0; first < PARTS; first += parts)
        UNROLL for (int half = 0; half < l.scales; half++) {
            vi dots[EDGE_QUAD][PARTS];
            vf scales[PARTS], minimums[PARTS];
            direct_dots(l, tokens, parts, half, dots, w + first * VECTOR, x);
            /* A block's own header is read only now, to keep it out of the registers. */
            const uint8_t *header = w - header_bytes(l);
            EACH_PART {
                bool own = l.sub == SUB_NONE;
                scales[p] = own ? read_d(l, header, first + p) : s->scale[j * l.scales + half][first + p];
                minimums[p] = !l.minimum ? (vf){0}
                              : own      ? load_f16(header + HALF_LINE + (first + p) * VECTOR / 2) * -0x1p-7f
                                         : s->minimum[j * l.scales + half][first + p];
            }
            direct_finish(l, tokens, parts, half, sums, first, dots, scales, minimums, x);
        }
}
