/* AVX-512 with VNNI. */
#include <immintrin.h>

#define LANES 16
#define DIRECT_QUADS 2
#include "vector/types.h"

enum { DOT_RUN = 1, DOT_BIAS = 0, SIGNED_ZERO = 128, PANEL_VECTORS = 2, ATTENTION_VECTORS = 4 };

INLINE vf vfused(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf vlarger(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vf vsmaller(vf a, vf b) { return _mm512_min_ps(a, b); }
INLINE vf load_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
INLINE vf load_bf16(const void *p) { return (vf)((vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256(p)) << 16); }
INLINE vu load_bytes(const void *p) { return (vu)_mm512_cvtepu8_epi32(_mm_loadu_si128(p)); }
INLINE void store_f16(void *p, vf v) { _mm256_storeu_si256(p, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }
INLINE bool any(vi mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }
INLINE vb bytes_right(vb v, int n) { return (vb)((vu)v >> n); }

INLINE void store_int8(int8_t *p, vi a, vi b)
{
    _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((__m512i)a));
    _mm_storeu_si128((__m128i *)p + 1, _mm512_cvtepi32_epi8((__m512i)b));
}

/* Packing leaves four values of each token in each 128 bits, and a block wants eight. */
#define OWN_STORE_HALF_BLOCK

INLINE void store_half_block(int8_t *q, vi (*whole)[1])
{
    const vi order = {0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15};
    __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)whole[0][0], (__m512i)whole[1][0]),
                                       _mm512_packs_epi32((__m512i)whole[2][0], (__m512i)whole[3][0]));
    _mm512_storeu_si512(q, _mm512_permutexvar_epi32((__m512i)order, bytes));
}

INLINE vf even_lanes(vf a, vf b) { return _mm512_shuffle_ps(a, b, 0x88); }
INLINE vf odd_lanes(vf a, vf b) { return _mm512_shuffle_ps(a, b, 0xdd); }

INLINE vf swap_lanes(vf v, int distance)
{
    const vi lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return _mm512_permutexvar_ps((__m512i)(lanes ^ distance), v);
}

INLINE vb lookup(const int8_t *table, vb codes)
{
    return (vb)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table)), (__m512i)codes);
}

#include "x86.h"

INLINE __m256 low_half(vf v) { return _mm512_castps512_ps256(v); }
INLINE __m256 high_half(vf v) { return _mm512_extractf32x8_ps(v, 1); }
INLINE float across_max(vf v) { return max_of_eight(_mm256_max_ps(low_half(v), high_half(v))); }
INLINE float across_sum(vf v) { return sum_of_eight(low_half(v) + high_half(v)); }

INLINE int32_t across_int(vi v)
{
    return sum_of_eight_ints(_mm256_add_epi32((__m256i)low_half((vf)v), (__m256i)high_half((vf)v)));
}

/* Assembly, because GCC copies the sum to another register around the intrinsic. */
INLINE vi dot(vi sum, const vi *codes, const vx *x, int n, dot_range range)
{
    (void)n;
    __asm__("vpdpbusd %2, %1, %0"
            : "+v"(sum)
            : "v"(range.positive_x ? *x : *codes), "v"(range.positive_x ? *codes : *x));
    return sum;
}

#include "vector/attention.h"
#include "vector/float_matmul.h"
#include "vector/panel.h"
#include "vector/rows.h"

#include "vector/matmul.h"
#include "vector/sketch.h"

void edge_use_avx512(edge_kernels *kernels)
{
    use_rows(kernels);
    use_float_matmul(kernels);
    use_matmul(kernels);
    use_sketch(kernels);
    use_attention(kernels, true);
}
