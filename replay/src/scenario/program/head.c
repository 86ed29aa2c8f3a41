/* A test of a malloc library, written by heapreplay from a trace. The calls are near the end.
 * It exits with 0 if the library passes.
 *
 *     cc -g -pthread -o test THIS.c && LD_PRELOAD=./libmine.so ./test
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-function"
