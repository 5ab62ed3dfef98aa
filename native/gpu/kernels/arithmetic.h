/* cpu/arithmetic.h, on four lanes. GLSL has no hexadecimal floats, so constants are given by their bits. */
#define REAL(bits) as_floats(uints(bits))
#define NOUGHT floats(0.0f)
#define ONE floats(1.0f)
#define TINY REAL(0x2b800000u)
#define EXP2_LIMIT floats(40.0f)
#define ROUNDER_BITS 0x4b400000u
#define ROUNDER REAL(ROUNDER_BITS)
#define LOG2_E REAL(0x3fb8aa3bu)
#define MASKED REAL(0xfe800000u)

vec4 larger(vec4 a, vec4 b) { return pick(at_least(b, a), b, a); }
vec4 smaller(vec4 a, vec4 b) { return pick(at_least(a, b), b, a); }
vec4 cut(vec4 x) { return pick(at_least(magnitude(x), TINY), x, NOUGHT); }
ivec4 nearest(vec4 x) { return as_signed(bits_of(x + ROUNDER) - ROUNDER_BITS); }

/* These two give every lane the result. */
vec4 largest_lane(vec4 x) { return larger(larger(x.xxxx, x.yyyy), larger(x.zzzz, x.wwww)); }

vec4 add_partial_sums(vec4 first, vec4 second, vec4 third, vec4 fourth)
{
    vec4 x = (first + third) + (second + fourth);
    return (x.xxxx + x.zzzz) + (x.yyyy + x.wwww);
}

vec4 power_of_two(vec4 x)
{
    vec4 rounded = x + ROUNDER, fraction = x - (rounded - ROUNDER);
    vec4 y = fused(REAL(0x3aaddd0au), fraction, REAL(0x3c1e7544u));
    y = fused(y, fraction, REAL(0x3d635ba9u));
    y = fused(y, fraction, REAL(0x3e75fcdeu));
    y = fused(y, fraction, REAL(0x3f317215u));
    y = fused(y, fraction, ONE);
    return pick(at_least(-EXP2_LIMIT, x), NOUGHT, as_floats(bits_of(y) + (bits_of(rounded) << 23)));
}

vec4 reciprocal(vec4 x)
{
    vec4 y = as_floats(0x7ef311c7u - bits_of(x));
    UNROLL for (uint i = 0u; i < 3u; i++)
        y = fused(y, fused(-x, y, ONE), y);
    return y;
}

vec4 capped_power_of_two(vec4 x) { return power_of_two(smaller(x, EXP2_LIMIT)); }

vec4 inverse_root(vec4 x)
{
    vec4 y = as_floats(0x5f375a86u - (bits_of(x) >> 1));
    UNROLL for (uint i = 0u; i < 3u; i++)
        y = fused(0.5f * y, fused(-(x * y), y, ONE), y);
    return y;
}

vec4 int8_factor(vec4 largest) { return pick(at_least(largest, TINY), 127.0f * reciprocal(largest), NOUGHT); }
vec4 int8_scale(vec4 largest) { return cut(largest) * REAL(0x3c010204u); }

uint pack_bytes(ivec4 q)
{
    uvec4 bytes = (as_unsigned(q) & 255u) << uints(0u, 8u, 16u, 24u);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

uvec4 halves_of(uint first, uint second) { return uints(first & 0xffffu, first >> 16, second & 0xffffu, second >> 16); }

/* A device's own conversion may drop subnormals. */
vec4 from_f16(uvec4 h)
{
    uvec4 rest = h & 0x7fffu;
    vec4 x = pick(at_least(rest, uints(0x400u)), as_floats((rest << 13) + (112u << 23)), to_floats(rest) * REAL(0x33800000u));
    return as_floats(bits_of(x) | (h & 0x8000u) << 16);
}

uvec4 to_f16(vec4 x)
{
    uvec4 bits = bits_of(smaller(magnitude(x), floats(65504.0f))) - (112u << 23);
    uvec4 h = (bits + 0xfffu + (bits >> 13 & 1u)) >> 13 | (bits_of(x) >> 16 & 0x8000u);
    return pick(at_least(magnitude(x), REAL(0x38800000u)), h, uints(0u));
}
