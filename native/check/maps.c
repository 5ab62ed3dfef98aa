/* Checks of the element-wise functions. Work is counted in values. */
#include "harness.h"

#define OPERANDS(name, count) [EDGE_##name] = count,
static const int OPERAND_COUNTS[] = {EDGE_FUNCTION_LIST(OPERANDS)};

/* An operand that the function doesn't have is an inaccessible address. */
static void map(const trial *t)
{
    size_t n = t->timing ? 960 : 16 * awkward(70);
    float *operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = i < OPERAND_COUNTS[t->variant] ? random_floats(t, n) : (float *)EDGE_LINE;
    float *y = t->timing || below(2) ? guarded(4 * n) : operands[below((size_t)OPERAND_COUNTS[t->variant])];
    float value = uniform(0.01f, 50.0f);
    while (again(t, (double)n))
        t->kernels->map[t->variant](y, operands[0], operands[1], operands[2], value, n);
    output(y, 4 * n);
}

#define CHECK(function, count) {.name = "map_" #function, .run = map, .variant = EDGE_##function},
const named_check MAP_CHECKS[] = {EDGE_FUNCTION_LIST(CHECK){0}};
