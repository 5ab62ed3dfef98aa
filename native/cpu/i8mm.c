/* NEON with smmla: Cortex-A510, A710 and later. smmla multiplies two tokens by two rows over eight columns, so a
   panel's lanes are (token 0, row 0), (token 0, row 1), (token 1, row 0), (token 1, row 1). */
#include "sdot.h"

#include "vector/unpack.h"

enum { PAIRS = 2 * PANEL_VECTORS }; /* of rows */

typedef struct {
    int8x16_t codes[GROUPS / 2][PAIRS];
    struct {
        vf scale[PAIRS], minimum[PAIRS];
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

INLINE void panel_store(layout l, panel_block *block, int vector, const vi *codes, const vf *scales, const vf *minimums)
{
    UNROLL for (int which = 0; which < 2; which++) {
        UNROLL for (int i = 0; i < GROUPS / 2; i++)
            block->codes[i][2 * vector + which] =
                (int8x16_t)((vb)zip_words(codes[2 * i], codes[2 * i + 1], which) - (uint8_t)l.zero);
        UNROLL for (int half = 0; half < l.scales; half++) {
            block->halves[half].scale[2 * vector + which] = zip_halves(scales[half], scales[half], which);
            if (l.minimum)
                block->halves[half].minimum[2 * vector + which] = zip_halves(minimums[half], minimums[half], which);
        }
    }
}

INLINE void panel_product(layout l, const panel_block *w, const edge_block *x, size_t blocks, bool resume,
                          float *out, size_t stride)
{
    vf sums[2][PAIRS] = {0}; /* by pair of tokens */
    if (resume)
        UNROLL for (int t = 0; t < 2; t++)
            UNROLL for (int r = 0; r < PAIRS; r++) {
                const float *rows = out + 2 * t * stride + r / 2 * LANES;
                sums[t][r] = zip_halves(load(rows), load(rows + stride), r % 2);
            }

    for (const panel_block *end = w + blocks; w < end; w++, x++)
        UNROLL for (int half = 0; half < l.scales; half++) {
            int32x4_t dots[2][PAIRS];
            UNROLL for (int i = 0; i < GROUPS / 2 / l.scales; i++)
                UNROLL for (int t = 0; t < 2; t++)
                    UNROLL for (int r = 0; r < PAIRS; r++)
                        dots[t][r] = vmmlaq_s32(i ? dots[t][r] : vdupq_n_s32(DOT_BIAS), vld1q_s8(x->q[2 * half + i][2 * t]),
                                                w->codes[2 * half + i][r]);
            vi scales = load_int(x->scale), offsets = (vi)to_float(load_int(x->offset[offset_index(l, half)]));
            UNROLL for (int t = 0; t < 2; t++)
                UNROLL for (int r = 0; r < PAIRS; r++) {
                    vf scale = w->halves[half].scale[r], term = vfused((vf)dots[t][r], scale, scale * -ROUNDER);
                    if (l.minimum)
                        term = vfused(w->halves[half].minimum[r], (vf)zip_words(offsets, offsets, t), term);
                    sums[t][r] = vfused(term, (vf)zip_words(scales, scales, t), sums[t][r]);
                }
        }

    UNROLL for (int t = 0; t < EDGE_QUAD; t++)
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
            store(out + t * stride + v * LANES, zip_halves(sums[t / 2][2 * v], sums[t / 2][2 * v + 1], t % 2));
}

#include "vector/matmul.h"

void edge_use_i8mm(edge_kernels *kernels) { use_matmul(kernels); }
