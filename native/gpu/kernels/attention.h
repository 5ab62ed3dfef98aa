/* Attention takes four dispatches. `prepare` leaves each query in the operation's output, as the cache's format needs
   it. `score`, `weigh` and `mix` then hand each span on through the scratch memory. */
#include "common.h"

#define SLOTS EDGE_PAGE
#define SPAN 512u
#define SPAN_WORDS (SPAN + 4u) /* its scores, which become weights, then their maximum and total */
#define KEYS_WORDS (FORMAT == EDGE_KV_Q8 ? SLOTS + SLOTS * SIZE / 4u : SLOTS * SIZE / 2u)

#define FIRST_SEEN(position) (WINDOW != 0u && (position) >= WINDOW ? (position) + 1u - WINDOW : 0u)
#define LAST_SEEN(row) (POSITION(row) + (GIVEN(D) ? min(AHEAD(row), WORD(work, PLACE(D, 0u))) : AHEAD(row)))
#define HEAD_PAGE(operand, row, position, kv_head) (PLACE(operand, PAGE(row, position)) + (kv_head) * 2u * KEYS_WORDS)
#define KEYS(row, position, head) HEAD_PAGE(B, row, position, (head) / (COUNT / KV_HEADS))

/* `span` counts from the first that the row sees. */
#define SCRATCH(row, head, span) \
    (launch.scratch + ((((row) - launch.first_row) * COUNT + (head)) * launch.spans + (span)) * SPAN_WORDS)
