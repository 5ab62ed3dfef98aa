/* Which instruction sets this CPU has. Each set's table starts from the one before it. */
#include <pthread.h>
#include <stdbool.h>

#include "kernels.h"

static bool always(void) { return true; }

#if defined(__x86_64__)
static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
}

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

/* Linux's HWCAP_ASIMDDP and HWCAP2_I8MM, which older headers lack. */
static bool has_dotprod(void) { return getauxval(AT_HWCAP) >> 20 & 1; }
static bool has_i8mm(void) { return getauxval(AT_HWCAP2) >> 13 & 1; }
#endif

static const struct {
    const char *name;
    bool (*present)(void);
    void (*use)(edge_kernels *);
} SETS[] = {
    {"scalar", always, edge_use_scalar},
#if defined(__x86_64__)
    {"avx2", has_avx2, edge_use_avx2},
    {"avx512", has_avx512, edge_use_avx512},
#elif defined(__aarch64__)
    {"neon", always, edge_use_neon},
    {"dotprod", has_dotprod, edge_use_dotprod},
    {"i8mm", has_i8mm, edge_use_i8mm},
#endif
};

enum { SET_COUNT = sizeof SETS / sizeof *SETS };

static edge_kernels tables[SET_COUNT];
static size_t usable;

static void detect(void)
{
    for (; usable < SET_COUNT && SETS[usable].present(); usable++) {
        if (usable > 0)
            tables[usable] = tables[usable - 1];
        SETS[usable].use(&tables[usable]);
    }
}

const edge_kernels *edge_isa_kernels(size_t index)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect);
    return index < usable ? &tables[index] : NULL;
}

const char *edge_isa_name(size_t index) { return edge_isa_kernels(index) ? SETS[index].name : NULL; }
