/* The definition of the element-wise functions. */
#include "arithmetic.h"
#include "scalar.h"

/* max(x, 0) + ln(1 + e ^ -|x|) */
INLINE float softplus(float x)
{
    float u = power_of_two(magnitude(x) * -LOG2_E), z = u * reciprocal(2.0f + u), series = ATANH_TERMS[0];
    for (int i = 1; i < 7; i++)
        series = fused(series, z * z, ATANH_TERMS[i]);
    return fused(z, series, larger(x, 0.0f));
}

INLINE float gelu(float x) { return x * sigmoid(x * fused(x * x, GELU_CUBIC, GELU_LINEAR)); }

INLINE float apply(edge_function function, float a, float b, float c, float value)
{
    switch (function) {
    case EDGE_ADD: return a + b;
    case EDGE_MULTIPLY: return a * b;
    case EDGE_MULTIPLY_ADD: return fused(a, b, c);
    case EDGE_LERP: return fused(cut(b - a), c, a);
    case EDGE_EXP2: return capped_power_of_two(a * b);
    case EDGE_SQUARED_RELU: return larger(a, 0.0f) * larger(a, 0.0f);
    case EDGE_SIGMOID: return sigmoid(a);
    case EDGE_TANH: return fused(sigmoid(a + a), 2.0f, -1.0f);
    case EDGE_GLU: return sigmoid(a) * b;
    case EDGE_SWIGLU: return a * sigmoid(a) * b;
    case EDGE_GEGLU: return gelu(a) * b;
    case EDGE_SILU: return a * sigmoid(a);
    case EDGE_SOFTPLUS: return softplus(a);
    case EDGE_SOFTCAP: return softcap(a, value);
    case EDGE_ADD_SCALED: return fused(b, value, a);
    case EDGE_GELU: return gelu(a);
    case EDGE_CLAMP: return smaller(larger(a, b), c);
    case EDGE_FUNCTIONS: break;
    }
    __builtin_trap();
}

INLINE float operand(edge_columns x, size_t row, size_t i) { return cut(x.first[row * x.stride + i]); }

INLINE void map(edge_function function, int operands, const edge_map *m)
{
    for (size_t row = 0; row < m->rows; row++)
        for (size_t i = 0; i < m->n; i++)
            m->y.first[row * m->y.stride + i] =
                apply(function, operand(m->a, row, i), operands > 1 ? operand(m->b, row, i) : 0,
                      operands > 2 ? operand(m->c, row, i) : 0, m->value);
}

#define MAP(name, operands) \
    static void map_##name(const edge_map *m) { map(EDGE_##name, operands, m); }
EDGE_FUNCTION_LIST(MAP)

void edge_use_scalar_maps(edge_kernels *kernels) { EDGE_FUNCTION_LIST(USE_MAP) }
