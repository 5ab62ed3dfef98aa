/* What attention's inner loops take. */
#ifndef EDGE_VECTOR_PAGE_H
#define EDGE_VECTOR_PAGE_H

/* Part of a page. While it is read, the bytes that lie `ahead` of it are prefetched. */
typedef struct {
    const uint8_t *data;
    size_t row_bytes, rows;
    intptr_t ahead;
} page_matrix;

typedef vf float_sums[EDGE_QUAD][ATTENTION_VECTORS];
typedef vi int_sums[EDGE_QUAD][ATTENTION_VECTORS];

#endif
