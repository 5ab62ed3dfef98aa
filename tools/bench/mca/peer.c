/* Runs pieces of a layer through ggml, on one thread, with the operations that llama.cpp's graph has for them.
   CACHE is "flash" or "plain": an f16 cache, with or without flash attention. */
#include <math.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "piece.h"

typedef struct ggml_tensor tensor;

static struct ggml_context *context;
static struct ggml_cgraph *graph;

static tensor *input(enum ggml_type type, int64_t a, int64_t b, int64_t c)
{
    static ggml_fp16_t narrow[NOISE];
    if (!narrow[0])
        ggml_fp32_to_fp16_row(noise, narrow, NOISE);
    tensor *t = ggml_new_tensor_3d(context, type, a, b, c);
    if (type == GGML_TYPE_F16)
        repeat(t->data, ggml_nbytes(t), narrow, sizeof narrow);
    else
        repeat(t->data, ggml_nbytes(t), noise, sizeof noise);
    return t;
}

static tensor *floats(int64_t a, int64_t b, int64_t c) { return input(GGML_TYPE_F32, a, b, c); }
static void want(tensor *t) { ggml_build_forward_expand(graph, t); }

/* Weights go in the repacking buffer whenever it has kernels for them, as when a model loads. */
static void product(piece p)
{
    enum ggml_type type = 0;
    while (type < GGML_TYPE_COUNT && !(ggml_type_name(type) && !strcasecmp(ggml_type_name(type), p.format)))
        type++;
    require(type < GGML_TYPE_COUNT, "no such type");
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(cpu, 0);
    ggml_backend_dev_get_extra_bufts_t extras =
        ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t choices[] = {extras(device)[0], ggml_backend_cpu_buffer_type()};
    require(choices[0] != NULL, "ggml was built without repacking");
    bool routed = same(p.kind, "experts");
    tensor *ids = ggml_new_tensor_2d(context, GGML_TYPE_I32, 1, p.tokens);
    for (uint32_t i = 0; i < p.tokens; i++)
        ((int32_t *)ids->data)[i] = i % 4;
    for (int i = 0; i < 2; i++) {
        struct ggml_context *own = ggml_init((struct ggml_init_params){ggml_tensor_overhead(), NULL, true});
        tensor *weights = ggml_new_tensor_3d(own, type, p.length, p.rows, routed ? 4 : 1);
        ggml_backend_alloc_ctx_tensors_from_buft(own, choices[i]);
        tensor *out = routed ? ggml_mul_mat_id(context, weights, floats(p.length, 1, p.tokens), ids)
                             : ggml_mul_mat(context, weights, floats(p.length, p.tokens, 1));
        if (ggml_backend_dev_supports_op(device, out)) {
            ggml_backend_tensor_set(weights, calloc(1, ggml_nbytes(weights)), 0, ggml_nbytes(weights));
            want(out);
            return;
        }
    }
    require(0, "ggml has no such product");
}

static void attend(piece p)
{
    bool flash = same(p.format, "flash");
    tensor *q = ggml_permute(context, floats(HEAD, SHARING, p.tokens), 0, 2, 1, 3);
    tensor *k = input(GGML_TYPE_F16, HEAD, p.length, 1);
    tensor *mask = ggml_new_tensor_2d(context, flash ? GGML_TYPE_F16 : GGML_TYPE_F32, p.length, p.tokens);
    memset(mask->data, 0, ggml_nbytes(mask));
    for (uint32_t t = 0; t < p.tokens; t++)
        for (uint32_t i = p.length - p.tokens + t + 1; i < p.length; i++)
            ggml_set_f32_nd(mask, (int)i, (int)t, 0, 0, -INFINITY);
    if (flash) {
        tensor *out = ggml_flash_attn_ext(context, q, k, input(GGML_TYPE_F16, HEAD, p.length, 1), mask, 0.125f, 0, 0);
        ggml_prec_set_acc(out, GGML_PREC_F32);
        want(out);
        return;
    }
    tensor *weights = ggml_soft_max_ext(context, ggml_mul_mat(context, k, q), mask, 0.125f, 0);
    tensor *out = ggml_mul_mat(context, input(GGML_TYPE_F16, p.length, HEAD, 1), weights);
    want(ggml_cont(context, ggml_permute(context, out, 0, 2, 1, 3)));
}

/* Cache writes are those of flash attention. The other path also transposes its values, which costs more. */
static void rest(piece p)
{
    tensor *positions = ggml_new_tensor_1d(context, GGML_TYPE_I32, p.tokens);
    tensor *slots = ggml_new_tensor_1d(context, GGML_TYPE_I64, p.tokens);
    for (uint32_t i = 0; i < p.tokens; i++)
        ((int32_t *)positions->data)[i] = 512 + (int32_t)i, ((int64_t *)slots->data)[i] = i;
    want(ggml_rope(context, floats(HEAD, HEADS, p.tokens), positions, HEAD, 0));
    want(ggml_rope(context, floats(HEAD, KV_HEADS, p.tokens), positions, HEAD, 0));
    for (int i = 0; i < 2; i++) {
        want(ggml_mul(context, ggml_rms_norm(context, floats(WIDTH, p.tokens, 1), 1e-5f), floats(WIDTH, 1, 1)));
        want(ggml_add(context, floats(WIDTH, p.tokens, 1), floats(WIDTH, p.tokens, 1)));
        want(ggml_set_rows(context, input(GGML_TYPE_F16, KV_HEADS * HEAD, p.tokens, 1),
                           floats(KV_HEADS * HEAD, p.tokens, 1), slots));
    }
    want(ggml_swiglu_split(context, floats(HIDDEN, p.tokens, 1), floats(HIDDEN, p.tokens, 1)));
}

static void route(piece p)
{
    tensor *scores = ggml_soft_max(context, floats(EXPERTS, p.tokens, 1));
    tensor *chosen = ggml_argsort_top_k(context, scores, CHOSEN);
    tensor *weights = ggml_get_rows(context, ggml_reshape_3d(context, scores, 1, EXPERTS, p.tokens), chosen);
    weights = ggml_reshape_2d(context, weights, CHOSEN, p.tokens);
    weights = ggml_div(context, weights, ggml_sum_rows(context, weights));
    want(ggml_swiglu_split(context, floats(EXPERT_HIDDEN, CHOSEN, p.tokens), floats(EXPERT_HIDDEN, CHOSEN, p.tokens)));
    tensor *all = ggml_mul(context, floats(MIXTURE_WIDTH, CHOSEN, p.tokens),
                           ggml_reshape_3d(context, weights, 1, CHOSEN, p.tokens));
    tensor *sum = NULL;
    for (size_t i = 0; i < CHOSEN; i++) {
        tensor *one = ggml_view_2d(context, all, MIXTURE_WIDTH, p.tokens, all->nb[2], i * all->nb[1]);
        sum = sum ? ggml_add(context, sum, one) : one;
    }
    want(sum);
}

/* The copies that keep the convolution's and the recurrence's state for the next step are left out. */
static void delta_net(piece p)
{
    tensor *qkv[3];
    for (int i = 0; i < 3; i++) {
        tensor *x = ggml_ssm_conv(context, floats(TAPS - 1 + p.tokens, DELTA_HEAD, 1), floats(TAPS, DELTA_HEAD, 1));
        x = ggml_reshape_3d(context, ggml_silu(context, x), DELTA_HEAD, 1, p.tokens);
        qkv[i] = i < 2 ? ggml_l2_norm(context, x, 1e-6f) : x;
    }
    tensor *gates = floats(1, 1, p.tokens), *state = floats(DELTA_HEAD, DELTA_HEAD, 1);
    want(ggml_gated_delta_net(context, qkv[0], qkv[1], qkv[2], gates, gates, state, 1));
    tensor *y = ggml_mul(context, ggml_rms_norm(context, floats(DELTA_HEAD, p.tokens, 1), 1e-6f), floats(DELTA_HEAD, 1, 1));
    want(ggml_swiglu_split(context, floats(DELTA_HEAD, p.tokens, 1), y));
}

static void log_errors(enum ggml_log_level level, const char *text, void *data)
{
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, data);
}

static void run(piece p)
{
    ggml_log_set(log_errors, stderr);
    ggml_cpu_init();
    context = ggml_init((struct ggml_init_params){64 << 20, NULL, false});
    graph = ggml_new_graph_custom(context, 64, false);
    if (same(p.kind, "product") || same(p.kind, "experts"))
        product(p);
    else
        (same(p.kind, "attend") ? attend : same(p.kind, "route") ? route : same(p.kind, "delta") ? delta_net : rest)(p);
    struct ggml_threadpool_params one = ggml_threadpool_params_default(1);
    struct ggml_threadpool *pool = ggml_threadpool_new(&one);
    struct ggml_cplan plan = ggml_graph_plan(graph, 1, pool);
    plan.work_data = malloc(plan.work_size);
    mark();
    enum ggml_status status = ggml_graph_compute(graph, &plan);
    mark();
    require(status == GGML_STATUS_SUCCESS, "the graph failed");
    free(plan.work_data);
    ggml_threadpool_free(pool);
    ggml_free(context);
}
