/* A sound first-fit malloc library over one megabyte, until FAULT=NAME plants a fault in it. */
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { HEAP = 1 << 20, UNIT = 16 };

/* A free range, in a list by address. A live block has one in front of it, whose `next` is its range. */
struct range {
    size_t bytes;
    struct range *next;
};

static _Alignas(UNIT) struct range heap[HEAP / UNIT], *first;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *fault;

static int is(const char *name) { return !strcmp(fault, name); }
static void enter(void) { pthread_mutex_lock(&lock); }
static void leave(void) { pthread_mutex_unlock(&lock); }
static struct range *end_of(struct range *range) { return range + range->bytes / UNIT; }

__attribute__((constructor)) static void start(void) { pthread_atfork(enter, leave, leave); }

static void *allocate(size_t size, size_t align) {
    if (size > HEAP || align > HEAP) return NULL;
    size_t bytes = ((size ?: 1) + UNIT - 1) / UNIT * UNIT + align;
    enter();
    if (!fault) fault = getenv("FAULT") ?: "", first = heap, heap->bytes = HEAP;
    struct range **link = &first;
    while (*link && (*link)->bytes < bytes) link = &(*link)->next;
    /* This one grants half the heap at most, as a heap with size classes may. */
    struct range *range = is("lost_far_merge") && size > HEAP / 2 ? NULL : *link, *block = NULL;
    if (range) {
        size_t rest = range->bytes - bytes;
        struct range *next = range->next;
        range->bytes = bytes;
        *link = next;
        if (rest && !(rest == UNIT && is("lost_padding"))) *(*link = end_of(range)) = (struct range){rest, next};
        block = (struct range *)(((uintptr_t)(range + 1) + align - 1) & -align);
        block[-1] = (struct range){bytes, range};
    } else if (is("forgets_when_full") && size < HEAP / 4) {
        block = heap + 1;
    }
    leave();
    return block;
}

void free(void *block) {
    if (!block) return;
    enter();
    struct range header = ((struct range *)block)[-1], *range = header.next, *before = NULL, **link = &first;
    while (*link && *link < range) before = *link, link = &before->next;
    *range = (struct range){header.bytes, *link};
    *link = range;
    int joins_both = before && end_of(before) == range && end_of(range) == range->next;
    if (end_of(range) == range->next) *range = (struct range){range->bytes + range->next->bytes, range->next->next};
    int is_far = range > heap + HEAP / UNIT / 4;
    if (before && end_of(before) == range && !(joins_both && (is("lost_merge") || (is_far && is("lost_far_merge")))))
        *before = (struct range){before->bytes + range->bytes, range->next};
    leave();
}

void *malloc(size_t size) { return allocate(size, UNIT); }

void *calloc(size_t count, size_t each) {
    size_t size;
    void *block = __builtin_mul_overflow(count, each, &size) ? NULL : malloc(size);
    return block ? memset(block, 0, size) : NULL;
}

void *realloc(void *old, size_t size) {
    void *block = malloc(size);
    if (block && old) {
        struct range header = ((struct range *)old)[-1];
        size_t held = (char *)header.next + header.bytes - (char *)old;
        memcpy(block, old, held < size ? held : size);
        free(old);
    }
    return block;
}

int posix_memalign(void **result, size_t align, size_t size) {
    if (align < sizeof result || align & (align - 1)) return EINVAL;
    return (*result = allocate(size, align < UNIT ? UNIT : align)) ? 0 : ENOMEM;
}
