/* A malloc for a sanitizer to watch. It is sound until FAULT is `overflow` or `race`. */
#include <stdlib.h>
#include <string.h>

static _Alignas(16) char heap[1 << 20];
static size_t used, tallies[4];

static int is(const char *fault) { return getenv("FAULT") && !strcmp(getenv("FAULT"), fault); }

void *malloc(size_t size) {
    if (is("overflow")) tallies[size / 16]++;
    if (is("race")) tallies[0]++;
    return heap + __atomic_fetch_add(&used, (size + 16) & ~15ul, __ATOMIC_RELAXED);
}

/* It reaches its own malloc only if the library's calls are bound to itself. */
void *calloc(size_t count, size_t size) { return malloc(count * size); }

void free(void *block) {
    if (block && (size_t)((char *)block - heap) >= sizeof heap) abort();
}
