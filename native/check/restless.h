/* Placements that keep changing, with pauses in which the pool's workers fall asleep. */
#ifndef EDGE_RESTLESS_H
#define EDGE_RESTLESS_H

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "edge.h"

typedef struct {
    unsigned seed;
    uint32_t cpus[8];
    edge_placement placement;
} restless;

static inline uint32_t below(unsigned *seed, uint32_t limit) { return (uint32_t)rand_r(seed) % limit; }

static inline void doze(void) { usleep(2500); }

/* One to eight threads, on any of the first CPUs, some of which may not exist. */
static inline const edge_placement *next_placement(restless *r)
{
    if (below(&r->seed, 16) == 0)
        doze();
    if (r->placement.threads && below(&r->seed, 2))
        return &r->placement;
    r->placement = (edge_placement){1 + below(&r->seed, 8), below(&r->seed, 4), r->cpus};
    for (uint32_t i = 0; i < r->placement.cpu_count; i++)
        r->cpus[i] = below(&r->seed, (uint32_t)sysconf(_SC_NPROCESSORS_CONF) + 1);
    return &r->placement;
}

#endif
