/* AVX2 with FMA and F16C. */
#include <immintrin.h>

#define LANES 8
#include "vector/types.h"
#include "x86.h"

enum { DOT_RUN = 8, DOT_BIAS = 0, SIGNED_ZERO = 0, PANEL_VECTORS = PARTS, ATTENTION_VECTORS = 2 };

INLINE vf vfused(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf vlarger(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf vsmaller(vf a, vf b) { return _mm256_min_ps(a, b); }
INLINE vf load_f16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
INLINE vf load_bf16(const void *p) { return (vf)((vu)_mm256_cvtepu16_epi32(_mm_loadu_si128(p)) << 16); }
INLINE vu load_bytes(const void *p) { return (vu)_mm256_cvtepu8_epi32(_mm_loadl_epi64(p)); }
INLINE void store_f16(void *p, vf v) { _mm_storeu_si128(p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }
INLINE bool any(vi mask) { return _mm256_movemask_ps((vf)mask) != 0; }
INLINE vb bytes_right(vb v, int n) { return (vb)((vu)v >> n); }
INLINE float across_max(vf v) { return max_of_eight(v); }
INLINE float across_sum(vf v) { return sum_of_eight(v); }
INLINE int32_t across_int(vi v) { return sum_of_eight_ints((__m256i)v); }

INLINE void store_int8(int8_t *p, vi a, vi b)
{
    __m256i words = _mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)a, (__m256i)b), 0xd8);
    _mm_storeu_si128((__m128i *)p, _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}

INLINE vf even_lanes(vf a, vf b) { return _mm256_shuffle_ps(a, b, 0x88); }
INLINE vf odd_lanes(vf a, vf b) { return _mm256_shuffle_ps(a, b, 0xdd); }

INLINE vf swap_lanes(vf v, int distance)
{
    return _mm256_permutevar8x32_ps(v, (__m256i)((vi){0, 1, 2, 3, 4, 5, 6, 7} ^ distance));
}

INLINE vb lookup(const int8_t *table, vb codes)
{
    __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (vb)_mm256_shuffle_epi8(both, (__m256i)codes);
}

INLINE vi magnitudes_of(vi codes) { return (vi)_mm256_abs_epi8((__m256i)codes); }
INLINE vi add_pairs(vi a, vi b) { return (vi)_mm256_add_epi16((__m256i)a, (__m256i)b); }
INLINE vi widen(vi pairs) { return (vi)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1)); }

/* maddubs multiplies unsigned by signed bytes, and adds each two products in 16 bits. Signed codes give their signs to
   x, and only they need their `magnitudes`. */
INLINE vi byte_pairs(vi codes, vi magnitudes, vx x, dot_range range)
{
    __m256i w = (__m256i)codes, a = (__m256i)x;
    return (vi)(range.positive_x     ? _mm256_maddubs_epi16(a, w)
                : range.largest < 64 ? _mm256_maddubs_epi16(w, a)
                                     : _mm256_maddubs_epi16((__m256i)magnitudes, _mm256_sign_epi8(a, w)));
}

/* How many such pairs can be added without overflow. */
INLINE int longest_run(dot_range range) { return INT16_MAX / (2 * 127 * range.largest); }

INLINE vi dot(vi sum, const vi *codes, const vx *x, int n, dot_range range)
{
    int run = longest_run(range);
    vi pairs = {0};
    UNROLL for (int i = 0; i < n; i++) {
        pairs = add_pairs(pairs, byte_pairs(codes[i], magnitudes_of(codes[i]), x[i], range));
        __asm__("" : "+x"(pairs)); /* or GCC makes all the products first, and spills them */
        if ((i + 1) % run == 0 || i + 1 == n) {
            sum += widen(pairs);
            __asm__("" : "+x"(sum));
            pairs = (vi){0};
        }
    }
    return sum;
}

#include "avx2_matmul.h"
#include "vector/attention.h"
#include "vector/float_matmul.h"
#include "vector/rows.h"

#include "vector/matmul.h"
#include "vector/sketch.h"

void edge_use_avx2(edge_kernels *kernels)
{
    use_rows(kernels);
    use_float_matmul(kernels);
    use_matmul(kernels);
    use_sketch(kernels);
    use_attention(kernels, true);
}
