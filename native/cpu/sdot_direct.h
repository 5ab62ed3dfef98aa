/* vector/matmul.h's direct_tile for sdot and smmla. The registers hold eight output vectors, so more tokens mean fewer
   parts of the tile at a time. Each few parts make a pass over a chunk of blocks, which stays in the first-level cache
   for the next pass. */
#include "outputs.h"
#include "sdot_scales.h"
#include "sdot_unpack.h"

#define OWN_DIRECT_TILE
enum { CHUNK_BLOCKS = 16 }; /* in layouts without sub-scales; a chunk is a unit in the others */

INLINE int pass_parts(int tokens) { return tokens <= 2 ? PARTS : tokens <= 4 ? 2 : 1; }

/* Whether smmla saves more instructions than it takes to reorder its codes and its results. */
INLINE bool uses_smmla(layout l, int tokens)
{
    return HAS_SMMLA && (l.bits == 4 ? 4 : 8) + (tokens + 1) / 2 * GROUPS + tokens * l.scales < tokens * GROUPS;
}

/* Whether terms start from copies of -ROUNDER * scale, as in a panel. That saves a subtraction for each token, and
   costs a multiplication and a store. */
INLINE bool copies_starts(layout l, int tokens) { return unpacked_zero(l) == 0 && tokens >= 4; }

/* A pair of groups, for each two tokens. `x` has each quad's block. */
INLINE void fetch_words(int tokens, vi *words, const edge_block *const *x, int pair)
{
    UNROLL for (int t = 0; t < tokens; t += 2)
        words[t / 2] = fetch_int(x[t / EDGE_QUAD]->q[pair][t % EDGE_QUAD]);
}

/* The factors that turn dots into their share of the sums. */
typedef struct {
    vf scales[PARTS], x_scales[DIRECT_QUADS];
    vf x_sums[DIRECT_QUADS]; /* edge_block.offset as floats; or, with a zero point, ROUNDER + zero * sum */
} block_scales;

/* For a chunk's scale number `n`, whose block's codes are at `w`. Also fills `starts`, if copies_starts. */
INLINE block_scales fetch_scales(layout l, int tokens, int first, int half, vf *starts, const chunk *c, size_t n,
                                 const uint8_t *w, const edge_block *const *x)
{
    int parts = pass_parts(tokens), quads = (tokens + EDGE_QUAD - 1) / EDGE_QUAD, zero = unpacked_zero(l);
    int sums = quads * (zero || l.minimum);
    block_scales s;
    vi offsets[DIRECT_QUADS];
    UNROLL for (int q = 0; q < sums; q++) {
        /* With one token, the zero point's share is worked out in integer registers. */
        const int32_t *offset = x[q]->offset[offset_index(l, half)];
        offsets[q] = zero && tokens == 1 ? splat_int(*offset) : fetch_int(offset);
    }
    block_factors(l, SCALE, first, parts, s.scales, c, n, w);
    UNROLL for (int q = 0; q < quads; q++)
        s.x_scales[q] = fetch(x[q]->scale);
    UNROLL for (int q = 0; q < sums; q++) {
        s.x_sums[q] = zero ? (vf)(DOT_BIAS - (offsets[q] >> (7 - __builtin_ctz((unsigned)zero))))
                           : to_float(offsets[q]);
        NOW(s.x_sums[q]);
    }
    if (copies_starts(l, tokens)) {
        vf products[PARTS];
        EACH_PART {
            products[p] = s.scales[p] * MINUS_ROUNDER;
            NOW(products[p]);
        }
        EACH_PART STR(products[p], starts + p);
    }
    return s;
}

/* An output's token and part, and whether it is in use. smmla works on two tokens, so their outputs are neighbours. */
#define T (smmla ? N / (2 * parts) * 2 + N % 2 : N / parts)
#define P (smmla ? N / 2 % parts : N % parts)
#define USED (T < tokens)

/* The parts from `first` on, through `count` blocks. The sums start from `out` if `resume`. The second quad's blocks
   are `blocks` after the first's. */
INLINE void direct_pass(layout l, int tokens, int first, const chunk *c, size_t count, const edge_block *x,
                        size_t blocks, bool resume, float *out, size_t stride)
{
    OUTPUT_REGISTERS;
    bool smmla = uses_smmla(l, tokens);
    int parts = pass_parts(tokens), rounds = 2 / l.scales;
    int batch = tokens == 2 ? 2 : parts; /* parts whose codes are in registers at once */
    bool early = parts < PARTS || l.sub == SUB_NONE; /* whether the scales fit in registers before the dots end */
    size_t share = block_step(l) * (size_t)parts / PARTS; /* each pass prefetches its share of a later chunk */
    const uint8_t *w = c->codes, *ahead = w + count * block_step(l) / PARTS * (size_t)first;
    const vi *start = hidden(&DOT_START);
    EACH_OUTPUT(USED, SUM = (vf){0});
    if (resume)
        EACH_OUTPUT(USED, SUM = fetch(out + T * stride + P * LANES));

    _Pragma("GCC unroll 1") for (size_t j = 0; j < count; j++, x++, w += block_step(l), ahead += share) {
        const edge_block *quads[DIRECT_QUADS] = {x, tokens > EDGE_QUAD ? x + blocks : x};
        if (!is_expanded(l))
            prefetch_lines(l, ahead, share);
        UNROLL for (int half = 0; half < l.scales; half++) {
            size_t n = j * (size_t)l.scales + (size_t)half;
            block_scales s;
            vf starts[PARTS], minimums[PARTS];

            /* smmla adds up in two neighbours' terms, each with two of the rows for both tokens. */
            EACH_OUTPUT(smmla && (T & ~1) < tokens, TERM = fetch(start));
            EACH_OUTPUT(!smmla && USED, DOT = fetch(start));
            UNROLL for (int round = 0; round < rounds; round++)
                UNROLL for (int from = 0; from < parts; from += batch) {
                    group_pair codes[2];
                    vi words[2][DIRECT_TOKENS / 2];
                    UNROLL for (int p = 0; p < batch; p += 2)
                        unpack_round(l, half + round, smmla, parts == 1 ? 2 : 4, codes[0] + 2 * p, codes[1] + 2 * p,
                                     w + (first + from + p) * VECTOR);
                    UNROLL for (int k = 0; k < 2; k++)
                        fetch_words(tokens, words[k], quads, nth_pair(l, half + round, k));
                    UNROLL for (int k = 0; k < 2; k++) {
                        if (early && k == 1 && round + 1 == rounds && from + batch == parts)
                            s = fetch_scales(l, tokens, first, half, starts, c, n, w, quads);
                        EACH_OUTPUT(smmla && (T & ~1) < tokens && P - P % batch == from,
                                    SMMLA(TERM, words[k][T / 2], codes[k][P % batch * 2 + T % 2]));
                        UNROLL for (int i = 0; i < 2; i++)
                            EACH_OUTPUT(!smmla && USED && P - P % batch == from,
                                        SDOT_LANE(DOT, codes[k][P % batch * 2 + i], words[k][T / 2], lane_of(T, i)));
                    }
                }
            EACH_OUTPUT(smmla && USED, ZIP_HALVES(DOT, NTH(term, N & ~1), NTH(term, N | 1), N % 2));

            if (!early)
                s = fetch_scales(l, tokens, first, half, starts, c, n, w, quads);
            if (copies_starts(l, tokens)) {
                EACH_OUTPUT(USED, TERM = fetch(starts + P));
                EACH_OUTPUT(USED, FMLA(TERM, DOT, s.scales[P]));
            } else {
                /* As floats, the dots read ROUNDER + dot + zero * sum, so one exact subtraction removes both extras. */
                if (unpacked_zero(l))
                    EACH_OUTPUT(USED, FMLA_LANE(DOT, splat(-1.0f), s.x_sums[T / EDGE_QUAD], T % EDGE_QUAD));
                else
                    EACH_OUTPUT(USED, DOT += MINUS_ROUNDER; NOW(DOT));
                EACH_OUTPUT(USED, TERM = DOT * s.scales[P]; NOW(TERM));
            }
            if (l.minimum) {
                block_factors(l, MINIMUM, first, parts, minimums, c, n, w);
                EACH_OUTPUT(USED, FMLA_LANE(TERM, minimums[P], s.x_sums[T / EDGE_QUAD], T % EDGE_QUAD));
            }
            EACH_OUTPUT(USED, FMLA_LANE(SUM, TERM, s.x_scales[T / EDGE_QUAD], T % EDGE_QUAD));
        }
    }
    EACH_OUTPUT(USED, STR(SUM, out + T * stride + P * LANES));
}

#undef T
#undef P
#undef USED

/* Between chunks, the sums wait in `out`. */
INLINE void direct_tile(layout l, const expander *e, int tokens, const uint8_t *w, const edge_block *x, size_t blocks,
                        float *out, size_t stride)
{
    int parts = pass_parts(tokens), end = PARTS;
    if (parts < PARTS)
        __asm__("" : "+r"(end)); /* or GCC makes a copy of the code for each pass */
    for (size_t block = 0, count; block < blocks; block += count, w += packed_bytes(l, e, count)) {
        count = l.sub != SUB_NONE ? UNIT_BLOCKS : parts == PARTS ? blocks : min_size(CHUNK_BLOCKS, blocks - block);
        chunk c;
        if (l.sub != SUB_NONE && !is_expanded(l))
            prefetch_lines(l, w, header_bytes(l));
        open_chunk(l, e, w, &c);
        for (int first = 0; first < end; first += parts)
            direct_pass(l, tokens, first, &c, count, x + block, blocks, block > 0, out + first * LANES, stride);
    }
}
