/* Ways to allocate that do not go through the malloc that the program is linked with. */
#include "common.h"
#include <dlfcn.h>

void *__libc_malloc(size_t);
int pidfd_spawn(int *, const char *, void *, void *, char **, char **) __attribute__((weak));

static void strings(void) {
    static char text[OTHER], buffer[4096];
    memset(text, '/', OTHER - 1);
    free(strdup(text));
    free(strndup(text, MARKED - 1));
    free(realpath(text, NULL));
    CHECK(realpath(text, buffer) == buffer);
}

static void from_handle(void) {
    void *libc = dlopen("libc.so.6", RTLD_NOW);
    void *(*make)(size_t) = dlsym(libc, "malloc");
    void (*release)(void *) = dlsym(libc, "free");
    int (*trim)(size_t) = dlsym(libc, "malloc_trim");
    for (int count = 0; count < 100; count++)
        release(make(MARKED));
    trim(0);
}

static void frees_unseen_blocks(void) {
    for (int count = 0; count < 100; count++)
        free(__libc_malloc(MARKED));
}

static void keeps_unseen_blocks(void) {
    for (int count = 0; count < 60000; count++)
        memset(__libc_malloc(MARKED), 1, MARKED);
}

static void spawns_by_pidfd(void) {
    churn(1);
    int child;
    CHECK(pidfd_spawn(&child, "./app", NULL, NULL, (char *[]){"./app", "leaf", NULL},
                      (char *[]){NULL}) == 0);
    CHECK(wait(NULL) > 0);
}

static void leaf(void) { free(malloc(OTHER)); }

int main(int argc, char **argv) {
    CASE(strings);
    CASE(from_handle);
    CASE(frees_unseen_blocks);
    CASE(keeps_unseen_blocks);
    CASE(spawns_by_pidfd);
    CASE(leaf);
    return argc;
}
