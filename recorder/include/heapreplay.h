/* Tells `replay record` about a program's own pools. For C99 and C++, with GCC or Clang.
 *
 * There is no library to link. When the program is not being recorded, a call is one test of a
 * pointer. Define HEAPREPLAY_DISABLE to compile even that away.
 *
 * A pool is named by any address that is not null and that no other live pool has. Report an
 * allocation after making it and a release before making it; then calls from many threads keep
 * their order. The calls never change errno.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef HEAPREPLAY_H
#define HEAPREPLAY_H

#include <stddef.h>

#if defined(__linux__) && defined(__x86_64__) && defined(__GNUC__) && !defined(HEAPREPLAY_DISABLE)
static inline void heapreplay_event_(int operation, const void *pool, const void *pointer,
                                     size_t size, size_t align) {
    void (*recorder)(int, const void *, const void *, size_t, size_t);
    /* A weak declaration in C would be fixed at null in a program built without -fPIE. */
    __asm__(".weak heapreplay_event_v1\n\t"
            "{movq heapreplay_event_v1@GOTPCREL(%%rip), %0"
            "|mov %0, QWORD PTR [rip + heapreplay_event_v1@GOTPCREL]}"
            : "=r"(recorder));
    if (__builtin_expect(!!recorder, 0))
        recorder(operation, pool, pointer, size, align);
}
#else
static inline void heapreplay_event_(int operation, const void *pool, const void *pointer,
                                     size_t size, size_t align) {
    (void)operation, (void)pool, (void)pointer, (void)size, (void)align;
}
#endif

/* A pool begins. The name may be null. */
static inline void heapreplay_pool_create(const void *pool, const char *name) {
    heapreplay_event_(1, pool, name, 0, 0);
}

/* A pool ends, with any blocks left in it. */
static inline void heapreplay_pool_destroy(const void *pool) {
    heapreplay_event_(2, pool, NULL, 0, 0);
}

/* Every block of a pool is released at once. */
static inline void heapreplay_pool_reset(const void *pool) {
    heapreplay_event_(3, pool, NULL, 0, 0);
}

/* A block was made, or with a null block, could not be. An alignment of 0 is the usual one. */
static inline void heapreplay_alloc(const void *pool, const void *block, size_t size,
                                    size_t align) {
    heapreplay_event_(4, pool, block, size, align);
}

/* A whole block is about to be released. */
static inline void heapreplay_free(const void *pool, const void *block) {
    heapreplay_event_(5, pool, block, 0, 0);
}

/* A block is about to lose its end, and go from `size` to `new_size` bytes. */
static inline void heapreplay_truncate(const void *pool, const void *block, size_t size,
                                       size_t new_size) {
    if (new_size < size)
        heapreplay_event_(5, pool, (const char *)block + new_size, size - new_size, 0);
}

/* A block has grown or shrunk without moving, and now has `new_size` bytes. */
static inline void heapreplay_resize(const void *pool, const void *block, size_t new_size,
                                     size_t align) {
    heapreplay_event_(7, pool, block, new_size, align);
}

/* The pool may later be rewound to this point. `mark` is any number that names it, such as the
 * bytes in use. Saving again with the same number moves the mark. */
static inline void heapreplay_pool_save(const void *pool, size_t mark) {
    heapreplay_event_(8, pool, NULL, mark, 0);
}

/* Every block made since `mark` was saved is about to be released. The mark stays. */
static inline void heapreplay_pool_rewind(const void *pool, size_t mark) {
    heapreplay_event_(9, pool, NULL, mark, 0);
}

/* Names this moment. */
static inline void heapreplay_mark(const char *name) {
    heapreplay_event_(6, NULL, name, 0, 0);
}

#endif
