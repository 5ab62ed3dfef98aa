/* Unpacks a block's codes in two rounds of four groups. Each step is done for several vectors in a row, so that none
   waits for the one before it. */
#ifndef EDGE_SDOT_UNPACK_H
#define EDGE_SDOT_UNPACK_H

#include "vector/unpack.h"

/* Two neighbouring groups of each part: number i is the group i % 2 of part i / 2. */
typedef uint8x16_t group_pair[2 * PARTS];

/* Which of a block's four pairs is number k of a round. A round takes both nibbles of its lines, unless they have
   different scales. */
INLINE int nth_pair(layout l, int round, int k)
{
    return low_plane(l) == 4 && l.scales == 1 ? round + 2 * k : 2 * round + k;
}

/* The zero point of what comes out. Codes of three and six bits become signed on the way. */
INLINE int unpacked_zero(layout l) { return l.bits == 3 || l.bits == 6 ? 0 : l.zero; }

#define EACH_CODE UNROLL for (int i = 0; i < count; i++)
#define STEP(v, value)  \
    EACH_CODE {         \
        v[i] = (value); \
        NOW(v[i]);      \
    }
#define LINE(n) fetch_bytes(w + (n) * EDGE_LINE + i / 2 * VECTOR)

/* Turns a pair's four rows by two groups into two rows by eight columns, twice, which is what smmla reads. */
INLINE void zip_pair(int count, uint8x16_t *pair)
{
    UNROLL for (int i = 0; i < count; i += 2) {
        vi even = (vi)pair[i], odd = (vi)pair[i + 1];
        UNROLL for (int which = 0; which < 2; which++) {
            pair[i + which] = (uint8x16_t)zip_words(even, odd, which);
            NOW(pair[i + which]);
        }
    }
}

/* Fills `count` vectors of the round's two pairs, `a` and `b`. `w` points into the block's first line. */
INLINE void unpack_round(layout l, int round, bool zip, int count, uint8x16_t *a, uint8x16_t *b, const uint8_t *w)
{
    group_pair low, other;
    if (l.bits == 8) {
        EACH_CODE a[i] = LINE(4 * round + i % 2);
        EACH_CODE b[i] = LINE(4 * round + 2 + i % 2);
    } else if (l.bits == 6) {
        /* A nibble of the high plane holds the top bits of two codes. This gives each a nibble, less the zero point. */
        const uint8x16_t tops = {0xee, 0xef, 0xe0, 0xe1, 0xfe, 0xff, 0xf0, 0xf1,
                                 0x0e, 0x0f, 0x00, 0x01, 0x1e, 0x1f, 0x10, 0x11};
        EACH_CODE b[i] = LINE(4 + i % 2);
        STEP(b, round ? b[i] >> 4 : b[i] & 15)
        STEP(b, vqtbl1q_u8(tops, b[i]))
        if (round == 0) {
            EACH_CODE a[i] = LINE(i % 2);
            EACH_CODE SLI_4(a[i], b[i]);
            EACH_CODE low[i] = LINE(2 + i % 2);
            EACH_CODE BIT(b[i], low[i], vdupq_n_u8(15));
        } else {
            EACH_CODE low[i] = LINE(i % 2);
            STEP(a, b[i] << 4)
            EACH_CODE SRI_4(a[i], low[i]);
            EACH_CODE low[i] = LINE(2 + i % 2);
            EACH_CODE SRI_4(b[i], low[i]);
        }
    } else if (l.bits == 5) {
        /* The fifth bits of a line's two groups are four apart, so one mask serves both. */
        EACH_CODE b[i] = i % 2 ? b[i - 1] : LINE(4);
        EACH_CODE a[i] = LINE(2 * round + i % 2);
        STEP(other, b[i] >> (2 * round + i % 2))
        STEP(b, other[i] & 0x11)
        EACH_CODE SLI_4(a[i], b[i]);
        EACH_CODE low[i] = LINE(2 * round + i % 2);
        EACH_CODE SRI_4(b[i], low[i]);
    } else if (l.bits == 4) {
        EACH_CODE low[i] = LINE(2 * round + i % 2);
        if (zip) /* once for both nibbles */
            zip_pair(count, low);
        STEP(a, low[i] & 15)
        STEP(b, low[i] >> 4)
        if (l.table) {
            STEP(a, (uint8x16_t)lookup(TABLES[l.table], (vb)a[i]))
            STEP(b, (uint8x16_t)lookup(TABLES[l.table], (vb)b[i]))
        }
        return;
    } else {
        EACH_CODE low[i] = LINE(i % 2);
        if (l.bits == 3)
            STEP(other, i % 2 ? other[i - 1] : ~LINE(2))
        UNROLL for (int k = 0; k < 2; k++) {
            uint8x16_t *pair = k ? b : a;
            STEP(low, low[i] >> (k ? 2 : 4 * round))
            /* A clear third bit fills the top of the byte, which takes the zero point away. */
            STEP(pair, l.bits == 2 ? low[i] & 3 : vtstq_u8(other[i], vdupq_n_u8(1 << (4 * round + 2 * k + i % 2))))
            if (l.bits == 3)
                EACH_CODE BIT(pair[i], low[i], vdupq_n_u8(3));
        }
    }
    if (zip) {
        zip_pair(count, a);
        zip_pair(count, b);
    }
}

#undef EACH_CODE
#undef STEP
#undef LINE

#endif
