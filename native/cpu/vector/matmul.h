/* Products with quantised matrices. A few tokens read the packed tiles directly; more share unpacked panels.
   Include vector/panel.h first, or a set's own version of it. */
#include "expand.h"
#include "unpack.h"

enum {
    PANEL_TOKENS = 15, /* from here on, unpacking once pays */
    STRIP_TILES = (PANEL_VECTORS + PARTS - 1) / PARTS, /* unpacked together */
    STRIP_PANELS = STRIP_TILES * PARTS / PANEL_VECTORS
};

#ifndef OWN_DIRECT_TILE
#ifndef OWN_DIRECT_BLOCK
/* A second quad's block is `blocks` after `x`. */
INLINE void direct_block(layout l, int tokens, vf (*sums)[PARTS], const uint8_t *w, const unit_scales *s, int j,
                         const edge_block *x, size_t blocks)
{
    const edge_block *quads[] = {x, tokens > EDGE_QUAD ? x + blocks : x};
    UNROLL for (int part = 0; part < PARTS; part++)
        UNROLL for (int half = 0; half < l.scales; half++) {
            vi dots[DIRECT_TOKENS];
            if (LANES == 4 && tokens > 1) /* or GCC keeps the operands for the next part, and spills them */
                __asm__ volatile("" : "+r"(quads[0]));
            UNROLL for (int t = 0; t < tokens; t++)
                dots[t] = start_dot(l, quads[t / EDGE_QUAD], half, t % EDGE_QUAD, codes_zero(l));
            UNROLL for (int i = 0; i < GROUPS / l.scales; i += groups_run(l)) {
                int group = half * GROUPS / 2 + i;
                vi codes[DOT_RUN];
                UNROLL for (int k = 0; k < groups_run(l); k++)
                    codes[k] = read_codes(l, w + part * VECTOR, group + k);
                UNROLL for (int t = 0; t < tokens; t++)
                    dots[t] = dot_groups(dots[t], codes, quads[t / EDGE_QUAD], t % EDGE_QUAD, group, groups_run(l),
                                         codes_range(l));
            }
            int number = j * l.scales + half;
            UNROLL for (int t = 0; t < tokens; t++)
                sums[t][part] = finish_dot(l, sums[t][part], dots[t], s->scale[number][part], s->minimum[number][part],
                                           quads[t / EDGE_QUAD], half, t % EDGE_QUAD);
        }
}
#endif

INLINE void direct_tile(layout l, const expander *e, int tokens, const uint8_t *w, const edge_block *x, size_t blocks,
                        float *out, size_t stride)
{
    vf sums[DIRECT_TOKENS][PARTS] = {0};
    for (const edge_block *end = x + blocks; x < end;) {
        unit_scales s;
        if (is_expanded(l)) {
            expanded_unit unit;
            e->expand(w, &s, &unit);
            w += e->unit_bytes;
            _Pragma("GCC unroll 1") for (int j = 0; j < UNIT_BLOCKS; j++, x++)
                direct_block(l, tokens, sums, (const uint8_t *)unit.codes[j], &s, j, x, blocks);
            continue;
        }
        prefetch_lines(l, w, header_bytes(l));
        read_scales(l, w, &s);
        w += header_bytes(l);
        _Pragma("GCC unroll 1") for (int j = 0; j < unit_blocks(l); j++, x++, w += block_bytes(l)) {
            prefetch_lines(l, w, block_bytes(l));
            direct_block(l, tokens, sums, w, &s, j, x, blocks);
        }
    }
    UNROLL for (int t = 0; t < tokens; t++)
        UNROLL for (int part = 0; part < PARTS; part++)
            store(out + t * stride + part * LANES, sums[t][part]);
}
#endif

/* direct_tile for one layout and one number of tokens. Out of line, each has all the registers to itself. */
typedef void tile_product(const expander *e, const uint8_t *w, const edge_block *x, size_t blocks, float *out,
                          size_t stride);

/* `by_tokens` starts with the product for one token. */
INLINE void direct_product(layout l, const expander *e, tile_product *const *by_tokens, const edge_product *p,
                           size_t first_tile)
{
    size_t blocks = p->columns / EDGE_BLOCK;
    for (size_t tile = first_tile; tile < p->tiles; tile++)
        for (size_t token = 0; token < p->tokens; token += DIRECT_TOKENS) {
            const uint8_t *w = p->weights + tile * packed_bytes(l, e, blocks);
            const edge_block *x = (const edge_block *)p->input + token / EDGE_QUAD * blocks;
            float *out = p->out + token * p->stride + tile * EDGE_TILE;
            by_tokens[min_size(DIRECT_TOKENS, p->tokens - token) - 1](e, w, x, blocks, out, p->stride);
        }
}

#ifndef OWN_UNPACK_TILE
/* Unpacks `blocks` blocks of one tile into a strip's panels, from vector `first` on. */
INLINE void unpack_tile(layout l, const expander *e, const uint8_t *tile, size_t blocks,
                        panel_block (*panels)[PANEL_BLOCKS], int first)
{
    const uint8_t *w = tile;
    for (size_t block = 0; block < blocks;) {
        unit_scales s;
        expanded_unit unit;
        if (is_expanded(l)) {
            e->expand(tile + packed_bytes(l, e, block), &s, &unit);
            w = (const uint8_t *)unit.codes;
        } else {
            read_scales(l, w, &s);
            w += header_bytes(l);
        }
        _Pragma("GCC unroll 1") for (int j = 0; j < unit_blocks(l); j++, block++, w += block_bytes(l))
            UNROLL for (int part = 0; part < PARTS; part++) {
                vi codes[GROUPS];
                vf scales[2] = {0}, minimums[2] = {0};
                UNROLL for (int group = 0; group < GROUPS; group++)
                    codes[group] = read_codes(l, w + part * VECTOR, group);
                UNROLL for (int half = 0; half < l.scales; half++) {
                    scales[half] = s.scale[j * l.scales + half][part];
                    minimums[half] = s.minimum[j * l.scales + half][part];
                }
                panel_store(l, &panels[(first + part) / PANEL_VECTORS][block], (first + part) % PANEL_VECTORS,
                            codes, scales, minimums);
            }
    }
}
#endif

/* Returns how many tiles it did: whole strips only. */
INLINE size_t panel_strips(layout l, const expander *e, const edge_product *p)
{
    panel_block panels[STRIP_PANELS][PANEL_BLOCKS];
    size_t blocks = p->columns / EDGE_BLOCK, bytes = packed_bytes(l, e, blocks);
    size_t quads = divide_up(p->tokens, EDGE_QUAD);
    /* The next strip comes in from memory a few lines at a time, behind this one's arithmetic. */
    size_t lines = divide_up(STRIP_TILES * bytes / EDGE_LINE, divide_up(blocks, PANEL_BLOCKS) * quads);
    size_t tile = 0;
    for (; tile + STRIP_TILES <= p->tiles; tile += STRIP_TILES) {
        uintptr_t ahead = (uintptr_t)p->weights + (tile + STRIP_TILES) * bytes;
        for (size_t block = 0; block < blocks; block += PANEL_BLOCKS) {
            size_t count = min_size(PANEL_BLOCKS, blocks - block);
            for (int i = 0; i < STRIP_TILES; i++)
                unpack_tile(l, e, p->weights + (tile + (size_t)i) * bytes + packed_bytes(l, e, block), count, panels,
                            i * PARTS);
            for (size_t quad = 0; quad < quads; quad++) {
                for (size_t i = 0; i < lines; i++, ahead += EDGE_LINE)
                    __builtin_prefetch((const void *)ahead, 0, 2);
                const edge_block *x = (const edge_block *)p->input + quad * blocks + block;
                float *out = p->out + quad * EDGE_QUAD * p->stride + tile * EDGE_TILE;
                _Pragma("GCC unroll 1") for (int i = 0; i < STRIP_PANELS; i++)
                    panel_product(l, panels[i], x, count, block > 0, block + count == blocks,
                                  out + i * PANEL_VECTORS * LANES, p->stride);
            }
        }
    }
    return tile;
}

/* Expanding a codebook costs so much that a panel pays as soon as it saves a second pass. */
INLINE bool uses_panels(layout l, size_t tokens)
{
    return is_expanded(l) ? tokens > DIRECT_TOKENS : tokens >= PANEL_TOKENS;
}

#define ONE_QUAD(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)
#if DIRECT_QUADS == 1
#define TOKEN_COUNTS ONE_QUAD
#else
#define TOKEN_COUNTS(X, ...) \
    ONE_QUAD(X, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__) X(7, __VA_ARGS__) X(8, __VA_ARGS__)
#endif

#define DIRECT_TILE(tokens, name, l)                                                                     \
    static void name##_##tokens(const expander *e, const uint8_t *w, const edge_block *x, size_t blocks, \
                                float *out, size_t stride)                                               \
    {                                                                                                    \
        direct_tile(l, e, tokens, w, x, blocks, out, stride);                                            \
    }
#define TILE_NAME(tokens, name) name##_##tokens,
#define PRODUCT(name, l)                                                                            \
    TOKEN_COUNTS(DIRECT_TILE, name, l)                                                              \
    static __attribute__((noinline)) size_t name##_panels(const expander *e, const edge_product *p) \
    {                                                                                               \
        return panel_strips(l, e, p);                                                               \
    }                                                                                               \
    static void name(const expander *e, const edge_product *p)                                      \
    {                                                                                               \
        static tile_product *const BY_TOKENS[] = {TOKEN_COUNTS(TILE_NAME, name)};                   \
        direct_product(l, e, BY_TOKENS, p, uses_panels(l, p->tokens) ? name##_panels(e, p) : 0);    \
    }

#define MATMUL(name, ...)                         \
    PRODUCT(product_##name, LAYOUTS[EDGE_##name]) \
    static void matmul_##name(const edge_product *p) { product_##name(NULL, p); }
PLANE_LAYOUTS(MATMUL)

/* Once expanded, codebook layouts differ only in how many scales a block has, so two products serve them all. */
PRODUCT(expanded_whole, expanded_layout(1))
PRODUCT(expanded_halves, expanded_layout(2))

#define CODEBOOK_MATMUL(name, ...)                                                          \
    static void expand_##name(const uint8_t *unit, unit_scales *s, expanded_unit *expanded) \
    {                                                                                       \
        expand_unit(LAYOUTS[EDGE_##name], unit, s, expanded);                               \
    }                                                                                       \
    static void matmul_##name(const edge_product *p)                                        \
    {                                                                                       \
        const expander e = {expand_##name, unit_bytes(LAYOUTS[EDGE_##name])};               \
        (LAYOUTS[EDGE_##name].scales == 1 ? expanded_whole : expanded_halves)(&e, p);       \
    }
CODEBOOK_LAYOUTS(CODEBOOK_MATMUL)

static void use_matmul(edge_kernels *kernels) { QUANTISED_LAYOUTS(USE_MATMUL) }
