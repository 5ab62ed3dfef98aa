/* Checks of the recurrences, over a few positions from an empty state. Work is counted in values of state. */
#include <string.h>

#include "../cpu/arithmetic.h"
#include "harness.h"

enum { POSITIONS = 8 }; /* more than the longest convolution */

/* A convolution's taps are all operands of the kind 'w'. */
static char kind_of(const trial *t, int index)
{
    return edge_recurrence_operands[t->variant][t->variant == EDGE_CONVOLUTION ? index > 0 : index];
}

static float *operand(const trial *t, int index, size_t n, size_t m)
{
    char kind = kind_of(t, index);
    size_t count = kind == 'k' ? m : kind == 's' ? 1 : n;
    float *x = random_floats(t, count);
    for (size_t i = 0; i < count; i++) {
        if (kind == 'w') /* as packing leaves weights */
            x[i] = cut(x[i]);
        else if (index == 3) /* the decay: a logarithm in version 4, and then a factor */
            x[i] = t->variant == EDGE_WKV4 ? -magnitude(x[i]) : smaller(magnitude(x[i]), 1.0f);
        else if (index > 3 || (kind == 'k' && index == 1)) /* parts of a unit vector, or the state would overflow */
            x[i] = larger(smaller(x[i], 0.06f), -0.06f);
    }
    return x;
}

static void recur(const trial *t)
{
    size_t n = t->timing ? 64 : 16 * awkward(below(4) ? 5 : 16), m = t->timing ? 128 : 16 * awkward(9);
    if (t->variant == EDGE_CONVOLUTION)
        m = t->timing ? 4 : 2 + below(6);
    size_t bytes = edge_state_bytes(t->variant, n, m);
    float *y = guarded(4 * n), *state = memset(guarded(bytes), 0, bytes);
    const float *operands[POSITIONS][1 + EDGE_MAX_TAPS];
    int count = t->variant == EDGE_CONVOLUTION ? 1 + (int)m : (int)strlen(edge_recurrence_operands[t->variant]);
    for (int position = 0; position < POSITIONS; position++)
        for (int i = 0; i < count; i++)
            operands[position][i] = operand(t, i, n, m);
    int positions = t->timing ? POSITIONS : 1 + (int)below(t->variant == EDGE_CONVOLUTION ? POSITIONS : 3);
    while (again(t, (double)(POSITIONS * bytes / sizeof(float))))
        for (int position = 0; position < positions; position++)
            t->kernels->recur[t->variant](y, state, operands[position], n, m);
    output(y, 4 * n);
    output(state, bytes);
}

#define CHECK(kind, operands) {.name = "recur_" #kind, .run = recur, .variant = EDGE_##kind},
const named_check RECURRENCE_CHECKS[] = {EDGE_RECURRENCE_LIST(CHECK){0}};
