/* The product with a quantised matrix, in any of the layouts (docs/core.md). A quarter of a line is one load, and
   holds four codes for each of the item's four matrix rows. Operand E is the layout's codebook, if it has one. */
#include "product.h"

#define SUB_NONE 0u
#define SUB_SIGNED 1u
#define SUB_NIBBLES 2u
#define SUB_SIX_BITS 3u
#define SUB_ODD 4u

#define TABLE_NONE 0u
#define TABLE_IQ4 1u
#define TABLE_FP4 2u
#define TABLE_IQ2_XXS 3u
#define TABLE_IQ2_XS 4u
#define TABLE_IQ2_S 5u
#define TABLE_IQ3_XXS 6u
#define TABLE_IQ3_S 7u

#define LINE 16u
#define UNIT_BLOCKS (SUB == SUB_NONE ? 1u : 8u)
#define LOW_PLANE (BITS >= 8u ? 8u : BITS >= 4u ? 4u : 2u)
#define SUB_SCALES (MINIMUM != 0u ? LINE : TABLE == TABLE_FP4 ? LINE / 4u : LINE / 2u)
#define SUB_LINES (SUB == SUB_NONE ? 0u : SUB == SUB_SIX_BITS ? 3u : SUB == SUB_ODD ? SCALES : 2u * SCALES)
#define HAS_CODEBOOK (TABLE >= TABLE_IQ2_XXS)
#define INDEX_LINES (TABLE >= TABLE_IQ3_XXS ? 2u : 1u)
#define HEADER_WORDS (SUB_SCALES + LINE * (SUB_LINES + (HAS_CODEBOOK ? (BITS - 8u) * INDEX_LINES : 0u)))
#define CODE_WORDS (LINE * (HAS_CODEBOOK ? INDEX_LINES + 1u : BITS))
#define UNIT_WORDS (HEADER_WORDS + UNIT_BLOCKS * CODE_WORDS)

uvec4 plane(WITH uint lines, uint width, uint group)
{
    return QUAD(held, lines + group % width * LINE) >> (group / width * width) & ((1u << width) - 1u) * 0x01010101u;
}

uvec4 either(uvec4 bit, uvec4 zero, uvec4 one) { return zero ^ ((zero ^ one) & (0u - bit)); }

/* The layout's row of TABLES in cpu/layouts.h, four values to a word. */
uvec4 table_words()
{
    return TABLE == TABLE_IQ4       ? uints(0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u)
           : TABLE == TABLE_FP4     ? uints(0x03020100u, 0x0c080604u, 0xfdfeff00u, 0xf4f8fafcu)
           : TABLE == TABLE_IQ3_XXS ? uints(0x1c140c04u, 0x3e342c24u, 0xe4ecf4fcu, 0xc2ccd4dcu)
           : TABLE == TABLE_IQ3_S   ? uints(0x07050301u, 0x0f0d0b09u, 0xf9fbfdffu, 0xf1f3f5f7u)
                                    : uints(0x002b1908u, 0u, 0x00d5e7f8u, 0u);
}

uvec4 look_up(uvec4 codes)
{
    uvec4 values = uints(0u), table = table_words();
    UNROLL for (uint shift = 0u; shift < 32u; shift += 8u) {
        uvec4 code = codes >> shift, odd = code >> 2 & 1u;
        uvec4 word = either(code >> 3 & 1u, either(odd, table.xxxx, table.yyyy), either(odd, table.zzzz, table.wwww));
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
    return TABLE != TABLE_NONE ? look_up(codes) : codes;
}

uvec4 sub_byte(WITH uint lines, uint j) { return QUAD(held, lines + j / 4u * LINE) >> 8u * (j % 4u) & 255u; }

/* The codebook is in a buffer, 16 bits to an entry. As an array in the kernel, it takes lavapipe too long to compile. */
uvec4 entries_at(WITH uint codebook, uvec4 index)
{
    uvec4 at = codebook + index / 2u;
    return uints(WORD(work, at.x), WORD(work, at.y), WORD(work, at.z), WORD(work, at.w)) >> 16u * (index & 1u);
}

/* As values_of, for block number `block` of a unit whose indices have their bits past the eighth at `high`. */
uvec4 codebook_values(WITH uint codebook, uint lines, uint high, uint block, uint group)
{
    uint number = group * INDEX_LINES / 2u; /* of the group's index in its block */
    uvec4 index = sub_byte(USING lines, number);
    if (BITS > 8u) {
        uint line = block * INDEX_LINES + number / 4u, width = max(BITS - 8u, 1u);
        index |= (plane(USING high + line / 8u * width * LINE, width, line % 8u) >> 8u * (number % 4u) & 255u) << 8;
    }
    uint level_bits = INDEX_LINES == 1u ? 2u : 3u;
    uvec4 levels = entries_at(USING codebook, index) >> (INDEX_LINES == 1u ? group % 2u * 8u : 0u);
    uvec4 codes = plane(USING lines + INDEX_LINES * LINE, 1u, group / 2u + group % 2u * 4u) << 3;
    UNROLL for (uint column = 0u; column < 4u; column++)
        codes |= (levels >> column * level_bits & ((1u << level_bits) - 1u)) << 8u * column;
    return look_up(codes);
}

ivec4 sub_scale(WITH uint lines, uint j)
{
    if (SUB == SUB_NONE)
        return ints(1);
    if (SUB == SUB_ODD)
        return as_signed((sub_byte(USING lines, j / 2u) >> j % 2u * 4u & 15u) * 2u + 1u);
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

vec4 read_d(WITH uint header, uint quarter)
{
    if (TABLE == TABLE_FP4)
        return as_floats((uints(WORD(held, header + quarter)) >> uints(0u, 8u, 16u, 24u) & 255u) << 23);
    vec4 d = half_line(USING header + 2u * quarter);
    if (HAS_CODEBOOK)
        d *= TABLE == TABLE_IQ3_S ? 1.0f : TABLE == TABLE_IQ3_XXS ? 0.25f : 0.125f;
    return d;
}

void run(WITH uint id, uint op)
{
    if (16u * MATRIX_TILE >= WIDTH)
        return;
    uint blocks = COUNT / 32u, tile = PLACE(B, 0u) + MATRIX_TILE * (blocks / UNIT_BLOCKS) * UNIT_WORDS;
    uint codebook = PLACE(E, 0u), inputs[TILE];
    vec4 sums[TILE];
    ivec4 dots[TILE];
    UNROLL for (uint t = 0u; t < TILE; t++) {
        inputs[t] = PLACE(A, min(FIRST_ROW + t, LAST_ROW));
        sums[t] = NOUGHT;
        dots[t] = ints(0);
    }
    for (uint block = 0u; block < blocks; block++) {
        uint header = tile + block / UNIT_BLOCKS * UNIT_WORDS, index = block % UNIT_BLOCKS;
        uint sub = header + SUB_SCALES + 4u * QUARTER, lines = header + HEADER_WORDS + index * CODE_WORDS + 4u * QUARTER;
        uint high_bits = sub + SUB_LINES * LINE;
        vec4 d = read_d(USING header, QUARTER), m = NOUGHT;
        if (MINIMUM != 0u)
            m = half_line(USING header + LINE / 2u + 2u * QUARTER);

        UNROLL for (uint part = 0u; part < 2u; part++) {
            uvec4 w[4];
            UNROLL for (uint k = 0u; k < 4u; k++)
                w[k] = HAS_CODEBOOK ? codebook_values(USING codebook, lines, high_bits, index, 4u * part + k)
                                    : values_of(USING lines, 4u * part + k);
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
