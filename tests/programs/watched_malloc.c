/* A malloc library over glibc's that shows how it is called, and misbehaves on request.

   CALL_LOG=FILE  appends "pid thread call size" for each call; the main thread is 0
   BALLAST=MIB    holds that much from the moment it is loaded
   STALL=1        notes a call of "constructor", and never returns from it
   LINGER=MS      keeps a large freed block until a call comes that much later
   SWEEP=MS       a thread of its own frees that block instead, waking that often in a timed wait
   DOZE=1         that thread waits by usleep
   SHARE=MIB      as BALLAST, in shared memory
   SPIN=N         burns N rounds of a loop in each malloc
   Some sizes make malloc crash, hang, fail or hoard: see `misbehave`. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
void __libc_free(void *);

static int call_log = -1;
static long linger_ms, spin, lingering_since;
static void *lingering;

static long setting(const char *name) {
    return getenv(name) ? atol(getenv(name)) : 0;
}

static void hoard(size_t mebibytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    mmap(NULL, mebibytes << 20, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static void note(const char *call, size_t size);
static int misbehave(size_t size);

static void *sweep(void *unused) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    for (long period = setting("SWEEP");;) {
        struct timespec due;
        clock_gettime(CLOCK_REALTIME, &due);
        due.tv_sec += period / 1000;
        if (setting("DOZE"))
            usleep(period * 1000);
        else
            while (pthread_cond_timedwait(&never, &mutex, &due) == 0)
                continue;
        __libc_free(__atomic_exchange_n(&lingering, NULL, __ATOMIC_SEQ_CST));
    }
    return unused;
}

__attribute__((constructor)) static void start(void) {
    if (getenv("CALL_LOG"))
        call_log = open(getenv("CALL_LOG"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    linger_ms = setting("LINGER");
    spin = setting("SPIN");
    hoard(setting("BALLAST"));
    mmap(NULL, setting("SHARE") << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    pthread_t sweeper;
    if (setting("SWEEP"))
        pthread_create(&sweeper, NULL, sweep, NULL);
    if (setting("STALL")) {
        note("constructor", 0);
        misbehave(7002);
    }
}

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void note(const char *call, size_t size) {
    if (lingering && now_ms() - lingering_since >= linger_ms) {
        __libc_free(lingering);
        lingering = NULL;
    }
    if (call_log < 0)
        return;
    char line[80];
    int thread = gettid() == getpid() ? 0 : gettid();
    int length = snprintf(line, sizeof line, "%d %d %s %zu\n", getpid(), thread, call, size);
    if (write(call_log, line, length) != length)
        abort();
}

/* Returns whether the call should fail. */
static int misbehave(size_t size) {
    if (size == 7001)
        *(volatile char *)8 = 0;
    while (size == 7002)
        pause();
    if (size == 7003)
        hoard(64);
    for (volatile long round = 0; round < spin; round++)
        continue;
    return size == 7004;
}

void *malloc(size_t size) {
    note("malloc", size);
    return misbehave(size) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    note("calloc", count * size);
    return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size) {
    note("realloc", size);
    return __libc_realloc(block, size);
}

int posix_memalign(void **block, size_t align, size_t size) {
    note("posix_memalign", size);
    *block = __libc_memalign(align, size);
    return *block == NULL;
}

void free(void *block) {
    if (!block)
        return;
    note("free", 0);
    if (linger_ms && !lingering && malloc_usable_size(block) >= 1 << 20) {
        lingering = block;
        lingering_since = now_ms();
    } else {
        __libc_free(block);
    }
}
