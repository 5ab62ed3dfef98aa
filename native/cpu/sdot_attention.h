/* vector/attention.h's int_dots for sdot. Each row is loaded while the one before it is multiplied. */
#include "vector/page.h"

#define OWN_INT_DOTS

INLINE void int_dots(int count, int vectors, int_sums sums, page_matrix m, size_t lane, const int8_t *x,
                     size_t x_stride, bool positive_x)
{
    (void)positive_x;
    const uint8_t *row = m.data + 4 * lane;
    const int8_t *end = x + 4 * m.rows;
    do {
        vi words[EDGE_QUAD], codes[4][ATTENTION_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++)
            codes[0][v] = fetch_int(row + v * VECTOR);
        UNROLL for (int t = 0; t < count; t++)
            words[t] = fetch_int(x + t * x_stride);
        UNROLL for (int group = 0; group < 4; group++) {
            prefetch(row, m.ahead);
            row += m.row_bytes;
            UNROLL for (int v = 0; v < vectors; v++) {
                if (group < 3)
                    codes[group + 1][v] = fetch_int(row + v * VECTOR);
                UNROLL for (int t = 0; t < count; t++)
                    sums[t][v] = dot_lane(sums[t][v], codes[group][v], words[t], group);
            }
        }
    } while ((x += 16) < end);
}
