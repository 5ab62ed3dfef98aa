/* Checks of the recurrences, over a few positions from an empty state. Work is counted in values of state. */
#include <string.h>

#include "../cpu/arithmetic.h"
#include "harness.h"

static float *operand(const trial *t, int index, size_t n)
{
    float *x = random_floats(t, n);
    if (index == 3) /* the decay: a logarithm in version 4, and then a factor */
        for (size_t i = 0; i < n; i++)
            x[i] = t->variant == EDGE_WKV4 ? -magnitude(x[i]) : smaller(magnitude(x[i]), 1.0f);
    if (index > 3) /* parts of a unit vector, or the state would overflow */
        for (size_t i = 0; i < n; i++)
            x[i] = larger(smaller(x[i], 0.06f), -0.06f);
    return x;
}

static void recur(const trial *t)
{
    size_t n = t->timing ? 64 : 16 * awkward(below(4) ? 5 : EDGE_MAX_HEAD / 16);
    size_t bytes = edge_state_bytes(t->variant, n);
    float *y = guarded(4 * n), *state = memset(guarded(bytes), 0, bytes);
    const float *operands[3][EDGE_OPERANDS];
    for (int position = 0; position < 3; position++)
        for (int i = 0; i < EDGE_OPERANDS; i++)
            operands[position][i] = operand(t, i, n);
    int positions = t->timing ? 3 : 1 + (int)below(3);
    while (again(t, (double)(3 * bytes / sizeof(float))))
        for (int position = 0; position < positions; position++)
            t->kernels->recur[t->variant](y, state, operands[position], n);
    output(y, 4 * n);
    output(state, bytes);
}

#define CHECK(kind) {.name = "recur_" #kind, .run = recur, .variant = EDGE_##kind},
const named_check RECURRENCE_CHECKS[] = {EDGE_RECURRENCE_LIST(CHECK){0}};
