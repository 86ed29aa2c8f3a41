// Calls that valgrind rejects, warns of or logs in part. The logs of this program beside it are
// from `g++ -O0 -fno-builtin`, without their stack traces and null frees.
#include <cstdlib>
#include <malloc.h>
#include <new>
#include <cstdio>
#include <cstdint>

int main() {
    volatile size_t big=SIZE_MAX/2, huge=1ul<<50;
    void*p=0,*q=0,*r;
    posix_memalign(&p,64,100);
    posix_memalign(&q,128,200);
    r=valloc(50);
    free(q);
    free(p);
    free(r);
    posix_memalign(&p,3,100);
    r=malloc(1);
    free(r);
    posix_memalign(&p,64,huge);
    r=valloc(60);
    free(r);
    posix_memalign(&p,64,0);
    free(p);
    posix_memalign(&p,64,300);
    p=realloc(p,400);
    free(p);
    posix_memalign(&p,64,310);
    malloc_usable_size(p);
    r=malloc(9);
    fprintf(stderr,"hello(1)\n");
    free(p);
    free(r);
    posix_memalign(&p,64,320);
    fprintf(stderr,"progress...");
    free(p);
    posix_memalign(&p,64,330);
    fprintf(stderr,"x = 5\n");
    free(p);
    p=aligned_alloc(3,7);
    free(p);
    p=memalign(0,0);
    free(p);
    p=aligned_alloc(64,100);
    free(p);
    p=calloc(big,16);
    r=valloc(70);
    free(r);
    malloc_usable_size(0);
    r=valloc(80);
    free(r);
    p=malloc(5);
    r=reallocarray(p,big,16);
    r=valloc(90);
    free(r);
    r=reallocarray(p,huge,1);
    r=realloc(p,huge);
    r=realloc(p,-5);
    r=reallocarray(p,0,4);
    p=reallocarray(0,2,3);
    r=valloc(11);
    free(r);
    free(p);
    p=realloc(0,0);
    free(p);
    p=malloc(-5);
    p=malloc(huge);
    p=valloc(huge);
    p=operator new(10,std::align_val_t(24),std::nothrow);
    r=malloc(3);
    free(r);
    p=operator new(huge,std::nothrow);
    p=malloc(300000000);
    p=realloc(p,300000001);
    free(p);
    p=calloc(1,300000000);
    free(p);
    posix_memalign(&p,64,300000000);
    free(p);
    p=valloc(300000000);
    free(p);
    p=malloc(4);
    r=realloc(p,0);
    p=malloc(4);
    r=realloc(p,0);
    p=new int;
    free(p);
    p=new int[3];
    p=realloc(p,30);
    free(p);
    posix_memalign(&p,64,777);
}
