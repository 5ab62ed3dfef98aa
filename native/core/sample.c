/* Sampling. Filters apply in the order top-k, temperature, top-p, min-p. Tokens rank by weight, then lowest id.
   Nothing sorts the vocabulary. */
#include <stdbool.h>
#include <stdlib.h>

#include "../cpu/arithmetic.h"

#define GREEDY_BELOW 0x1p-20f
#define NO_LOGIT (-__builtin_inff())

enum { CHUNK = 1024, HEAVY = 1 << 20 /* about a thousandth of the likeliest token's weight */ };

/* Weights, then ids and logits for top-k, then a uint64 for each chunk. */
size_t edge_sample_scratch(size_t vocabulary) { return 3 * vocabulary + 2 * divide_up(vocabulary, CHUNK); }

void edge_penalise(const edge_sampling *s, float *logits, size_t vocabulary, const uint32_t *history, size_t length,
                   uint32_t *counts)
{
    for (size_t i = 0; i < length; i++)
        if (history[i] < vocabulary)
            counts[history[i]] = 0;
    for (size_t i = 0; i < length; i++)
        if (history[i] < vocabulary)
            counts[history[i]]++;
    float inverse = reciprocal(s->repeat_penalty);
    for (size_t i = 0; i < length; i++) {
        uint32_t token = history[i];
        if (token >= vocabulary || counts[token] == 0)
            continue;
        float logit = cut(logits[token]);
        if (s->repeat_penalty != 1.0f)
            logit *= logit > 0.0f ? inverse : s->repeat_penalty;
        logits[token] = logit - fused((float)counts[token], cut(s->frequency_penalty), cut(s->presence_penalty));
        counts[token] = 0;
    }
}

void edge_mask(float *logits, size_t vocabulary, const uint32_t *allowed)
{
    for (size_t first = 0; first < vocabulary; first += 32) {
        uint32_t bits = allowed[first / 32];
        size_t count = min_size(32, vocabulary - first);
        if (bits == 0 && count == 32)
            for (size_t i = 0; i < 32; i++)
                logits[first + i] = NO_LOGIT;
        else
            for (uint32_t banned = ~bits; banned && (size_t)__builtin_ctz(banned) < count; banned &= banned - 1)
                logits[first + (size_t)__builtin_ctz(banned)] = NO_LOGIT;
    }
}

/* SplitMix64's finaliser. */
static uint64_t scramble(uint64_t x)
{
    x += 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static bool ranks_below(const float *logits, uint32_t a, uint32_t b)
{
    return cut(logits[a]) < cut(logits[b]) || (cut(logits[a]) == cut(logits[b]) && a > b);
}

static void sift_down(uint32_t *heap, size_t size, size_t at, const float *logits)
{
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        if (child + 1 < size && ranks_below(logits, heap[child + 1], heap[child]))
            child++;
        if (!ranks_below(logits, heap[child], heap[at]))
            return;
        uint32_t moved = heap[at];
        heap[at] = heap[child];
        heap[child] = moved;
    }
}

static int by_id(const void *a, const void *b) { return *(const uint32_t *)a < *(const uint32_t *)b ? -1 : 1; }

/* The k best ids, in ascending order. The heap's root is the worst so far. */
static void best_ids(const edge_kernels *kernels, const float *logits, size_t n, uint32_t *heap, size_t k)
{
    for (uint32_t i = 0; i < k; i++)
        heap[i] = i;
    for (size_t i = k / 2; i-- > 0;)
        sift_down(heap, k, i, logits);
    for (size_t i = k; (i += kernels->find(logits + i, n - i, cut(logits[heap[0]]))) < n; i++)
        if (ranks_below(logits, heap[0], (uint32_t)i)) {
            heap[0] = (uint32_t)i;
            sift_down(heap, k, 0, logits);
        }
    qsort(heap, k, sizeof *heap, by_id);
}

double edge_rank(const edge_kernels *kernels, const float *logits, size_t vocabulary, uint32_t *best, size_t count,
                 uint32_t *scratch)
{
    best_ids(kernels, logits, vocabulary, best, count);
    kernels->weigh(scratch, logits, vocabulary, kernels->max(logits, vocabulary), LOG2_E);
    return (double)kernels->mass(scratch, vocabulary, 0) * (1.0 / (double)WEIGHT_ONE);
}

/* The tokens that rank above a token with this weight and index. */
typedef struct {
    uint32_t weight;
    size_t index;
} bound;

static uint64_t mass_above(const edge_kernels *kernels, const uint32_t *weights, size_t first, size_t end, bound b)
{
    size_t middle = min_size(max_size(b.index, first), end);
    return kernels->mass(weights + first, middle - first, b.weight) +
           kernels->mass(weights + middle, end - middle, b.weight + 1);
}

/* Also leaves each chunk's mass in `chunks`. */
static uint64_t survey(const edge_kernels *kernels, const uint32_t *weights, size_t n, bound b, uint32_t *chunks)
{
    uint64_t total = 0;
    for (size_t first = 0; first < n; first += CHUNK, chunks += 2) {
        uint64_t mass = mass_above(kernels, weights, first, min_size(first + CHUNK, n), b);
        memcpy(chunks, &mass, sizeof mass);
        total += mass;
    }
    return total;
}

static bool above(const uint32_t *weights, size_t i, bound b)
{
    return weights[i] > b.weight || (weights[i] == b.weight && i < b.index);
}

/* The light token at which the running total of their weights passes `target`. */
static size_t locate(const uint32_t *weights, bound b, const uint32_t *chunks, uint64_t target)
{
    size_t i = 0;
    for (uint64_t mass; memcpy(&mass, chunks, sizeof mass), target >= mass; chunks += 2, i += CHUNK)
        target -= mass;
    for (;; i++)
        if (weights[i] < HEAVY && above(weights, i, b)) {
            if (target < weights[i])
                return i;
            target -= weights[i];
        }
}

static uint64_t share(uint64_t whole, uint64_t fraction)
{
    return (uint64_t)((unsigned __int128)whole * fraction >> 64);
}

/* -log2(1 - random / 2^64), in units of 2^-40: an exponential variate. Each squaring gives one bit of it. */
static uint64_t exponential(uint64_t random)
{
    int whole = __builtin_clzll(~random | 1);
    uint64_t mantissa = (~random | 1) << whole, fraction = 0;
    for (int bit = 0; bit < 40; bit++) {
        unsigned __int128 square = (unsigned __int128)mantissa * mantissa;
        unsigned carry = (unsigned)(square >> 127);
        mantissa = (uint64_t)(square >> (63 + carry));
        fraction = fraction << 1 | carry;
    }
    return ((uint64_t)(whole + 1) << 40) - fraction;
}

/* The entrant with the least time / weight so far. */
typedef struct {
    uint64_t time, weight;
    size_t index;
} leader;

static bool beats(uint64_t time, uint64_t weight, const leader *best)
{
    return !best->weight || (unsigned __int128)time * best->weight < (unsigned __int128)best->time * weight;
}

static void enter(leader *best, uint64_t random, uint64_t weight, size_t index)
{
    /* The variate is at least random / 2^64, which rules out most entrants cheaply. */
    if (weight && beats(random >> 24, weight, best) && beats(exponential(random), weight, best))
        *best = (leader){exponential(random), weight, index};
}

/* The Gumbel-max trick, as a race: each heavy token gets an exponential time from `key` and its id, and the least
   time / weight wins. So two models that share a key tend to draw the same token, which a draft needs. The light
   tokens enter together, and if they win, one is drawn by a running total. `ids` is NULL if indices are ids. */
static size_t race(const edge_kernels *kernels, const uint32_t *weights, const uint32_t *ids, size_t n, bound b,
                   uint64_t key, uint32_t *chunks)
{
    leader best = {0};
    uint64_t light = 0, mass;
    for (size_t first = 0; first < n; first += CHUNK) {
        uint32_t *chunk = chunks + first / CHUNK * 2;
        size_t count = min_size(CHUNK, n - first);
        memcpy(&mass, chunk, sizeof mass);
        if (mass >= HEAVY && kernels->mass(weights + first, count, HEAVY))
            for (size_t i = first; i < first + count; i++)
                if (weights[i] >= HEAVY && above(weights, i, b)) {
                    enter(&best, scramble(key + (ids ? ids[i] : i)), weights[i], i);
                    mass -= weights[i];
                }
        memcpy(chunk, &mass, sizeof mass);
        light += mass;
    }
    enter(&best, scramble(key - 1), light, n);
    return best.index < n ? best.index : locate(weights, b, chunks, share(light, scramble(key - 2)));
}

/* Top-p by rejection: a drawn token is in the nucleus if the mass above it is less than p. If it isn't, the
   whole nucleus ranks above it, so the next draw is among those tokens alone. */
static size_t draw(const edge_kernels *kernels, const edge_sampling *s, const uint32_t *weights, const uint32_t *ids,
                   size_t n, uint64_t key, uint32_t *chunks)
{
    bound b = {(uint32_t)(s->min_p * WEIGHT_ONE), n};
    uint64_t mass = survey(kernels, weights, n, b, chunks), nucleus = 0;
    if (mass == 0) /* logits that aren't numbers */
        return 0;
    if (s->top_p < 1.0f)
        nucleus = share(b.weight ? kernels->mass(weights, n, 0) : mass, (uint64_t)(s->top_p * 0x1p64f));
    for (uint64_t round = 0;; round++) {
        size_t token = race(kernels, weights, ids, n, b, scramble(key + round), chunks);
        if (s->top_p >= 1.0f)
            return token;
        b = (bound){weights[token], token};
        mass = survey(kernels, weights, n, b, chunks);
        if (mass < nucleus || mass == 0)
            return token;
    }
}

uint32_t edge_sample(const edge_kernels *kernels, const edge_sampling *s, const float *logits, size_t vocabulary,
                     uint64_t position, uint32_t *scratch)
{
    float top = kernels->max(logits, vocabulary);
    if (s->temperature < GREEDY_BELOW)
        return (uint32_t)(kernels->find(logits, vocabulary, top) % vocabulary);

    uint32_t *weights = scratch, *ids = scratch + vocabulary, *chunks = scratch + 3 * vocabulary;
    size_t n = s->top_k && s->top_k < vocabulary ? s->top_k : vocabulary;
    if (n < vocabulary) {
        float *best = (float *)(scratch + 2 * vocabulary);
        best_ids(kernels, logits, vocabulary, ids, n);
        for (size_t i = 0; i < n; i++)
            best[i] = logits[ids[i]];
        logits = best;
    }
    kernels->weigh(weights, logits, n, top, LOG2_E * reciprocal(smaller(s->temperature, 0x1p40f)));
    size_t index = draw(kernels, s, weights, n < vocabulary ? ids : NULL, n, scramble(scramble(s->seed) ^ position), chunks);
    return n < vocabulary ? ids[index] : (uint32_t)index;
}
