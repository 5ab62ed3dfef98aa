/* NEON with sdot: Cortex-A55, A76 and A78. */
#include "sdot.h"

enum { HAS_SMMLA = false, PANEL_VECTORS = 2 };

#include "sdot_attention.h"
#include "sdot_direct.h"
#include "sdot_panel.h"
#include "vector/attention.h"

#include "vector/matmul.h"
#include "vector/sketch.h"

void edge_use_dotprod(edge_kernels *kernels)
{
    use_matmul(kernels);
    use_sketch(kernels);
    use_attention(kernels, false);
}
