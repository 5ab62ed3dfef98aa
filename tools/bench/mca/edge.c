/* Runs pieces of a layer through the core, on one thread, with the CPU's best instruction set. */
#include "../../../native/cpu/layouts.h"
#include "piece.h"

enum { MAX_ROWS = 128, CONTEXT = 4096, PAGES = CONTEXT / EDGE_PAGE, MAX_OPS = 32 };

static edge_op ops[MAX_OPS];
static void *buffers[2 * MAX_OPS];
static uint32_t op_count, buffer_count;

static edge_ref reserve(size_t stride, size_t count)
{
    require((buffers[buffer_count] = aligned_alloc(EDGE_LINE, stride * count)) != NULL, "out of memory");
    repeat(buffers[buffer_count], stride * count, noise, sizeof noise);
    return (edge_ref){buffer_count++, (uint32_t)stride, 0};
}

static edge_ref value(piece p, size_t width) { return reserve(width * sizeof(float), p.tokens + EDGE_QUAD); }
static edge_ref quantised(piece p, size_t n) { return reserve(edge_input_bytes(EDGE_Q4_0, n), p.tokens / EDGE_QUAD + 1); }

static edge_ref emit(edge_op op)
{
    ops[op_count++] = op;
    return op.out;
}

static edge_ref quantise(piece p, edge_ref x, uint32_t width)
{
    return emit((edge_op){.code = EDGE_OP_QUANTISE_INPUT, .format = EDGE_Q4_0, .width = width, .a = x,
                          .out = quantised(p, width)});
}

static edge_ref product(piece p, uint32_t id, edge_ref x, uint32_t columns, uint32_t rows, edge_ref weights)
{
    return emit((edge_op){.code = EDGE_OP_MATMUL, .format = id, .width = rows, .count = columns,
                          .out = value(p, rows), .a = x, .b = weights});
}

static edge_ref norm(piece p, edge_ref x)
{
    edge_op op = {.code = EDGE_OP_RMS_NORM, .width = WIDTH, .count = 1, .value = 1e-5f, .out = value(p, WIDTH),
                  .a = x, .b = x};
    return quantise(p, emit(op), WIDTH);
}

static uint32_t cache_format(piece p) { return same(p.format, "q8") ? EDGE_KV_Q8 : EDGE_KV_F16; }

/* The products stay in the list, since they decide how the other work is cut, but their kernel does nothing. */
static void rest(piece p)
{
    edge_ref x = value(p, WIDTH), angles = value(p, HEAD), h = norm(p, x);
    edge_ref q = product(p, EDGE_Q4_0, h, WIDTH, WIDTH, x), k = product(p, EDGE_Q4_0, h, WIDTH, KV_HEADS * HEAD, x);
    edge_ref v = product(p, EDGE_Q4_0, h, WIDTH, KV_HEADS * HEAD, x);
    emit((edge_op){.code = EDGE_OP_ROPE, .width = HEAD, .window = HEAD, .count = HEADS, .out = q, .a = angles});
    emit((edge_op){.code = EDGE_OP_ROPE, .width = HEAD, .window = HEAD, .count = KV_HEADS, .out = k, .a = angles});
    emit((edge_op){.code = EDGE_OP_KV_STORE, .format = cache_format(p), .width = HEAD, .kv_heads = KV_HEADS, .a = k,
                   .b = v, .out = reserve(KV_HEADS * edge_head_bytes(cache_format(p), HEAD), MAX_ROWS / EDGE_PAGE)});
    edge_ref attended = product(p, EDGE_Q4_0, quantise(p, q, WIDTH), WIDTH, WIDTH, x);
    emit((edge_op){.code = EDGE_OP_MAP, .format = EDGE_ADD, .width = WIDTH, .out = x, .a = x, .b = attended});
    h = norm(p, x);
    edge_ref gate = product(p, EDGE_Q4_0, h, WIDTH, HIDDEN, x), up = product(p, EDGE_Q4_0, h, WIDTH, HIDDEN, x);
    emit((edge_op){.code = EDGE_OP_MAP, .format = EDGE_SWIGLU, .width = HIDDEN, .out = gate, .a = gate, .b = up});
    edge_ref down = product(p, EDGE_Q4_0, quantise(p, gate, HIDDEN), HIDDEN, WIDTH, x);
    emit((edge_op){.code = EDGE_OP_MAP, .format = EDGE_ADD, .width = WIDTH, .out = x, .a = x, .b = down});
}

static edge_ref apply(edge_function function, uint32_t width, edge_ref a, edge_ref b)
{
    return emit((edge_op){.code = EDGE_OP_MAP, .format = function, .width = width, .out = a, .a = a, .b = b});
}

/* The products stay in the list here too, and do nothing. */
static void route(piece p)
{
    piece sorted = {.tokens = (uint32_t)edge_expert_rows(p.tokens, CHOSEN, EXPERTS)};
    edge_ref x = value(p, MIXTURE_WIDTH), input = quantise(p, x, MIXTURE_WIDTH), weights = {x.buffer, 1, 0};
    edge_ref choices = emit((edge_op){.code = EDGE_OP_ROUTE, .format = EDGE_ROUTER_SOFTMAX_OF_CHOSEN, .width = CHOSEN,
                                      .count = EXPERTS, .value = 1, .out = value(p, 32), .a = value(p, EXPERTS)});
    emit((edge_op){.code = EDGE_OP_GROUP_BY_EXPERT, .width = CHOSEN, .count = EXPERTS, .out = choices, .a = choices});
    input = emit((edge_op){.code = EDGE_OP_GATHER_INPUT, .format = EDGE_Q4_0, .width = MIXTURE_WIDTH, .a = input,
                           .out = quantised(sorted, MIXTURE_WIDTH)});
    edge_ref gate = product(sorted, EDGE_Q4_0, input, MIXTURE_WIDTH, EXPERT_HIDDEN, weights);
    edge_ref up = product(sorted, EDGE_Q4_0, input, MIXTURE_WIDTH, EXPERT_HIDDEN, weights);
    edge_ref hidden = quantise(sorted, apply(EDGE_SWIGLU, EXPERT_HIDDEN, gate, up), EXPERT_HIDDEN);
    edge_ref down = product(sorted, EDGE_Q4_0, hidden, EXPERT_HIDDEN, MIXTURE_WIDTH, weights);
    emit((edge_op){.code = EDGE_OP_SUM_EXPERTS, .width = MIXTURE_WIDTH, .count = CHOSEN, .out = x, .a = down,
                   .b = choices});
}

static edge_ref head_norm(edge_ref x)
{
    return emit((edge_op){.code = EDGE_OP_RMS_NORM, .width = DELTA_HEAD, .count = 1, .value = 1e-6f, .out = x, .a = x,
                          .b = reserve(DELTA_HEAD * sizeof(float), 1)});
}

static void delta_net(piece p)
{
    edge_ref qkv[3], gates = value(p, EDGE_TILE);
    for (int i = 0; i < 3; i++) {
        edge_ref taps = reserve(TAPS * DELTA_HEAD * sizeof(float), 1);
        taps.stride = 0;
        qkv[i] = emit((edge_op){.code = EDGE_OP_RECURRENCE, .format = EDGE_CONVOLUTION, .width = DELTA_HEAD, .count = 1,
                                .window = TAPS, .out = value(p, DELTA_HEAD), .a = value(p, DELTA_HEAD), .b = taps,
                                .state = reserve(edge_state_bytes(EDGE_CONVOLUTION, DELTA_HEAD, TAPS), 1)});
    }
    for (int i = 0; i < 3; i++)
        apply(EDGE_SILU, DELTA_HEAD, qkv[i], qkv[i]);
    edge_ref y = emit((edge_op){.code = EDGE_OP_RECURRENCE, .format = EDGE_DELTA_NET, .width = DELTA_HEAD, .count = 1,
                                .window = DELTA_HEAD, .kv_heads = 1, .value = 1, .out = value(p, DELTA_HEAD),
                                .a = head_norm(qkv[0]), .b = head_norm(qkv[1]), .c = qkv[2], .d = gates, .e = gates,
                                .state = reserve(edge_state_bytes(EDGE_DELTA_NET, DELTA_HEAD, DELTA_HEAD), 1)});
    apply(EDGE_SWIGLU, DELTA_HEAD, value(p, DELTA_HEAD), head_norm(y));
}

static void no_product(const edge_product *p) { (void)p; }

static uint32_t layout_named(const char *name)
{
#define FIND(id, ...)    \
    if (same(name, #id)) \
        return EDGE_##id;
    QUANTISED_LAYOUTS(FIND)
    require(0, "no such layout");
    return 0;
}

static void run(piece p)
{
    size_t isa = 0;
    while (edge_isa_name(isa + 1))
        isa++;
    edge_kernels kernels = *edge_isa_kernels(isa);
    require(p.tokens <= MAX_ROWS && p.length <= CONTEXT, "the piece is too large");
    op_count = buffer_count = 0;
    edge_limits limits = {.max_rows = MAX_ROWS, .context = CONTEXT, .sequences = 1, .head = MAX_OPS,
                          .groups = {{PAGES, reserve(PAGES * sizeof(uint32_t), 1)}}};
    for (uint32_t page = 0; page < PAGES; page++)
        ((uint32_t *)buffers[0])[page] = page;

    uint32_t first = 0;
    if (same(p.kind, "product")) {
        uint32_t id = layout_named(p.format);
        product(p, id, quantised(p, p.length), p.length, p.rows, reserve(edge_matrix_bytes(id, p.rows, p.length), 1));
    } else if (same(p.kind, "attend")) {
        first = p.length - p.tokens;
        emit((edge_op){.code = EDGE_OP_ATTENTION, .format = cache_format(p), .width = HEAD, .count = SHARING,
                       .kv_heads = 1, .value = 0.18f, .out = value(p, SHARING * HEAD), .a = value(p, SHARING * HEAD),
                       .b = reserve(edge_head_bytes(cache_format(p), HEAD), divide_up(p.length, EDGE_PAGE))});
    } else if (same(p.kind, "delta")) {
        first = 1; /* position 0 would clear the state */
        delta_net(p);
    } else {
        kernels.matmul[EDGE_Q4_0] = no_product;
        (same(p.kind, "route") ? route : rest)(p);
    }

    edge_row rows[MAX_ROWS];
    for (uint32_t i = 0; i < p.tokens; i++)
        rows[i] = (edge_row){.position = first + i};
    edge_program *program;
    require(edge_program_new(&program, &kernels, ops, op_count, buffers, buffer_count, &limits) == EDGE_OK,
            "the program was refused");
    const edge_placement placement = {.threads = 1};
    edge_step(program, rows, 0, 0, 1, &placement); /* sets up the pool */
    mark();
    edge_status status = edge_step(program, rows, p.tokens, 0, 1, &placement);
    mark();
    require(status == EDGE_OK, "the step was refused");
    edge_program_free(program);
    while (buffer_count > 0)
        free(buffers[--buffer_count]);
}
