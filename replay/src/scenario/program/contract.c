
/* In these, a size of SIZE_MAX must be refused, and an alignment of 0 was not a valid one. */
static void attempted(void *pointer, size_t size, size_t align) {
    if (!(pointer = hidden(pointer))) return;
    expect(size != SIZE_MAX, "a block was returned, though none can be that large", 0);
    expect(!align || !HAS_USABLE_SIZE || malloc_usable_size(pointer) >= size, "a block is too small", 0);
    made(BLOCKS, pointer, align ? size : 0, align ?: 1);
    release(BLOCKS);
}

static void attempt_posix_memalign(size_t align, size_t asked, size_t size) {
    void *const unset = (void *)-1;
    void *result = unset;
    int (*volatile call)(void **, size_t, size_t) = posix_memalign;
    int status = call(&result, align, asked), is_valid = align >= sizeof result && !(align & (align - 1));
    expect(!status || result == unset || !result, "posix_memalign failed, and yet stored a pointer", 0);
    int may_be_invalid = !is_valid || align > 4096, may_lack_memory = is_valid || size == SIZE_MAX;
    int is_allowed = status == EINVAL ? may_be_invalid : status == ENOMEM ? may_lack_memory : !status && is_valid;
    expect(is_allowed, "posix_memalign returned %ld", status);
    expect(status || (result != unset && (result || !size)), "posix_memalign returned 0, and no block", 0);
    if (!status) attempted(result, size, align);
}

static void *to_resize(size_t size) {
    void *pointer = hidden(ALLOCATE(size, 1));
    if (pointer) made(BLOCKS, pointer, size, 1);
    return pointer;
}

/* A block that could not be resized is still the caller's. */
static void attempted_resize(void *pointer, size_t size) {
    struct block *old = &blocks[BLOCKS];
    if ((pointer = hidden(pointer))) {
        expect(size != SIZE_MAX, "a block was returned, though none can be that large", 0);
        expect(is_intact(old, pointer, old->size < size ? old->size : size), "a resize lost the contents", 0);
        old->is_live = 0;
        attempted(pointer, size, 1);
        return;
    }
    void *rivals[4];
    for (int i = 0; i < 4; i++)
        if ((rivals[i] = hidden(ALLOCATE(old->size, 1)))) placed(BLOCKS, rivals[i], old->size, 1);
    release(BLOCKS);
    for (int i = 0; i < 4; i++)
        if (rivals[i]) RELEASE(rivals[i], old->size);
}

static void exhaust(size_t size, size_t align) {
    static struct block filling[1 << 17];
    size_t count = 0;
    for (void *pointer; count < 1 << 17 && count < (512 << 20) / (size + align); paint(&filling[count++])) {
        if (!(pointer = hidden(ALLOCATE(size, align)))) break;
        filling[count] = placed(BLOCKS, pointer, size, align);
    }
    for (size_t i = 0; i < count; i++) {
        blocks[BLOCKS] = filling[i < count / 2 ? 2 * i + 1 : 2 * (i - count / 2)];
        if (!i && align == 1 && size) attempted_resize(REALLOCATE(blocks[BLOCKS].start, size, 3 * size), 3 * size);
        else release(BLOCKS);
    }
}

static void largest(size_t size) {
    void *pointer = hidden(ALLOCATE(size, 1));
    expect(!!pointer, "every block has been freed, and yet the heap refuses %ld bytes", size);
    attempted(pointer, size, 1);
}

static void fork_and_wait(void) {
    volatile char *witness = hidden(malloc(64));
    if (!witness) return;
    witness[63] = 2; /* No pattern has an even byte. */
    pid_t child = fork();
    if (!child) {
        alarm(HANG_SECONDS / 2);
        witness[63] = 0;
        free((void *)witness);
        struct block own[48];
        for (unsigned i = 0; i < 48; i++) {
            size_t size = (8 + i % 3 * 4) << i / 3;
            own[i] = (struct block){hidden(malloc(size)), size, size, 1, i};
            if (own[i].start) paint(&own[i]);
        }
        for (int i = 0; i < 48; free(own[i++].start))
            if (own[i].start && !is_intact(&own[i], own[i].start, own[i].size)) _exit(1);
        _exit(0);
    }
    int status = 0;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    expect(!status, "a forked child crashed or hung, with status %ld", status);
    expect(witness[63] == 2, "a forked child's writes have reached its parent", 0);
    free((void *)witness);
}
