/* ../arithmetic.h, lane by lane. */
#ifndef EDGE_VECTOR_ARITHMETIC_H
#define EDGE_VECTOR_ARITHMETIC_H

INLINE vf vmagnitude(vf x) { return (vf)((vi)x & 0x7fffffff); }
INLINE vf vcut(vf x) { return keep(vmagnitude(x) >= TINY, x); }
INLINE vf load_cut(const float *p) { return vcut(load(p)); }
INLINE vi vnearest(vf x) { return (vi)((vu)(x + ROUNDER) - ROUNDER_BITS); }

INLINE vf vpower_of_two(vf x)
{
    vf rounded = x + ROUNDER, fraction = x - (rounded - ROUNDER), y = splat(EXP2_TERMS[0]);
    UNROLL for (int i = 1; i < 6; i++)
        y = vfused(y, fraction, splat(EXP2_TERMS[i]));
    return keep(x > -EXP2_LIMIT, (vf)((vu)y + ((vu)rounded << 23)));
}

INLINE vf vreciprocal(vf x)
{
    vf y = (vf)(RECIPROCAL_GUESS - (vu)x);
    UNROLL for (int i = 0; i < 3; i++)
        y = vfused(y, vfused(-x, y, splat(1.0f)), y);
    return y;
}

/* The 16 partial sums, as PARTS vectors. */
INLINE float add_partial_sums(vf *sums)
{
    UNROLL for (int half = PARTS / 2; half > 0; half /= 2)
        UNROLL for (int i = 0; i < half; i++)
            sums[i] += sums[i + half];
    return across_sum(sums[0]);
}

#endif
