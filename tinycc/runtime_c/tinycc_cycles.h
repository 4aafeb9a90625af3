/* The processor's 32-bit cycle counter. Where there is none, it stays at 0. */
#ifndef TINYCC_CYCLES_H
#define TINYCC_CYCLES_H

#include <stdint.h>

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && __ARM_ARCH_ISA_THUMB >= 2

static inline void tinycc_start_cycles(void) {
    *(volatile uint32_t *)0xE000EDFC |= 1ul << 24; /* DEMCR.TRCENA powers the DWT */
    *(volatile uint32_t *)0xE0001FB0 = 0xC5ACCE55; /* DWT_LAR: a Cortex-M7's starts locked */
    *(volatile uint32_t *)0xE0001000 |= 1ul;       /* DWT_CTRL.CYCCNTENA */
}

static inline uint32_t tinycc_cycles(void) { return *(volatile uint32_t *)0xE0001004; /* DWT_CYCCNT */ }

#else

static inline void tinycc_start_cycles(void) {}

static inline uint32_t tinycc_cycles(void) {
#if defined(__XTENSA__) && defined(__clang__) /* which knows CCOUNT only when told of the core's timers */
    register uint32_t count __asm__("a2");
    __asm__ volatile(".byte 0x20, 0xea, 0x03" : "=r"(count) : : "memory"); /* rsr a2, ccount */
#elif defined(__XTENSA__)
    uint32_t count;
    __asm__ volatile("rsr %0, ccount" : "=r"(count) : : "memory");
#else
    uint32_t count = 0;
#endif
    return count;
}

#endif

#endif
