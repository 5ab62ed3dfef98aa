/* The core's whole interface. It holds declarations only, since cffi reads it too. */
#ifndef EDGE_H
#define EDGE_H

#ifndef EDGE_FOR_CFFI /* which has its own standard types */
#include <stddef.h>
#include <stdint.h>
#endif

#include "operations.h"

enum {
    EDGE_CONTRACT = 2, /* goes up whenever any result's bits change */
    EDGE_TILE = 16,    /* matrix rows in a tile; every activation's width is padded to a multiple */
    EDGE_BLOCK = 32,   /* activations that share a scale */
    EDGE_QUAD = 4,     /* rows of a step whose input is quantised together; buffers hold whole quads */
    EDGE_PAGE = 64,    /* positions in a page of the cache */
    EDGE_MAX_HEAD = 512,
    EDGE_MAX_TAPS = 16, /* of a convolution */
    EDGE_MAX_EXPERTS = 1024,
    EDGE_MAX_TENTATIVE = 8, /* positions that a recurrent model can take back */
    EDGE_CACHE_GROUPS = 2, /* sets of layers whose KV caches have pages, and page tables, of their own */
    EDGE_AXES = 3,         /* of a rope */
    EDGE_MAX_THREADS = 64
};

/* docs/core.md has their bytes. */
typedef enum {
    EDGE_F32, EDGE_F16, EDGE_BF16,
    EDGE_Q8_0, EDGE_Q4_0, EDGE_Q4_1, EDGE_Q5_0, EDGE_Q5_1, EDGE_IQ4_NL,
    EDGE_IQ4_XS, EDGE_Q2_K, EDGE_Q3_K, EDGE_Q4_K, EDGE_Q5_K, EDGE_Q6_K,
    EDGE_MXFP4, EDGE_IQ2_XXS, EDGE_IQ2_XS, EDGE_IQ2_S, EDGE_IQ3_XXS, EDGE_IQ3_S,
    EDGE_LAYOUTS
} edge_layout;

typedef enum { EDGE_KV_F16, EDGE_KV_Q8, EDGE_KV_FORMATS } edge_kv_format;

size_t edge_matrix_bytes(uint32_t layout, size_t rows, size_t columns);
void edge_embed(float *y, uint32_t layout, const uint8_t *weights, size_t row, size_t columns); /* one row, as floats */
size_t edge_codebook_entries(uint32_t layout); /* 0 if it has no codebook */
const uint16_t *edge_codebook(uint32_t layout);
size_t edge_input_bytes(uint32_t layout, size_t columns); /* one quad of input for such a matrix */
size_t edge_head_bytes(uint32_t format, size_t head_size); /* one head's keys and values in one page */

/* Quantise blocks of 256 finite values. Each gets its f16 `d` (for Q4_K, then `dmin`), 16 sub-scales (for Q4_K, eight
   `s` and eight `n`) and 256 codes, a byte each. A block too large for the type gets only its infinite scale. */
void edge_quantize_q4_k(uint16_t *scales, uint8_t *sub_scales, uint8_t *codes, const float *values, size_t blocks);
void edge_quantize_q6_k(uint16_t *scales, uint8_t *sub_scales, uint8_t *codes, const float *values, size_t blocks);

/* ---- Instruction sets ---- */

typedef struct edge_kernels edge_kernels;

/* The sets that this CPU can run, from "scalar" to the fastest, then NULL. */
const char *edge_isa_name(size_t index);
const edge_kernels *edge_isa_kernels(size_t index);

/* ---- Programs ---- */

/* Memory is the caller's. Operations name a buffer and an offset, never an address. */
typedef struct {
    uint32_t buffer;
    uint32_t stride; /* bytes from one row of the step to the next; for quantised input, from quad to quad */
    uint64_t offset;
} edge_ref;

/* Of one head. A state is all zero before position 0. */
size_t edge_state_bytes(uint32_t recurrence, size_t width, size_t window);

/* One of the experts that a router chose for a row. */
typedef struct {
    uint32_t expert;
    float weight;
    uint32_t place; /* the row that computes it, once they are sorted by expert */
} edge_choice;

/* The most rows that there can be after sorting. Each expert's start at a quad. */
size_t edge_expert_rows(size_t rows, size_t choices, size_t experts);

/* One operation of a program. operations.h says what its fields mean for each `code`. */
typedef struct {
    uint32_t code;
    uint32_t layer;
    uint32_t format; /* a layout, the cache's format, a function or a recurrence */
    uint32_t width;  /* values in a row of out; where there are heads, in one head */
    uint32_t count;
    uint32_t kv_heads;
    uint32_t window; /* attention sees this many positions, its own included; 0 for all */
    float value;
    /* A weight's stride is 0, and a KV cache's is the size of a page. An operand that is not given is all zeros. */
    edge_ref out, a, b, c, d, e, f;
    edge_ref state; /* its stride leads from one sequence to the next */
} edge_op;

typedef struct {
    uint32_t pages;      /* 0 if no layer is in the group */
    edge_ref page_table; /* uint32 page numbers; its stride leads from one sequence to the next */
} edge_cache_group;

enum { EDGE_MAX_BUFFERS = 1024 };

typedef struct {
    uint32_t max_rows;
    uint32_t context;
    uint32_t sequences;
    uint32_t head;    /* the operations from this one on make only logits, and are skipped if no row wants any */
    edge_ref vectors; /* `max_rows` inputs, each as wide as the embedding */
    edge_cache_group groups[EDGE_CACHE_GROUPS];
    uint8_t group_of[EDGE_MAX_BUFFERS]; /* for each buffer that holds a KV cache */
} edge_limits;

enum { EDGE_LOGITS = 1, EDGE_HIDDEN_STATE = 2 }; /* what a row can ask for */

typedef struct {
    uint32_t sequence; /* picks the row's page tables and its recurrent state */
    uint32_t position;
    uint32_t token;
    uint32_t outputs; /* EDGE_LOGITS, EDGE_HIDDEN_STATE, both or neither */
    uint32_t vector;  /* 0, or 1 + the index of an input that takes the place of the token's embedding */
    uint32_t ahead;   /* how many later positions it attends to as well. They must be in the same step */
    /* A recurrent state can't go back, so a position that may be taken back stays out of it, in a log. */
    uint32_t logged;    /* how many of the positions before this one are in the log */
    uint32_t tentative; /* how many positions, up to and including this one, are to be in the log afterwards */
    /* Added to the position, for a rope alone. An image's rows lie on a grid, so each axis has a shift of its own. */
    int32_t rope_shift[EDGE_AXES];
} edge_row;

typedef struct {
    uint32_t threads;
    uint32_t cpu_count; /* 0 leaves the threads wherever the system puts them */
    const uint32_t *cpus;
} edge_placement;

typedef enum {
    EDGE_OK, EDGE_BAD_ROW, EDGE_NO_THREADS, EDGE_NO_MEMORY, EDGE_UNKNOWN_OPERATION, EDGE_READ_FAILED
} edge_status;

typedef struct edge_program edge_program;

/* Copies its arguments, but not what `buffers` point to. */
edge_status edge_program_new(edge_program **program, const edge_kernels *kernels, const edge_op *ops, size_t op_count,
                             void *const *buffers, size_t buffer_count, const edge_limits *limits);
void edge_program_free(edge_program *program);
void edge_program_bind(edge_program *program, size_t buffer, void *memory); /* for the steps that follow */

/* Runs the operations of layers [first_layer, end_layer). Activations stay in their buffers between calls. Where
   there is recurrent state, a sequence's rows must come once each, in the order of their positions. */
edge_status edge_step(edge_program *program, const edge_row *rows, size_t row_count, uint32_t first_layer,
                      uint32_t end_layer, const edge_placement *placement);

/* Runs only the output head, on hidden states that the caller has put where it reads them. `allowed` is NULL, or has
   a bit for each token; then tiles that have no allowed token are skipped, and their logits are left as they were. */
edge_status edge_run_head(edge_program *program, size_t row_count, const uint32_t *allowed,
                          const edge_placement *placement);

/* Moves a sequence's `logged` last positions, of `length`, from its log into its recurrent state. */
void edge_commit(edge_program *program, uint32_t sequence, uint32_t length, uint32_t logged);
size_t edge_log_bytes(const edge_op *op); /* what an operation adds to each sequence's log */

/* Reads memory on the program's threads and does nothing else: the speed limit of decoding. */
edge_status edge_read_memory(edge_program *program, const void *memory, size_t bytes,
                             const edge_placement *placement);

/* ---- The sketch of an output head ---- */

/* A copy of a matrix with one or two bits for each weight. It finds the tiles in which the greatest logits lie. */
typedef struct {
    uint8_t *tiles;
    uint32_t rows, columns; /* columns are whole blocks */
    uint32_t bits;
} edge_sketch;

size_t edge_sketch_bytes(const edge_sketch *sketch);
edge_status edge_make_sketch(const edge_sketch *sketch, uint32_t layout, const uint8_t *matrix);

/* best[input][tile] = the greatest of the tile's rows of sketch * input + bias. `bias` fills whole tiles. */
edge_status edge_score_tiles(edge_program *program, const edge_sketch *sketch, const float *inputs, size_t count,
                             const float *bias, float *best, const edge_placement *placement);

/* ---- Experts from disk ---- */

/* One layer's experts, which lie one after another in the packed file. */
typedef struct {
    uint64_t offset;
    uint64_t bytes; /* of one expert */
    uint32_t experts;
    uint32_t most_rows; /* edge_expert_rows of the largest step */
} edge_expert_layer;

/* In each step, an expert counts once, however many rows chose it. */
typedef struct {
    uint64_t found, read; /* experts that were in memory, and that were not */
    uint64_t bytes;       /* read from the file */
} edge_expert_counts;

typedef struct edge_expert_cache edge_expert_cache;

enum { EDGE_CUT_OFF = -1 }; /* in place of an errno: the file ends too soon */

size_t edge_expert_slot_bytes(size_t expert_bytes);

/* `file` and `memory`, which starts at a page, stay the caller's. Up to `read_ahead` experts are read at once.
   NULL when out of memory, or if `bytes` are too few for that many slots of the largest expert. */
edge_expert_cache *edge_expert_cache_new(int file, const edge_expert_layer *layers, size_t layer_count, void *memory,
                                         size_t bytes, size_t read_ahead);
void edge_expert_cache_free(edge_expert_cache *cache);

/* Between steps: keep to the first `bytes` of the memory, or to the slots for reading ahead if those take more. */
void edge_expert_cache_limit(edge_expert_cache *cache, size_t bytes);
edge_expert_counts edge_expert_cache_counts(const edge_expert_cache *cache);
int edge_expert_cache_error(const edge_expert_cache *cache); /* the errno behind the last step's EDGE_READ_FAILED */

/* Gives the whole pages of private memory back to the system. They are zeros when they are next touched. */
void edge_discard(void *memory, size_t bytes);

/* The program then takes its experts from the cache, and never touches their part of buffer 0, the mapped file. */
void edge_program_stream(edge_program *program, edge_expert_cache *cache);

/* ---- GPUs ---- */

typedef enum { EDGE_OPENCL, EDGE_VULKAN, EDGE_APIS } edge_api;

/* How four int8 products are added up. */
typedef enum { EDGE_DOT_PLAIN, EDGE_DOT_KHRONOS, EDGE_DOT_ARM, EDGE_DOT_ARM_ACCUMULATE, EDGE_DOTS } edge_dot;

enum { EDGE_GPU_SLOTS = 2 }; /* steps that may be under way together */

typedef struct {
    char name[256], driver[512];
    uint32_t software; /* it runs on the CPU */
    uint32_t shared;   /* the driver says that its buffers are the CPU's memory too, and as quick to read */
    uint32_t dots;     /* a bit for each edge_dot */
    uint32_t float64;
    uint32_t max_group;
    uint64_t max_buffer;
} edge_gpu_info;

typedef struct edge_gpu edge_gpu;
typedef struct edge_gpu_buffer edge_gpu_buffer;
typedef struct edge_gpu_kernel edge_gpu_kernel;

/* A kernel's constants. native/gpu/kernels/common.h explains them. */
typedef struct {
    uint32_t group, format, size, tile;
} edge_gpu_shape;

/* One kernel, on one or more neighbouring operations. */
typedef struct {
    edge_gpu_kernel *kernel;
    uint32_t held;       /* the buffer with their matrices, cache or state */
    uint32_t op, ops;    /* the first one's place in the work buffer, in words, and how many there are */
    uint32_t sides;      /* `ops` if they run side by side, 1 if each item takes them in order */
    uint32_t items;      /* for each tile of rows */
    uint32_t span_items; /* and for each span of attention */
    uint32_t tile;       /* rows that an item takes; 0 for all, in order */
    uint32_t most_rows;  /* in one dispatch */
    uint32_t most_spans; /* that a row sees, up to its own */
    uint32_t selected;   /* it runs on the rows that want logits */
    uint32_t followers;  /* the next launches, which must finish with some rows before it starts on more */
    uint32_t scratch;    /* words that they share, for each row and span */
    float work, span_work; /* a row's cost, followers included, in int8 multiply-adds or their like */
} edge_launch;

typedef struct {
    edge_gpu_buffer *const *held;
    edge_gpu_buffer *work;    /* operations, vectors, activations and scratch */
    edge_gpu_buffer *staging; /* what goes in and comes out. Each dispatch adds 1 to its first word */
    uint32_t rows[2], tables[2]; /* how many rows, and their place in the staging buffer: all, then the selected */
    uint32_t spans;
    uint32_t spans_ahead; /* that a row may see after its own */
    uint32_t scratch, scratch_words;
} edge_gpu_step;

/* Opens the API's loader. `patience` is the seconds after which a driver that doesn't answer is given up. The first
   failure of any call lasts: it is in edge_gpu_error, and later calls do nothing. NULL only when out of memory. */
edge_gpu *edge_gpu_new(uint32_t api, double patience);
const char *edge_gpu_error(edge_gpu *gpu); /* NULL if there is none */
int edge_gpu_describe(edge_gpu *gpu, size_t device, edge_gpu_info *info); /* 0 past the last */
void edge_gpu_open(edge_gpu *gpu, size_t device);
void edge_gpu_free(edge_gpu *gpu); /* after its buffers and kernels */

/* A buffer is the GPU's until it is mapped. One that is mapped only for reading may be read by kernels too.
   It has one mapping at a time, which is kept if it holds the bytes that are asked for. */
edge_gpu_buffer *edge_gpu_buffer_new(edge_gpu *gpu, size_t bytes);
void *edge_gpu_map(edge_gpu *gpu, edge_gpu_buffer *buffer, size_t start, size_t bytes, int writable);
void edge_gpu_unmap(edge_gpu *gpu, edge_gpu_buffer *buffer);
void edge_gpu_buffer_free(edge_gpu *gpu, edge_gpu_buffer *buffer);

/* `code` is OpenCL C or SPIR-V. `saved` is empty, or what edge_gpu_kernel_save gave on this driver. */
edge_gpu_kernel *edge_gpu_kernel_new(edge_gpu *gpu, const void *code, size_t code_bytes, const edge_gpu_shape *shape,
                                     const void *saved, size_t saved_bytes);
size_t edge_gpu_kernel_save(edge_gpu *gpu, edge_gpu_kernel *kernel, void *saved, size_t room); /* NULL asks the size */
void edge_gpu_kernel_free(edge_gpu *gpu, edge_gpu_kernel *kernel);

typedef struct {
    uint32_t dispatches, submissions;
} edge_gpu_counts;

/* Starts the launches, after those of earlier steps, and returns. The slot must then be waited for. */
edge_gpu_counts edge_gpu_submit(edge_gpu *gpu, uint32_t slot, const edge_launch *launches, size_t count,
                                const edge_gpu_step *step);
void edge_gpu_wait(edge_gpu *gpu, uint32_t slot); /* asleep */

/* ---- Byte-pair encoding ---- */

enum { EDGE_WORD_END = 0x7FFFFFFF };

typedef struct {
    uint32_t right, rank, token; /* a left token and `right` become `token` */
} edge_merge;

size_t edge_merge_scratch(size_t count); /* how many uint64 the call below needs */
/* The merges whose left token is t are merges[starts[t]] to before merges[starts[t + 1]], in order of `right`.
   `tokens` holds words with EDGE_WORD_END between them. They are merged in place. Returns how many tokens remain. */
size_t edge_merge_words(const uint32_t *starts, const edge_merge *merges, uint32_t *tokens, uint32_t count,
                        uint64_t *scratch);

/* ---- Sampling ---- */

typedef struct {
    float temperature; /* 0 is greedy */
    uint32_t top_k;    /* 0 is off */
    float top_p;
    float min_p;
    float repeat_penalty;
    float presence_penalty;
    float frequency_penalty;
    uint64_t seed;
} edge_sampling;

size_t edge_sample_scratch(size_t vocabulary); /* how many uint32 the calls below need */
void edge_penalise(const edge_sampling *sampling, float *logits, size_t vocabulary, const uint32_t *history,
                   size_t length, uint32_t *scratch);
void edge_mask(float *logits, size_t vocabulary, const uint32_t *allowed); /* a bit for each token */
/* Writes the `count` likeliest ids, at least one, in ascending order. Returns the sum of exp(logit - the greatest). */
double edge_rank(const edge_kernels *kernels, const float *logits, size_t vocabulary, uint32_t *best, size_t count,
                 uint32_t *scratch);
uint32_t edge_sample(const edge_kernels *kernels, const edge_sampling *sampling, const float *logits,
                     size_t vocabulary, uint64_t position, uint32_t *scratch);

#endif
