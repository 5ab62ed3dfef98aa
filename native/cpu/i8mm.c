/* NEON with smmla: Cortex-A510, A710 and later. smmla multiplies two tokens by two rows over eight columns, so a
   panel's lanes are (token 0, row 0), (token 0, row 1), (token 1, row 0), (token 1, row 1). */
#include "sdot.h"

#include "sdot_direct.h"

enum { PAIRS = 2 * PANEL_VECTORS }; /* of rows */

typedef struct {
    int8x16_t codes[GROUPS / 2][PAIRS];
    struct {
        vf scale[PAIRS], start[PAIRS], minimum[PAIRS];
    } halves[2];
} panel_block;

INLINE vf zip_halves(vf a, vf b, int which)
{
    return (vf)(which ? vzip2q_f64((float64x2_t)a, (float64x2_t)b) : vzip1q_f64((float64x2_t)a, (float64x2_t)b));
}

INLINE vi zip_words(vi a, vi b, int which)
{
    return (vi)(which ? vzip2q_s32((int32x4_t)a, (int32x4_t)b) : vzip1q_s32((int32x4_t)a, (int32x4_t)b));
}

INLINE vi two_by_two(vi sums, vi tokens, int8x16_t rows)
{
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(tokens), "w"(rows));
    return sums;
}

INLINE void panel_store(layout l, panel_block *block, int vector, const vi *codes, const vf *scales, const vf *minimums)
{
    UNROLL for (int which = 0; which < 2; which++) {
        UNROLL for (int i = 0; i < GROUPS / 2; i++)
            block->codes[i][2 * vector + which] =
                (int8x16_t)((vb)zip_words(codes[2 * i], codes[2 * i + 1], which) - (uint8_t)l.zero);
        UNROLL for (int half = 0; half < l.scales; half++) {
            block->halves[half].scale[2 * vector + which] = zip_halves(scales[half], scales[half], which);
            block->halves[half].start[2 * vector + which] = block->halves[half].scale[2 * vector + which] * -ROUNDER;
            if (l.minimum)
                block->halves[half].minimum[2 * vector + which] = zip_halves(minimums[half], minimums[half], which);
        }
    }
}

INLINE void panel_loop(layout l, const panel_block *w, const edge_block *x, size_t blocks, bool resume, float *out,
                       size_t stride)
{
    vf sums[2][PAIRS] = {0}; /* by pair of tokens */
    if (resume)
        UNROLL for (int t = 0; t < 2; t++)
            UNROLL for (int r = 0; r < PAIRS; r++) {
                const float *rows = out + 2 * t * stride + r / 2 * LANES;
                sums[t][r] = zip_halves(load(rows), load(rows + stride), r % 2);
            }

    const vi *start = hidden(&DOT_START);
    for (const panel_block *end = w + blocks; w < end; w++, x++)
        UNROLL for (int half = 0; half < l.scales; half++) {
            vi dots[2 * PAIRS]; /* number i is pair i % 2 of the tokens by pair i / 2 of the rows */
            vf terms[2 * PAIRS];
            UNROLL for (int i = 0; i < 2 * PAIRS; i++)
                dots[i] = held_dot(i, fetch_int(start));
            UNROLL for (int k = 2 * half; k < 2 * half + GROUPS / 2 / l.scales; k++)
                UNROLL for (int i = 0; i < 2 * PAIRS; i++)
                    dots[i] = held_dot(i, two_by_two(dots[i], load_int(x->q[k][i % 2 * 2]), w->codes[k][i / 2]));
            UNROLL for (int i = 0; i < 2 * PAIRS; i++)
                terms[i] = held_term(i, fetch(&w->halves[half].start[i / 2]));
            UNROLL for (int i = 0; i < 2 * PAIRS; i++)
                terms[i] = held_term(i, fused_now((vf)dots[i], w->halves[half].scale[i / 2], terms[i]));
            vi scales = load_int(x->scale), offsets = (vi)to_float(load_int(x->offset[offset_index(l, half)]));
            UNROLL for (int i = 0; i < 2 * PAIRS * l.minimum; i++) {
                vf x_sums = (vf)zip_words(offsets, offsets, i % 2);
                terms[i] = held_term(i, fused_now(w->halves[half].minimum[i / 2], x_sums, terms[i]));
            }
            UNROLL for (int i = 0; i < 2 * PAIRS; i++)
                sums[i % 2][i / 2] = fused_now(terms[i], (vf)zip_words(scales, scales, i % 2), sums[i % 2][i / 2]);
        }

    UNROLL for (int t = 0; t < EDGE_QUAD; t++)
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
            store(out + t * stride + v * LANES, zip_halves(sums[t / 2][2 * v], sums[t / 2][2 * v + 1], t % 2));
}

#include "panel_variants.h"

#include "vector/matmul.h"

void edge_use_i8mm(edge_kernels *kernels) { use_matmul(kernels); }
