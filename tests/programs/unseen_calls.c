/* Holds 48 MB that no recorded call asks for: from __libc_malloc or, with -DOWN_MALLOC, from a
 * malloc of its own. */
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#ifdef OWN_MALLOC
static _Alignas(16) char space[64 << 20];
static size_t used;

void *malloc(size_t size) {
    char *block = space + used;
    used += (size + 15) / 16 * 16;
    return block;
}
void free(void *block) { (void)block; }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
#define take malloc
#else
void *__libc_malloc(size_t size);
#define take __libc_malloc
#endif

int main(void) {
    static void *volatile latest;
    for (int count = 0; count < 48000; count++)
        latest = memset(take(1000), 1, 1000);
    usleep(200000);
    return latest == NULL;
}
