/* board.h on a desktop. The C library closes the files at exit. */
#include "board.h"

#include <stdio.h>
#include <stdlib.h>

static FILE *opened(FILE **file, const char *name, const char *mode) {
    if (!*file && !(*file = fopen(name, mode))) {
        perror(name);
        exit(1);
    }
    return *file;
}

int board_read(void *data, size_t bytes) {
    static FILE *file;
    return fread(data, 1, bytes, opened(&file, "input.bin", "rb")) == bytes;
}

void board_write(const void *data, size_t bytes) {
    static FILE *file;
    if (fwrite(data, 1, bytes, opened(&file, "output.bin", "wb")) != bytes) {
        perror("output.bin");
        exit(1);
    }
}

void board_mark(int id) { (void)id; }

#ifdef BOARD_HAS_TWO_CORES /* Core 1 is a thread. */
#include <pthread.h>

static pthread_t thread;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void (*core_function)(void *, int);

static void *run_core(void *argument) {
    core_function(argument, 1);
    return NULL;
}

void board_start_core(void (*function)(void *, int), void *argument) {
    core_function = function;
    if (pthread_create(&thread, NULL, run_core, argument)) {
        fputs("cannot start a thread for the second core\n", stderr);
        exit(1);
    }
}

void board_join_core(void) { pthread_join(thread, NULL); }
void board_lock(void) { pthread_mutex_lock(&mutex); }
void board_unlock(void) { pthread_mutex_unlock(&mutex); }
#endif
