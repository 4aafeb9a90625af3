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

#ifdef BOARD_HAS_TWO_CORES
/* Core 1 calls function(argument, 1) on a stack of its own. Join it before starting it again. */
void board_start_core(void (*function)(void *, int), void *argument);
void board_join_core(void);

/* Keeps the other core's writes from coming between this one's. */
void board_lock(void);
void board_unlock(void);
#else
static inline void board_lock(void) {}
static inline void board_unlock(void) {}
#endif

#endif
