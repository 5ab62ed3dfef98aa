/* Checks of the element-wise functions. Work is counted in values. */
#include "harness.h"

#define OPERANDS(name, count) [EDGE_##name] = count,
static const int OPERAND_COUNTS[] = {EDGE_FUNCTION_LIST(OPERANDS)};

/* An operand that the function doesn't have is an inaccessible address. */
static void map(const trial *t)
{
    size_t n = t->timing ? 960 : 16 * awkward(70), rows = t->timing ? EDGE_QUAD : awkward(9);
    edge_columns operands[3];
    for (int i = 0; i < 3; i++) {
        size_t stride = i && below(3) == 0 ? 0 : n + 16 * below(3);
        float *first = i < OPERAND_COUNTS[t->variant] ? random_floats(t, (rows - 1) * stride + n) : (float *)EDGE_LINE;
        operands[i] = (edge_columns){first, stride};
    }
    edge_columns y = operands[below((size_t)OPERAND_COUNTS[t->variant])];
    if (t->timing || !y.stride || below(2))
        y = (edge_columns){guarded(4 * rows * n), n};
    const edge_map m = {y, operands[0], operands[1], operands[2], rows, n, uniform(0.01f, 50.0f)};
    while (again(t, (double)(rows * n)))
        t->kernels->map[t->variant](&m);
    output(y.first, 4 * ((rows - 1) * y.stride + n));
}

#define CHECK(function, count) {.name = "map_" #function, .run = map, .variant = EDGE_##function},
const named_check MAP_CHECKS[] = {EDGE_FUNCTION_LIST(CHECK){0}};
