#version 450
/* The kernels' dialect, in GLSL. assemble.py defines DOT and WIDE_FMA, and makes every float operation precise. */
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_spirv_intrinsics : require

#define floats vec4
#define uints uvec4
#define ints ivec4
#define to_float float
#define to_int int
#define to_floats vec4
#define as_floats uintBitsToFloat
#define as_signed ivec4
#define as_unsigned uvec4
#define bits_of floatBitsToUint
#define magnitude abs
#define at_least greaterThanEqual
#define pick(condition, yes, no) mix(no, yes, condition)
#define UNROLL [[unroll]]

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint FORMAT = 0u;
layout(constant_id = 2) const uint SIZE = 16u;
layout(constant_id = 3) const uint TILE = 1u;
layout(constant_id = 4) const uint BITS = 8u;
layout(constant_id = 5) const uint ZERO = 0u;
layout(constant_id = 6) const uint TABLE = 0u;
layout(constant_id = 7) const uint MINIMUM = 0u;
layout(constant_id = 8) const uint SCALES = 1u;
layout(constant_id = 9) const uint SUB = 0u;
layout(push_constant) uniform Launch { uint op, ops, first_row, rows, table, items, spans, scratch; } launch;

#define BUFFER(number, name)                                              \
    layout(set = number, binding = 0) buffer name##Words { uint name##_words[]; }; \
    layout(set = number, binding = 0) buffer name##Quads { uvec4 name##_quads[]; };
BUFFER(0, work)
BUFFER(1, held)
BUFFER(2, staging)

#define WITH
#define USING
#define WORD(name, at) name##_words[at]
#define QUAD(name, at) name##_quads[(at) >> 2]
#define CLEAR_BITS(name, at, bits) atomicAnd(name##_words[at], ~(bits))
#define SET_BITS(name, at, bits) atomicOr(name##_words[at], bits)
#define ENTRY void main()
#define ID gl_GlobalInvocationID.x
#define SIDE gl_GlobalInvocationID.y

#if DOT == 1
/* OpSDot on packed bytes, with the capabilities DotProduct and DotProductInput4x8BitPacked. */
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018], id = 4450)
int signed_dot(uint a, uint b, spirv_literal int packing);
#define DOT_BYTES(a, b, sum) (signed_dot(a, b, 0) + (sum))
#endif

#if WIDE_FMA
/* Vulkan's fma may round twice. In float64 the product is exact, and a sum that is rounded to odd keeps all that the
   last rounding needs. */
float fused_once(float a, float b, float c)
{
    double product = double(a) * double(b), sum = product + double(c), share = sum - product;
    uvec2 lost = unpackDouble2x32((product - (sum - share)) + (double(c) - share)), bits = unpackDouble2x32(sum);
    uint inexact = min(lost.y << 1, 1u), shorter = inexact & (lost.y ^ bits.y) >> 31;
    bits.y -= bits.x == 0u ? shorter : 0u;
    return float(packDouble2x32(uvec2(bits.x - shorter | inexact, bits.y)));
}

vec4 fused(vec4 a, vec4 b, vec4 c)
{
    return vec4(fused_once(a.x, b.x, c.x), fused_once(a.y, b.y, c.y), fused_once(a.z, b.z, c.z), fused_once(a.w, b.w, c.w));
}
#else
#define fused fma
#endif
