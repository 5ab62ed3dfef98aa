/* What all kernels share. They are written in the common ground of OpenCL C and GLSL, over a prelude for each.

   No kernel uses local memory, barriers or subgroups: on Mali the first is ordinary RAM, and the last differ in width.
   A work-item ("item") keeps its sums in registers, and reads 16 bytes at a time. Offsets are counted in
   32-bit words. Within a dispatch, what is written as a WORD is never read as a QUAD, or the other way round.

   Buffers:   `work` has operations, vectors, activations and scratch. `held` has matrices, a KV cache or recurrent
              state. `staging` has the rows, their page tables, and the values that pass between CPU and GPU.
   Constants: GROUP items run together. FORMAT is the operations' own, SIZE is that of attention's heads, and an item of
              a product takes TILE rows. BITS, ZERO, TABLE, MINIMUM, SCALES and SUB are as in cpu/layouts.h.
              assemble.py adds the EDGE_ constants of the core's header.
   launch:    `ops` operations from `op` on, `rows` rows from `first_row` on, and `items` for each row. */
#include "arithmetic.h"

/* An edge_op's words, and its operands. */
#define OP_WORDS 40u
#define CODE WORD(work, op)
#define OP_FORMAT WORD(work, op + 2u)
#define WIDTH WORD(work, op + 3u)
#define COUNT WORD(work, op + 4u)
#define KV_HEADS WORD(work, op + 5u)
#define WINDOW WORD(work, op + 6u)
#define VALUE SPREAD(work, op + 7u)
#define OUT 0u
#define A 1u
#define B 2u
#define C 3u
#define D 4u
#define E 5u
#define F 6u
#define STATE 7u
#define GIVEN(operand) (WORD(work, op + 8u + 4u * (operand)) != 0u)
#define STRIDE(operand) (WORD(work, op + 9u + 4u * (operand)) >> 2)
#define PLACE(operand, row) ((WORD(work, op + 10u + 4u * (operand)) >> 2) + (row) * STRIDE(operand))

/* A row's words in the staging buffer. */
#define SEQUENCE(row) WORD(staging, launch.table + 4u * (row))
#define POSITION(row) WORD(staging, launch.table + 4u * (row) + 1u)
/* A sequence has a page table for each cache group. Operand F gives the offset of the operation's own. */
#define PAGE(row, position) WORD(staging, WORD(staging, launch.table + 4u * (row) + 2u) + PLACE(F, 0u) + (position) / 64u)
#define WANTED(row) ((WORD(staging, launch.table + 4u * (row) + 3u) & 3u) != 0u)
#define AHEAD(row) (WORD(staging, launch.table + 4u * (row) + 3u) >> 2)

/* A kernel that has no code for an operation tells the CPU where that operation is, and the step fails. */
#define REPORT_UNKNOWN_OPERATION WORD(staging, 1u) = op

#define LOAD(name, at) as_floats(QUAD(name, at))
#define STORE(name, at, values) QUAD(name, at) = bits_of(values)
#define SPREAD(name, at) as_floats(uints(WORD(name, at)))

/* A row of quantised input has, for each block, 32 int8, their scale, and the sums of each half and of all. */
#define BLOCK_WORDS 12u

/* For kernels whose items each take part of one row. */
#define ITEM (id % launch.items)
#define ROW (launch.first_row + id / launch.items)
#define IDLE (id / launch.items >= launch.rows)

/* Adds to each lane the dot product of its four int8 with those of x. */
ivec4 dot_bytes(uvec4 w, uint x, ivec4 sum)
{
#if DOT == 0
    UNROLL for (uint shift = 0u; shift < 32u; shift += 8u)
        sum += (as_signed(w << shift) >> 24) * (to_int(x << shift) >> 24);
    return sum;
#else
    return ints(DOT_BYTES(w.x, x, sum.x), DOT_BYTES(w.y, x, sum.y), DOT_BYTES(w.z, x, sum.z), DOT_BYTES(w.w, x, sum.w));
#endif
}

void run(WITH uint id, uint op);

/* The count shows the CPU that no dispatch was dropped. */
ENTRY
{
    if (ID == 0u && SIDE == 0u)
        WORD(staging, 0u) += 1u;
    run(USING ID, launch.op + SIDE * OP_WORDS);
}
