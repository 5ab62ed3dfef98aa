/* Moves whole rows: from the staging buffer, back to it, or up over those that want no output.
   An item takes four columns. */
#include "common.h"

#define FROM_STAGING 0u

void run(WITH uint id, uint op)
{
    if (CODE == EDGE_OP_SELECT_ROWS) {
        for (uint operand = A; operand <= F; operand++) {
            uint kept = 0u;
            for (uint row = 0u; row < launch.rows && 4u * id < STRIDE(operand); row++)
                if (WANTED(row))
                    QUAD(work, PLACE(operand, kept++) + 4u * id) = QUAD(work, PLACE(operand, row) + 4u * id);
        }
    } else if (CODE != EDGE_OP_STAGING_COPY) {
        REPORT_UNKNOWN_OPERATION;
    } else if (!IDLE && 4u * ITEM < STRIDE(A)) {
        uint here = PLACE(A, ROW) + 4u * ITEM, there = PLACE(OUT, ROW) + 4u * ITEM;
        if (OP_FORMAT == FROM_STAGING)
            QUAD(work, here) = QUAD(staging, there);
        else
            QUAD(staging, there) = QUAD(work, here);
    }
}
