/* vector/panel.h for sdot. An output vector costs eight sdot and two fmla a block, and nothing else: both sums'
   starting values are loaded, not moved. Output N is token N % 4 of vector N / 4. */
#include "outputs.h"
#include "sdot_strip.h"

/* What a group multiplies: both vectors of codes, and both pairs of tokens. */
typedef struct {
    vi codes[PANEL_VECTORS], words[2];
} group_operands;

/* Loads one of a group's operands, if that is output `i`'s turn. */
INLINE void fetch_operand(group_operands *o, const panel_block *w, const edge_block *x, int group, int i)
{
    if (i == 0 || i == 4)
        o->codes[i / 4] = fetch_int(&w->codes[group / 2][i / 2 + group % 2]);
    if ((i == 1 || i == 3) && group % 2 == 0)
        o->words[i / 2] = fetch_int(x->q[group / 2][i - 1]);
}

/* Loads are spread among the arithmetic. Each half starts with its first group's operands and its dots loaded. */
INLINE void panel_loop(layout l, const panel_block *w, const edge_block *x, size_t blocks, bool resume, bool last,
                       float *out, size_t stride)
{
    (void)last;
    OUTPUT_REGISTERS;
    const vi *start = hidden(&DOT_START);
    group_operands o;
    EACH_OUTPUT(true, SUM = (vf){0});
    if (resume)
        EACH_OUTPUT(true, SUM = load(out + N % 4 * stride + N / 4 * LANES));
    EACH_OUTPUT(true, fetch_operand(&o, w, x, 0, N); DOT = fetch(start));
    for (intptr_t left = 1 - (intptr_t)blocks; left <= 0; left++) {
        /* The last block loads itself again, since nothing may follow it. */
        size_t more = (size_t)(left >> 63);
        const panel_block *next_w = hidden((const char *)w + (more & sizeof *w));
        const edge_block *next_x = hidden((const char *)x + (more & sizeof *x));
        UNROLL for (int half = 0; half < l.scales; half++) {
            int groups = GROUPS / l.scales;
            vf scales[PANEL_VECTORS], minimums[PANEL_VECTORS], x_scales, x_sums;
            vi offsets;
            UNROLL for (int i = 0; i < groups; i++) {
                int group = half * groups + i;
                group_operands current = o;
                EACH_OUTPUT(true, {
                    SDOT_LANE(DOT, current.codes[N / 4], current.words[N % 4 / 2], lane_of(N, group));
                    if (i + 1 < groups)
                        fetch_operand(&o, w, x, group + 1, N);
                    else if (N < 2)
                        scales[N % 2] = fetch(&w->halves[half].scale[N % 2]);
                    else if (N >= 4)
                        NTH(term, N % 4) = fetch(&w->halves[half].start[0]);
                    else if (N == 2 && l.minimum)
                        offsets = fetch_int(x->offset[offset_index(l, half)]);
                });
            }
            EACH_OUTPUT(true, {
                FMLA(TERM, DOT, scales[N / 4]);
                if (N < 4)
                    NTH(term, N + 4) = fetch(&w->halves[half].start[1]);
                else if (N == 4)
                    x_scales = fetch(x->scale);
                else if (N < 7 && l.minimum)
                    minimums[N / 6] = fetch(&w->halves[half].minimum[N / 6]);
                if (N == 0 && l.minimum) {
                    x_sums = to_float(offsets);
                    NOW(x_sums);
                }
            });
            EACH_OUTPUT(l.minimum, FMLA_LANE(TERM, minimums[N / 4], x_sums, N % 4));
            if (half + 1 == l.scales)
                w = next_w, x = next_x;
            EACH_OUTPUT(true, {
                FMLA_LANE(SUM, TERM, x_scales, N % 4);
                fetch_operand(&o, w, x, (half + 1) * groups % GROUPS, N);
                DOT = fetch(start);
            });
        }
    }
    EACH_OUTPUT(true, STR(SUM, out + N % 4 * stride + N / 4 * LANES));
}

#include "panel_variants.h"
