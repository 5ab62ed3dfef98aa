/* What the scalar kernels' files share. */
#ifndef EDGE_SCALAR_H
#define EDGE_SCALAR_H

#include "kernels.h"

enum { PARTIAL_SUMS = 16 };

/* A sum across lanes: term i goes to partial sum i % 16, in order, and these are then added by halves. */
INLINE float add_partial_sums(float *sums)
{
    for (int half = PARTIAL_SUMS / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            sums[i] += sums[i + half];
    return sums[0];
}

void edge_use_scalar_maps(edge_kernels *kernels);
void edge_use_scalar_recurrences(edge_kernels *kernels);
void edge_use_scalar_matmul(edge_kernels *kernels);
void edge_use_scalar_sketch(edge_kernels *kernels);
void edge_use_scalar_attention(edge_kernels *kernels);

#endif
