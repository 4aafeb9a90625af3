/* board.h on the simulator. board_mark is in start.s. */
#include "board.h"

enum { EXIT = 1, READ, WRITE, MARK, START_CORE, STOP_CORE, CORE_IS_RUNNING, TRY_LOCK, UNLOCK };

size_t board_host_call(int call, size_t first, size_t second);
void board_second_start(void);
int main(void);

int board_read(void *data, size_t bytes) { return board_host_call(READ, (size_t)data, bytes) == bytes; }

void board_write(const void *data, size_t bytes) { board_host_call(WRITE, (size_t)data, bytes); }

void board_run_first_core(void) { board_host_call(EXIT, main(), 0); }

static void (*second_function)(void *, int);
static void *second_argument;

void board_run_second_core(void) {
    second_function(second_argument, 1);
    board_host_call(STOP_CORE, 0, 0);
}

void board_start_core(void (*function)(void *, int), void *argument) {
    second_function = function;
    second_argument = argument;
    board_host_call(START_CORE, (size_t)board_second_start, 0);
}

void board_join_core(void) {
    while (board_host_call(CORE_IS_RUNNING, 0, 0)) {}
}

void board_lock(void) {
    while (!board_host_call(TRY_LOCK, 0, 0)) {}
}

void board_unlock(void) { board_host_call(UNLOCK, 0, 0); }
