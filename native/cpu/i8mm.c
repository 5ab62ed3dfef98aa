/* NEON with smmla: Cortex-A510, A710 and later. smmla multiplies two tokens by two rows over eight columns, so a
   panel's lanes are (token 0, row 0), (token 0, row 1), (token 1, row 0), (token 1, row 1). */
#include "sdot.h"

enum { HAS_SMMLA = true, PANEL_VECTORS = PARTS };

#include "sdot_direct.h"
#include "sdot_strip.h"

/* Output N is pair N % 2 of the tokens by pair N / 2 of eight rows. A panel has twice as many rows, so that the
   activations' scales are put in order half as often. The second eight keep their sums in the terms' registers.
   Until the `last` blocks, the sums wait in `out` with their lanes in smmla's order. */
INLINE void panel_loop(layout l, const panel_block *w, const edge_block *x, size_t blocks, bool resume, bool last,
                       float *out, size_t stride)
{
    OUTPUT_REGISTERS;
#define PLACE(side) (out + (N % 2 * 2 + N / 2 % 2) * stride + (2 * side + N / 4) * LANES)
    EACH_OUTPUT(true, SUM = TERM = (vf){0});
    if (resume)
        EACH_OUTPUT(true, SUM = fetch(PLACE(0)); TERM = fetch(PLACE(1)));

    const vi *start = hidden(&DOT_START);
    for (const panel_block *end = w + blocks; w < end; w++, x++) {
        vi scales = fetch_int(x->scale);
        vf x_scales[2] = {(vf)zip_words(scales, scales, 0), (vf)zip_words(scales, scales, 1)};
        UNROLL for (int half = 0; half < l.scales; half++) {
            vi offsets = (vi)to_float(load_int(x->offset[offset_index(l, half)]));
            vf x_sums[2] = {(vf)zip_words(offsets, offsets, 0), (vf)zip_words(offsets, offsets, 1)};
            UNROLL for (int side = 0; side < 2; side++) {
                int pairs = GROUPS / 2 / l.scales;
                EACH_OUTPUT(true, DOT = fetch(start));
                UNROLL for (int k = 0; k < pairs; k++) {
                    vi words[2] = {fetch_int(x->q[2 * half + k][0]), fetch_int(x->q[2 * half + k][2])}, codes[4];
                    const vi *rows = w->codes[2 * half + k] + 4 * side;
                    codes[0] = fetch_int(rows);
                    EACH_OUTPUT(true, {
                        if (N % 2 == 0 && N < 6)
                            codes[(N / 2 + 1) % 4] = fetch_int(rows + N / 2 + 1);
                        SMMLA(DOT, words[N % 2], codes[N / 2]);
                    });
                }
                vf terms[OUTPUTS], factor;
                EACH_OUTPUT(true, {
                    if (N % 2 == 0)
                        factor = fetch(&w->halves[half].scale[4 * side + N / 2]);
                    terms[N] = fetch(&w->halves[half].start[4 * side + N / 2]);
                    FMLA(terms[N], DOT, factor);
                });
                EACH_OUTPUT(l.minimum, {
                    if (N % 2 == 0)
                        factor = fetch(&w->halves[half].minimum[4 * side + N / 2]);
                    FMLA(terms[N], factor, x_sums[N % 2]);
                });
                EACH_OUTPUT(side == 0, FMLA(SUM, terms[N], x_scales[N % 2]));
                EACH_OUTPUT(side == 1, FMLA(TERM, terms[N], x_scales[N % 2]));
            }
        }
    }

    if (last) {
        EACH_OUTPUT(true, STR(zip_halves(NTH(sum, N & 5), NTH(sum, N | 2), N / 2 % 2), PLACE(0)));
        EACH_OUTPUT(true, STR(zip_halves(NTH(term, N & 5), NTH(term, N | 2), N / 2 % 2), PLACE(1)));
    } else {
        EACH_OUTPUT(true, STR(SUM, PLACE(0)); STR(TERM, PLACE(1)));
    }
#undef PLACE
}

#include "panel_variants.h"

#include "vector/matmul.h"

void edge_use_i8mm(edge_kernels *kernels) { use_matmul(kernels); }
