/* ../arithmetic.h, lane by lane. */
#ifndef EDGE_VECTOR_ARITHMETIC_H
#define EDGE_VECTOR_ARITHMETIC_H

#ifndef OWN_ELEMENTS
INLINE vf exp2_term(int i) { return splat(EXP2_TERMS[i]); }
INLINE vf vmagnitude(vf x) { return (vf)((vi)x & 0x7fffffff); }
INLINE vi not_tiny(vf x) { return vmagnitude(x) >= TINY; }
#endif

#ifndef OWN_FACTORS
enum { FACTORS = 1 }; /* that one load brings */
INLINE vf nth_factor(const float *x, int k) { return splat(x[k]); }
#endif

INLINE vf vcut(vf x) { return keep(not_tiny(x), x); }
INLINE vf load_cut(const float *p) { return vcut(load(p)); }
INLINE vi vnearest(vf x) { return (vi)((vu)(x + ROUNDER) - ROUNDER_BITS); }

/* Loops take a tile at a time, and store only after they have loaded it all, so that its parts can overlap. */
#define EACH_PART_OF_TILE UNROLL for (int part = 0, at = 0; part < PARTS; part++, at += LANES)

INLINE void store_tile(float *y, const vf *parts) { EACH_PART_OF_TILE store(y + at, parts[part]); }

/* These functions are long chains of dependent instructions. They work in place on n <= CHAINS vectors, interleaved,
   which hides each instruction's latency. */
enum { CHAINS = PARTS > 1 ? PARTS : 4 };
#define EACH_VECTOR UNROLL for (int k = 0; k < n; k++)

INLINE void powers_of_two(vf *x, int n)
{
    vf rounded[CHAINS], fraction[CHAINS], y[CHAINS];
    EACH_VECTOR rounded[k] = x[k] + ROUNDER;
    EACH_VECTOR fraction[k] = x[k] - (rounded[k] - ROUNDER), y[k] = splat(EXP2_TERMS[0]);
    UNROLL for (int i = 1; i < 6; i++)
        EACH_VECTOR y[k] = vfused(y[k], fraction[k], exp2_term(i));
    EACH_VECTOR x[k] = keep(x[k] > -EXP2_LIMIT, (vf)((vu)y[k] + ((vu)rounded[k] << 23)));
}

INLINE void reciprocals(vf *x, int n)
{
    vf y[CHAINS], error[CHAINS];
    EACH_VECTOR y[k] = (vf)(RECIPROCAL_GUESS - (vu)x[k]);
    UNROLL for (int i = 0; i < 3; i++) {
        EACH_VECTOR error[k] = vfused(-x[k], y[k], exp2_term(5)); /* which is 1 */
        EACH_VECTOR y[k] = vfused(y[k], error[k], y[k]);
    }
    EACH_VECTOR x[k] = y[k];
}

INLINE vf vpower_of_two(vf x)
{
    powers_of_two(&x, 1);
    return x;
}

INLINE vf int8_factors(vf largest)
{
    vf inverse = largest;
    reciprocals(&inverse, 1);
    return keep(largest >= TINY, 127.0f * inverse);
}

INLINE vf int8_scales(vf largest) { return vcut(largest) * (1.0f / 127.0f); }

/* Going across lanes is slow, so these do it for a quad of vectors at once. Lane t of the result is for v[t]. */
#define EACH_OF_QUAD UNROLL for (int t = 0; t < EDGE_QUAD; t++)

INLINE vf larger_pairs(vf a, vf b) { return vlarger(even_lanes(a, b), odd_lanes(a, b)); }
INLINE vu added_pairs(vu a, vu b) { return (vu)even_lanes((vf)a, (vf)b) + (vu)odd_lanes((vf)a, (vf)b); }

INLINE vf quad_max(const vf *v)
{
    vf all = larger_pairs(larger_pairs(v[0], v[1]), larger_pairs(v[2], v[3]));
    UNROLL for (int distance = EDGE_QUAD; distance < LANES; distance *= 2)
        all = vlarger(all, swap_lanes(all, distance));
    return all;
}

INLINE vu quad_sum(const vu *v)
{
    vu all = added_pairs(added_pairs(v[0], v[1]), added_pairs(v[2], v[3]));
    UNROLL for (int distance = EDGE_QUAD; distance < LANES; distance *= 2)
        all += (vu)swap_lanes((vf)all, distance);
    return all;
}

INLINE void store_quad(void *p, vu v) { memcpy(p, &v, EDGE_QUAD * sizeof v[0]); }

INLINE vi lane_numbers(void)
{
    static const int32_t NUMBERS[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_int(NUMBERS);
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
