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

/* Single instructions, named after their mnemonics. They are macros so that they can work on outputs.h's registers. */
#define STR(v, p) __asm__ volatile("str %q1, %0" : "=m"(*(vf *)(p)) : "w"(v))
#define UPDATE(instruction, v, a, b) __asm__ volatile(instruction : "+w"(v) : "w"(a), "w"(b))
#define BY_LANE(instruction, v, a, b, lane)             \
    switch (lane) {                                     \
    case 0: UPDATE(instruction "[0]", v, a, b); break;  \
    case 1: UPDATE(instruction "[1]", v, a, b); break;  \
    case 2: UPDATE(instruction "[2]", v, a, b); break;  \
    default: UPDATE(instruction "[3]", v, a, b); break; \
    }
#define FMLA(v, a, b) UPDATE("fmla %0.4s, %1.4s, %2.4s", v, a, b)
#define FMLS(v, a, b) UPDATE("fmls %0.4s, %1.4s, %2.4s", v, a, b)
#define FMLA_LANE(v, a, b, lane) BY_LANE("fmla %0.4s, %1.4s, %2.s", v, a, b, lane)
#define SDOT_LANE(v, a, b, lane) BY_LANE("sdot %0.4s, %1.16b, %2.4b", v, a, b, lane)
#define SMMLA(v, a, b) UPDATE("smmla %0.4s, %1.16b, %2.16b", v, a, b)
#define ZIP_HALVES(v, a, b, which)                                               \
    if (which)                                                                   \
        __asm__ volatile("zip2 %0.2d, %1.2d, %2.2d" : "=w"(v) : "w"(a), "w"(b)); \
    else                                                                         \
        __asm__ volatile("zip1 %0.2d, %1.2d, %2.2d" : "=w"(v) : "w"(a), "w"(b))

/* These insert bits of `from` into v: those that a mask has, those that it lacks, or a nibble into the other nibble. */
#define BIT(v, from, mask) UPDATE("bit %0.16b, %1.16b, %2.16b", v, from, mask)
#define BIF(v, from, mask) UPDATE("bif %0.16b, %1.16b, %2.16b", v, from, mask)
#define SLI_4(v, from) __asm__ volatile("sli %0.16b, %1.16b, 4" : "+w"(v) : "w"(from))
#define SRI_4(v, from) __asm__ volatile("sri %0.16b, %1.16b, 4" : "+w"(v) : "w"(from))

#endif
