/* Runs a recorded program without Python, so that a cross-built core can run a real model under an emulator.

   usage: edge-replay ISA THREADS WEIGHTS [--stream] < RECORDING > LOGITS

   With 0 as THREADS, the threads and their CPUs change from step to step.
   A recording (tools/fixtures/replay.py writes them) is a header, the operations, the buffers but the first, the
   layers of experts if they are to be read from disk (--stream), and steps.
   A buffer is its size and how many bytes follow; a step is its number of rows, and the rows.
   An encoder has no logits, so what comes out is its last operation's result, the hidden states. */
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "edge.h"
#include "restless.h"

static void require(int condition, const char *failure)
{
    if (!condition) {
        fprintf(stderr, "edge-replay: %s\n", failure);
        exit(1);
    }
}

static void *take(void *memory, size_t bytes)
{
    require(memory && memory != MAP_FAILED, "out of memory");
    require(fread(memory, 1, bytes, stdin) == bytes, "the recording is cut off");
    return memory;
}

static edge_expert_cache *take_cache(int file)
{
    struct {
        uint64_t layers, bytes, read_ahead;
    } sizes;
    take(&sizes, sizeof sizes);
    edge_expert_layer *layers = take(malloc(sizes.layers * sizeof *layers), sizes.layers * sizeof *layers);
    size_t bytes = sizes.bytes + sizes.read_ahead * edge_expert_slot_bytes(1); /* pages may be larger here */
    void *slots = take(mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0);
    edge_expert_cache *cache = edge_expert_cache_new(file, layers, sizes.layers, slots, bytes, sizes.read_ahead);
    require(cache != NULL, "the cache of experts was refused");
    free(layers);
    return cache;
}

int main(int argc, char **argv)
{
    bool stream = argc == 5 && !strcmp(argv[4], "--stream");
    require(argc == 4 || stream, "usage: edge-replay ISA THREADS WEIGHTS [--stream] < RECORDING > LOGITS");
    size_t isa = 0;
    while (edge_isa_name(isa) && strcmp(edge_isa_name(isa), argv[1]))
        isa++;
    require(edge_isa_name(isa) != NULL, "this CPU lacks that instruction set");

    struct {
        uint64_t ops, buffers;
        edge_limits limits;
    } header;
    take(&header, sizeof header);
    edge_op *ops = take(malloc(header.ops * sizeof *ops), header.ops * sizeof *ops);
    void **buffers = calloc(header.buffers, sizeof *buffers);
    edge_row *rows = calloc(header.limits.max_rows, sizeof *rows);
    int file = open(argv[3], O_RDONLY);
    require(buffers && rows && file >= 0, "can't open the weights");
    buffers[0] = mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ, MAP_SHARED, file, 0);
    require(buffers[0] != MAP_FAILED, "can't map the weights");
    for (size_t i = 1; i < header.buffers; i++) {
        uint64_t sizes[2];
        take(sizes, sizeof sizes);
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        buffers[i] = take(mmap(NULL, sizes[0] + 1, PROT_READ | PROT_WRITE, flags, -1, 0), sizes[1]); /* never empty */
    }

    edge_program *program;
    require(edge_program_new(&program, edge_isa_kernels(isa), ops, header.ops, buffers, header.buffers,
                             &header.limits) == EDGE_OK, "the program was refused");
    edge_expert_cache *cache = stream ? take_cache(file) : NULL;
    edge_program_stream(program, cache);
    const edge_op *last = &ops[header.ops - 1];
    const edge_placement fixed = {.threads = (uint32_t)atoi(argv[2])};
    restless placer = {.seed = 1};
    for (uint32_t count; fread(&count, sizeof count, 1, stdin) == 1;) {
        require(count <= header.limits.max_rows, "a step has too many rows");
        take(rows, count * sizeof *rows);
        const edge_placement *placement = fixed.threads ? &fixed : next_placement(&placer);
        require(edge_step(program, rows, count, 0, last->layer + 1, placement) == EDGE_OK, "a step was refused");
        const char *logits = (char *)buffers[last->out.buffer] + last->out.offset;
        for (size_t i = 0; i < count; i++)
            if (rows[i].outputs) {
                require(fwrite(logits, sizeof(float), last->width, stdout) == last->width, "can't write");
                logits += last->out.stride;
            }
    }
    edge_program_free(program);
    if (cache) {
        require(edge_expert_cache_counts(cache).read > 0, "no expert was read");
        edge_expert_cache_free(cache);
    }
    free(rows);
    free(buffers);
    free(ops);
    return 0;
}
