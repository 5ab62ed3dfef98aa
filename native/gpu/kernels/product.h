/* An item of a matrix product takes four of the matrix's rows, and TILE rows of the step. Neighbours go through one
   tile of the matrix for all the step's rows, so the weights come from memory once. */
#include "common.h"

#define ROW_TILES ((launch.rows + TILE - 1u) / TILE)
#define QUARTER (id % 4u)
#define FIRST_ROW (launch.first_row + id / 4u % ROW_TILES * TILE)
#define LAST_ROW (launch.first_row + launch.rows - 1u)
#define MATRIX_TILE (id / 4u / ROW_TILES)

/* With `window` set, the product takes in the sum that follows it: D = C + OUT. */
void deliver(WITH uint id, uint op, uint row, vec4 result)
{
    if (row > LAST_ROW)
        return;
    uint column = 16u * MATRIX_TILE + 4u * QUARTER;
    STORE(work, PLACE(OUT, row) + column, result);
    if (WINDOW != 0u)
        STORE(work, PLACE(D, row) + column, cut(LOAD(work, PLACE(C, row) + column)) + cut(result));
}
