/* A buddy heap over a buffer, with no footprint function. PADDING makes every block larger.
 *
 * Its record takes the start of the buffer, so the first free chunks are one of each order: the
 * chunk of 2^n bytes lies at offset 2^n. One large block therefore lies far above the small ones. */

#include <stddef.h>

#ifndef PADDING
#define PADDING 0
#endif

enum { LEAST_ORDER = 4, RECORD_ORDER = 9, ORDERS = 48 };

struct chunk {
    struct chunk *next;
};

struct heap {
    struct chunk *free[ORDERS];
};

static int order_of(size_t size) {
    int order = LEAST_ORDER;
    while (order < ORDERS && (size_t)1 << order < size + PADDING) order++;
    return order;
}

static void put(struct heap *heap, size_t offset, int order) {
    struct chunk *chunk = (struct chunk *)((char *)heap + offset);
    chunk->next = heap->free[order];
    heap->free[order] = chunk;
}

void *heapreplay_heap_init(void *memory, size_t size, const char *settings) {
    for (int order = RECORD_ORDER; (size_t)2 << order <= size; order++)
        put(memory, (size_t)1 << order, order);
    return memory;
}

void *heapreplay_heap_alloc(void *memory, size_t size, size_t align) {
    struct heap *heap = memory;
    int wanted = order_of(size), order = wanted;
    while (order < ORDERS && !heap->free[order]) order++;
    if (order == ORDERS || align > (size_t)1 << wanted) return NULL;
    char *block = (char *)heap->free[order];
    heap->free[order] = heap->free[order]->next;
    while (order-- > wanted) put(heap, block - (char *)heap + ((size_t)1 << order), order);
    return block;
}

void heapreplay_heap_free(void *memory, void *block, size_t size) {
    struct heap *heap = memory;
    size_t offset = (char *)block - (char *)heap;
    for (int order = order_of(size);; order++) {
        char *buddy = (char *)heap + (offset ^ (size_t)1 << order);
        struct chunk **link = &heap->free[order];
        while (*link && (char *)*link != buddy) link = &(*link)->next;
        if (!*link) return put(heap, offset, order);
        *link = (*link)->next;
        offset &= ~((size_t)1 << order);
    }
}
