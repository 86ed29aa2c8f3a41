/* usage: axes AXIS COUNT. Does COUNT of one kind of thing, and little else. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t all;

static void *once(void *waits) {
    free(malloc(32));
    if (waits) pthread_barrier_wait(&all);
    return 0;
}

/* Each number takes a path of its own through these two, and so makes another call stack. */
static void left(long path), right(long path);
static void descend(long path) { path <= 1 ? free(malloc(32)) : path & 1 ? left(path / 2) : right(path / 2); __asm__ volatile(""); }
__attribute__((noinline)) static void left(long path) { descend(path); __asm__ volatile("nop"); }
__attribute__((noinline)) static void right(long path) { descend(path); __asm__ volatile("nop; nop"); }

int main(int argc, char **argv) {
    const char *axis = argv[argc - 2];
    long count = atol(argv[argc - 1]);
    char *grown = 0;
    pthread_barrier_init(&all, 0, count + 1);
    if (!strcmp(axis, "forks"))
        for (int i = 0; i < 50000; i++) *(char *)malloc(32) = 1;
    for (long i = 1; i <= count; i++) {
        pthread_t thread;
        if (!strcmp(axis, "live")) *(char *)malloc(16 + i % 5 * 16) = 1;
        if (!strcmp(axis, "at-once")) pthread_create(&thread, 0, once, &all);
        if (!strcmp(axis, "in-turn")) pthread_create(&thread, 0, once, 0), pthread_join(thread, 0);
        if (!strcmp(axis, "forks")) fork() ? (void)wait(0) : (once(0), _exit(0));
        if (!strcmp(axis, "stacks")) descend(i);
        if (!strcmp(axis, "reallocs")) (grown = realloc(grown, i * 4096))[i * 4096 - 1] = 1;
        if (!strcmp(axis, "untouched")) *(char *)malloc(64 << 20) = 1;
    }
    if (!strcmp(axis, "at-once")) pthread_barrier_wait(&all);
}
