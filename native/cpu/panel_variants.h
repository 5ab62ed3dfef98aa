/* Makes panel_product from panel_loop. Unpacked panels differ only in their scales and minimums, so four functions
   serve every layout; and out of line, each has all the registers to itself. */

#define PANEL_VARIANT(name, count, has_minimum)                                                                 \
    static __attribute__((noinline)) void name(const panel_block *w, const edge_block *x, size_t blocks,        \
                                               bool resume, bool last, float *out, size_t stride)               \
    {                                                                                                           \
        panel_loop((layout){.scales = count, .minimum = has_minimum}, w, x, blocks, resume, last, out, stride); \
    }
PANEL_VARIANT(whole_blocks, 1, false)
PANEL_VARIANT(whole_blocks_with_minimums, 1, true)
PANEL_VARIANT(half_blocks, 2, false)
PANEL_VARIANT(half_blocks_with_minimums, 2, true)

INLINE void panel_product(layout l, const panel_block *w, const edge_block *x, size_t blocks, bool resume, bool last,
                          float *out, size_t stride)
{
    (l.scales == 1 ? (l.minimum ? whole_blocks_with_minimums : whole_blocks)
                   : (l.minimum ? half_blocks_with_minimums : half_blocks))(w, x, blocks, resume, last, out, stride);
}
