/* The contract's elementary functions, from add, multiply and fused multiply-add alone. */
#ifndef EDGE_ARITHMETIC_H
#define EDGE_ARITHMETIC_H

#include <string.h>

#include "kernels.h"

/* Kernels read anything smaller as zero. No product of three such values is a denormal. */
#define TINY 0x1p-40f
#define EXP2_LIMIT 40.0f
/* Adding this rounds to a whole number, ties to even, and leaves it in the low bits. */
#define ROUNDER 0x1.8p23f
#define ROUNDER_BITS 0x4b400000
#define LOG2_E 0x1.715476p0f
/* gelu(x) = x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)) */
#define GELU_LINEAR 1.5957691216057308f
#define GELU_CUBIC 0.07135481627260025f
#define MASKED (-0x1p126f) /* the score of a position that a query can't see */
#define F16_MAX 65504.0f
#define F16_MIN 0x1p-14f
#define WEIGHT_ONE 0x1p30f /* the likeliest token's weight in sampling */

/* 2^f on [-1/2, 1/2], highest power first, fitted for the least relative error. */
static const float EXP2_TERMS[6] = {0x1.5bba14p-10f, 0x1.3cea88p-7f, 0x1.c6b752p-5f, 0x1.ebf9bcp-3f,
                                    0x1.62e42ap-1f, 1.0f};

INLINE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
INLINE float magnitude(float x) { return __builtin_fabsf(x); }
INLINE float larger(float a, float b) { return a > b ? a : b; }
INLINE float smaller(float a, float b) { return a < b ? a : b; }
/* Flushes to +0 what is smaller than TINY, or is not a number. So the sign of an operand's zero never matters. */
INLINE float cut(float x) { return magnitude(x) >= TINY ? x : 0.0f; }

INLINE uint32_t bits_of(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE float from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* |x| < 2^22 */
INLINE int32_t nearest(float x) { return (int32_t)(bits_of(x + ROUNDER) - ROUNDER_BITS); }

/* x <= EXP2_LIMIT. Zero from -EXP2_LIMIT down. */
INLINE float power_of_two(float x)
{
    if (!(x > -EXP2_LIMIT))
        return 0.0f;
    float rounded = x + ROUNDER, fraction = x - (rounded - ROUNDER), y = EXP2_TERMS[0];
    for (int i = 1; i < 6; i++)
        y = fused(y, fraction, EXP2_TERMS[i]);
    return from_bits(bits_of(y) + (bits_of(rounded) << 23));
}

#define RECIPROCAL_GUESS 0x7ef311c7u

/* x > 0. A guess from the exponent, then Newton's method. */
INLINE float reciprocal(float x)
{
    float y = from_bits(RECIPROCAL_GUESS - bits_of(x));
    for (int i = 0; i < 3; i++)
        y = fused(y, fused(-x, y, 1.0f), y);
    return y;
}

INLINE float capped_power_of_two(float x) { return power_of_two(smaller(x, EXP2_LIMIT)); }
INLINE float sigmoid(float x) { return reciprocal(1.0f + capped_power_of_two(x * -LOG2_E)); }

/* cap * tanh(x / cap) */
INLINE float softcap(float x, float cap) { return fused(sigmoid(x * (2.0f * reciprocal(cap))), 2.0f, -1.0f) * cap; }

/* ln(1 + u) = 2 * atanh(z), where z = u / (2 + u) <= 1 / 3. These are that series' terms in z * z, highest first. */
static const float ATANH_TERMS[7] = {2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f};

INLINE float inverse_root(float x)
{
    float y = from_bits(0x5f375a86u - (bits_of(x) >> 1));
    for (int i = 0; i < 3; i++)
        y = fused(0.5f * y, fused(-(x * y), y, 1.0f), y);
    return y;
}

INLINE float inverse_rms(float squares, size_t n, float epsilon)
{
    return inverse_root(fused(squares, reciprocal((float)n), epsilon));
}

/* Values up to `largest` become int8 when multiplied by int8_factor, and come back by int8_scale. */
INLINE float int8_factor(float largest) { return largest >= TINY ? 127.0f * reciprocal(largest) : 0.0f; }
INLINE float int8_scale(float largest) { return cut(largest) * (1.0f / 127.0f); }

/* Exact, subnormals included. */
INLINE float from_f16(uint16_t h)
{
    uint32_t rest = h & 0x7fffu;
    float x = rest < 0x400 ? (float)rest * 0x1p-24f : from_bits((rest << 13) + (112u << 23));
    return h & 0x8000u ? -x : x;
}

/* Rounds to nearest even, saturates, and writes no subnormals. */
INLINE uint16_t to_f16(float x)
{
    if (!(magnitude(x) >= F16_MIN))
        return 0;
    uint32_t bits = bits_of(smaller(magnitude(x), F16_MAX)) - (112u << 23);
    return (uint16_t)((bits + 0xfff + (bits >> 13 & 1)) >> 13 | (bits_of(x) >> 16 & 0x8000u));
}

INLINE void rotate(float *x, float *y, float cosine, float sine)
{
    float a = cut(*x), b = cut(*y);
    *x = fused(a, cosine, -(b * sine));
    *y = fused(a, sine, b * cosine);
}

/* Whole-number weights make every later sum exact, in any order. */
INLINE uint32_t token_weight(float logit, float top, float factor)
{
    return (uint32_t)(power_of_two((cut(logit) - top) * factor) * WEIGHT_ONE);
}

/* The Hadamard transform covers runs of this many values: the largest power of two in n. */
INLINE size_t hadamard_run(size_t n) { return n & -n; }

/* How two partial results' weights are brought to their common maximum. */
INLINE void merge_totals(edge_partial *into, const edge_partial *part, float *into_factor, float *part_factor)
{
    float max = larger(into->max, part->max);
    *into_factor = power_of_two(into->max - max);
    *part_factor = power_of_two(part->max - max);
    into->total = fused(part->total, *part_factor, into->total * *into_factor);
    into->max = max;
}

#endif
