/* The definition of routing: which experts a row goes to, and with what weights. */
#include <stdbool.h>

#include "arithmetic.h"

/* The `count` best scores, best first. Of equal scores, the expert with the lowest number wins. */
static void choose(edge_choice *choices, size_t count, const float *scores, size_t experts)
{
    for (size_t expert = 0; expert < experts; expert++) {
        size_t place = min_size(expert, count);
        for (; place > 0 && scores[expert] > choices[place - 1].weight; place--)
            if (place < count)
                choices[place] = choices[place - 1];
        if (place < count)
            choices[place] = (edge_choice){.expert = (uint32_t)expert, .weight = scores[expert]};
    }
}

/* A softmax router ranks the logits, and a sigmoid router their sigmoids plus the bias. A weight is the expert's
   softmax or sigmoid, which the _OF_CHOSEN routers divide by the total of the chosen ones. */
void edge_route(edge_choice *choices, size_t count, uint32_t router, const float *logits, size_t experts,
                const float *bias, const float *scales, float scale)
{
    bool softmax = router == EDGE_ROUTER_SOFTMAX || router == EDGE_ROUTER_SOFTMAX_OF_CHOSEN;
    float scores[EDGE_MAX_EXPERTS];
    for (size_t i = 0; i < experts; i++)
        scores[i] = softmax ? cut(logits[i]) : sigmoid(cut(logits[i])) + (bias ? bias[i] : 0.0f);
    choose(choices, count, scores, experts);

    float top = choices[0].weight, total = 0.0f;
    for (edge_choice *c = choices; c < choices + count; c++) {
        c->weight = softmax ? power_of_two((c->weight - top) * LOG2_E) : sigmoid(cut(logits[c->expert]));
        total += c->weight;
    }
    if (router == EDGE_ROUTER_SOFTMAX) {
        total = 0.0f;
        for (size_t i = 0; i < experts; i++)
            total += power_of_two((scores[i] - top) * LOG2_E);
    }
    if (router != EDGE_ROUTER_SIGMOID)
        scale *= reciprocal(softmax ? total : total + 1e-6f); /* LFM2-MoE adds this much */
    for (edge_choice *c = choices; c < choices + count; c++)
        c->weight = cut(cut(c->weight * scale) * (scales ? scales[c->expert] : 1.0f));
}
