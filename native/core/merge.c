/* Byte-pair encoding: joins a word's neighbouring tokens, the merge of lowest rank first, then the leftmost. */
#include "edge.h"

typedef struct {
    const uint32_t *starts;
    const edge_merge *merges;
    uint32_t *tokens;
    uint32_t *before, *after; /* each token's neighbours, as places in `tokens`; EDGE_WORD_END if it has none */
    uint64_t *heap;           /* pairs that may merge: the rank in the high half, the left one's place in the low */
    size_t waiting;
} word;

/* The merge of the token at `place` with the next one, or NULL. */
static const edge_merge *merge_at(const word *w, uint32_t place)
{
    if (place == EDGE_WORD_END || w->after[place] == EDGE_WORD_END)
        return NULL;
    uint32_t left = w->tokens[place], right = w->tokens[w->after[place]];
    for (uint32_t low = w->starts[left], high = w->starts[left + 1]; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (w->merges[middle].right == right)
            return &w->merges[middle];
        if (w->merges[middle].right < right)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static void offer(word *w, uint32_t place)
{
    const edge_merge *merge = merge_at(w, place);
    if (!merge)
        return;
    uint64_t entry = (uint64_t)merge->rank << 32 | place;
    size_t at = w->waiting++;
    for (; at && w->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        w->heap[at] = w->heap[(at - 1) / 2];
    w->heap[at] = entry;
}

static uint64_t take_best(word *w)
{
    uint64_t best = w->heap[0], last = w->heap[--w->waiting];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < w->waiting; at = child) {
        child += child + 1 < w->waiting && w->heap[child + 1] < w->heap[child];
        if (last <= w->heap[child])
            break;
        w->heap[at] = w->heap[child];
    }
    w->heap[at] = last;
    return best;
}

static void merge_word(word *w, uint32_t first, uint32_t end)
{
    for (uint32_t place = first; place < end; place++) {
        w->before[place] = place > first ? place - 1 : EDGE_WORD_END;
        w->after[place] = place + 1 < end ? place + 1 : EDGE_WORD_END;
    }
    for (uint32_t place = first; place < end; place++)
        offer(w, place);
    while (w->waiting) {
        uint64_t entry = take_best(w);
        uint32_t place = (uint32_t)entry;
        const edge_merge *merge = merge_at(w, place);
        if (!merge || merge->rank != entry >> 32) /* one of the two has merged with its other neighbour since */
            continue;
        uint32_t gone = w->after[place], next = w->after[gone];
        w->tokens[place] = merge->token;
        w->after[place] = next;
        w->after[gone] = EDGE_WORD_END;
        if (next != EDGE_WORD_END)
            w->before[next] = place;
        offer(w, w->before[place]);
        offer(w, place);
    }
}

/* Two links for each token, and a heap that starts with fewer pairs than tokens and grows by one for each merge. */
size_t edge_merge_scratch(size_t count) { return 3 * count; }

size_t edge_merge_words(const uint32_t *starts, const edge_merge *merges, uint32_t *tokens, uint32_t count,
                        uint64_t *scratch)
{
    word w = {starts, merges, tokens, (uint32_t *)scratch, (uint32_t *)scratch + count, scratch + count, 0};
    size_t kept = 0;
    for (uint32_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && tokens[end] != EDGE_WORD_END)
            end++;
        merge_word(&w, first, end);
        for (uint32_t place = first; place < end; place = w.after[place])
            tokens[kept++] = tokens[place];
    }
    return kept;
}
