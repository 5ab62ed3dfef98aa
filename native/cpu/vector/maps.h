/* The element-wise functions. ../scalar_maps.c defines them. */
#ifndef EDGE_VECTOR_MAPS_H
#define EDGE_VECTOR_MAPS_H

#include "arithmetic.h"

#define EACH_OF_TILE UNROLL for (int i = 0; i < PARTS; i++)

INLINE void powers(vf *x)
{
    EACH_OF_TILE x[i] = vsmaller(x[i], splat(EXP2_LIMIT));
    powers_of_two(x, PARTS);
}

INLINE void sigmoids(vf *x)
{
    EACH_OF_TILE x[i] *= -LOG2_E;
    powers(x);
    EACH_OF_TILE x[i] += 1.0f;
    reciprocals(x, PARTS);
}

/* ln(1 + 2 ^ x), for x <= 0, as its two factors: `z` and the series, which replaces x. */
INLINE void logarithms(vf *x, vf *z)
{
    powers_of_two(x, PARTS);
    EACH_OF_TILE z[i] = 2.0f + x[i];
    reciprocals(z, PARTS);
    EACH_OF_TILE z[i] *= x[i], x[i] = splat(ATANH_TERMS[0]);
    UNROLL for (int term = 1; term < 7; term++)
        EACH_OF_TILE x[i] = vfused(x[i], z[i] * z[i], splat(ATANH_TERMS[term]));
}

/* A function has three parts: `before` gives the argument of its exponential or sigmoid, if it has one; those are
   computed for a whole tile together; and `after` makes the result of that, which it gets as `chained`. */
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

INLINE void map(edge_function function, float *y, const float *a, const float *b, const float *c, float value, size_t n)
{
    for (size_t i = 0; i < n; i += EDGE_TILE) {
        vf first[PARTS], x[PARTS], z[PARTS] = {0};
        EACH_PART_OF_TILE first[part] = load_cut(a + i + at);
        EACH_PART_OF_TILE x[part] = before(function, first[part], b + i + at, value);
        if (function == EDGE_EXP2)
            powers(x);
        else if (function == EDGE_SOFTPLUS)
            logarithms(x, z);
        else if (function >= EDGE_SIGMOID && function != EDGE_ADD_SCALED && function != EDGE_CLAMP)
            sigmoids(x);
        EACH_PART_OF_TILE x[part] = after(function, x[part], z[part], first[part], b + i + at, c + i + at, value);
        store_tile(y + i, x);
    }
}

#endif
