/* A persistent pool that runs a job as a series of stages, each a number of independent tasks. */
#ifndef EDGE_POOL_H
#define EDGE_POOL_H

#include <pthread.h>
#include <stdbool.h>

#include "edge.h"

typedef struct {
    /* Sets up the next stage and returns its number of tasks, or 0 at the end. Whichever thread finished the
       last stage calls it, while no task runs. */
    size_t (*next_stage)(void *state);
    void (*run_tasks)(void *state, size_t first, size_t end);
    /* Memory that a thread will probably read soon, or NULL. It is prefetched while the thread waits. */
    const void *(*upcoming)(const void *state, size_t thread);
    void *state;
} edge_job;

/* Where a thread's own run of a stage's tasks starts. */
static inline size_t edge_first_task(size_t tasks, size_t thread, size_t threads)
{
    return (tasks * thread + threads - 1) / threads;
}

/* Signals are for the host program's threads, so the new one has all of them blocked. */
bool edge_start_thread(pthread_t *thread, const char *name, size_t stack_bytes, void *(*run)(void *), void *argument);

typedef struct edge_pool edge_pool;

edge_pool *edge_pool_new(void);
void edge_pool_free(edge_pool *pool);

/* The calling thread is one of the placement's threads. False, with nothing run, if threads can't be started. */
bool edge_pool_run(edge_pool *pool, const edge_job *job, const edge_placement *placement);

#endif
