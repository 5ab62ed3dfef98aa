/* A persistent pool that runs a job as a series of stages, each a number of independent tasks. */
#ifndef EDGE_POOL_H
#define EDGE_POOL_H

#include <stdbool.h>

#include "edge.h"

typedef struct {
    /* Sets up the next stage and returns its number of tasks, or 0 at the end. Whichever thread finished the
       last stage calls it, while no task runs. */
    size_t (*next_stage)(void *state);
    void (*run_task)(void *state, size_t task);
    void *state;
} edge_job;

typedef struct edge_pool edge_pool;

edge_pool *edge_pool_new(void);
void edge_pool_free(edge_pool *pool);

/* The calling thread is one of the placement's threads. False, with nothing run, if threads can't be started. */
bool edge_pool_run(edge_pool *pool, const edge_job *job, const edge_placement *placement);

#endif
