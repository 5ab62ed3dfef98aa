/* What the kernel checks share. A check is a function that makes its input from the seeded generator, calls one
   kernel, and names its outputs. The harness runs it on each table of kernels and compares the outputs' bytes. */
#ifndef EDGE_HARNESS_H
#define EDGE_HARNESS_H

#include <stdbool.h>

#include "../cpu/kernels.h"

typedef struct {
    const edge_kernels *kernels;
    uint32_t variant; /* a layout or a cache format */
    size_t tokens;    /* when timing */
    bool timing;      /* then the check takes a model's sizes, not awkward ones */
} trial;

typedef void check(const trial *t);

typedef struct {
    const char *name;
    check *run;
    uint32_t variant;
    bool batched; /* timed at several numbers of tokens */
} named_check;

/* Each ends with a null name. */
extern const named_check ROW_CHECKS[], MAP_CHECKS[], RECURRENCE_CHECKS[], MATMUL_CHECKS[], ATTENTION_CHECKS[],
    QUANTIZE_CHECKS[], SKETCH_CHECKS[];

size_t below(size_t n);
size_t awkward(size_t most); /* from 1 to most, and often small */
float uniform(float low, float high);

/* Memory that touches an inaccessible page at its start or its end, and lasts for the trial. */
void *guarded(size_t bytes);
uint8_t *random_bytes(size_t bytes);
/* With outliers, zeros of both signs, rounding ties, values near the cut and denormals, unless timing. */
float *random_floats(const trial *t, size_t n);
void output(const void *memory, size_t bytes);

/* while (again(t, work)) call_the_kernel(); runs it once, or repeatedly under the clock. */
bool again(const trial *t, double work);

void begin_trial(uint64_t seed);
uint64_t end_trial(void); /* a hash of the outputs */
double measured_rate(void); /* work a second, in the last timed trial */
void flush_denormals(bool on); /* inside again()'s loop */

#endif
