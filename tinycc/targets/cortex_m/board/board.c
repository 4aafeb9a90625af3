/* Start-up code and board.h for QEMU's MPS boards. Files and newlib's standard streams go through semihosting. */
#include "board.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, EXIT = 0x20 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, APPLICATION_EXIT = 0x20026, FAULT_STATUS = 99 };

int main(void);
void initialise_monitor_handles(void);
extern char stack_top[];

static uintptr_t input, output, marks;

/* Inlined even at -O0, so that the profiler sees a mark as one function. */
__attribute__((always_inline)) static inline uintptr_t semihost(uintptr_t request, const uintptr_t *arguments) {
    register uintptr_t result __asm__("r0") = request;
    register const uintptr_t *block __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
    return result;
}

static uintptr_t open_file(const char *name, uintptr_t mode) {
    return semihost(OPEN, (uintptr_t[]){(uintptr_t)name, mode, strlen(name)});
}

int board_read(void *data, size_t bytes) { return semihost(READ, (uintptr_t[]){input, (uintptr_t)data, bytes}) == 0; }

void board_write(const void *data, size_t bytes) { semihost(WRITE, (uintptr_t[]){output, (uintptr_t)data, bytes}); }

void board_mark(int id) { semihost(WRITE, (uintptr_t[]){marks, (uintptr_t)&id, sizeof id}); }

/* newlib's exit() calls it, and the start files that would define it are left out. */
void _fini(void) {}

static void fault(void) { semihost(EXIT, (uintptr_t[]){APPLICATION_EXIT, FAULT_STATUS}); }

__attribute__((noinline)) static void start(void) {
    initialise_monitor_handles();
    input = open_file("input.bin", READ_BINARY);
    output = open_file("output.bin", WRITE_BINARY);
    marks = open_file("marks.bin", WRITE_BINARY);
    exit(main());
}

void reset(void) {
    *(volatile uint32_t *)0xE000ED88 = 0xFu << 20; /* CPACR: allow the FPU and Helium */
#ifdef BOARD_TRAP_UNALIGNED
    *(volatile uint32_t *)0xE000ED14 |= 1u << 3; /* CCR.UNALIGN_TRP */
#endif
    __asm__ volatile("dsb\n isb" ::: "memory");
    start();
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault}};
