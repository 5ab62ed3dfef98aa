/* What all drivers share. Each five arguments describe a piece of work:

     product LAYOUT TOKENS COLUMNS ROWS     one matrix product
     attend  CACHE  TOKENS DEPTH   0        one key head and its query heads; the last token sees DEPTH positions
     rest    CACHE  TOKENS 0       0        a layer without its products and attention
     experts LAYOUT TOKENS COLUMNS ROWS     one product in which each token takes one of four experts' matrices (ggml only)
     route   -      TOKENS 0       0        a mixture of experts without its products
     delta   -      TOKENS 0       0        one head of gated DeltaNet, with its convolution and norms

   A driver defines `run`, which calls `mark` just before and just after it does the work. One that is given to --vs
   needs only `product`, and exits with NO_KERNEL for a layout that it lacks. It must be static, and keep its symbols. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NO_KERNEL = 77 };

enum { WIDTH = 960, HIDDEN = 2560, HEADS = 15, KV_HEADS = 5, HEAD = 64, SHARING = HEADS / KV_HEADS };

enum { MIXTURE_WIDTH = 1024, EXPERT_HIDDEN = 512, EXPERTS = 32, CHOSEN = 8 }; /* Granite 3.1 1B-A400M's */
enum { DELTA_HEAD = 128, TAPS = 4 };                                          /* Qwen3.5's */

typedef struct {
    const char *kind, *format;
    uint32_t tokens, length, rows;
} piece;

static void run(piece p);

static void mark(void) __asm__("mark"); /* the name that qemu logs, in C++ too */
static __attribute__((noipa)) void mark(void) { __asm__ volatile(""); }

static int same(const char *a, const char *b) { return !strcmp(a, b); }

static void require(int condition, const char *failure)
{
    if (!condition) {
        fprintf(stderr, "%s\n", failure);
        exit(1);
    }
}

/* Some kernels branch on their data. Setting up is logged too, so one table of noise is copied over and over. */
enum { NOISE = 4099 };
static float noise[NOISE];

static void repeat(void *memory, size_t bytes, const void *pattern, size_t length)
{
    for (size_t i = 0; i < bytes; i += length)
        memcpy((char *)memory + i, pattern, bytes - i < length ? bytes - i : length);
}

int main(int argc, char **argv)
{
    require(argc % 5 == 1, "each piece takes five arguments");
    uint32_t state = 1;
    for (int i = 0; i < NOISE; i++)
        noise[i] = (float)(int32_t)(state = state * 1664525 + 1013904223) * 0x1p-31f;
    for (char **a = argv + 1; *a; a += 5)
        run((piece){a[0], a[1], (uint32_t)atoi(a[2]), (uint32_t)atoi(a[3]), (uint32_t)atoi(a[4])});
    return 0;
}
