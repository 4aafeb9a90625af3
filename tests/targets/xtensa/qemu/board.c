/* board.h on QEMU's "sim" machine, whose files are the host's. */
#include "board.h"

enum { HOST_READ = 3, HOST_WRITE = 4, HOST_OPEN = 5 };
enum { READ_ONLY = 0, WRITE_AFRESH = 0x241 };

int board_host_call(int call, size_t first, size_t second, size_t third);

static int transfer(int call, int *file, const char *name, const void *data, size_t bytes) {
    if (!*file) *file = board_host_call(HOST_OPEN, (size_t)name, call == HOST_READ ? READ_ONLY : WRITE_AFRESH, 0644);
    return board_host_call(call, *file, (size_t)data, bytes) == (int)bytes;
}

int board_read(void *data, size_t bytes) {
    static int file;
    return transfer(HOST_READ, &file, "input.bin", data, bytes);
}

void board_write(const void *data, size_t bytes) {
    static int file;
    transfer(HOST_WRITE, &file, "output.bin", data, bytes);
}

void board_mark(int id) { (void)id; }
