/* The product with a quantised matrix, in any of the layouts (docs/core.md). A quarter of a line is one load, and
   holds four codes for each of the item's four matrix rows. */
#include "product.h"

#define SUB_NONE 0u
#define SUB_SIGNED 1u
#define SUB_NIBBLES 2u
#define SUB_SIX_BITS 3u

#define LINE 16u
#define UNIT_BLOCKS (SUB == SUB_NONE ? 1u : 8u)
#define LOW_PLANE (BITS >= 8u ? 8u : BITS >= 4u ? 4u : 2u)
#define SUB_SCALES (MINIMUM != 0u ? LINE : LINE / 2u)
#define HEADER_WORDS (SUB_SCALES + LINE * (SUB == SUB_NONE ? 0u : SUB == SUB_SIX_BITS ? 3u : 2u * SCALES))
#define UNIT_WORDS (HEADER_WORDS + UNIT_BLOCKS * BITS * LINE)

uvec4 plane(WITH uint lines, uint width, uint group)
{
    return QUAD(held, lines + group % width * LINE) >> (group / width * width) & ((1u << width) - 1u) * 0x01010101u;
}

uvec4 either(uvec4 bit, uvec4 zero, uvec4 one) { return zero ^ ((zero ^ one) & (0u - bit)); }

/* IQ4_TABLE, four entries to a word. */
uvec4 look_up(uvec4 codes)
{
    uvec4 values = uints(0u);
    UNROLL for (uint shift = 0u; shift < 32u; shift += 8u) {
        uvec4 code = codes >> shift, odd = code >> 2 & 1u;
        uvec4 word = either(code >> 3 & 1u, either(odd, uints(0xbfad9881u), uints(0xf6eaddcfu)),
                            either(odd, uints(0x26190d01u), uints(0x71594535u)));
        values |= (word >> 8u * (code & 3u) & 255u) << shift;
    }
    return values;
}

/* As int8, but without the zero point. */
uvec4 values_of(WITH uint lines, uint group)
{
    uvec4 codes = plane(USING lines, LOW_PLANE, group);
    if (BITS > LOW_PLANE)
        codes |= plane(USING lines + LOW_PLANE * LINE, max(BITS - LOW_PLANE, 1u), group) << LOW_PLANE;
    return TABLE != 0u ? look_up(codes) : codes;
}

uvec4 sub_byte(WITH uint lines, uint j) { return QUAD(held, lines + j / 4u * LINE) >> 8u * (j % 4u) & 255u; }

ivec4 sub_scale(WITH uint lines, uint j)
{
    if (SUB == SUB_NONE)
        return ints(1);
    uvec4 number = sub_byte(USING lines, j);
    return SUB == SUB_SIGNED ? as_signed(number << 24) >> 24 : as_signed(number & (SUB == SUB_NIBBLES ? 15u : 63u));
}

ivec4 sub_minimum(WITH uint lines, uint j)
{
    if (SUB == SUB_NIBBLES)
        return -as_signed(sub_byte(USING lines, j) >> 4);
    if (SUB != SUB_SIX_BITS)
        return ints(1);
    if (j < 4u)
        return -as_signed(sub_byte(USING lines, 8u + j) & 63u);
    return -as_signed(sub_byte(USING lines, j - 4u) >> 6 | sub_byte(USING lines, j) >> 6 << 2 |
                      sub_byte(USING lines, j + 4u) >> 6 << 4);
}

vec4 half_line(WITH uint at) { return from_f16(halves_of(WORD(held, at), WORD(held, at + 1u))); }

void run(WITH uint id, uint op)
{
    if (16u * MATRIX_TILE >= WIDTH)
        return;
    uint blocks = COUNT / 32u, tile = PLACE(B, 0u) + MATRIX_TILE * (blocks / UNIT_BLOCKS) * UNIT_WORDS;
    uint inputs[TILE];
    vec4 sums[TILE];
    ivec4 dots[TILE];
    UNROLL for (uint t = 0u; t < TILE; t++) {
        inputs[t] = PLACE(A, min(FIRST_ROW + t, LAST_ROW));
        sums[t] = NOUGHT;
        dots[t] = ints(0);
    }
    for (uint block = 0u; block < blocks; block++) {
        uint header = tile + block / UNIT_BLOCKS * UNIT_WORDS, index = block % UNIT_BLOCKS;
        uint sub = header + SUB_SCALES + 4u * QUARTER, lines = header + HEADER_WORDS + index * BITS * LINE + 4u * QUARTER;
        vec4 d = half_line(USING header + 2u * QUARTER), m = NOUGHT;
        if (MINIMUM != 0u)
            m = half_line(USING header + LINE / 2u + 2u * QUARTER);

        UNROLL for (uint part = 0u; part < 2u; part++) {
            uvec4 w[4];
            UNROLL for (uint k = 0u; k < 4u; k++)
                w[k] = values_of(USING lines, 4u * part + k);
            UNROLL for (uint t = 0u; t < TILE; t++) {
                uvec4 x = QUAD(work, inputs[t] + block * BLOCK_WORDS + 4u * part);
                dots[t] = dot_bytes(w[3], x.w, dot_bytes(w[2], x.z, dot_bytes(w[1], x.y, dot_bytes(w[0], x.x, dots[t]))));
            }
            if (SCALES == 2u || part == 1u) {
                uint j = SCALES == 2u ? 2u * index + part : index;
                vec4 scale = d * to_floats(sub_scale(USING sub, j)), minimum = m * to_floats(sub_minimum(USING sub, j));
                UNROLL for (uint t = 0u; t < TILE; t++) {
                    uvec4 facts = QUAD(work, inputs[t] + block * BLOCK_WORDS + 8u);
                    int sum = to_int(SCALES == 1u ? facts.w : part == 0u ? facts.y : facts.z);
                    vec4 term = to_floats(dots[t] - to_int(ZERO) * sum) * scale;
                    if (MINIMUM != 0u)
                        term = fused(minimum, floats(to_float(sum)), term);
                    sums[t] = fused(term, as_floats(facts.xxxx), sums[t]);
                    dots[t] = ints(0);
                }
            }
        }
    }
    UNROLL for (uint t = 0u; t < TILE; t++)
        deliver(USING id, op, FIRST_ROW + t, sums[t]);
}
