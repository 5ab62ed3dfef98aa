/* ARMv8.0 NEON, for cores without sdot: Cortex-A53, A72 and A73. */
#include "arm.h"

enum { DOT_RUN = 8, PANEL_VECTORS = 1, ATTENTION_VECTORS = 2 };

typedef int8x16_t vx;
INLINE vx operand(const int8_t *x, int word) { return (vx)splat_word(x, word); }

/* Products add up in 16 bits for as long as they can't overflow: a whole block, unless codes have eight bits. */
INLINE vi dot(vi sum, const vi *codes, const vx *x, int n, dot_range range)
{
    int run = INT16_MAX / (127 * range.largest);
    int32x4_t wide[2];
    UNROLL for (int first = 0; first < n; first += run) {
        int16x8_t low = vmull_s8(vget_low_s8((vx)codes[first]), vget_low_s8(x[first]));
        int16x8_t high = vmull_high_s8((vx)codes[first], x[first]);
        UNROLL for (int i = first + 1; i < (first + run < n ? first + run : n); i++) {
            low = vmlal_s8(low, vget_low_s8((vx)codes[i]), vget_low_s8(x[i]));
            high = vmlal_high_s8(high, (vx)codes[i], x[i]);
        }
        wide[0] = first ? vpadalq_s16(wide[0], low) : vpaddlq_s16(low);
        wide[1] = first ? vpadalq_s16(wide[1], high) : vpaddlq_s16(high);
    }
    return sum + (vi)vpaddq_s32(wide[0], wide[1]);
}

#include "vector/attention.h"
#include "vector/float_matmul.h"
#include "vector/panel.h"
#include "vector/rows.h"

#include "vector/matmul.h"
#include "vector/sketch.h"

void edge_use_neon(edge_kernels *kernels)
{
    use_rows(kernels);
    use_float_matmul(kernels);
    use_matmul(kernels);
    use_sketch(kernels);
    use_attention(kernels, true);
}
