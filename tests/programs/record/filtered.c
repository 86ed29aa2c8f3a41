/* A program that puts itself under a seccomp filter. */
#include "common.h"
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define ON(call, action)                                                                           \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(call) ON(call, SECCOMP_RET_ALLOW)
#define LOAD_NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)

static void install(struct sock_filter *rules, size_t size) {
    struct sock_fprog program = {size / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void *work(void *unused) {
    churn(OVERFILL / 10);
    free(realloc(memset(malloc(64 << 20), 1, 1 << 20), 65 << 20));
    return unused;
}

/* It is killed for any call that its own threads, fork and malloc do not need. */
static void strictly(void) {
    char *(*copy)(const char *) = dlsym(dlopen("./plugin.so", RTLD_NOW), "copy");
    struct sock_filter rules[] = {
        LOAD_NUMBER,         ALLOW(brk),           ALLOW(mmap),
        ALLOW(munmap),       ALLOW(mremap),        ALLOW(mprotect),
        ALLOW(madvise),      ALLOW(futex),         ALLOW(getrandom),
        ALLOW(clone),        ALLOW(set_robust_list), ALLOW(rseq),
        ALLOW(rt_sigaction), ALLOW(rt_sigprocmask), ALLOW(wait4),
        ALLOW(exit),         ALLOW(exit_group),    ON(clone3, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    install(rules, sizeof rules);
    free(copy("a new module in the stack"));
    pthread_join(start(work, NULL), NULL);
    pid_t child = fork();
    work(NULL);
    if (!child)
        _exit(0);
    CHECK(status_of(child) == 0);
}

/* As `man` does for the programs that it runs. */
static void without_shared_memory(void) {
    struct sock_filter rules[] = {
        LOAD_NUMBER,
        ON(shmat, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    install(rules, sizeof rules);
    execl("/bin/echo", "echo", "ran", (char *)NULL);
}

int main(int argc, char **argv) {
    CASE(strictly);
    CASE(without_shared_memory);
    return argc;
}
