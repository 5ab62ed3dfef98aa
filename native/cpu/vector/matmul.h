/* Products with quantised matrices. A few tokens read the packed tiles directly; more share unpacked panels.
   Include a panel.h first. */
#include "unpack.h"

enum {
    PANEL_TOKENS = 13, /* from here on, unpacking once pays */
    PANEL_BLOCKS = 16,
    STRIP_TILES = (PANEL_VECTORS + PARTS - 1) / PARTS, /* unpacked together */
    STRIP_PANELS = STRIP_TILES * PARTS / PANEL_VECTORS
};

/* Prefetching only some of the cache lines is slower than prefetching all of them, or none. */
INLINE void prefetch_lines(layout l, const uint8_t *w, size_t bytes)
{
    if (LANES == 16 && l.bits == 8) /* each load takes one whole line, in order, so the CPU prefetches better */
        return;
    UNROLL for (size_t i = 0; i < bytes; i += EDGE_LINE)
        prefetch(w, (intptr_t)(PREFETCH_DISTANCE + i));
}

#ifndef OWN_DIRECT_BLOCK
INLINE void direct_block(layout l, int tokens, vf (*sums)[PARTS], const uint8_t *w, const unit_scales *s, int j,
                         const edge_block *x)
{
    UNROLL for (int part = 0; part < PARTS; part++)
        UNROLL for (int half = 0; half < l.scales; half++) {
            vi dots[EDGE_QUAD];
            if (LANES == 4 && tokens > 1) /* or GCC keeps the operands for the next part, and spills them */
                __asm__ volatile("" : "+r"(x));
            UNROLL for (int t = 0; t < tokens; t++)
                dots[t] = start_dot(l, x, half, t, codes_zero(l));
            UNROLL for (int i = 0; i < GROUPS / l.scales; i += groups_run(l)) {
                int group = half * GROUPS / 2 + i;
                vi codes[DOT_RUN];
                UNROLL for (int k = 0; k < groups_run(l); k++)
                    codes[k] = read_codes(l, w + part * VECTOR, group + k);
                UNROLL for (int t = 0; t < tokens; t++)
                    dots[t] = dot_groups(dots[t], codes, x, t, group, groups_run(l), codes_range(l));
            }
            int number = j * l.scales + half;
            UNROLL for (int t = 0; t < tokens; t++)
                sums[t][part] = finish_dot(l, sums[t][part], dots[t], s->scale[number][part],
                                           s->minimum[number][part], x, half, t);
        }
}
#endif

INLINE void direct_tile(layout l, int tokens, const uint8_t *w, const edge_block *x, size_t blocks, float *out,
                        size_t stride)
{
    vf sums[EDGE_QUAD][PARTS] = {0};
    for (const edge_block *end = x + blocks; x < end;) {
        unit_scales s;
        prefetch_lines(l, w, header_bytes(l));
        read_scales(l, w, &s);
        w += header_bytes(l);
        _Pragma("GCC unroll 1") for (int j = 0; j < unit_blocks(l); j++, x++, w += block_bytes(l)) {
            prefetch_lines(l, w, block_bytes(l));
            direct_block(l, tokens, sums, w, &s, j, x);
        }
    }
    UNROLL for (int t = 0; t < tokens; t++)
        UNROLL for (int part = 0; part < PARTS; part++)
            store(out + t * stride + part * LANES, sums[t][part]);
}

INLINE void direct_product(layout l, const edge_product *p, size_t first_tile)
{
    size_t blocks = p->columns / EDGE_BLOCK;
    for (size_t tile = first_tile; tile < p->tiles; tile++)
        for (size_t token = 0; token < p->tokens; token += EDGE_QUAD) {
            const uint8_t *w = p->weights + tile * tile_bytes(l, blocks);
            const edge_block *x = (const edge_block *)p->input + token / EDGE_QUAD * blocks;
            float *out = p->out + token * p->stride + tile * EDGE_TILE;
            switch (p->tokens - token) {
            case 1: direct_tile(l, 1, w, x, blocks, out, p->stride); break;
            case 2: direct_tile(l, 2, w, x, blocks, out, p->stride); break;
            case 3: direct_tile(l, 3, w, x, blocks, out, p->stride); break;
            default: direct_tile(l, 4, w, x, blocks, out, p->stride);
            }
        }
}

/* Unpacks `blocks` blocks of one tile into a strip's panels, from vector `first` on. */
INLINE void unpack_tile(layout l, const uint8_t *w, size_t blocks, panel_block (*panels)[PANEL_BLOCKS], int first)
{
    for (size_t block = 0; block < blocks;) {
        unit_scales s;
        read_scales(l, w, &s);
        w += header_bytes(l);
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

/* Returns how many tiles it did: whole strips only. */
INLINE size_t panel_strips(layout l, const edge_product *p)
{
    panel_block panels[STRIP_PANELS][PANEL_BLOCKS];
    size_t blocks = p->columns / EDGE_BLOCK, bytes = tile_bytes(l, blocks), quads = divide_up(p->tokens, EDGE_QUAD);
    /* The next strip comes in from memory a few lines at a time, behind this one's arithmetic. */
    size_t lines = divide_up(STRIP_TILES * bytes / EDGE_LINE, divide_up(blocks, PANEL_BLOCKS) * quads);
    size_t tile = 0;
    for (; tile + STRIP_TILES <= p->tiles; tile += STRIP_TILES) {
        uintptr_t ahead = (uintptr_t)p->weights + (tile + STRIP_TILES) * bytes;
        for (size_t block = 0; block < blocks; block += PANEL_BLOCKS) {
            size_t count = min_size(PANEL_BLOCKS, blocks - block);
            for (int i = 0; i < STRIP_TILES; i++)
                unpack_tile(l, p->weights + (tile + (size_t)i) * bytes + tile_bytes(l, block), count, panels,
                            i * PARTS);
            for (size_t quad = 0; quad < quads; quad++) {
                for (size_t i = 0; i < lines; i++, ahead += EDGE_LINE)
                    __builtin_prefetch((const void *)ahead, 0, 2);
                const edge_block *x = (const edge_block *)p->input + quad * blocks + block;
                float *out = p->out + quad * EDGE_QUAD * p->stride + tile * EDGE_TILE;
                _Pragma("GCC unroll 1") for (int i = 0; i < STRIP_PANELS; i++)
                    panel_product(l, panels[i], x, count, block > 0, out + i * PANEL_VECTORS * LANES, p->stride);
            }
        }
    }
    return tile;
}

#define MATMUL(name, ...)                                                                    \
    static __attribute__((noinline)) size_t panels_##name(const edge_product *p)             \
    {                                                                                        \
        return panel_strips(LAYOUTS[EDGE_##name], p);                                        \
    }                                                                                        \
    static void matmul_##name(const edge_product *p)                                         \
    {                                                                                        \
        direct_product(LAYOUTS[EDGE_##name], p, p->tokens >= PANEL_TOKENS ? panels_##name(p) : 0); \
    }
QUANTISED_LAYOUTS(MATMUL)

static void use_matmul(edge_kernels *kernels) { QUANTISED_LAYOUTS(USE_MATMUL) }
