/* The element-wise functions. ../scalar_maps.c defines them. */
#ifndef EDGE_VECTOR_MAPS_H
#define EDGE_VECTOR_MAPS_H

#include "arithmetic.h"

INLINE void powers(vf *x, int n)
{
    EACH_VECTOR x[k] = vsmaller(x[k], splat(EXP2_LIMIT));
    powers_of_two(x, n);
}

INLINE void sigmoids(vf *x, int n)
{
    EACH_VECTOR x[k] *= -LOG2_E;
    powers(x, n);
    EACH_VECTOR x[k] += 1.0f;
    reciprocals(x, n);
}

/* ln(1 + 2 ^ x), for x <= 0, as its two factors: `z` and the series, which replaces x. */
INLINE void logarithms(vf *x, vf *z, int n)
{
    powers_of_two(x, n);
    EACH_VECTOR z[k] = 2.0f + x[k];
    reciprocals(z, n);
    EACH_VECTOR z[k] *= x[k], x[k] = splat(ATANH_TERMS[0]);
    UNROLL for (int term = 1; term < 7; term++)
        EACH_VECTOR x[k] = vfused(x[k], z[k] * z[k], splat(ATANH_TERMS[term]));
}

/* A function has three parts: `before` gives the argument of its exponential or sigmoid, if it has one; those are
   computed for several vectors together; and `after` makes the result of that, which it gets as `chained`. */
INLINE vf before(edge_function function, vf a, const float *b, float value)
{
    switch (function) {
    case EDGE_EXP2: return a * load_cut(b);
    case EDGE_TANH: return a + a;
    case EDGE_GELU:
    case EDGE_GEGLU: return a * vfused(a * a, splat(GELU_CUBIC), splat(GELU_LINEAR));
    case EDGE_SOFTPLUS: return vmagnitude(a) * -LOG2_E;
    case EDGE_SOFTCAP: return a * (2.0f * reciprocal(value));
    default: return a;
    }
}

INLINE vf after(edge_function function, vf chained, vf z, vf a, const float *b, const float *c, float value)
{
    switch (function) {
    case EDGE_ADD: return a + load_cut(b);
    case EDGE_MULTIPLY: return a * load_cut(b);
    case EDGE_MULTIPLY_ADD: return vfused(a, load_cut(b), load_cut(c));
    case EDGE_LERP: return vfused(vcut(load_cut(b) - a), load_cut(c), a);
    case EDGE_SQUARED_RELU: return keep(a > 0.0f, a * a);
    case EDGE_TANH: return vfused(chained, splat(2.0f), splat(-1.0f));
    case EDGE_GLU: return chained * load_cut(b);
    case EDGE_SWIGLU:
    case EDGE_GEGLU: return a * chained * load_cut(b);
    case EDGE_GELU:
    case EDGE_SILU: return a * chained;
    case EDGE_SOFTPLUS: return vfused(z, chained, keep(a > 0.0f, a));
    case EDGE_SOFTCAP: return vfused(chained, splat(2.0f), splat(-1.0f)) * value;
    case EDGE_ADD_SCALED: return vfused(load_cut(b), splat(value), a);
    case EDGE_CLAMP: return vsmaller(vlarger(a, load_cut(b)), load_cut(c));
    case EDGE_EXP2:
    case EDGE_SIGMOID: return chained;
    case EDGE_FUNCTIONS: break;
    }
    __builtin_trap();
}

INLINE float *nth(edge_columns x, size_t k) { return x.first + k * x.stride; }

/* On n vectors, each a stride from the one before. */
INLINE void map_vectors(edge_function function, int n, edge_columns y, edge_columns a, edge_columns b, edge_columns c,
                        float value)
{
    vf first[CHAINS], x[CHAINS], z[CHAINS] = {0};
    EACH_VECTOR first[k] = load_cut(nth(a, k));
    EACH_VECTOR x[k] = before(function, first[k], nth(b, k), value);
    if (function == EDGE_EXP2)
        powers(x, n);
    else if (function == EDGE_SOFTPLUS)
        logarithms(x, z, n);
    else if (function >= EDGE_SIGMOID && function != EDGE_ADD_SCALED && function != EDGE_CLAMP)
        sigmoids(x, n);
    EACH_VECTOR x[k] = after(function, x[k], z[k], first[k], nth(b, k), nth(c, k), value);
    EACH_VECTOR store(nth(y, k), x[k]);
}

INLINE void map(edge_function function, edge_map m)
{
    size_t row = 0;
    /* Where a tile is a single vector, the chains come from several rows. */
#define DOWN(x) (edge_columns){nth(m.x, row) + i, m.x.stride}
    for (; PARTS == 1 && row + CHAINS <= m.rows; row += CHAINS)
        for (size_t i = 0; i < m.n; i += EDGE_TILE)
            map_vectors(function, CHAINS, DOWN(y), DOWN(a), DOWN(b), DOWN(c), m.value);
#define ACROSS(x) (edge_columns){nth(m.x, row) + i, LANES}
    for (; row < m.rows; row++)
        for (size_t i = 0; i < m.n; i += EDGE_TILE)
            map_vectors(function, PARTS, ACROSS(y), ACROSS(a), ACROSS(b), ACROSS(c), m.value);
#undef DOWN
#undef ACROSS
}

#endif
