/* Start-up code for QEMU's Cortex-M boards. newlib's standard streams go through semihosting. */
#include <stdint.h>
#include <stdlib.h>

#include "semihosting.h"

int main(void);
void initialise_monitor_handles(void);
extern char stack_top[];

/* newlib's exit() calls it, and the start files that would define it are left out. */
void _fini(void) {}

__attribute__((noinline)) static void start(void) {
    initialise_monitor_handles();
    board_open_files();
    exit(main());
}

void reset(void) {
#if __ARM_ARCH >= 7
    *(volatile uint32_t *)0xE000ED88 = 0xFu << 20; /* CPACR: allow the FPU and Helium */
#endif
#ifdef BOARD_TRAP_UNALIGNED
    *(volatile uint32_t *)0xE000ED14 |= 1u << 3; /* CCR.UNALIGN_TRP */
#endif
    __asm__ volatile("dsb\n isb" ::: "memory");
    start();
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {reset, board_fault, board_fault, board_fault, board_fault, board_fault}};
