/* Reaching memory by words, which a C library built for size does not do, and steering compilers past their faults. */
#ifndef TINYCC_MEMORY_H
#define TINYCC_MEMORY_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if INT_MAX < 0x7fffffff || -1 >> 1 != -1
#error "This model needs an int of 32 bits or more, and a >> that keeps the sign."
#endif

/* Starts each kernel, and costs nothing. GCC 12 can rewrite a loop's addresses as offsets from NULL, then conclude
   that the function has no effect, and leave out the call. */
#if defined(__GNUC__) && !defined(__clang__)
#define TINYCC_WRITES_MEMORY() __asm__ __volatile__("" ::: "memory")
#else
#define TINYCC_WRITES_MEMORY() (void)0
#endif

/* Keeps a variable in a register of its own, with a value that the compiler cannot see. clang for Xtensa would
   otherwise reach every tensor from one pointer, by offsets that take two more instructions an access. */
#if defined(__XTENSA__) && defined(__clang__)
#define TINYCC_PIN(variable) __asm__("" : "+r"(variable))
#else
#define TINYCC_PIN(variable) (void)(variable)
#endif

#ifdef __GNUC__
#define TINYCC_RARELY(condition) __builtin_expect(condition, 0)
#define TINYCC_OUT_OF_LINE static __attribute__((noinline, unused))
#else
#define TINYCC_RARELY(condition) (condition)
#define TINYCC_OUT_OF_LINE static inline
#endif

/* Defines a routine in assembly. Under -flto, clang knows an Arm core's instructions only inside a function, so there
   the text gets one that is never called. Without __extension__, -pedantic objects to so long a string. */
#if defined(__clang__) && defined(__arm__)
#define TINYCC_ASSEMBLY(name, text) \
    __attribute__((used)) static void name##_text(void) { __extension__({ __asm__(text); }); }
#else
#define TINYCC_ASSEMBLY(name, text) __extension__ __asm__(text);
#endif

/* Aligned pieces of a tensor of any type. */
#ifdef __GNUC__
typedef uint32_t __attribute__((may_alias)) tinycc_word;
typedef uint16_t __attribute__((may_alias)) tinycc_halfword;
#else
typedef volatile uint32_t tinycc_word;
typedef volatile uint16_t tinycc_halfword;
#endif

/* Every load comes before the stores, so the four words may overlap their destination. */
#define TINYCC_MOVE_FOUR_WORDS(to, from)                                       \
    do {                                                                       \
        uint32_t a = (from)[0], b = (from)[1], c = (from)[2], d = (from)[3];   \
        (to)[0] = a, (to)[1] = b, (to)[2] = c, (to)[3] = d;                    \
    } while (0)

/* Before a loop. clang for Arm would unroll each of those below, wherever they are inlined. */
#if defined(__clang__) && defined(__arm__)
#define TINYCC_ROLLED _Pragma("nounroll")
#else
#define TINYCC_ROLLED
#endif

/* Like memmove. */
static inline void tinycc_move(void *to, const void *from, size_t bytes) {
#ifdef TINYCC_MOVE_VECTORS
    if (!(((uintptr_t)to | (uintptr_t)from | bytes) & 15)) {
        TINYCC_MOVE_VECTORS(to, from, (const uint8_t *)from + bytes);
        return;
    }
#endif
    if (((uintptr_t)to | (uintptr_t)from | bytes) & 3) {
#ifdef __GNUC__ /* If it saw through these, a compiler could use memcpy or its own code, with unaligned accesses. */
        __asm__("" : "+r"(from), "+r"(bytes));
#endif
        memmove(to, from, bytes);
        return;
    }
    tinycc_word *out = (tinycc_word *)to, *end = out + bytes / 4;
    const tinycc_word *in = (const tinycc_word *)from;
    TINYCC_WRITES_MEMORY();
    TINYCC_PIN(end);
    if ((uintptr_t)to - (uintptr_t)from >= bytes) {
        TINYCC_ROLLED for (tinycc_word *stop = out + bytes / 32 * 8; out != stop; out += 8, in += 8) {
            TINYCC_PIN(out);
            TINYCC_PIN(in);
            TINYCC_MOVE_FOUR_WORDS(out, in);
            TINYCC_MOVE_FOUR_WORDS(out + 4, in + 4);
        }
        TINYCC_ROLLED while (out != end) *out++ = *in++;
    } else {
        in += bytes / 4;
        TINYCC_ROLLED for (tinycc_word *stop = end - bytes / 32 * 8; end != stop;) {
            end -= 8, in -= 8;
            TINYCC_PIN(end);
            TINYCC_PIN(in);
            TINYCC_MOVE_FOUR_WORDS(end + 4, in + 4);
            TINYCC_MOVE_FOUR_WORDS(end, in);
        }
        TINYCC_ROLLED while (end != out) *--end = *--in;
    }
}

/* Like memset, with a word's worth of elements as the pattern. GCC turns memset, and loops that look like it, into
   unaligned stores, which fault in SDRAM; volatile keeps these as they are. */
static inline void tinycc_fill(void *to, uint32_t pattern, size_t bytes) {
    volatile uint8_t *out = (volatile uint8_t *)to, *end = out + bytes;
    TINYCC_ROLLED for (; ((uintptr_t)out & 3) && out != end; out++) *out = (uint8_t)(pattern >> 8 * ((uintptr_t)out & 3));
    TINYCC_ROLLED for (; end - out >= 16; out += 16) {
        volatile tinycc_word *words = (volatile tinycc_word *)out;
        words[0] = pattern, words[1] = pattern, words[2] = pattern, words[3] = pattern;
    }
    TINYCC_ROLLED for (; end - out >= 4; out += 4) *(volatile tinycc_word *)out = pattern;
    TINYCC_ROLLED for (; out != end; pattern >>= 8) *out++ = (uint8_t)pattern;
}

/* The same two, never inlined: each copy would take a few hundred bytes. */
TINYCC_OUT_OF_LINE void tinycc_call_move(void *to, const void *from, size_t bytes) { tinycc_move(to, from, bytes); }
TINYCC_OUT_OF_LINE void tinycc_call_fill(void *to, uint32_t pattern, size_t bytes) { tinycc_fill(to, pattern, bytes); }

#endif
