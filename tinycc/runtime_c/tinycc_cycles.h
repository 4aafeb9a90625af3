/* The processor's 32-bit cycle counter. Where there is none, it stays at 0. */
#ifndef TINYCC_CYCLES_H
#define TINYCC_CYCLES_H

#include <stdint.h>

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && __ARM_ARCH_ISA_THUMB >= 2

#define TINYCC_DEMCR (*(volatile uint32_t *)0xE000EDFC)
#define TINYCC_DWT_CTRL (*(volatile uint32_t *)0xE0001000)
#define TINYCC_DWT_CYCCNT (*(volatile uint32_t *)0xE0001004)
#define TINYCC_DWT_LAR (*(volatile uint32_t *)0xE0001FB0)
#define TINYCC_DWT_LSR (*(volatile uint32_t *)0xE0001FB4)

/* The counter is optional, and NOCYCCNT says that it was left out. */
static inline int tinycc_has_cycles(void) { return !(TINYCC_DWT_CTRL & 1ul << 25); }

static inline void tinycc_start_cycles(void) {
    TINYCC_DEMCR |= 1ul << 24;                           /* TRCENA powers the DWT */
    if (TINYCC_DWT_LSR & 1) TINYCC_DWT_LAR = 0xC5ACCE55; /* It has a lock, as on a Cortex-M7 */
    if (tinycc_has_cycles()) TINYCC_DWT_CTRL |= 1;       /* CYCCNTENA */
}

static inline uint32_t tinycc_cycles(void) { return tinycc_has_cycles() ? TINYCC_DWT_CYCCNT : 0; }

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
