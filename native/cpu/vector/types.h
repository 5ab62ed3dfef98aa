/* The vector kernels are written once, in this folder. An instruction set's file defines LANES, includes this
   file, defines the primitives below, and then includes the kernels.

     vfused(a, b, c)  vlarger(a, b)  vsmaller(a, b)    as their scalar namesakes
     load_f16(p)  load_bf16(p)  store_f16(p, v)        LANES values
     load_bytes(p)             LANES unsigned bytes, one to a lane
     store_int8(p, a, b)       2 * LANES bytes, from whole numbers that fit
     across_max(v)  across_int(v)
     across_sum(v)             adds by halves
     any(mask)
     swap_lanes(v, distance)   lane i takes lane i ^ distance
     even_lanes(a, b)  odd_lanes(a, b)    in each four lanes: those two of a, then those two of b
     lookup(table, codes)      on bytes
     bytes_right(v, n)         shifts bytes; what enters at the top doesn't matter
     operand(x, word)          four int8 at x + 4 * word, ready for dot. x is 16-byte aligned; word is constant
     dot(sum, codes, x, n, range)   adds to each lane its four codes times x, for each of n <= DOT_RUN groups
     SIGNED_ZERO               what dot wants added to signed codes, unless range.positive_x
     PANEL_VECTORS             a panel's width
     DIRECT_QUADS              how many quads of tokens share one pass over a packed tile: 1, the default, or 2
     DOT_BIAS                  where sums start: 0, or ROUNDER_BITS to save their conversion

   Some functions here stand under #ifndef OWN_..., so that a set can define that name and bring its own. */
#ifndef EDGE_VECTOR_TYPES_H
#define EDGE_VECTOR_TYPES_H

#include "../arithmetic.h"
#include "../layouts.h"

#ifndef DIRECT_QUADS
#define DIRECT_QUADS 1
#endif

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint8_t vb __attribute__((vector_size(4 * LANES)));

enum { VECTOR = 4 * LANES, PARTS = EDGE_TILE / LANES /* vectors in a line */ };

/* How far ahead streaming weights are prefetched, and into which cache. On Zen 4 the first level has too few
   requests in flight to fill the bus. */
#if defined(__x86_64__)
enum { PREFETCH_DISTANCE = 6144, PREFETCH_LOCALITY = 2 };
#else
enum { PREFETCH_DISTANCE = 2048, PREFETCH_LOCALITY = 3 };
#endif

typedef struct {
    int largest; /* magnitude of a code. Below 64, x86 sees unsigned codes only */
    bool positive_x;
} dot_range;

INLINE vi load_int(const void *p)
{
    vi v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE vf load(const float *p) { return (vf)load_int(p); }
INLINE void store(float *p, vf v) { memcpy(p, &v, sizeof v); }
INLINE vf splat(float x) { return x - (vf){0}; }
INLINE vi splat_int(int32_t x) { return x + (vi){0}; }
INLINE vf to_float(vi v) { return __builtin_convertvector(v, vf); }
INLINE vf keep(vi mask, vf v) { return (vf)(mask & (vi)v); }

INLINE vi splat_word(const int8_t *x, int word)
{
    int32_t four;
    memcpy(&four, x + 4 * word, sizeof four);
    return splat_int(four);
}

/* The address may lie outside any object. */
INLINE void prefetch(const void *p, intptr_t bytes)
{
    __builtin_prefetch((const void *)((intptr_t)p + bytes), 0, PREFETCH_LOCALITY);
}

#endif
