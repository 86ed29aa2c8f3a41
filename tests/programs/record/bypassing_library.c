/* A library whose functions get round the usual ones. With ALLOCATOR it is a malloc with string
   functions of its own, as mimalloc is. With PIDFD_SPAWN it has that function, as glibc 2.39 does. */
#include "common.h"

char *copy(const char *text) { return strcpy(malloc(strlen(text) + 1), text); }

#ifdef ALLOCATOR
void *__libc_malloc(size_t);

void *malloc(size_t size) { return __libc_malloc(size); }

char *strndup(const char *text, size_t most) {
    size_t length = strnlen(text, most);
    char *block = memcpy(__libc_malloc(length + 1), text, length);
    block[length] = 0;
    return block;
}

char *strdup(const char *text) { return strcpy(__libc_malloc(strlen(text) + 1), text); }

char *realpath(const char *path, char *buffer) {
    return strcpy(buffer ? buffer : __libc_malloc(strlen(path) + 1), path);
}
#endif

#ifdef PIDFD_SPAWN
#include <sys/syscall.h>

/* The "descriptor" is the pid. */
int pidfd_spawn(int *child, const char *path, void *actions, void *attributes, char **arguments,
                char **environment) {
    CHECK(!actions && !attributes);
    if (!(*child = vfork()))
        _exit(syscall(SYS_execve, path, arguments, environment));
    return 0;
}

int pidfd_getpid(int child) { return child; }
#endif
