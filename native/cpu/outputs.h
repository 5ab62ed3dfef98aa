/* The eight output vectors that a NEON product works on. Each has a sum, a dot and a term, in registers of their own:
   left to itself, GCC copies them about and spills them. Such variables can't be arrays or arguments, so macros take
   the place of loops and of functions.

   Start each of them with a plain assignment, and keep the function that holds them small. Otherwise GCC gives up on
   finding dead stores, and leaves those of its temporary arrays in the loop. */
#ifndef EDGE_OUTPUTS_H
#define EDGE_OUTPUTS_H

enum { OUTPUTS = 8 };

/* A call would overwrite the registers, and these builds may insert calls. */
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__) || !defined(__OPTIMIZE__)
#define EIGHT_REGISTERS(v, ...) vf v##0, v##1, v##2, v##3, v##4, v##5, v##6, v##7
#else
#define EIGHT_REGISTERS(v, a, b, c, d, e, f, g, h)                                                        \
    register vf v##0 __asm__(#a), v##1 __asm__(#b), v##2 __asm__(#c), v##3 __asm__(#d), v##4 __asm__(#e), \
        v##5 __asm__(#f), v##6 __asm__(#g), v##7 __asm__(#h)
#endif
#define OUTPUT_REGISTERS                                          \
    EIGHT_REGISTERS(sum, v8, v9, v10, v11, v12, v13, v14, v15);   \
    EIGHT_REGISTERS(dot, v16, v17, v18, v19, v20, v21, v22, v23); \
    EIGHT_REGISTERS(term, v24, v25, v26, v27, v28, v29, v30, v31)

/* Runs some statements for each output that meets a condition. In both, N is the output's number, and SUM, DOT and TERM
   are its variables. */
#define EACH_OUTPUT(...)                                                                                            \
    do {                                                                                                            \
        ONE_OUTPUT(0, __VA_ARGS__) ONE_OUTPUT(1, __VA_ARGS__) ONE_OUTPUT(2, __VA_ARGS__) ONE_OUTPUT(3, __VA_ARGS__) \
        ONE_OUTPUT(4, __VA_ARGS__) ONE_OUTPUT(5, __VA_ARGS__) ONE_OUTPUT(6, __VA_ARGS__) ONE_OUTPUT(7, __VA_ARGS__) \
    } while (0)
#define ONE_OUTPUT(n, condition, ...) \
    {                                 \
        enum { N = n };               \
        if (condition) {              \
            __VA_ARGS__;              \
        }                             \
    }
#define BY_BIT(n, bit, clear, set) __builtin_choose_expr((n) >> bit & 1, set, clear)
#define NTH(v, n)                                                                  \
    BY_BIT(n, 2, BY_BIT(n, 1, BY_BIT(n, 0, v##0, v##1), BY_BIT(n, 0, v##2, v##3)), \
           BY_BIT(n, 1, BY_BIT(n, 0, v##4, v##5), BY_BIT(n, 0, v##6, v##7)))
#define SUM NTH(sum, N)
#define DOT NTH(dot, N)
#define TERM NTH(term, N)

#endif
