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
