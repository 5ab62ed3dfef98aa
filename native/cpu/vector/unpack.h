/* Reads a packed tile into vectors, LANES rows at a time, and turns a block's dots into its share of a sum. */
#ifndef EDGE_VECTOR_UNPACK_H
#define EDGE_VECTOR_UNPACK_H

#include "arithmetic.h"

enum { DIRECT_TOKENS = DIRECT_QUADS * EDGE_QUAD, PANEL_BLOCKS = 16 /* a panel's length */ };

/* A unit's header, by scale number and part. Minimums are divided by -128, to go with edge_block.offset. */
typedef struct {
    vf scale[16][PARTS], minimum[16][PARTS];
} unit_scales;

INLINE bool signed_codes(layout l) { return l.bits == 8 || l.table; }
INLINE int codes_zero(layout l) { return signed_codes(l) ? SIGNED_ZERO : l.zero; }

/* Signed codes never claim less than 64, since x86 would take them for unsigned ones. */
INLINE dot_range codes_range(layout l)
{
    bool small = l.table == TABLE_FP4 || l.sub == SUB_ODD;
    return (dot_range){small ? 64 : signed_codes(l) ? 128 : (1 << l.bits) - 1, false};
}

/* Prefetching only some of the cache lines is slower than prefetching all of them, or none. */
INLINE void prefetch_lines(layout l, const uint8_t *w, size_t bytes)
{
    /* In Q8_0 each load takes one whole line, in order, so the CPU prefetches better. */
    if (LANES == 16 && l.bits == 8 && !has_codebook(l))
        return;
    UNROLL for (size_t i = 0; i < bytes; i += EDGE_LINE)
        prefetch(w, (intptr_t)(PREFETCH_DISTANCE + i));
}

/* Bits [from, from + width) of each byte, moved to start at bit `to`. */
INLINE vb field(vi line, int from, int width, int to)
{
    vb moved = from >= to ? bytes_right((vb)line, from - to) : (vb)((vu)line << (to - from));
    return moved & (uint8_t)(((1 << width) - 1) << to);
}

INLINE vb read_plane(const uint8_t *lines, int width, int group, int to)
{
    return field(load_int(lines + group % width * EDGE_LINE), group / width * width, width, to);
}

/* `lines` points at the wanted part of a block's first line. The result's zero point is codes_zero(l). */
INLINE vi read_codes(layout l, const uint8_t *lines, int group)
{
    int low = low_plane(l);
    vb codes = read_plane(lines, low, group, 0);
    if (l.bits > low)
        codes |= read_plane(lines + low * EDGE_LINE, l.bits - low, group, low);
#ifdef OWN_JOIN
    if (l.bits > low && low == 4) {
        int width = l.bits - low;
        codes = join_planes(load_int(lines + group % low * EDGE_LINE), group / low,
                            load_int(lines + (low + group % width) * EDGE_LINE), group / width * width, width);
    }
#endif
    if (l.table)
        codes = lookup(TABLES[l.table], codes);
    return (vi)(signed_codes(l) ? codes ^ (uint8_t)SIGNED_ZERO : codes);
}

#ifndef OWN_SUB_SCALES
INLINE vf signed_byte(vi words, int byte) { return to_float((vi)((vu)words << (24 - 8 * byte)) >> 24); }

INLINE vf unsigned_byte(vi words, int byte, int from, int width)
{
    return to_float((vi)((vu)words >> (8 * byte + from)) & ((1 << width) - 1));
}
#endif

/* `d` for a part of the rows. */
INLINE vf read_d(layout l, const uint8_t *header, int part)
{
    if (exponent_scale(l))
        return (vf)(load_bytes(header + part * LANES) << 23);
    vf d = load_f16(header + part * VECTOR / 2);
    return has_codebook(l) ? d * scale_factor(l) : d;
}

INLINE void read_scales(layout l, const uint8_t *header, unit_scales *s)
{
    UNROLL for (int part = 0; part < PARTS; part++) {
        const uint8_t *sub = header + sub_scales_offset(l) + part * VECTOR;
        vf d = read_d(l, header, part), m = {0};
        if (l.minimum)
            m = load_f16(header + HALF_LINE + part * VECTOR / 2) * (l.sub == SUB_NONE ? -0x1p-7f : 0x1p-7f);
        UNROLL for (int j = 0; j < unit_blocks(l) * l.scales; j++) {
            vf *scale = &s->scale[j][part], *minimum = &s->minimum[j][part];
            if (l.sub == SUB_NONE) {
                *scale = d, *minimum = m;
                continue;
            }
            vi line = load_int(sub + j / (l.sub == SUB_ODD ? 8 : 4) * EDGE_LINE);
            if (l.sub == SUB_ODD) {
                *scale = vfused(unsigned_byte(line, j / 2 % 4, j % 2 * 4, 4), d + d, d);
            } else if (l.sub == SUB_SIGNED) {
                *scale = d * signed_byte(line, j % 4);
            } else if (l.sub == SUB_NIBBLES) {
                *scale = d * unsigned_byte(line, j % 4, 0, 4);
                *minimum = m * unsigned_byte(line, j % 4, 4, 4);
            } else {
                vi minimums = load_int(sub + 2 * EDGE_LINE);
                if (j >= 4)
                    minimums = (vi)(field(load_int(sub), 6, 2, 0) | field(line, 6, 2, 2) | field(minimums, 6, 2, 4));
                *scale = d * unsigned_byte(line, j % 4, 0, 6);
                *minimum = m * unsigned_byte(minimums, j % 4, 0, 6);
            }
        }
    }
}

/* Where a token's dot starts, so that codes with this zero point count as their values. */
INLINE vi start_dot(layout l, const edge_block *x, int half, int token, int zero)
{
    if (zero == 0)
        return splat_int(DOT_BIAS);
    return (splat_int(x->offset[offset_index(l, half)][token]) >> (7 - __builtin_ctz((unsigned)zero))) + DOT_BIAS;
}

INLINE vx group_operand(const edge_block *x, int token, int group)
{
    return operand(x->q[0][0], group / 2 * 2 * EDGE_QUAD + 2 * token + group % 2);
}

/* Adds `run` groups, from `group` on, for one token. */
INLINE vi dot_groups(vi sum, const vi *codes, const edge_block *x, int token, int group, int run, dot_range range)
{
    vx operands[DOT_RUN];
    UNROLL for (int i = 0; i < run; i++)
        operands[i] = group_operand(x, token, group + i);
    return dot(sum, codes, operands, run, range);
}

INLINE int groups_run(layout l) { return DOT_RUN < GROUPS / l.scales ? DOT_RUN : GROUPS / l.scales; }

/* A dot that started at ROUNDER_BITS reads, as a float, ROUNDER + dot. ROUNDER * scale is exact, so one fused
   operation gives the rounded dot * scale with no conversion. */
INLINE vf finish_dot(layout l, vf sum, vi dots, vf scale, vf minimum, const edge_block *x, int half, int token)
{
    vf term = DOT_BIAS ? vfused((vf)dots, scale, scale * -ROUNDER) : to_float(dots) * scale;
    if (l.minimum)
        term = vfused(minimum, to_float(splat_int(x->offset[offset_index(l, half)][token])), term);
    return vfused(term, splat(x->scale[token]), sum);
}

#endif
