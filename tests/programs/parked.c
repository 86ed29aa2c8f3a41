/* Four threads take turns at a job of 6 MB. A survivor keeps each one's memory from going back, so
 * glibc needs four times as much with an arena for each thread as with one for all. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 4, BLOCKS = 1500, SIZE = 4000 };

static void *blocks[BLOCKS];
static sem_t done;

static void *job(void *unused) {
    for (int i = 0; i < BLOCKS; i++) blocks[i] = memset(malloc(SIZE), 1, SIZE);
    for (int i = 0; i < BLOCKS - 1; i++) free(blocks[i]);
    sem_post(&done);
    pause();
    return unused;
}

int main(void) {
    pthread_t thread;
    sem_init(&done, 0, 0);
    for (int i = 0; i < THREADS; i++) pthread_create(&thread, 0, job, 0), sem_wait(&done);
    usleep(200000);
}
