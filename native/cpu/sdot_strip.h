/* The panels of sdot and smmla, and vector/matmul.h's unpack_tile for them. */
#include "sdot_scales.h"
#include "sdot_unpack.h"

#define OWN_UNPACK_TILE

/* smmla's results hold two rows twice, so its scales do too. */
enum { COPIES = HAS_SMMLA ? 2 : 1, SCALE_VECTORS = COPIES * PANEL_VECTORS };

typedef struct {
    vi codes[GROUPS / 2][2 * PANEL_VECTORS]; /* signed, in a group_pair's order */
    struct {
        vf scale[SCALE_VECTORS], start[SCALE_VECTORS], minimum[SCALE_VECTORS]; /* start is -ROUNDER * scale */
    } halves[2];
} panel_block;

/* Two parts of a chunk's block number `j`, from `first` on. Its codes are at `w`. */
INLINE void unpack_parts(layout l, int first, panel_block *block, const chunk *c, size_t j, const uint8_t *w)
{
    int parts = 2, vector = first % PANEL_VECTORS;
    UNROLL for (int round = 0; round < 2; round++) {
        group_pair codes[2];
        unpack_round(l, round, HAS_SMMLA, 2 * parts, codes[0], codes[1], w + first * VECTOR);
        UNROLL for (int i = 0; i < 4 * parts; i++)
            block->codes[nth_pair(l, round, i / 4)][2 * vector + i % 4] =
                (vi)(codes[i / 4][i % 4] - (uint8_t)unpacked_zero(l));
    }
    UNROLL for (int half = 0; half < l.scales; half++)
        UNROLL for (int kind = 0; kind <= l.minimum; kind++) {
            vf values[PARTS];
            block_factors(l, kind, first, parts, values, c, j * (size_t)l.scales + (size_t)half, w);
            UNROLL for (int i = 0; i < COPIES * parts; i++) {
                vf value = HAS_SMMLA ? zip_halves(values[i / 2], values[i / 2], i % 2) : values[i];
                if (kind == MINIMUM) {
                    block->halves[half].minimum[COPIES * vector + i] = value;
                } else {
                    block->halves[half].scale[COPIES * vector + i] = value;
                    block->halves[half].start[COPIES * vector + i] = value * MINUS_ROUNDER;
                }
            }
        }
}

/* A strip is one tile. */
INLINE void unpack_tile(layout l, const expander *e, const uint8_t *tile, size_t blocks,
                        panel_block (*panels)[PANEL_BLOCKS], int first)
{
    (void)first;
    size_t count = l.sub == SUB_NONE ? blocks : UNIT_BLOCKS;
    for (size_t block = 0; block < blocks; block += count) {
        chunk c;
        open_chunk(l, e, tile + packed_bytes(l, e, block), &c);
        _Pragma("GCC unroll 1") for (size_t j = 0; j < count; j++)
            UNROLL for (int part = 0; part < PARTS; part += 2)
                unpack_parts(l, part, &panels[part / PANEL_VECTORS][block + j], &c, j, c.codes + j * block_step(l));
    }
}
