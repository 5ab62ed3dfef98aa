/* Every operation, element-wise function and recurrence, declared once. The C core, Python (edge/models/ops.py) and
   the GPU kernels (gpu/assemble.py) all take their numbers from here. A number is a place in a list, and is part of
   every fingerprint, so add to the end. */
#ifndef EDGE_OPERATIONS_H
#define EDGE_OPERATIONS_H

/* An edge_op's operands, as bits. */
enum { EDGE_OUT = 1, EDGE_A = 2, EDGE_B = 4, EDGE_C = 8, EDGE_D = 16, EDGE_E = 32, EDGE_F = 64, EDGE_STATE = 128 };

/* How the CPU's threads share an operation's work. */
typedef enum {
    EDGE_BY_ROWS,      /* a task takes a few rows */
    EDGE_BY_COLUMNS,   /* a task takes a slice of columns */
    EDGE_BY_KV_HEADS,  /* a task takes one key head for a few rows */
    EDGE_BY_HEADS,     /* a task takes one head through all the rows, in order */
    EDGE_BY_ONE_TASK,
    EDGE_BY_NOTHING /* the CPU never runs it */
} edge_split;

/* The columns of the table:
     split    an edge_split
     gpu      the kernel in gpu/kernels/ that runs it, or `none`
     formats  how many values its `format` can take
     reads, writes   operands
     whole    the operands in which computing column i of the output touches columns other than i */
/* clang-format off */
#define EDGE_OPERATIONS(X)                                                                                             \
    /* name           split     gpu      formats           reads             writes       whole */                     \
    /* out = row `token` of the matrix b, which has `count` rows; or, if `window` isn't 0, that many rows from */      \
    /* row `token * window` on. If the constant a is given, it stands for every row */                                 \
    X(EMBED,          ROWS,     none,    EDGE_LAYOUTS,     A | B,            OUT,         B)                           \
    /* out = `value` times the cosines, then the sines, at `position + window`; b holds each pair's turn as a uint32 */\
    /* and a, if it is given, holds each pair's axis, likewise. A pair turns by its axis's `rope_shift` more */        \
    X(ANGLES,         ROWS,     none,    1,                A | B,            OUT,         A | B)                       \
    /* out = a / rms(a) * b in each of `count` heads, which share b; `value` is epsilon */                             \
    X(RMS_NORM,       ROWS,     columns, 1,                A | B,            OUT,         A | B)                       \
    /* out = a with a mean of 0 and a variance of 1 in each head; `value` is epsilon */                                \
    X(LAYER_NORM,     ROWS,     columns, 1,                A,                OUT,         A)                           \
    /* out += dot(a, b) * c in each head */                                                                            \
    X(WKV_BONUS,      ROWS,     columns, 1,                OUT | A | B | C,  OUT,         A | B)                       \
    /* rotates the first `window` values of each of out's heads by the angles a */                                     \
    X(ROPE,           ROWS,     columns, 1,                OUT | A,          OUT,         OUT | A)                     \
    /* the keys a and the values b, of `kv_heads` heads, go into the KV cache `out` */                                 \
    X(KV_STORE,       ROWS,     prepare, EDGE_KV_FORMATS,  A | B,            OUT,         OUT | A | B)                 \
    /* out = the function `format` of a, b, c and `value` */                                                           \
    X(MAP,            ROWS,     columns, EDGE_FUNCTIONS,   A | B | C,        OUT,         0)                           \
    /* out = a, as matrices of the layout `format` read it: int8 blocks, or interleaved floats */                      \
    X(QUANTISE_INPUT, ROWS,     columns, EDGE_LAYOUTS,     A,                OUT,         OUT)                         \
    /* out = b times the quantised input a; b has `width` rows and `count` columns. Between GROUP_BY_EXPERT */         \
    /* and SUM_EXPERTS, b's stride leads from one expert's matrix to the next */                                       \
    X(MATMUL,         COLUMNS,  product, EDGE_LAYOUTS,     A | B,            OUT,         A | B)                       \
    /* out = attention of a's `count` heads over the KV cache b; `value` scales scores to base 2. */                   \
    /* If they are given, c holds their softcap, and d is a uint32 that limits each row's `ahead` */                   \
    X(ATTENTION,      KV_HEADS, prepare, EDGE_KV_FORMATS,  A | B | C | D,    OUT,         OUT | A | B)                 \
    /* out = the recurrence `format` of a to f in each head, which also advances `state` */                            \
    X(RECURRENCE,     HEADS,    recur,   EDGE_RECURRENCES, INPUTS | STATE,   OUT | STATE, OUT | INPUTS | STATE)        \
    /* drops the rows that want no output, and moves the others up in a to f */                                        \
    X(SELECT_ROWS,    ONE_TASK, move,    1,                INPUTS,           INPUTS,      INPUTS)                      \
    /* copies a from the GPU's staging buffer, where it is at `out`; or to there, if `format` is 1 */                  \
    X(STAGING_COPY,   NOTHING,  move,    2,                A,                A,           0)                           \
    /* out = `width` columns of a, from column `window` on */                                                          \
    X(SLICE,          ROWS,     columns, 1,                A,                OUT,         A)                           \
    /* out = each of a's `count` heads, times that head's number in b */                                               \
    X(SCALE_HEADS,    ROWS,     columns, 1,                A | B,            OUT,         B)                           \
    /* out = `width` edge_choice, among `count` experts with the logits a. If they are given, b is added to the */     \
    /* scores that choose, and c multiplies each expert's weight. `value` multiplies them all */                       \
    X(ROUTE,          ROWS,     none,    EDGE_ROUTERS,     A | B | C,        OUT,         OUT | A | B | C)             \
    /* from here until SUM_EXPERTS, the step has a row for each of the `width` choices in a, sorted by expert */       \
    X(GROUP_BY_EXPERT, ONE_TASK, none,   1,                A,                A,           A)                           \
    /* out = the quantised input a of the row that made each choice */                                                 \
    X(GATHER_INPUT,   ROWS,     none,    EDGE_LAYOUTS,     A,                OUT,         OUT | A)                     \
    /* out = the weighted sum of the rows in a that belong to the `count` choices b, best choice first */              \
    X(SUM_EXPERTS,    ROWS,     none,    1,                A | B,            OUT,         A | B)

/* Each element-wise function, and how many of a, b and c it reads. */
#define EDGE_FUNCTION_LIST(X)                                  \
    X(ADD, 2)          /* a + b */                             \
    X(MULTIPLY, 2)     /* a * b */                             \
    X(MULTIPLY_ADD, 3) /* a * b + c */                         \
    X(LERP, 3)         /* a + (b - a) * c */                   \
    X(EXP2, 2)         /* 2 ^ (a * b) */                       \
    X(SQUARED_RELU, 1) /* max(a, 0) ^ 2 */                     \
    X(SIGMOID, 1)                                              \
    X(TANH, 1)                                                 \
    X(GLU, 2)          /* sigmoid(a) * b */                    \
    X(SWIGLU, 2)       /* silu(a) * b */                       \
    X(GEGLU, 2)        /* gelu(a) * b, in its tanh form */     \
    X(SILU, 1)                                                 \
    X(SOFTPLUS, 1)     /* ln(1 + e ^ a) */                     \
    X(SOFTCAP, 1)      /* value * tanh(a / value) */           \
    X(ADD_SCALED, 2)   /* a + b * value */                     \
    X(GELU, 1)         /* in its tanh form */                  \
    X(CLAMP, 3)        /* a, but at least b and at most c */

/* What carries a head's state from one position to the next. cpu/scalar_recurrence.c defines each. A letter for each
   of the operands a to f says which part of it a head reads:
     c   its own `width` channels
     k   the `window` values of its key head. There are `kv_heads`, and each serves `value` heads in a row, in turn
     s   its own single number
     w   its own channels in each of `window` rows of weights. The kernel gets an operand for each row */
#define EDGE_RECURRENCE_LIST(X)  \
    X(TOKEN_SHIFT, "c")          \
    X(WKV4, "cccc")              \
    X(WKV6, "cccc")              \
    X(WKV7, "cccccc")            \
    X(CONVOLUTION, "cw")         \
    X(MAMBA2, "kkcss")           \
    X(DELTA_NET, "kkcss")
/* clang-format on */

#define EDGE_OPCODE(name, ...) EDGE_OP_##name,
#define EDGE_FUNCTION(name, operands) EDGE_##name,
#define EDGE_RECURRENCE(name, operands) EDGE_##name,
typedef enum { EDGE_OPERATIONS(EDGE_OPCODE) EDGE_OPCODES } edge_opcode;
typedef enum { EDGE_FUNCTION_LIST(EDGE_FUNCTION) EDGE_FUNCTIONS } edge_function;
typedef enum { EDGE_RECURRENCE_LIST(EDGE_RECURRENCE) EDGE_RECURRENCES } edge_recurrence;

/* How a router's logits become the weights of the experts that it chooses. cpu/scalar_router.c defines each. */
typedef enum { EDGE_ROUTER_SOFTMAX, EDGE_ROUTER_SOFTMAX_OF_CHOSEN, EDGE_ROUTER_SIGMOID, EDGE_ROUTER_SIGMOID_OF_CHOSEN,
               EDGE_ROUTERS } edge_router;

/* A row of the table. */
typedef struct {
    const char *name;
    edge_split split;
    const char *gpu;
    unsigned formats, reads, writes, whole;
} edge_operation;

extern const edge_operation edge_operations[EDGE_OPCODES];
extern const char *const edge_recurrence_operands[EDGE_RECURRENCES];

#endif
