/* Threads that read parts of one file, so that the disk has several requests at once and computing goes on. */
#ifndef EDGE_READER_H
#define EDGE_READER_H

#include <stdbool.h>

#include "edge.h"

/* `memory` and `offset` are multiples of the page size, as O_DIRECT needs, and `memory` has room for whole pages. */
typedef struct edge_read {
    uint8_t *memory;
    uint64_t offset, bytes;
    /* The rest is the reader's own. */
    uint64_t started, finished; /* bytes */
    struct edge_read *next;
} edge_read;

typedef struct edge_reader edge_reader;

edge_reader *edge_reader_new(int file);
void edge_reader_free(edge_reader *reader);

/* False if there are no threads and none can be started. Call it before the functions below, and again after a fork. */
bool edge_reader_start(edge_reader *reader);

/* Reads start in the order in which they are added. */
void edge_reader_add(edge_reader *reader, edge_read *read);

/* Takes one of the reads that have finished. If there is none, it returns NULL, or with `wait` sleeps until there is.
   `error` is then 0, or the first failure since the last drain: an errno, or EDGE_CUT_OFF. */
edge_read *edge_reader_take(edge_reader *reader, bool wait, int *error);

/* Waits for every read that was added, and forgets them and their failure. After a failure no more data is read. */
void edge_reader_drain(edge_reader *reader);

#endif
