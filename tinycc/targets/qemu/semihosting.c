/* board.h for QEMU, which lends the firmware the host's files through semihosting. */
#include "semihosting.h"

#include <stdint.h>
#include <string.h>

#include "board.h"

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, EXIT = 0x20 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, APPLICATION_EXIT = 0x20026, FAULT_STATUS = 99 };

#ifdef __riscv
#define FIRST_REGISTER "a0"
#define SECOND_REGISTER "a1"
/* QEMU knows these three, if they are not compressed and lie in one page. */
#define TRAP ".balign 16\n .option push\n .option norvc\n slli zero, zero, 31\n ebreak\n srai zero, zero, 7\n .option pop"
#else
#define FIRST_REGISTER "r0"
#define SECOND_REGISTER "r1"
#define TRAP "bkpt 0xab"
#endif

static uintptr_t input, output, marks;

/* Inlined even at -O0, so that the profiler sees a mark as one function. */
__attribute__((always_inline)) static inline uintptr_t semihost(uintptr_t request, const uintptr_t *arguments) {
    register uintptr_t result __asm__(FIRST_REGISTER) = request;
    register const uintptr_t *block __asm__(SECOND_REGISTER) = arguments;
    __asm__ volatile(TRAP : "+r"(result) : "r"(block) : "memory");
    return result;
}

static uintptr_t open_file(const char *name, uintptr_t mode) {
    return semihost(OPEN, (uintptr_t[]){(uintptr_t)name, mode, strlen(name)});
}

void board_open_files(void) {
    input = open_file("input.bin", READ_BINARY);
    output = open_file("output.bin", WRITE_BINARY);
    marks = open_file("marks.bin", WRITE_BINARY);
}

int board_read(void *data, size_t bytes) { return semihost(READ, (uintptr_t[]){input, (uintptr_t)data, bytes}) == 0; }

void board_write(const void *data, size_t bytes) { semihost(WRITE, (uintptr_t[]){output, (uintptr_t)data, bytes}); }

void board_mark(int id) { semihost(WRITE, (uintptr_t[]){marks, (uintptr_t)&id, sizeof id}); }

void board_fault(void) { semihost(EXIT, (uintptr_t[]){APPLICATION_EXIT, FAULT_STATUS}); }
