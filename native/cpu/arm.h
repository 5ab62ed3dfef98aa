/* What every NEON set shares: all the words of vector/types.h but the int8 dot. */
#include <arm_neon.h>

#define LANES 4
#include "vector/types.h"

enum { DOT_BIAS = ROUNDER_BITS, SIGNED_ZERO = 0 };
#define PANEL_ZERO(zero) 0

INLINE vf vfused(vf a, vf b, vf c) { return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
INLINE vf vlarger(vf a, vf b) { return (vf)vmaxnmq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE vf vsmaller(vf a, vf b) { return (vf)vminnmq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE vf load_f16(const void *p) { return (vf)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
INLINE vf load_bf16(const void *p) { return (vf)vshll_n_u16(vld1_u16(p), 16); }
INLINE void store_f16(void *p, vf v) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)v))); }
INLINE bool any(vi mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }
INLINE vb bytes_right(vb v, int n) { return v >> n; }
INLINE vb lookup(const int8_t *table, vb codes) { return (vb)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)codes); }
INLINE float across_max(vf v) { return vmaxnmvq_f32((float32x4_t)v); }
INLINE float across_sum(vf v) { return (v[0] + v[2]) + (v[1] + v[3]); }
INLINE int32_t across_int(vi v) { return vaddvq_s32((int32x4_t)v); }
INLINE void store_int8(int8_t *p, vi a, vi b) { vst1_s8(p, vmovn_s16(vuzp1q_s16((int16x8_t)a, (int16x8_t)b))); }

INLINE vf swap_lanes(vf v, int distance)
{
    return (vf)(distance == 1 ? vrev64q_f32((float32x4_t)v) : vextq_f32((float32x4_t)v, (float32x4_t)v, 2));
}
