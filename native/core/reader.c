#define _GNU_SOURCE
#include "reader.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "pool.h"

enum {
    THREADS = 4,
    STACK_BYTES = 256 << 10,
    PIECE_BYTES = 1 << 20 /* threads share a longer read, so that it alone can keep the disk busy */
};

struct edge_reader {
    int file;
    bool buffered; /* the file system has no O_DIRECT */
    uint64_t page;
    pid_t process; /* that the threads belong to */
    size_t started;
    pthread_t threads[THREADS];

    pthread_mutex_t lock; /* guards all that follows */
    pthread_cond_t added, finished;
    edge_read *first, *last; /* the queue of reads that have pieces left to start */
    edge_read *done;
    size_t unfinished;
    int error;
    bool closing;
};

static int read_piece(const edge_reader *r, uint8_t *memory, uint64_t offset, uint64_t bytes)
{
    uint64_t whole_pages = (bytes + r->page - 1) / r->page * r->page;
    for (uint64_t done = 0; done < bytes;) {
        ssize_t count = pread(r->file, memory + done, whole_pages - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return errno == EINVAL && done % r->page ? EDGE_CUT_OFF : errno; /* O_DIRECT stopped inside a page */
        if (count == 0)
            return EDGE_CUT_OFF;
        done += count > 0 ? (uint64_t)count : 0;
    }
    if (r->buffered) /* a second copy in the page cache would push out the weights that must stay */
        posix_fadvise(r->file, (off_t)offset, (off_t)whole_pages, POSIX_FADV_DONTNEED);
    return 0;
}

static void *serve(void *argument)
{
    edge_reader *r = argument;
    pthread_mutex_lock(&r->lock);
    while (!r->closing) {
        edge_read *read = r->first;
        if (!read) {
            pthread_cond_wait(&r->added, &r->lock);
            continue;
        }
        uint64_t start = read->started, left = read->bytes - start, bytes = left < PIECE_BYTES ? left : PIECE_BYTES;
        if ((read->started += bytes) == read->bytes)
            r->first = read->next;
        if (r->first)
            pthread_cond_signal(&r->added);
        if (!r->error) {
            pthread_mutex_unlock(&r->lock);
            int error = read_piece(r, read->memory + start, read->offset + start, bytes);
            pthread_mutex_lock(&r->lock);
            r->error = r->error ? r->error : error;
        }
        if ((read->finished += bytes) == read->bytes) {
            read->next = r->done;
            r->done = read;
            r->unfinished--;
            pthread_cond_signal(&r->finished);
        }
    }
    pthread_mutex_unlock(&r->lock);
    return NULL;
}

static void reset(edge_reader *r, int file)
{
    *r = (edge_reader){
        .file = file,
        .buffered = !(fcntl(file, F_GETFL) & O_DIRECT),
        .page = (uint64_t)sysconf(_SC_PAGESIZE),
        .process = getpid(),
    };
    pthread_mutex_init(&r->lock, NULL);
    pthread_cond_init(&r->added, NULL);
    pthread_cond_init(&r->finished, NULL);
}

/* A forked child inherits the reader but none of its threads. */
static void notice_fork(edge_reader *r)
{
    if (r->process != getpid())
        reset(r, r->file);
}

edge_reader *edge_reader_new(int file)
{
    edge_reader *r = malloc(sizeof *r);
    if (r)
        reset(r, file);
    return r;
}

void edge_reader_free(edge_reader *r)
{
    if (!r)
        return;
    notice_fork(r);
    pthread_mutex_lock(&r->lock);
    r->closing = true;
    pthread_cond_broadcast(&r->added);
    pthread_mutex_unlock(&r->lock);
    for (size_t i = 0; i < r->started; i++)
        pthread_join(r->threads[i], NULL);
    free(r);
}

bool edge_reader_start(edge_reader *r)
{
    notice_fork(r);
    while (r->started < THREADS && edge_start_thread(&r->threads[r->started], "edge-reader", STACK_BYTES, serve, r))
        r->started++;
    return r->started > 0;
}

void edge_reader_add(edge_reader *r, edge_read *read)
{
    read->started = read->finished = 0;
    read->next = NULL;
    pthread_mutex_lock(&r->lock);
    *(r->first ? &r->last->next : &r->first) = read;
    r->last = read;
    r->unfinished++;
    pthread_mutex_unlock(&r->lock);
    pthread_cond_signal(&r->added);
}

edge_read *edge_reader_take(edge_reader *r, bool wait, int *error)
{
    pthread_mutex_lock(&r->lock);
    while (wait && !r->done)
        pthread_cond_wait(&r->finished, &r->lock);
    edge_read *read = r->done;
    if (read)
        r->done = read->next;
    *error = r->error;
    pthread_mutex_unlock(&r->lock);
    return read;
}

void edge_reader_drain(edge_reader *r)
{
    pthread_mutex_lock(&r->lock);
    while (r->unfinished)
        pthread_cond_wait(&r->finished, &r->lock);
    r->done = NULL;
    r->error = 0;
    pthread_mutex_unlock(&r->lock);
}
