/* A panel is a strip of a matrix unpacked to int8, small enough for the first-level cache. An instruction set
   may bring its own version of this file. */
#include "unpack.h"

typedef struct {
    vi codes[GROUPS][PANEL_VECTORS];
    struct {
        vf scale[PANEL_VECTORS], minimum[PANEL_VECTORS];
    } halves[2];
} panel_block;

/* A code with a zero point is stored as a signed one. A dot then starts from 0, or from edge_block.offset as it is. */
INLINE int panel_zero(layout l) { return codes_zero(l) ? SIGNED_ZERO : 0; }

/* Fills one vector's width of a block. `scales` and `minimums` hold one for each half. */
INLINE void panel_store(layout l, panel_block *block, int vector, const vi *codes, const vf *scales, const vf *minimums)
{
    UNROLL for (int group = 0; group < GROUPS; group++)
        block->codes[group][vector] = (vi)((vb)codes[group] + (uint8_t)(panel_zero(l) - codes_zero(l)));
    UNROLL for (int half = 0; half < l.scales; half++) {
        block->halves[half].scale[vector] = scales[half];
        if (l.minimum)
            block->halves[half].minimum[vector] = minimums[half];
    }
}

/* One quad against `blocks` blocks. The sums start from `out` if `resume`, and are complete if `last`. */
INLINE void panel_product(layout l, const panel_block *w, const edge_block *x, size_t blocks, bool resume, bool last,
                          float *out, size_t stride)
{
    (void)last;
    dot_range range = codes_range(l);
    if (l.zero && !panel_zero(l))
        range.largest = l.zero;
    vf sums[EDGE_QUAD][PANEL_VECTORS];
    UNROLL for (int t = 0; t < EDGE_QUAD; t++)
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
            sums[t][v] = resume ? load(out + t * stride + v * LANES) : splat(0.0f);

    for (const panel_block *end = w + blocks; w < end; w++, x++)
        UNROLL for (int half = 0; half < l.scales; half++) {
            vi dots[EDGE_QUAD][PANEL_VECTORS];
            UNROLL for (int t = 0; t < EDGE_QUAD; t++)
                UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
                    dots[t][v] = start_dot(l, x, half, t, panel_zero(l));
            UNROLL for (int i = 0; i < GROUPS / l.scales; i += groups_run(l))
                UNROLL for (int t = 0; t < EDGE_QUAD; t++)
                    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                        int group = half * GROUPS / 2 + i;
                        vi codes[DOT_RUN];
                        UNROLL for (int k = 0; k < groups_run(l); k++)
                            codes[k] = w->codes[group + k][v];
                        dots[t][v] = dot_groups(dots[t][v], codes, x, t, group, groups_run(l), range);
                    }
            UNROLL for (int t = 0; t < EDGE_QUAD; t++)
                UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
                    sums[t][v] = finish_dot(l, sums[t][v], dots[t][v], w->halves[half].scale[v],
                                            w->halves[half].minimum[v], x, half, t);
        }

    UNROLL for (int t = 0; t < EDGE_QUAD; t++)
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
            store(out + t * stride + v * LANES, sums[t][v]);
}
