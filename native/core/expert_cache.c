/* Keeps the experts that are chosen most often in slots of memory, and reads the others from the packed file.

   Tokens go through the layers in a cycle, and a cycle that is longer than the cache makes LRU evict every expert just
   before its next use. So the cache evicts by frequency instead, with recent tokens counting most.

   A layer's experts are computed in waves: first those that are in memory, then the others as they arrive. Each expert
   has rows of its own, so the order changes no result. Only one thread is in this file at a time. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "program.h"
#include "reader.h"

#define DECAY 0.98f /* what is left of an expert's frequency after a token that doesn't choose it */
#define RARE 1e-9f  /* a lower frequency counts as zero, before it becomes a slow denormal */

typedef struct slot slot;

typedef struct {
    slot *slot;      /* NULL if it is only on disk */
    float frequency; /* the share of recent tokens that chose it */
} expert;

struct slot {
    edge_read read; /* first, so that a finished read leads to its slot */
    size_t bytes;
    expert *holds;
    enum { IDLE, READING, ARRIVED, FOUND, COMPUTING } state; /* only an idle slot may be evicted */
};

struct edge_expert_cache {
    edge_expert_layer *layers;
    size_t layer_count, page;
    expert *experts; /* [layer][most_experts] */
    size_t most_experts;
    uint8_t *memory;
    slot *slots;
    size_t slot_count, usable; /* only the first `usable` have memory at the moment */
    size_t read_ahead;         /* experts that may be on their way at once. So many first slots fit any layer's */
    edge_reader *reader;
    edge_expert_counts counts;
    int error;

    /* The layer that is running. */
    const edge_expert_layer *layer;
    edge_chunk *waiting; /* its chunks that are in no wave yet */
    size_t waiting_count, on_their_way;
    slot *wave[EDGE_MAX_EXPERTS];
    size_t wave_count;
};

/* An expert starts anywhere in a page of the file, and reads take whole pages. */
size_t edge_expert_slot_bytes(size_t expert_bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (divide_up(expert_bytes, page) + 1) * page;
}

/* Layers may differ in block type. Slots take their sizes from the layers in turn, so little memory is wasted. */
static void cut_slots(edge_expert_cache *c, size_t bytes, size_t largest, size_t most_slots)
{
    for (size_t used = 0; c->slot_count < most_slots; c->slot_count++) {
        size_t own = edge_expert_slot_bytes(c->layers[c->slot_count % c->layer_count].bytes);
        size_t size = c->slot_count < c->read_ahead ? largest : own;
        if (used + size > bytes)
            break;
        c->slots[c->slot_count] = (slot){.read.memory = c->memory + used, .bytes = size};
        used += size;
    }
    c->usable = c->slot_count;
}

edge_expert_cache *edge_expert_cache_new(int file, const edge_expert_layer *layers, size_t layer_count, void *memory,
                                         size_t bytes, size_t read_ahead)
{
    edge_expert_cache *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    size_t largest = 0, most_chunks = 0;
    for (size_t i = 0; i < layer_count; i++) {
        largest = max_size(largest, edge_expert_slot_bytes(layers[i].bytes));
        c->most_experts = max_size(c->most_experts, layers[i].experts);
        most_chunks = max_size(most_chunks, layers[i].most_rows / EDGE_QUAD);
    }
    size_t most_slots = read_ahead + layer_count * c->most_experts;
    c->layer_count = layer_count;
    c->page = (size_t)sysconf(_SC_PAGESIZE);
    c->memory = memory;
    c->read_ahead = read_ahead;
    c->layers = calloc(layer_count, sizeof *layers);
    c->experts = calloc(layer_count * c->most_experts, sizeof *c->experts);
    c->slots = calloc(most_slots, sizeof *c->slots);
    c->waiting = calloc(most_chunks, sizeof *c->waiting);
    c->reader = edge_reader_new(file);
    if (!c->layers || !c->experts || !c->slots || !c->waiting || !c->reader || !read_ahead ||
        bytes < read_ahead * largest) {
        edge_expert_cache_free(c);
        return NULL;
    }
    memcpy(c->layers, layers, layer_count * sizeof *layers);
    cut_slots(c, bytes, largest, most_slots);
    return c;
}

void edge_expert_cache_free(edge_expert_cache *c)
{
    edge_reader_free(c->reader);
    free(c->waiting);
    free(c->slots);
    free(c->experts);
    free(c->layers);
    free(c);
}

static void empty(slot *s)
{
    if (s->holds)
        s->holds->slot = NULL;
    s->holds = NULL;
    s->state = IDLE;
}

void edge_expert_cache_limit(edge_expert_cache *c, size_t bytes)
{
    c->usable = c->slot_count;
    for (slot *s = c->slots + c->usable - 1; c->usable > c->read_ahead; s--, c->usable--) {
        if ((size_t)(s->read.memory - c->memory) + s->bytes <= bytes)
            break;
        empty(s);
    }
}

void edge_discard(void *memory, size_t bytes)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t first = divide_up((uintptr_t)memory, page) * page, end = ((uintptr_t)memory + bytes) / page * page;
    if (first < end)
        madvise((void *)first, end - first, MADV_DONTNEED);
}

edge_expert_counts edge_expert_cache_counts(const edge_expert_cache *c) { return c->counts; }

int edge_expert_cache_error(const edge_expert_cache *c) { return c->error; }

/* After a failure, or a fork in the middle of a step, the slots that were in use can't be trusted. */
static void abandon_layer(edge_expert_cache *c)
{
    edge_reader_drain(c->reader);
    for (slot *s = c->slots; s < c->slots + c->usable; s++)
        if (s->state != IDLE)
            empty(s);
    c->layer = NULL;
    c->waiting_count = c->on_their_way = c->wave_count = 0;
}

bool edge_begin_streaming(edge_expert_cache *c)
{
    if (!edge_reader_start(c->reader))
        return false;
    if (c->layer)
        abandon_layer(c);
    c->error = 0;
    return true;
}

static expert *expert_of(const edge_expert_cache *c, uint32_t number)
{
    return &c->experts[(size_t)(c->layer - c->layers) * c->most_experts + number];
}

static uint64_t offset_of(const edge_expert_cache *c, uint32_t number)
{
    return c->layer->offset + number * c->layer->bytes;
}

/* An empty slot, or else the one whose expert is chosen least often. NULL if all that would fit are in use. */
static slot *victim(edge_expert_cache *c)
{
    size_t bytes = edge_expert_slot_bytes(c->layer->bytes);
    slot *best = NULL;
    for (slot *s = c->slots + c->usable; s-- > c->slots;) {
        if (s->state != IDLE || (s->bytes != bytes && s >= c->slots + c->read_ahead))
            continue;
        if (!s->holds)
            return s;
        if (!best || s->holds->frequency < best->holds->frequency)
            best = s;
    }
    return best;
}

static void read_ahead(edge_expert_cache *c)
{
    for (size_t i = 0; i < c->waiting_count && c->on_their_way < c->read_ahead; i++) {
        expert *e = expert_of(c, c->waiting[i].expert);
        if (e->slot)
            continue;
        slot *s = victim(c);
        if (!s)
            return;
        empty(s);
        s->state = READING;
        s->holds = e;
        e->slot = s;
        uint64_t offset = offset_of(c, c->waiting[i].expert);
        s->read.offset = offset - offset % c->page;
        s->read.bytes = offset % c->page + c->layer->bytes;
        edge_reader_add(c->reader, &s->read);
        c->on_their_way++;
        c->counts.read++;
        c->counts.bytes += c->layer->bytes;
    }
}

/* A step of many rows moves the frequencies as far as that many tokens would. */
static void count_choices(edge_expert_cache *c, size_t rows)
{
    float kept = 1;
    for (size_t i = 0; i < rows; i++)
        kept *= DECAY;
    for (expert *e = expert_of(c, 0), *end = e + c->layer->experts; e < end; e++)
        e->frequency = e->frequency < RARE ? 0 : e->frequency * kept;
    for (const edge_chunk *chunk = c->waiting; chunk < c->waiting + c->waiting_count; chunk++) {
        expert *e = expert_of(c, chunk->expert);
        e->frequency += (1 - kept) * (float)(chunk->end - chunk->first) / (float)rows;
        if (e->slot && e->slot->state == IDLE) {
            e->slot->state = FOUND;
            c->counts.found++;
        }
    }
}

void edge_request_experts(edge_program *p)
{
    edge_expert_cache *c = p->expert_cache;
    for (p->first_of_wave = p->next; p->first_of_wave->split != EDGE_BY_COLUMNS;)
        p->first_of_wave++;
    uint64_t offset = p->first_of_wave->first->b.offset;
    for (c->layer = c->layers; offset - c->layer->offset >= c->layer->bytes;)
        if (++c->layer == c->layers + c->layer_count)
            __builtin_trap(); /* the cache was made for another program */
    c->waiting_count = p->chunk_count;
    memcpy(c->waiting, p->chunks, p->chunk_count * sizeof *p->chunks);
    count_choices(c, p->unsorted_count);
    read_ahead(c);
}

/* Moves the chunks whose experts are in memory from the waiting list to the program. */
static void take_wave(edge_expert_cache *c, edge_program *p)
{
    size_t left = 0;
    for (size_t i = 0; i < c->waiting_count; i++) {
        edge_chunk chunk = c->waiting[i];
        slot *s = expert_of(c, chunk.expert)->slot;
        if (!s || s->state == READING) {
            c->waiting[left++] = chunk;
            continue;
        }
        if (s->state != COMPUTING) { /* an expert with many rows has several chunks */
            c->on_their_way -= s->state == ARRIVED;
            s->state = COMPUTING;
            c->wave[c->wave_count++] = s;
        }
        chunk.moved = (uintptr_t)s->read.memory - (uintptr_t)(p->buffers[0] + s->read.offset);
        p->chunks[p->chunk_count++] = chunk;
    }
    c->waiting_count = left;
}

bool edge_next_wave(edge_program *p)
{
    edge_expert_cache *c = p->expert_cache;
    while (c->wave_count)
        c->wave[--c->wave_count]->state = IDLE;
    p->chunk_count = 0;
    for (bool wait = false; c->waiting_count && !p->chunk_count; wait = true) {
        read_ahead(c);
        for (edge_read *read; (read = edge_reader_take(c->reader, wait, &c->error)); wait = false)
            ((slot *)read)->state = ARRIVED;
        if (c->error) {
            abandon_layer(c);
            return false;
        }
        take_wave(c, p);
    }
    read_ahead(c); /* the disk works while this wave is computed */
    if (!p->chunk_count)
        c->layer = NULL;
    return p->chunk_count > 0;
}
