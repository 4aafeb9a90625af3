/* Aligned words of tensors whose elements are smaller. */
#ifndef tinycc_WORD_H
#define tinycc_WORD_H

#include <stdint.h>
#include <string.h>

#ifdef __GNUC__
/* memcpy would go byte by byte on a chip that cannot reach unaligned words. */
typedef uint32_t tinycc_any_word __attribute__((may_alias));

static inline uint32_t tinycc_load_word(const void *from) { return *(const tinycc_any_word *)from; }

static inline void tinycc_store_word(void *to, uint32_t word) { *(tinycc_any_word *)to = word; }
#else
static inline uint32_t tinycc_load_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

static inline void tinycc_store_word(void *to, uint32_t word) { memcpy(to, &word, sizeof word); }
#endif

static inline void tinycc_copy_word(void *to, const void *from) { tinycc_store_word(to, tinycc_load_word(from)); }

/* The greater of each pair of signed bytes. */
static inline uint32_t tinycc_max_bytes(uint32_t a, uint32_t b) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32)
    uint32_t greater;
    __asm__("ssub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(greater) : "r"(a), "r"(b) : "cc");
    return greater;
#else
    /* Where the signs agree, a borrow from the low seven bits decides. */
    const uint32_t signs = 0x80808080, differences = a ^ b, no_borrow = (a | signs) - (b & ~signs);
    const uint32_t a_wins = (no_borrow ^ ((no_borrow ^ b) & differences)) & signs;
    return b ^ (differences & (2 * a_wins - (a_wins >> 7)));
#endif
}

#endif
