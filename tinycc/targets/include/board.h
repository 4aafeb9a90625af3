/* What a test program needs from the machine that runs it. Every toolchain links its own implementation,
 * which calls main() and exits with its status, or with 99 on a CPU fault. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>

/* Reads the next bytes of input.bin. Returns 0 if there were too few. */
int board_read(void *data, size_t bytes);

/* Appends to output.bin. */
void board_write(const void *data, size_t bytes);

/* When profiling, what runs from here to the next mark is charged to `id`, unless that is negative. */
void board_mark(int id);

#endif
