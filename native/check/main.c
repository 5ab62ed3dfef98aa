/* The kernel checker: runs every kernel of every instruction set that this CPU has against the scalar one, with
   denormals kept and flushed, or times them all. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

static const char USAGE[] = "usage: edge-check [--time] [--trials N] [--seed N] [PART OF A KERNEL'S NAME]\n";

static uint64_t run(const named_check *c, size_t isa, uint64_t seed, bool flush)
{
    begin_trial(seed);
    flush_denormals(flush);
    c->run(&(trial){.kernels = edge_isa_kernels(isa), .variant = c->variant});
    return end_trial();
}

/* The printed hash is of the scalar results, and so the same on every machine. */
static bool compare(const named_check *c, uint64_t first_seed, uint64_t trials)
{
    uint64_t all = 0;
    for (uint64_t seed = first_seed; seed < first_seed + trials; seed++) {
        uint64_t expected = run(c, 0, seed, false);
        all = all * 31 + expected;
        for (size_t isa = 0; edge_isa_name(isa); isa++) {
            bool flush = isa == 0 || seed % 3 == 0;
            if (run(c, isa, seed, flush) != expected) {
                printf("FAILED %s on %s%s: --seed %" PRIu64 "\n", c->name, edge_isa_name(isa),
                       flush ? " with denormals flushed" : "", seed);
                return false;
            }
        }
    }
    printf("ok %-16s %016" PRIx64 "\n", c->name, all);
    return true;
}

static void time_check(const named_check *c)
{
    static const size_t TOKENS[] = {1, 4, 128};
    for (size_t i = 0; i < (!c->batched ? 1u : strstr(c->name, "attend") ? 2u : 3u); i++) {
        printf("%-16s %6zu", c->name, TOKENS[i]);
        for (size_t isa = 0; edge_isa_name(isa); isa++) {
            begin_trial(3);
            c->run(&(trial){edge_isa_kernels(isa), c->variant, TOKENS[i], true});
            end_trial();
            printf(" %8.2f", measured_rate() * 1e-9);
        }
        putchar('\n');
    }
}

int main(int argc, char **argv)
{
    bool timing = false;
    uint64_t trials = 200, seed = 1;
    const char *filter = "";
    for (int i = 1; i < argc; i++)
        if (!strcmp(argv[i], "--time"))
            timing = true;
        else if (!strcmp(argv[i], "--trials") && i + 1 < argc && (trials = strtoull(argv[++i], NULL, 10)))
            continue;
        else if (!strcmp(argv[i], "--seed") && i + 1 < argc)
            seed = strtoull(argv[++i], NULL, 10);
        else if (argv[i][0] != '-' && trials)
            filter = argv[i];
        else
            return fputs(USAGE, stderr), 2;

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf(timing ? "G values or multiply-adds a second, from cache\nkernel           tokens" : "sets:");
    for (size_t isa = 0; edge_isa_name(isa); isa++)
        printf(timing ? " %8s" : " %s", edge_isa_name(isa));
    putchar('\n');

    size_t passed = 0, failed = 0;
    const named_check *groups[] = {ROW_CHECKS, MAP_CHECKS, RECURRENCE_CHECKS, MATMUL_CHECKS, ATTENTION_CHECKS,
                                   QUANTIZE_CHECKS, SKETCH_CHECKS};
    for (size_t group = 0; group < sizeof groups / sizeof *groups; group++)
        for (const named_check *c = groups[group]; c->name; c++) {
            if (!strstr(c->name, filter))
                continue;
            if (timing)
                time_check(c);
            ++*(timing || compare(c, seed, trials) ? &passed : &failed);
        }
    if (!timing)
        printf("%zu passed, %zu failed\n", passed, failed);
    return failed || !passed;
}
