/* Instructions that stay in the order in which they are written, while the compiler still picks their registers.
   The A53 and A55 issue in order, so loops for them load early and keep dependent instructions apart. Cores that
   reorder don't mind. */
#ifndef EDGE_ORDERED_H
#define EDGE_ORDERED_H

/* Computes v before any later ordered instruction. */
#define NOW(v) __asm__ volatile("" : : "w"(v))

/* A load that is never merged with another. It is also the cheapest copy of a constant: unlike a move, it leaves
   the vector pipes alone. Each type has its own, since GCC copies a register to cast it. */
#define FETCH(name, type)                                                  \
    INLINE type name(const void *p)                                        \
    {                                                                      \
        type v;                                                            \
        __asm__ volatile("ldr %q0, %1" : "=w"(v) : "m"(*(const type *)p)); \
        return v;                                                          \
    }
FETCH(fetch, vf)
FETCH(fetch_int, vi)
FETCH(fetch_bytes, uint8x16_t)

#define BY_LANE(instruction, sum, a, b, lane)                                         \
    switch (lane) {                                                                   \
    case 0: __asm__ volatile(instruction "[0]" : "+w"(sum) : "w"(a), "w"(b)); break;  \
    case 1: __asm__ volatile(instruction "[1]" : "+w"(sum) : "w"(a), "w"(b)); break;  \
    case 2: __asm__ volatile(instruction "[2]" : "+w"(sum) : "w"(a), "w"(b)); break;  \
    default: __asm__ volatile(instruction "[3]" : "+w"(sum) : "w"(a), "w"(b)); break; \
    }

/* a * b[lane] + sum */
INLINE vf fused_lane(vf a, vf b, int lane, vf sum)
{
    BY_LANE("fmla %0.4s, %1.4s, %2.s", sum, a, b, lane)
    return sum;
}

INLINE vf fused_now(vf a, vf b, vf sum)
{
    __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

/* Gives a panel's eight dots and eight terms their own registers. Left to itself, GCC moves them about. */
#define HELD_CASE(type, i, name)              \
    case i: {                                 \
        register type held __asm__(name) = v; \
        __asm__ volatile("" : "+w"(held));    \
        return held;                          \
    }
#define HELD(function, type, a, b, c, d, e, f, g, h)                                                \
    INLINE type function(int i, type v)                                                             \
    {                                                                                               \
        switch (i) {                                                                                \
            HELD_CASE(type, 0, a) HELD_CASE(type, 1, b) HELD_CASE(type, 2, c) HELD_CASE(type, 3, d) \
            HELD_CASE(type, 4, e) HELD_CASE(type, 5, f) HELD_CASE(type, 6, g) HELD_CASE(type, 7, h) \
        }                                                                                           \
        return v;                                                                                   \
    }
HELD(held_dot, vi, "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23")
HELD(held_term, vf, "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31")

#endif
