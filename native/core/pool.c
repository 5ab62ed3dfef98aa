/* There are no barriers: a stage ends when its tasks are done, whoever did them. Each thread starts on its own
   run of tasks, so that it streams through memory, and then takes from the ends of the others' runs. A thread
   that is slow, asleep or not scheduled thus holds up nobody, unless it is in the middle of a task. */
#define _GNU_SOURCE
#include "pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    APART = 128, /* bytes between things that different threads write */
    STACK_BYTES = 1 << 20,
    UPCOMING_BYTES = 64 << 10,
    /* A waiting thread spins, then offers its CPU to others, then sleeps. The last limit outlasts the gap
       between two steps, since waking a thread costs more than a stage. */
    SPIN_NS = 30000,
    YIELD_NS = 1000000
};

/* A counter that threads can sleep on. */
typedef struct {
    _Alignas(APART) _Atomic uint32_t count;
    _Atomic uint32_t sleepers;
} event;

typedef struct {
    _Alignas(APART) _Atomic uint64_t tasks; /* the next in the low half, the end in the high half */
    edge_pool *pool;
    pthread_t thread;
} member;

struct edge_pool {
    event stage;  /* a stage has opened, or the job has ended */
    event roster; /* `active` has changed */
    _Alignas(APART) _Atomic size_t unfinished;
    _Alignas(APART) _Atomic uint32_t active; /* threads that take part, the caller among them; 0 ends the pool */
    _Atomic bool running, crowded;
    edge_job job;
    pid_t process; /* that the workers belong to */
    uint32_t started;
    cpu_set_t cpus; /* where the started workers are allowed */
    member members[EDGE_MAX_THREADS];
};

static void announce(event *e)
{
    atomic_fetch_add(&e->count, 1);
    if (atomic_load(&e->sleepers))
        syscall(SYS_futex, &e->count, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void sleep_on(event *e, uint32_t seen)
{
    atomic_fetch_add(&e->sleepers, 1);
    syscall(SYS_futex, &e->count, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    atomic_fetch_sub(&e->sleepers, 1);
}

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void wait_for_stage(edge_pool *pool, uint32_t seen, const void *upcoming)
{
    for (size_t i = 0; upcoming && i < UPCOMING_BYTES; i += 64) {
        if (atomic_load_explicit(&pool->stage.count, memory_order_relaxed) != seen)
            break;
        __builtin_prefetch((const void *)((uintptr_t)upcoming + i), 0, 2);
    }
    for (int64_t start = 0;;) {
        for (int i = 0; i < 32; i++) {
            if (atomic_load_explicit(&pool->stage.count, memory_order_acquire) != seen)
                return;
#if defined(__x86_64__)
            __builtin_ia32_pause();
#elif defined(__aarch64__)
            __asm__ volatile("isb");
#endif
        }
        int64_t now = nanoseconds();
        start = start ? start : now;
        if (now - start > YIELD_NS)
            sleep_on(&pool->stage, seen);
        else if (now - start > SPIN_NS || atomic_load_explicit(&pool->crowded, memory_order_relaxed))
            sched_yield();
    }
}

/* Runs stages of one task on this thread, until there is one to share or the job ends. */
static void open_stage(edge_pool *pool)
{
    size_t tasks, threads = atomic_load(&pool->active);
    while ((tasks = pool->job.next_stage(pool->job.state)) == 1)
        pool->job.run_tasks(pool->job.state, 0, 1);
    if (tasks == 0) {
        atomic_store(&pool->running, false);
    } else {
        atomic_store_explicit(&pool->unfinished, tasks, memory_order_relaxed);
        /* Runs start empty and an empty one is never stored: by then the others may have finished this stage, and
           the store would wipe out a run of the next. */
        for (size_t i = 0; i < threads; i++) {
            uint64_t first = edge_first_task(tasks, i, threads), end = edge_first_task(tasks, i + 1, threads);
            if (first < end)
                atomic_store_explicit(&pool->members[i].tasks, first | end << 32, memory_order_release);
        }
    }
    announce(&pool->stage);
}

/* Takes a third of a thread's remaining tasks: many at first, to stream through memory, and few near the end. */
static size_t claim(member *from, bool own, size_t *first)
{
    uint64_t tasks = atomic_load_explicit(&from->tasks, memory_order_relaxed), next, end;
    while ((next = (uint32_t)tasks) < (end = tasks >> 32)) {
        uint64_t count = (end - next + 2) / 3;
        if (atomic_compare_exchange_weak_explicit(&from->tasks, &tasks, own ? tasks + count : tasks - (count << 32),
                                                  memory_order_acquire, memory_order_relaxed)) {
            *first = own ? next : end - count;
            return count;
        }
    }
    return 0;
}

/* A stage can't end before every thread that claimed a task has reported, so a claim keeps the job's state
   still, however late the thread comes. */
static const void *work(edge_pool *pool, size_t self, size_t threads)
{
    size_t done = 0, first, count;
    for (size_t i = 0; i < threads; i++)
        for (; (count = claim(&pool->members[(self + i) % threads], i == 0, &first)); done += count)
            pool->job.run_tasks(pool->job.state, first, first + count);
    if (!done)
        return NULL;
    const void *upcoming = pool->job.upcoming ? pool->job.upcoming(pool->job.state, self) : NULL;
    if (atomic_fetch_sub(&pool->unfinished, done) == done)
        open_stage(pool);
    return upcoming;
}

static void *worker(void *argument)
{
    member *me = argument;
    edge_pool *pool = me->pool;
    size_t self = (size_t)(me - pool->members);
    for (;;) {
        uint32_t stage = atomic_load(&pool->stage.count), roster = atomic_load(&pool->roster.count);
        uint32_t active = atomic_load(&pool->active);
        if (active == 0)
            return NULL;
        if (self >= active) {
            sleep_on(&pool->roster, roster);
        } else {
            wait_for_stage(pool, stage, work(pool, self, active));
        }
    }
}

bool edge_start_thread(pthread_t *thread, const char *name, size_t stack_bytes, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    sigset_t all, before;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, &attributes, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (started)
        pthread_setname_np(*thread, name);
    return started;
}

static bool start_workers(edge_pool *pool, uint32_t threads)
{
    for (; pool->started < threads; pool->started++) {
        member *m = &pool->members[pool->started];
        m->pool = pool;
        if (!edge_start_thread(&m->thread, "edge-worker", STACK_BYTES, worker, m))
            break;
    }
    CPU_ZERO(&pool->cpus);
    return pool->started >= threads;
}

static void reset(edge_pool *pool)
{
    memset(pool, 0, sizeof *pool);
    pool->started = pool->active = 1;
    pool->process = getpid();
}

/* A forked child inherits the pool but none of its workers. */
static void notice_fork(edge_pool *pool)
{
    if (pool->process != getpid())
        reset(pool);
}

edge_pool *edge_pool_new(void)
{
    edge_pool *pool = aligned_alloc(APART, sizeof *pool);
    if (pool)
        reset(pool);
    return pool;
}

static void set_active(edge_pool *pool, uint32_t threads)
{
    if (atomic_exchange(&pool->active, threads) != threads) {
        announce(&pool->roster);
        announce(&pool->stage);
    }
}

void edge_pool_free(edge_pool *pool)
{
    if (!pool)
        return;
    notice_fork(pool);
    set_active(pool, 0);
    for (uint32_t i = 1; i < pool->started; i++)
        pthread_join(pool->members[i].thread, NULL);
    free(pool);
}

/* The calling thread, during one job. */
typedef struct {
    bool tried, moved;
    cpu_set_t own; /* its mask from before it was moved */
} borrowed;

/* The caller's mask belongs to the host program, so it is narrowed only once the thread is found on another CPU.
   That is rare: the kernel tends to leave a busy thread where the last job put it. */
static void keep_on(borrowed *caller, const cpu_set_t *cpus)
{
    if (caller->tried || CPU_ISSET((size_t)sched_getcpu(), cpus))
        return;
    caller->tried = true;
    caller->moved = sched_getaffinity(0, sizeof caller->own, &caller->own) == 0 &&
                    sched_setaffinity(0, sizeof *cpus, cpus) == 0;
}

bool edge_pool_run(edge_pool *pool, const edge_job *job, const edge_placement *placement)
{
    uint32_t threads = placement->threads;
    notice_fork(pool);
    if (threads < 1 || threads > EDGE_MAX_THREADS || (threads > pool->started && !start_workers(pool, threads)))
        return false;

    /* Affinity only changes speed, so a refusal, as when a CPU has gone offline, isn't an error. */
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (uint32_t i = 0; i < placement->cpu_count; i++)
        CPU_SET(placement->cpus[i], &cpus);
    if (placement->cpu_count == 0)
        sched_getaffinity(0, sizeof cpus, &cpus);
    if (!CPU_EQUAL(&cpus, &pool->cpus))
        for (uint32_t i = 1; i < pool->started; i++)
            pthread_setaffinity_np(pool->members[i].thread, sizeof cpus, &cpus);
    pool->cpus = cpus;
    atomic_store(&pool->crowded, threads > (uint32_t)CPU_COUNT(&cpus));

    pool->job = *job;
    set_active(pool, threads);
    atomic_store(&pool->running, true);
    borrowed caller = {.tried = false};
    keep_on(&caller, &cpus);
    open_stage(pool);
    for (;;) {
        uint32_t stage = atomic_load(&pool->stage.count);
        if (!atomic_load(&pool->running))
            break;
        keep_on(&caller, &cpus);
        wait_for_stage(pool, stage, work(pool, 0, threads));
    }
    if (caller.moved)
        sched_setaffinity(0, sizeof caller.own, &caller.own);
    return true;
}
