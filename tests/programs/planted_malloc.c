/* A sound malloc library, until its environment plants a fault in it.
 *
 * FAULT=KIND goes off at a request for 3333 bytes, if a block of 1111 bytes is live and a block of
 * 2222 bytes has been freed since that was allocated. With FOREIGN=1, another thread than the one
 * that allocated it must have freed it.
 * FAULT=late_crash goes off at the hundredth request for 3333 bytes.
 * LEAK=N never frees a block of N bytes or more. UNLOCKED=1 leaves the lock out.
 * WASTE=N pads every block by N percent. WORK=N spins N times in every call.
 */
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GRAIN = 16, CLASSES = 1 << 16 };

struct header {
    size_t size;
    uint32_t grains, thread;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *next;
static void *free_lists[CLASSES];
static const char *fault;
static long foreign, waste, work, leak, unlocked;
static char *victim;
static int armed, requests;

static long setting(const char *name) {
    const char *text = getenv(name);
    return text ? atol(text) : 0;
}

static void enter(void) {
    if (!unlocked) pthread_mutex_lock(&lock);
    if (!next) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        next = mmap(0, 1L << 34, PROT_READ | PROT_WRITE, flags, -1, 0);
        fault = getenv("FAULT");
        foreign = setting("FOREIGN"), waste = setting("WASTE"), work = setting("WORK");
        leak = setting("LEAK"), unlocked = setting("UNLOCKED");
    }
    uint64_t spun = 1;
    for (long turn = 0; turn < work; turn++) {
        spun = spun * spun + 1;
        __asm__ volatile("" : "+r"(spun));
    }
}

static void leave(void) {
    if (!unlocked) pthread_mutex_unlock(&lock);
}

static uint32_t this_thread(void) { return (uintptr_t)pthread_self() >> 12; }

static struct header *header_of(void *block) { return (struct header *)block - 1; }

static int planted(const char *kind, size_t size) {
    return size == 3333 && victim && armed && fault && !strcmp(fault, kind);
}

static char *allocate(size_t size, size_t align) {
    enter();
    size_t grains = (size + sizeof(struct header)) * (100 + waste) / 100 / GRAIN + 1;
    char *block = grains < CLASSES && align <= GRAIN ? free_lists[grains] : 0;
    if (block) {
        free_lists[grains] = *(void **)block;
    } else {
        block = (char *)(((uintptr_t)next + sizeof(struct header) + align - 1) & -align);
        next = (char *)header_of(block) + grains * GRAIN + (grains == 1 ? GRAIN : 0);
    }
    *header_of(block) = (struct header){size, grains, this_thread()};
    if (size == 1111) victim = block, armed = 0;
    if (size == 3333 && ++requests == 100 && fault && !strcmp(fault, "late_crash")) abort();
    leave();

    if (planted("overlap", size)) return victim + 1104;
    if (planted("misaligned", size)) return block + 4;
    if (planted("overwritten", size)) victim[1000] = 0;
    if (planted("failed_call", size)) return 0;
    if (planted("crash", size)) abort();
    if (planted("wild", size)) return (char *)4096;
    while (planted("hang", size)) __asm__ volatile("" ::: "memory");
    return block;
}

void *malloc(size_t size) { return allocate(size, GRAIN); }

void free(void *block) {
    if (!block) return;
    enter();
    struct header *header = header_of(block);
    if (header->size == 2222 && !(foreign && header->thread == this_thread())) armed = 1;
    if (block == victim) victim = 0;
    if (header->grains < CLASSES && !(leak && header->size >= leak)) {
        *(void **)block = free_lists[header->grains];
        free_lists[header->grains] = block;
    }
    leave();
}

void *calloc(size_t count, size_t each) {
    size_t size = count * each;
    char *block = malloc(size);
    if (block) memset(block, 0, size);
    if (planted("not_zeroed", size)) block[size - 1] = 1;
    return block;
}

void *realloc(void *old, size_t size) {
    char *block = malloc(size);
    if (block && old) {
        size_t kept = header_of(old)->size < size ? header_of(old)->size : size;
        memcpy(block, old, planted("lost_contents", size) ? kept / 2 : kept);
        free(old);
    }
    return block;
}

int posix_memalign(void **block, size_t align, size_t size) {
    *block = allocate(size, align < GRAIN ? GRAIN : align);
    return *block ? 0 : ENOMEM;
}
