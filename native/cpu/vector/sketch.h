/* The product with a sketch. A whole row is one integer sum, so a block costs only its dots. */
#include "unpack.h"

INLINE void sketch_tile(int bits, int tokens, const edge_sketch_product *p, size_t tile)
{
    const uint8_t *header = p->weights + tile * edge_sketch_tile_bytes((size_t)bits, p->blocks), *w = header + EDGE_LINE;
    const dot_range range = {(1 << bits) - 1, false};
    vi sums[EDGE_QUAD][PARTS] = {0};
    for (const edge_block *x = p->input; x < p->input + p->blocks; x++, w += bits * EDGE_LINE) {
        UNROLL for (int line = 0; line < bits; line++)
            prefetch(w, PREFETCH_DISTANCE + line * EDGE_LINE);
        UNROLL for (int part = 0; part < PARTS; part++) {
            /* With one vector in a line, each block starts afresh, so that its dots needn't wait for the last one's. */
            vi dots[EDGE_QUAD];
            UNROLL for (int t = 0; t < tokens; t++)
                dots[t] = PARTS == 1 ? splat_int(0) : sums[t][part];
            UNROLL for (int group = 0; group < GROUPS; group += DOT_RUN) {
                vi codes[DOT_RUN];
                UNROLL for (int k = 0; k < DOT_RUN; k++)
                    codes[k] = (vi)read_plane(w + part * VECTOR, bits, group + k, 0);
                UNROLL for (int t = 0; t < tokens; t++)
                    dots[t] = dot_groups(dots[t], codes, x, t, group, DOT_RUN, range);
            }
            UNROLL for (int t = 0; t < tokens; t++)
                sums[t][part] = PARTS == 1 ? sums[t][part] + dots[t] : dots[t];
        }
    }
    UNROLL for (int t = 0; t < tokens; t++) {
        vf best = splat(-__builtin_inff());
        UNROLL for (int part = 0; part < PARTS; part++) {
            vf sum = to_float(sums[t][part] + sums[t][part] + p->offset[t]) * p->scale[t];
            vf scale = vcut((vf)load_int(header + part * VECTOR));
            best = vlarger(vcut(vfused(sum, scale, vcut(load(p->bias + tile * EDGE_TILE + part * LANES)))), best);
        }
        p->best[(size_t)t * p->stride + tile] = across_max(best);
    }
}

INLINE void sketch_product(int bits, const edge_sketch_product *p)
{
    for (size_t tile = 0; tile < p->tiles; tile++)
        switch (p->tokens) {
        case 1: sketch_tile(bits, 1, p, tile); break;
        case 2: sketch_tile(bits, 2, p, tile); break;
        case 3: sketch_tile(bits, 3, p, tile); break;
        default: sketch_tile(bits, 4, p, tile);
        }
}

static void sketch_1(const edge_sketch_product *p) { sketch_product(1, p); }
static void sketch_2(const edge_sketch_product *p) { sketch_product(2, p); }

static void use_sketch(edge_kernels *kernels)
{
    kernels->sketch[0] = sketch_1;
    kernels->sketch[1] = sketch_2;
}
