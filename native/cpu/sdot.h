/* The int8 dot of the sets that have sdot. */
#define DIRECT_QUADS 2
#include "arm.h"
#include "ordered.h"

enum { DOT_RUN = 1, ATTENTION_VECTORS = 4 };

static const vi DOT_START = {DOT_BIAS, DOT_BIAS, DOT_BIAS, DOT_BIAS};

INLINE vi dot_lane(vi sum, vi codes, vi words, int lane)
{
    SDOT_LANE(sum, codes, words, lane)
    return sum;
}

INLINE vf zip_halves(vf a, vf b, int which)
{
    return (vf)(which ? vzip2q_f64((float64x2_t)a, (float64x2_t)b) : vzip1q_f64((float64x2_t)a, (float64x2_t)b));
}

INLINE vi zip_words(vi a, vi b, int which)
{
    return (vi)(which ? vzip2q_s32((int32x4_t)a, (int32x4_t)b) : vzip1q_s32((int32x4_t)a, (int32x4_t)b));
}

/* Which lane of edge_block.q[group / 2][token & 2] holds a token's group. */
INLINE int lane_of(int token, int group) { return 2 * (token % 2) + group % 2; }

typedef struct {
    vi words;
    int lane;
} vx;

INLINE vx operand(const int8_t *x, int word) { return (vx){load_int(x + word / 4 * 16), word % 4}; }

INLINE vi dot(vi sum, const vi *codes, const vx *x, int n, dot_range range)
{
    (void)n, (void)range;
    return dot_lane(sum, *codes, x->words, x->lane);
}
