/* Each phase keeps one block in 32, in cache_entry, and those pin the pages of the rest.
 * With an argument, a second thread runs the phases, and the entries are resized and freed at the end.
 * If it is `forks`, a grandchild does that. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PHASE_BYTES = 6 << 20, PHASES = 4 };

static void *scratch[PHASE_BYTES / 128], *entries[PHASES * PHASE_BYTES / 128];
static int entry_count;

__attribute__((noinline)) static void *checked_malloc(size_t size) { return memset(malloc(size), 1, size); }
__attribute__((noinline)) static void *parse_field(size_t size) { return memset(checked_malloc(size), 2, 8); }
__attribute__((noinline)) static void *cache_entry(size_t size) { return memset(checked_malloc(size), 3, 8); }
__attribute__((noinline)) static void *grow_entry(void *entry) { return memset(realloc(entry, 64), 4, 64); }

static void *phases(void *unused) {
    for (size_t size = 128; size < 128 << 2 * PHASES; size *= 4) {
        int count = 0;
        for (size_t block = 0; block < PHASE_BYTES / size; block++) {
            if (block % 32) scratch[count++] = parse_field(size);
            else entries[entry_count++] = cache_entry(size);
        }
        while (count) free(scratch[--count]);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc < 2) return phases(argv) != argv;
    pthread_create(&thread, 0, phases, 0);
    pthread_join(thread, 0);
    for (int depth = 0; depth < 2 && !strcmp(argv[1], "forks"); depth++) {
        entries[entry_count++] = grow_entry(0);
        if (fork()) return wait(0) < 0;
    }
    for (int i = 0; i < entry_count; i++) {
        if (i % 2) entries[i] = grow_entry(grow_entry(entries[i]));
        free(i % 4 == 1 ? realloc(entries[i], 32) : entries[i]);
    }
}
