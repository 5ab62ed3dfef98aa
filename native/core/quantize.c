/* Searches for the scales of Q4_K and Q6_K blocks. A block's f16 scales are fixed first, from its extremes. Each
   sub-block then tries the whole-number sub-scales near its own range, and keeps those with the least squared error.

   Loops run across sub-blocks, so a compiler can vectorise them although each sum has one order. Every step is one
   operation that IEEE 754 defines exactly, so all machines get the same bytes. */
#include <stdbool.h>

#include "../cpu/arithmetic.h"

enum { COLUMNS = 256, F16_INFINITY = 0x7c00, F16_SIGN = 0x8000 };

/* No NaN or -0 comes here, so both forms give the same. Each takes two instructions on its own machine. */
INLINE float clamp(float x, float low, float high)
{
#if defined(__aarch64__)
    return __builtin_fminf(__builtin_fmaxf(x, low), high);
#else
    return smaller(larger(x, low), high);
#endif
}

/* The nearest whole number from low to high. A value too large for ROUNDER still ends at the right bound. */
INLINE float whole(float x, float low, float high) { return clamp(x + ROUNDER - ROUNDER, low, high); }

/* The least f16 that is at least x >= 0. Unlike the KV cache, scales need the subnormals. */
static uint16_t f16_above(float x)
{
    if (x > F16_MAX)
        return F16_INFINITY;
    if (x >= F16_MIN)
        return (uint16_t)((bits_of(x) - (112u << 23) + 0x1fff) >> 13);
    uint16_t below = (uint16_t)(x * 0x1p24f);
    return below + (from_f16(below) < x);
}

/* Writes the block as x[column][sub-block], and each sub-block's range. */
INLINE void transpose(float *restrict x, float *restrict low, float *restrict high, const float *block, int subs)
{
    int size = COLUMNS / subs;
    for (int j = 0; j < subs; j++) {
        for (int i = 0; i < size; i++)
            x[i * subs + j] = block[j * size + i];
        low[j] = high[j] = cut(block[j * size]);
    }
    for (int i = 0; i < COLUMNS; i++)
        x[i] = cut(x[i]);
    for (int i = 0; i < size; i++)
        for (int j = 0; j < subs; j++) {
            low[j] = smaller(low[j], x[i * subs + j]);
            high[j] = larger(high[j], x[i * subs + j]);
        }
}

/* Rounds each x * factor + shift to a code from 0 to top. Gives each sub-block's sum of the squared errors, and
   of the errors. The squares start from TINY, so that a denormal among them changes nothing. */
INLINE void try_grid(float *restrict squares, float *restrict errors, const float *x, const float *factor,
                     const float *shift, float top, int subs)
{
    for (int j = 0; j < subs; j++) {
        float square_sum = TINY, sum = 0.0f;
#pragma GCC unroll 32
        for (int i = 0; i < COLUMNS; i += subs) {
            float exact = x[i + j] * factor[j] + shift[j], error = whole(exact, 0.0f, top) - exact;
            sum += error;
            square_sum += error * error;
        }
        squares[j] = square_sum;
        errors[j] = sum;
    }
}

INLINE void write_codes(uint8_t *codes, const float *block, float factor, float shift, float top, int size)
{
    for (int i = 0; i < size; i++)
        codes[i] = (uint8_t)whole(cut(block[i]) * factor + shift, 0.0f, top);
}

/* weight = d * s * code - dmin * n */
static void q4_k(uint16_t *scales, uint8_t *sub_scales, uint8_t *codes, const float *block)
{
    enum { SUBS = 8, SIZE = COLUMNS / SUBS };
    float x[COLUMNS], low[SUBS], high[SUBS];
    transpose(x, low, high, block, SUBS);

    float lowest = low[0], highest = high[0], widest = TINY, offset = TINY;
    for (int j = 0; j < SUBS; j++) {
        lowest = smaller(lowest, low[j]);
        highest = larger(highest, high[j]);
    }
    /* Negative scales mirror the block. Offsets only subtract, so a block of one sign is best made negative.
       Otherwise the largest magnitude is best made positive: an outlier below would make every offset coarse. */
    bool one_sign = lowest > 0 || highest < 0;
    float sign = (-lowest > highest) != one_sign ? -1.0f : 1.0f;
    for (int j = 0; j < SUBS; j++) {
        float first = sign * low[j], last = sign * high[j];
        low[j] = smaller(smaller(first, last), 0.0f);
        high[j] = larger(first, last);
        widest = larger(widest, high[j] - low[j]);
        offset = larger(offset, -low[j]);
    }
    /* Sub-scales go up to 63. The divisors leave the search room to go above the widest sub-block's own. */
    scales[0] = f16_above(widest / (15 * 62));
    scales[1] = f16_above(offset / 61);
    if (scales[0] == F16_INFINITY || scales[1] == F16_INFINITY)
        return;
    float d = from_f16(scales[0]), dmin = from_f16(scales[1]);

    float middle[SUBS], spanning[SUBS], least[SUBS], best_s[SUBS], best_n[SUBS];
    for (int j = 0; j < SUBS; j++) {
        middle[j] = 0.5f * (low[j] + high[j]);
        spanning[j] = whole((high[j] - low[j]) / (15 * d), 1, 63);
        least[j] = __builtin_inff();
        best_s[j] = best_n[j] = 0.0f;
    }
    /* The steps tried lie around the one that just spans the range: finer ones clip the extremes. Each grid is centred
       on the range, and then moved by part of a step either way. */
    for (int change = -4; change <= 3; change++)
        for (int move = -1; move <= 1; move++) {
            float s[SUBS], n[SUBS], factor[SUBS], shift[SUBS], per_n[SUBS], squares[SUBS], errors[SUBS];
            for (int j = 0; j < SUBS; j++) {
                s[j] = clamp(spanning[j] + (float)change, 1, 63);
                n[j] = whole(((7.5f + 0.3f * (float)move) * d * s[j] - middle[j]) / dmin, 0, 63);
                factor[j] = sign / (d * s[j]);
                per_n[j] = dmin * magnitude(factor[j]);
                shift[j] = n[j] * per_n[j];
            }
            try_grid(squares, errors, x, factor, shift, 15, SUBS);
            for (int j = 0; j < SUBS; j++) {
                /* With the codes held, the error is a parabola in n, so its best n needs no further pass. */
                float refit = whole(n[j] + errors[j] / (SIZE * per_n[j]), 0, 63), by = (refit - n[j]) * per_n[j];
                float error = (squares[j] + by * (by * SIZE - 2 * errors[j])) * s[j] * s[j];
                best_s[j] = error < least[j] ? s[j] : best_s[j];
                best_n[j] = error < least[j] ? refit : best_n[j];
                least[j] = smaller(error, least[j]);
            }
        }

    for (int j = 0; j < SUBS; j++) {
        float factor = sign / (d * best_s[j]);
        write_codes(codes + j * SIZE, block + j * SIZE, factor, best_n[j] * dmin * magnitude(factor), 15, SIZE);
        sub_scales[j] = (uint8_t)best_s[j];
        sub_scales[SUBS + j] = (uint8_t)best_n[j];
    }
    if (sign < 0) {
        scales[0] |= F16_SIGN;
        scales[1] |= F16_SIGN;
    }
}

/* weight = d * s * (code - 32) */
static void q6_k(uint16_t *scale, uint8_t *sub_scales, uint8_t *codes, const float *block)
{
    enum { SUBS = 16, SIZE = COLUMNS / SUBS, FINER = 2, COARSER = 13 };
    float x[COLUMNS], low[SUBS], high[SUBS];
    transpose(x, low, high, block, SUBS);

    float largest = TINY;
    for (int j = 0; j < SUBS; j++)
        largest = larger(largest, larger(-low[j], high[j]));
    *scale = f16_above(largest / (32 * (127 - COARSER)));
    if (*scale == F16_INFINITY)
        return;
    float d = from_f16(*scale);

    float sign[SUBS], spanning[SUBS], shift[SUBS], least[SUBS], best[SUBS];
    for (int j = 0; j < SUBS; j++) {
        sign[j] = high[j] > -low[j] ? -1.0f : 1.0f; /* the codes reach -32 but only 31, so the extreme gets -32 */
        spanning[j] = whole(larger(-low[j], high[j]) / (32 * d), 1, 127);
        shift[j] = 32.0f;
        least[j] = __builtin_inff();
        best[j] = 0.0f;
    }
    /* With so few values to a scale, a coarser grid often happens to pass closer to them. */
    for (int change = -FINER; change <= COARSER; change++) {
        float s[SUBS], factor[SUBS], squares[SUBS], errors[SUBS];
        for (int j = 0; j < SUBS; j++) {
            s[j] = sign[j] * larger(spanning[j] + (float)change, 1);
            factor[j] = 1 / (d * s[j]);
        }
        try_grid(squares, errors, x, factor, shift, 63, SUBS);
        for (int j = 0; j < SUBS; j++) {
            float error = squares[j] * s[j] * s[j];
            best[j] = error < least[j] ? s[j] : best[j];
            least[j] = smaller(error, least[j]);
        }
    }

    for (int j = 0; j < SUBS; j++) {
        write_codes(codes + j * SIZE, block + j * SIZE, 1 / (d * best[j]), 32, 63, SIZE);
        sub_scales[j] = (uint8_t)(int8_t)best[j];
    }
}

void edge_quantize_q4_k(uint16_t *scales, uint8_t *sub_scales, uint8_t *codes, const float *values, size_t blocks)
{
    for (size_t i = 0; i < blocks; i++)
        q4_k(scales + 2 * i, sub_scales + 16 * i, codes + COLUMNS * i, values + COLUMNS * i);
}

void edge_quantize_q6_k(uint16_t *scales, uint8_t *sub_scales, uint8_t *codes, const float *values, size_t blocks)
{
    for (size_t i = 0; i < blocks; i++)
        q6_k(scales + i, sub_scales + 16 * i, codes + COLUMNS * i, values + COLUMNS * i);
}
