/* vector/panel.h for sdot. An output vector costs eight sdot and two fmla a block, and nothing else: both sums'
   starting values are loaded, not moved. */
#include "vector/unpack.h"

typedef struct {
    vi codes[GROUPS][PANEL_VECTORS];
    struct {
        vf scale[PANEL_VECTORS], start[PANEL_VECTORS], minimum[PANEL_VECTORS];
    } halves[2];
} panel_block;

enum { OUTPUTS = EDGE_QUAD * PANEL_VECTORS }; /* number i is token i % 4 of vector i / 4 */

INLINE void panel_store(layout l, panel_block *block, int vector, const vi *codes, const vf *scales, const vf *minimums)
{
    UNROLL for (int group = 0; group < GROUPS; group++)
        block->codes[group][vector] = (vi)((vb)codes[group] - (uint8_t)l.zero);
    UNROLL for (int half = 0; half < l.scales; half++) {
        block->halves[half].scale[vector] = scales[half];
        block->halves[half].start[vector] = scales[half] * -ROUNDER;
        if (l.minimum)
            block->halves[half].minimum[vector] = minimums[half];
    }
}

/* What a group multiplies: both vectors of codes, and both pairs of tokens. */
typedef struct {
    vi codes[PANEL_VECTORS], words[2];
} group_operands;

/* Loads one of a group's operands, if that is number `i`'s turn. */
INLINE void fetch_operand(group_operands *o, const panel_block *w, const edge_block *x, int group, int i)
{
    if (i == 0 || i == 4)
        o->codes[i / 4] = fetch_int(&w->codes[group][i / 4]);
    if ((i == 1 || i == 3) && group % 2 == 0)
        o->words[i / 2] = fetch_int(x->q[group / 2][i - 1]);
}

/* `o` and `dots` come in loaded, and are left loaded for what follows: group `next` of `next_w` and `next_x`. */
INLINE void panel_half(layout l, int half, vf *sums, vi *dots, group_operands *o, const vi *start,
                       const panel_block *w, const edge_block *x, const panel_block *next_w, const edge_block *next_x)
{
    int first = half * GROUPS / 2, end = first + GROUPS / l.scales;
    vf scales[PANEL_VECTORS], minimums[PANEL_VECTORS], terms[OUTPUTS], x_scales, x_sums;
    vi offsets;
    UNROLL for (int group = first; group < end; group++) {
        group_operands current = *o;
        UNROLL for (int i = 0; i < OUTPUTS; i++) {
            vi words = current.words[i % 4 / 2];
            dots[i] = held_dot(i, dot_lane(dots[i], current.codes[i / 4], words, lane_of(i, group)));
            if (group + 1 < end)
                fetch_operand(o, w, x, group + 1, i);
            else if (i < 2)
                scales[i] = fetch(&w->halves[half].scale[i]);
            else if (i >= 4)
                terms[i - 4] = held_term(i - 4, fetch(&w->halves[half].start[0]));
            else if (i == 2 && l.minimum)
                offsets = fetch_int(x->offset[offset_index(l, half)]);
        }
    }
    UNROLL for (int i = 0; i < OUTPUTS; i++) {
        terms[i] = held_term(i, fused_now((vf)dots[i], scales[i / 4], terms[i]));
        if (i < 4)
            terms[i + 4] = held_term(i + 4, fetch(&w->halves[half].start[1]));
        else if (i == 4)
            x_scales = fetch(x->scale);
        else if (i < 7 && l.minimum)
            minimums[i - 5] = fetch(&w->halves[half].minimum[i - 5]);
        if (i == 0 && l.minimum) {
            x_sums = to_float(offsets);
            NOW(x_sums);
        }
    }
    UNROLL for (int i = 0; i < OUTPUTS * l.minimum; i++)
        terms[i] = held_term(i, fused_lane(minimums[i / 4], x_sums, i % 4, terms[i]));
    UNROLL for (int i = 0; i < OUTPUTS; i++) {
        sums[i] = fused_lane(terms[i], x_scales, i % 4, sums[i]);
        fetch_operand(o, next_w, next_x, end % GROUPS, i);
        dots[i] = held_dot(i, fetch_int(start));
    }
}

INLINE void panel_loop(layout l, const panel_block *w, const edge_block *x, size_t blocks, bool resume, float *out,
                       size_t stride)
{
    const vi *start = hidden(&DOT_START);
    vf sums[OUTPUTS] = {0};
    vi dots[OUTPUTS];
    group_operands o;
    if (resume)
        UNROLL for (int i = 0; i < OUTPUTS; i++)
            sums[i] = load(out + i % 4 * stride + i / 4 * LANES);
    UNROLL for (int i = 0; i < OUTPUTS; i++) {
        fetch_operand(&o, w, x, 0, i);
        dots[i] = held_dot(i, fetch_int(start));
    }
    do {
        bool more = --blocks > 0; /* the last block loads itself again, since nothing may follow it */
        const panel_block *next_w = w + more;
        const edge_block *next_x = x + more;
        if (l.scales == 2)
            panel_half(l, 0, sums, dots, &o, start, w, x, w, x);
        panel_half(l, l.scales - 1, sums, dots, &o, start, w, x, next_w, next_x);
        w = next_w, x = next_x;
    } while (blocks > 0);
    UNROLL for (int i = 0; i < OUTPUTS; i++)
        store(out + i % 4 * stride + i / 4 * LANES, sums[i]);
}

#include "panel_variants.h"
