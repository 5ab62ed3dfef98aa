/* Stresses the thread pool, for ThreadSanitizer: jobs of random stages, on placements that keep changing.

   usage: tsan-threads JOBS [--race]

   Tasks pass plain, unsynchronised memory from stage to stage, as a step does, so only the pool orders them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../core/pool.h"
#include "restless.h"

enum { MOST_TASKS = 70, JOBS_PER_POOL = 200 };

typedef struct {
    unsigned seed;
    size_t stages_left, tasks, earlier_tasks;
    uint64_t stage;
    uint64_t cells[2][MOST_TASKS]; /* the stage that last wrote each; even and odd stages take turns */
    unsigned runs[MOST_TASKS];
    bool race;
    volatile unsigned shared;
} chain;

static void require(bool condition, const char *failure)
{
    if (!condition) {
        fprintf(stderr, "tsan-threads: %s\n", failure);
        exit(1);
    }
}

static size_t next_stage(void *state)
{
    chain *c = state;
    for (size_t i = 0; i < MOST_TASKS; i++)
        require(c->runs[i] == (i < c->tasks), "a task didn't run exactly once");
    memset(c->runs, 0, sizeof c->runs);
    c->earlier_tasks = c->tasks;
    c->stage++;
    return c->tasks = c->stages_left-- ? 1 + below(&c->seed, below(&c->seed, 2) ? 4 : MOST_TASKS) : 0;
}

static void run_tasks(void *state, size_t task, size_t end)
{
    chain *c = state;
    for (; task < end; task++) {
        for (size_t i = 0; i < c->earlier_tasks; i++)
            require(c->cells[~c->stage & 1][i] == c->stage - 1, "a stage began before the last had ended");
        c->cells[c->stage & 1][task] = c->stage;
        c->runs[task]++;
        if (c->race)
            c->shared++;
        if ((c->stage * MOST_TASKS + task) % 1009 == 0) /* the others fall asleep in the middle of a job */
            doze();
        else if ((c->stage + task) % 64 == 0) /* and get a turn even on one CPU */
            sched_yield();
    }
}

static const void *upcoming(const void *state, size_t thread)
{
    const chain *c = state;
    return &c->cells[c->stage & 1][thread % c->tasks];
}

int main(int argc, char **argv)
{
    require(argc == 2 || (argc == 3 && !strcmp(argv[2], "--race")), "usage: tsan-threads JOBS [--race]");
    chain c = {.seed = 1, .race = argc == 3};
    const edge_job job = {next_stage, run_tasks, upcoming, &c};
    restless placer = {.seed = 2};
    edge_pool *pool = NULL;
    int jobs = atoi(argv[1]);
    for (int i = 0; i < jobs; i++) {
        if (i % JOBS_PER_POOL == 0) {
            edge_pool_free(pool);
            require((pool = edge_pool_new()), "out of memory");
        }
        c.stages_left = below(&c.seed, 12);
        require(edge_pool_run(pool, &job, next_placement(&placer)), "can't start the threads");
        require(c.tasks == 0, "a job returned before its end");
    }
    edge_pool_free(pool);
    printf("%d jobs, %llu stages\n", jobs, (unsigned long long)c.stage - (unsigned)jobs);
    return 0;
}
