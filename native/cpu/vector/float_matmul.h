/* Products with float matrices. */

INLINE vf load_weights(uint32_t id, const uint8_t *p)
{
    return id == EDGE_F16 ? load_f16(p) : id == EDGE_BF16 ? load_bf16(p) : (vf)load_int(p);
}

INLINE void float_tile(uint32_t id, int tokens, const uint8_t *w, const float *x, size_t columns, float *out,
                       size_t stride)
{
    vf sums[EDGE_QUAD][PARTS] = {0};
    for (; columns > 0; columns--, x += EDGE_QUAD, w += EDGE_TILE * float_bytes(id)) {
        prefetch(w, PREFETCH_DISTANCE);
        UNROLL for (int part = 0; part < PARTS; part++) {
            vf weights = load_weights(id, w + (size_t)part * LANES * float_bytes(id));
            UNROLL for (int t = 0; t < tokens; t++)
                sums[t][part] = vfused(weights, splat(x[t]), sums[t][part]);
        }
    }
    UNROLL for (int t = 0; t < tokens; t++)
        UNROLL for (int part = 0; part < PARTS; part++)
            store(out + t * stride + part * LANES, sums[t][part]);
}

INLINE void float_product(uint32_t id, const edge_product *p)
{
    for (size_t tile = 0; tile < p->tiles; tile++)
        for (size_t token = 0; token < p->tokens; token += EDGE_QUAD) {
            const uint8_t *w = p->weights + tile * EDGE_TILE * p->columns * float_bytes(id);
            const float *x = (const float *)p->input + token * p->columns;
            float *out = p->out + token * p->stride + tile * EDGE_TILE;
            if (p->tokens - token == 1)
                float_tile(id, 1, w, x, p->columns, out, p->stride);
            else
                float_tile(id, EDGE_QUAD, w, x, p->columns, out, p->stride);
        }
}

#define FLOAT_MATMUL(name) \
    static void matmul_##name(const edge_product *p) { float_product(EDGE_##name, p); }
FLOAT_LAYOUTS(FLOAT_MATMUL)

static void use_float_matmul(edge_kernels *kernels) { FLOAT_LAYOUTS(USE_MATMUL) }
