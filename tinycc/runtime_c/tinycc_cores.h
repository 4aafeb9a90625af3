/* How two cores meet. Each counts the turns that it has finished, and waits for the other's count before a turn that
   depends on it. Nothing rests on timing, so either core may be held up for any time. */
#ifndef TINYCC_CORES_H
#define TINYCC_CORES_H

#include <stdint.h>

#ifndef __GNUC__
#error "Two cores need the atomic operations of GCC or clang. Compile the model again without --cores 2."
#endif

/* A core that reads a count also sees everything that was stored before that count. */
#if defined(__XTENSA__) || __GCC_ATOMIC_INT_LOCK_FREE < 2 /* Here the compilers' atomics may be calls into a library. */
#ifdef __XTENSA__
#define TINYCC_ORDER_ACCESSES() __asm__ __volatile__("memw" ::: "memory")
#else
#define TINYCC_ORDER_ACCESSES() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif

static inline uint32_t tinycc_read_count(const uint32_t *count) {
    uint32_t value = *(const volatile uint32_t *)count;
    TINYCC_ORDER_ACCESSES();
    return value;
}

static inline void tinycc_write_count(uint32_t *count, uint32_t value) {
    TINYCC_ORDER_ACCESSES();
    *(volatile uint32_t *)count = value;
    TINYCC_ORDER_ACCESSES();
}
#else
static inline uint32_t tinycc_read_count(const uint32_t *count) { return __atomic_load_n(count, __ATOMIC_SEQ_CST); }
static inline void tinycc_write_count(uint32_t *count, uint32_t value) { __atomic_store_n(count, value, __ATOMIC_SEQ_CST); }
#endif

#ifdef ESP_PLATFORM
#include "tinycc_freertos.h"
#else

/* What a core does while it waits. Define it to let other work run, or to sleep until an event. */
#ifndef TINYCC_PAUSE
#if defined(__unix__) || defined(__APPLE__)
#include <sched.h>
#define TINYCC_PAUSE() sched_yield()
#else
#define TINYCC_PAUSE() (void)0
#endif
#endif

static inline void tinycc_wait(const uint32_t *count, uint32_t least, int core) {
    (void)core;
    while (tinycc_read_count(count) < least) TINYCC_PAUSE();
}

static inline void tinycc_tell(uint32_t *count, uint32_t value, int core) {
    (void)core;
    tinycc_write_count(count, value);
}

/* With no RTOS to start the other core, the firmware does. */
static inline int tinycc_run_on_both_cores(void (*run_core)(void *, int), void *arena) {
    (void)run_core, (void)arena;
    return 0;
}
#endif

#endif
