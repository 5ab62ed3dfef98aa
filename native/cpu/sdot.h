/* The int8 dot of the sets that have sdot. */
#include "arm.h"

enum { DOT_RUN = 1, PANEL_VECTORS = 2, ATTENTION_VECTORS = 4 };

typedef struct {
    int8x16_t words;
    int lane;
} vx;

INLINE vx operand(const int8_t *x, int word) { return (vx){vld1q_s8(x + word / 4 * 16), word % 4}; }

INLINE vi dot(vi sum, const vi *codes, const vx *x, int n, dot_range range)
{
    (void)n, (void)range;
    switch (x->lane) {
    case 0: return (vi)vdotq_laneq_s32((int32x4_t)sum, (int8x16_t)*codes, x->words, 0);
    case 1: return (vi)vdotq_laneq_s32((int32x4_t)sum, (int8x16_t)*codes, x->words, 1);
    case 2: return (vi)vdotq_laneq_s32((int32x4_t)sum, (int8x16_t)*codes, x->words, 2);
    default: return (vi)vdotq_laneq_s32((int32x4_t)sum, (int8x16_t)*codes, x->words, 3);
    }
}
