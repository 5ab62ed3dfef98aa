/* vector/panel.h, and vector/matmul.h's direct_block, for AVX2. Both work on a whole tile, so that each word of
   activations is loaded once for its two parts. */
#include "vector/unpack.h"

#define OWN_DIRECT_BLOCK

typedef struct {
    vi codes[GROUPS][PARTS];
    vi magnitudes[GROUPS][PARTS]; /* of signed codes */
    vf scale[2][PARTS], minimum[2][PARTS];
} panel_block;

/* Sums of larger unsigned codes would overflow 16 bits, but fit once the middle code times the activations is taken
   away. That can be done first, since the additions wrap around. */
INLINE int middle_code(layout l) { return !signed_codes(l) && l.bits > 4 ? 1 << (l.bits - 1) : 0; }

/* Whether a dot can stay in 16 bits until its last group. */
INLINE bool narrow_dots(layout l) { return !signed_codes(l) || l.table == TABLE_FP4; }

/* Where each token's two 16-bit sums start, in the first of its two words. */
INLINE void middle_products(layout l, int half, int32_t (*starts)[EDGE_QUAD][2], const edge_block *x)
{
    int count = GROUPS / 2 / l.scales;
    __m256i sums = _mm256_setzero_si256(), middle = _mm256_set1_epi8((char)middle_code(l));
    UNROLL for (int i = 0; i < count; i++)
        sums = _mm256_sub_epi16(sums, _mm256_maddubs_epi16(middle, (__m256i)load_int(x->q[half * count + i])));
    _mm256_storeu_si256((__m256i *)starts, _mm256_add_epi16(sums, _mm256_srli_epi64(sums, 32)));
    __asm__("" : "+m"(*starts)); /* loads spread the words with less work than GCC's shuffles */
}

/* One scale's dots, from a panel's block, or from the packed codes at `w` if `packed`. */
INLINE void tile_dots(layout l, int tokens, int half, vi (*dots)[PARTS], bool packed, const uint8_t *w,
                      const panel_block *block, const edge_block *x)
{
    int groups = GROUPS / l.scales, middle = middle_code(l), run = narrow_dots(l) ? 1 : longest_run(codes_range(l));
    int32_t starts[EDGE_QUAD][2] = {0};
    if (middle)
        middle_products(l, half, &starts, x);
    UNROLL for (int t = 0; t < tokens; t++)
        UNROLL for (int part = 0; part < PARTS; part++)
            dots[t][part] = splat_int(starts[t][0]);
    UNROLL for (int i = 0; i < groups; i += run) {
        int group = half * groups + i;
        vi codes[2][PARTS], magnitudes[2][PARTS];
        UNROLL for (int k = 0; k < run; k++)
            UNROLL for (int part = 0; part < PARTS; part++) {
                codes[k][part] = packed ? read_codes(l, w + part * VECTOR, group + k) : block->codes[group + k][part];
                __asm__ volatile("" : "+x"(codes[k][part]));
                magnitudes[k][part] = packed ? magnitudes_of(codes[k][part]) : block->magnitudes[group + k][part];
            }
        UNROLL for (int t = 0; t < tokens; t++)
            UNROLL for (int part = 0; part < PARTS; part++) {
                vi pairs = {0};
                UNROLL for (int k = 0; k < run; k++)
                    pairs = add_pairs(pairs, byte_pairs(codes[k][part], magnitudes[k][part],
                                                        group_operand(x, t, group + k), codes_range(l)));
                dots[t][part] = narrow_dots(l) ? add_pairs(dots[t][part], pairs) : dots[t][part] + widen(pairs);
                __asm__ volatile("" : "+x"(dots[t][part])); /* or GCC makes all the products first, and spills them */
            }
    }
    UNROLL for (int t = 0; t < tokens * narrow_dots(l); t++)
        UNROLL for (int part = 0; part < PARTS; part++) {
            dots[t][part] = widen(dots[t][part]);
            if (l.zero != middle)
                dots[t][part] += start_dot(l, x, half, t, l.zero) - start_dot(l, x, half, t, middle);
        }
}

INLINE void finish_dots(layout l, int tokens, int half, vf (*sums)[PARTS], vi (*dots)[PARTS], const vf *scales,
                        const vf *minimums, const edge_block *x)
{
    UNROLL for (int t = 0; t < tokens; t++)
        UNROLL for (int part = 0; part < PARTS; part++)
            sums[t][part] = finish_dot(l, sums[t][part], dots[t][part], scales[part], minimums[part], x, half, t);
}

INLINE void direct_block(layout l, int tokens, vf (*sums)[PARTS], const uint8_t *w, const unit_scales *s, int j,
                         const edge_block *x, size_t blocks)
{
    (void)blocks;
    UNROLL for (int half = 0; half < l.scales; half++) {
        vi dots[EDGE_QUAD][PARTS];
        int number = j * l.scales + half;
        tile_dots(l, tokens, half, dots, true, w, NULL, x);
        finish_dots(l, tokens, half, sums, dots, s->scale[number], s->minimum[number], x);
    }
}

INLINE void panel_store(layout l, panel_block *block, int part, const vi *codes, const vf *scales, const vf *minimums)
{
    UNROLL for (int group = 0; group < GROUPS; group++) {
        block->codes[group][part] = codes[group];
        if (signed_codes(l))
            block->magnitudes[group][part] = magnitudes_of(codes[group]);
    }
    UNROLL for (int half = 0; half < l.scales; half++) {
        block->scale[half][part] = scales[half];
        if (l.minimum)
            block->minimum[half][part] = minimums[half];
    }
}

INLINE void panel_product(layout l, const panel_block *w, const edge_block *x, size_t blocks, bool resume, bool last,
                          float *out, size_t stride)
{
    (void)last;
    vf sums[EDGE_QUAD][PARTS];
    UNROLL for (int t = 0; t < EDGE_QUAD; t++)
        UNROLL for (int part = 0; part < PARTS; part++)
            sums[t][part] = resume ? load(out + t * stride + part * LANES) : splat(0.0f);

    for (const panel_block *end = w + blocks; w < end; w++, x++)
        UNROLL for (int half = 0; half < l.scales; half++) {
            vi dots[EDGE_QUAD][PARTS];
            tile_dots(l, EDGE_QUAD, half, dots, false, NULL, w, x);
            finish_dots(l, EDGE_QUAD, half, sums, dots, w->scale[half], w->minimum[half], x);
        }

    UNROLL for (int t = 0; t < EDGE_QUAD; t++)
        UNROLL for (int part = 0; part < PARTS; part++)
            store(out + t * stride + part * LANES, sums[t][part]);
}
