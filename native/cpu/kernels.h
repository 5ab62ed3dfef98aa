/* The table of kernels, and the data that they exchange. Kernels only compute: they don't allocate, start
   threads or exit. Sizes are multiples of 16 unless a comment says "any"; the scalar kernels for heads take any. */
#ifndef EDGE_KERNELS_H
#define EDGE_KERNELS_H

#include <stdbool.h>

#include "edge.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

enum {
    EDGE_LINE = 64,
    EDGE_SPAN = 512, /* attention is computed apart for each span of positions, and merged in order */
    EDGE_SPAN_PAGES = EDGE_SPAN / EDGE_PAGE,
    EDGE_WHOLE = 2 /* edge_block.offset[0] and [1] cover 16 values each, and this one all 32 */
};

INLINE size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
INLINE size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
INLINE size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

/* One block of 32 activations for each token of a quad. (Float matrices take [column][token] floats.) */
typedef struct {
    int8_t q[4][EDGE_QUAD][8]; /* value i of a token is q[i / 8][token][i % 8] */
    float scale[EDGE_QUAD];
    int32_t offset[3][EDGE_QUAD]; /* -128 times the sum of q, which undoes any power-of-two zero point */
} edge_block;

/* Any `count` of blocks to fill for all four tokens, whose rows are `stride` apart. The steps lead from one block to
   the next: along the rows, or down to the next quad. */
typedef struct {
    edge_block *blocks;
    const float *x;
    size_t stride, count, block_step, x_step;
} edge_quads;

typedef struct {
    const uint8_t *weights;
    size_t tiles, columns;
    const void *input; /* quads of quantised input, one after another */
    size_t tokens;     /* any */
    float *out;        /* [token][stride]; a kernel may write the rest of the last quad's rows */
    size_t stride;
} edge_product;

/* Up to a quad of inputs against some tiles of a sketch. A tile is a line of float scales, one for each row, and then
   for each block a plane of `bits` lines. With `top` as the largest code, a weight is scale * (2 * code - top). */
typedef struct {
    const uint8_t *weights;
    size_t tiles, blocks, tokens;
    const edge_block *input; /* only q is used, since an input has one scale for all its blocks */
    float scale[EDGE_QUAD];
    int32_t offset[EDGE_QUAD]; /* -top times the sum of q */
    const float *bias;         /* [row] */
    float *best;               /* [token][stride]: each tile's greatest result */
    size_t stride;
} edge_sketch_product;

INLINE size_t edge_sketch_tile_bytes(size_t bits, size_t blocks) { return (1 + bits * blocks) * EDGE_LINE; }

/* One head's part of a page, by format, in this order:
     f16: keys [size][64], values [64][size]
     q8:  key scales [64], keys [size / 4][64][4], value scales [64], values [64 / 4][size][4]
   so lanes are positions in the keys, and channels in the values. */
INLINE size_t edge_keys_bytes(uint32_t format, size_t size)
{
    return EDGE_PAGE * (format == EDGE_KV_Q8 ? sizeof(float) + size : sizeof(uint16_t) * size);
}

typedef struct {
    union {
        float f[EDGE_MAX_HEAD];  /* for an f16 cache */
        int8_t q[EDGE_MAX_HEAD]; /* for a q8 cache */
    };
    float scale;
    int32_t offset; /* -128 times the sum of q */
    /* The positions that it sees, counted from the start of the span. Either may lie outside it. */
    int32_t first, end;
} __attribute__((aligned(EDGE_LINE))) edge_query;

/* Attention over some positions, not yet divided by its total. Only `size` values of out exist. */
typedef struct {
    float max, total;
    float padding[14];
    float out[];
} edge_partial;

INLINE size_t edge_partial_bytes(size_t size) { return sizeof(edge_partial) + size * sizeof(float); }

/* Up to a quad of queries against one span of one head. */
typedef struct {
    const edge_query *queries;
    size_t count, size;
    float softcap;               /* of the scores; 0 for none */
    size_t first_page, end_page; /* cover all that the queries see */
    const uint8_t *pages[EDGE_SPAN_PAGES];
    const uint8_t *next; /* keys to prefetch for the next call */
    edge_partial *results[EDGE_QUAD];
} edge_attention;

/* Four heads that become int8, each with a scale of its own. A head may be given more than once. */
typedef struct {
    const float *x[EDGE_QUAD];
    int8_t *q[EDGE_QUAD];
    size_t size;
    bool transformed; /* by the Hadamard transform, first */
    float scale[EDGE_QUAD];
    int32_t sum[EDGE_QUAD]; /* of q */
} edge_heads;

/* Some columns of each of several rows. */
typedef struct {
    float *first;
    size_t stride;
} edge_columns;

typedef struct {
    edge_columns y, a, b, c;
    size_t rows, n; /* any number of rows */
    float value;
} edge_map;

#define USE_MAP(name, operands) kernels->map[EDGE_##name] = map_##name;

enum { EDGE_OPERANDS = 6 }; /* a to f */

/* The value channels of Mamba-2 and DeltaNet are independent, so a head's state is kept as strips of this many, each
   small enough for the first-level cache. Their kernels take one strip. */
INLINE size_t edge_strip_width(uint32_t recurrence, size_t width)
{
    return (recurrence == EDGE_MAMBA2 || recurrence == EDGE_DELTA_NET) && width % 64 == 0 ? 64 : width;
}

struct edge_kernels {
    void (*map[EDGE_FUNCTIONS])(const edge_map *map);
    void (*rms_norm)(float *y, const float *x, const float *weight, size_t n, float epsilon);
    void (*layer_norm)(float *y, const float *x, size_t n, float epsilon);
    void (*wkv_bonus)(float *y, const float *a, const float *b, const float *c, size_t n);
    void (*rope)(float *x, const float *angles, size_t n); /* any even n */
    /* One position of one head. n and m are the operation's `width` and `window`. */
    void (*recur[EDGE_RECURRENCES])(float *y, float *state, const float *const *operands, size_t n, size_t m);
    void (*quantise)(edge_block *blocks, size_t token, const float *x, size_t n); /* n: whole blocks */
    void (*quantise_quads)(const edge_quads *quads);
    void (*matmul[EDGE_LAYOUTS])(const edge_product *product);
    void (*sketch[2])(const edge_sketch_product *product); /* by its bits, less one */

    void (*quantise_heads)(edge_heads *heads);
    float (*to_int8)(int8_t *q, const float *x, size_t n); /* returns the scale */
    void (*to_f16)(uint16_t *h, const float *x, size_t n);
    void (*attend[EDGE_KV_FORMATS])(const edge_attention *attention);
    void (*merge)(edge_partial *into, const edge_partial *part, size_t n);
    void (*scale)(float *y, const float *x, float factor, size_t n);
    void (*divide)(float *y, const float *x, float divisor, size_t n); /* scales by its reciprocal */

    /* For sampling; any n. They read what isn't a number as zero. */
    float (*max)(const float *x, size_t n);
    size_t (*find)(const float *x, size_t n, float least); /* the first x >= least, or n */
    void (*weigh)(uint32_t *weights, const float *x, size_t n, float max, float factor);
    uint64_t (*mass)(const uint32_t *weights, size_t n, uint32_t least); /* the sum of those >= least */

    uint32_t (*read)(const uint8_t *memory, size_t lines); /* XOR of the words, to time memory */
};

/* Each overwrites the entries that its instruction set has. */
void edge_use_scalar(edge_kernels *kernels);
void edge_use_avx2(edge_kernels *kernels);
void edge_use_avx512(edge_kernels *kernels);
void edge_use_neon(edge_kernels *kernels);
void edge_use_dotprod(edge_kernels *kernels);
void edge_use_i8mm(edge_kernels *kernels);

/* These run once a token or less, so the scalar code is the only code. */
void edge_route(edge_choice *choices, size_t count, uint32_t router, const float *logits, size_t experts,
                const float *bias, const float *scales, float scale); /* `bias` and `scales` may be NULL */
/* `positions` has one for each axis. If `axes` is NULL, every pair is on the first. */
void edge_angles(float *angles, const uint32_t *turns, const uint32_t *axes, const uint32_t *positions, size_t n,
                 float radius);

#endif
