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

#define MAP(name, operands)                                                                                          \
    static void map_##name(float *y, const float *a, const float *b, const float *c, float value, size_t n)          \
    {                                                                                                                \
        for (size_t i = 0; i < n; i++)                                                                               \
            y[i] = apply(EDGE_##name, cut(a[i]), operands > 1 ? cut(b[i]) : 0, operands > 2 ? cut(c[i]) : 0, value); \
    }
EDGE_FUNCTION_LIST(MAP)

void edge_use_scalar_maps(edge_kernels *kernels) { EDGE_FUNCTION_LIST(USE_MAP) }
