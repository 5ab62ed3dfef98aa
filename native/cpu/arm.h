/* What every NEON set shares: all the primitives that vector/types.h asks for, except the int8 dot. */
#include <arm_neon.h>

#define LANES 4
#include "vector/types.h"

enum { DOT_BIAS = ROUNDER_BITS, SIGNED_ZERO = 0 };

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

INLINE vu load_bytes(const void *p)
{
    const vu places = {0xffffff00, 0xffffff01, 0xffffff02, 0xffffff03}; /* tbl gives 0 for an index past its table */
    return (vu)vqtbl1q_u8((uint8x16_t)splat_word(p, 0), (uint8x16_t)places);
}

INLINE vf even_lanes(vf a, vf b) { return (vf)vuzp1q_f32((float32x4_t)a, (float32x4_t)b); }
INLINE vf odd_lanes(vf a, vf b) { return (vf)vuzp2q_f32((float32x4_t)a, (float32x4_t)b); }

INLINE vf swap_lanes(vf v, int distance)
{
    return (vf)(distance == 1 ? vrev64q_f32((float32x4_t)v) : vextq_f32((float32x4_t)v, (float32x4_t)v, 2));
}

/* Conversions and shifts each have one pipe, so a byte is put under ROUNDER's top half instead. */
#define OWN_SUB_SCALES

INLINE vf above_rounder(vb bytes, int byte)
{
    uint8x16_t all = (uint8x16_t)bytes, none = {0};
    uint16x8_t two = (uint16x8_t)(byte % 2 ? vtrn2q_u8(all, none) : vtrn1q_u8(all, none));
    uint16x8_t top = vdupq_n_u16(ROUNDER_BITS >> 16);
    return (vf)(byte / 2 ? vtrn2q_u16(two, top) : vtrn1q_u16(two, top));
}

INLINE vf signed_byte(vi words, int byte) { return above_rounder((vb)words ^ 128, byte) - (ROUNDER + 128); }

INLINE vf unsigned_byte(vi words, int byte, int from, int width)
{
    return above_rounder((vb)words >> from & (uint8_t)((1 << width) - 1), byte) - ROUNDER;
}

/* Keeps an address in a register. GCC would work out a known one anew for each load. */
INLINE const void *hidden(const void *p)
{
    __asm__("" : "+r"(p));
    return p;
}

/* fmla overwrites its addend, so each use of a term needs a copy. A load makes one outside the vector pipes. */
#define OWN_ELEMENTS

INLINE vf exp2_term(int i)
{
#define TERM(i) {EXP2_TERMS[i], EXP2_TERMS[i], EXP2_TERMS[i], EXP2_TERMS[i]}
    static const volatile vf TERMS[] = {TERM(0), TERM(1), TERM(2), TERM(3), TERM(4), TERM(5)};
#undef TERM
    return ((const volatile vf *)hidden((const void *)TERMS))[i];
}

INLINE vf vmagnitude(vf x) { return (vf)vabsq_f32((float32x4_t)x); }

/* Assembly, because GCC makes two instructions of the intrinsic when one operand is a constant. */
INLINE vi not_tiny(vf x)
{
    vi mask;
    __asm__("facge %0.4s, %1.4s, %2.4s" : "=w"(mask) : "w"(x), "w"(splat(TINY)));
    return mask;
}

/* fmla multiplies by a lane, so one load serves four rows. */
#define OWN_FACTORS
enum { FACTORS = LANES };

INLINE vf nth_factor(const float *x, int k)
{
    vf all = load(x);
    __asm__("" : "+w"(all)); /* or GCC takes it apart through integer registers */
    return splat(all[k]);
}

/* Puts bits [from, from + width) of `high` above a nibble of `low`. An insert saves a mask. */
#define OWN_JOIN

INLINE vb join_planes(vi low, int nibble, vi high, int from, int width)
{
    uint8x16_t top = from < 4 ? (uint8x16_t)high << (4 - from) : (uint8x16_t)high >> (from - 4);
    uint8x16_t both = nibble ? vsriq_n_u8(top, (uint8x16_t)low, 4) : vbslq_u8(vdupq_n_u8(15), (uint8x16_t)low, top);
    return (vb)both & (uint8_t)((16 << width) - 1);
}
