/* NEON with sdot: Cortex-A55, A76 and A78. */
#include "sdot.h"

#include "vector/attention.h"
#include "vector/panel.h"

#include "vector/matmul.h"

void edge_use_dotprod(edge_kernels *kernels)
{
    use_matmul(kernels);
    use_attention(kernels, false);
}
