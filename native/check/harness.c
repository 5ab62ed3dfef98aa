#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "../cpu/arithmetic.h"

enum { MAX_MAPPINGS = 256 };

static uint64_t state, hash;
static bool guard_start, flushing;
static struct {
    void *start;
    size_t bytes;
} mappings[MAX_MAPPINGS];
static size_t mapping_count, calls;
static double started, last, fastest, rate;

static uint64_t next(void)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state ^ state >> 29) * 0xbf58476d1ce4e5b9u >> 32;
}

size_t below(size_t n) { return next() % n; }
size_t awkward(size_t most) { return 1 + below(below(3) ? most : divide_up(most, 8)); }
float uniform(float low, float high) { return low + (high - low) * (float)below(1 << 24) * 0x1p-24f; }

void *guarded(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = divide_up(bytes, page) * page;
    uint8_t *start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_count == MAX_MAPPINGS || start == MAP_FAILED ||
        mprotect(start + page, usable, PROT_READ | PROT_WRITE)) {
        perror("guarded memory");
        exit(2);
    }
    mappings[mapping_count].start = start;
    mappings[mapping_count++].bytes = usable + 2 * page;
    return start + page + (guard_start ? 0 : usable - bytes);
}

uint8_t *random_bytes(size_t bytes)
{
    /* Sometimes only the extremes, where narrow sums would overflow. */
    static const uint8_t EXTREMES[] = {0x00, 0xff, 0x80, 0x7f};
    uint8_t *memory = guarded(bytes);
    size_t kind = below(12);
    for (size_t i = 0; i < bytes; i++)
        memory[i] = kind < 4 ? EXTREMES[kind] : (uint8_t)next();
    return memory;
}

float *random_floats(const trial *t, size_t n)
{
    static const float SIZES[] = {1.0f, 1.0f, 30.0f, 1e-3f, 1e5f, TINY * 4, 0x1p-64f, 0x1p-127f};
    float *x = guarded(n * sizeof *x), size = t->timing ? 1.0f : SIZES[below(8)];
    size_t kind = t->timing ? 0 : below(8);
    float constant = uniform(-size, size);
    for (size_t i = 0; i < n; i++) {
        x[i] = uniform(-size, size);
        if (kind == 1)
            x[i] = constant;
        if (kind == 2)
            x[i] = i % 16 ? (float)below(254) - 126.5f : 127.0f;
        if (kind > 4 && below(8) == 0) {
            float odd_size = below(4) ? SIZES[below(8)] : 0.0f;
            x[i] = uniform(-1, 1) * odd_size;
        }
    }
    return x;
}

void output(const void *memory, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const uint8_t *)memory)[i]) * 0x100000001b3u;
}

static void set_flushing(bool on)
{
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x8040u) | (on ? 0x8040u : 0));
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)on << 24));
#else
    (void)on;
#endif
}

void flush_denormals(bool on) { flushing = on; }

/* The fastest of several batches, since other work on the machine only ever slows one down. */
bool again(const trial *t, double work)
{
    if (!t->timing) {
        calls = !calls;
        set_flushing(calls && flushing);
        return calls;
    }
    size_t batch = 1 + (size_t)(1e5 / work);
    if (calls++ % batch)
        return true;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + (double)clock.tv_nsec * 1e-9;
    if (calls == 1)
        started = now, fastest = 1e9;
    else if (now - last < fastest)
        fastest = now - last;
    last = now;
    rate = work * (double)batch / fastest;
    return now - started < 0.03;
}

double measured_rate(void) { return rate; }

void begin_trial(uint64_t seed)
{
    state = seed * 0x9e3779b97f4a7c15u;
    hash = 0xcbf29ce484222325u;
    guard_start = seed % 4 == 3;
    calls = 0;
}

uint64_t end_trial(void)
{
    for (; mapping_count > 0; mapping_count--)
        munmap(mappings[mapping_count - 1].start, mappings[mapping_count - 1].bytes);
    return hash;
}
