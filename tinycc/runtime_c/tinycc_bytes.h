/* Arithmetic on the four signed bytes of a word at once. */
#ifndef TINYCC_BYTES_H
#define TINYCC_BYTES_H

#include <stdint.h>

#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32)
#define TINYCC_SIMD32 1
#else
#define TINYCC_SIMD32 0
#endif

/* The greater of each pair. */
static inline uint32_t tinycc_max_bytes(uint32_t a, uint32_t b) {
#if TINYCC_SIMD32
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

/* Two sums of up to 256 bytes share a word. Each starts from 0x8000, the middle of its half, so neither spills over.
   This adds the lowest byte of `word` and the third. */
static inline uint32_t tinycc_add_even_bytes(uint32_t sums, uint32_t word) {
#if TINYCC_SIMD32
    __asm__("sxtab16 %0, %0, %1" : "+r"(sums) : "r"(word));
    return sums;
#else
    return sums + ((word ^ 0x80808080) & 0x00ff00ff) - 0x00800080;
#endif
}

/* The same for the other two bytes. */
static inline uint32_t tinycc_add_odd_bytes(uint32_t sums, uint32_t word) {
#if TINYCC_SIMD32
    __asm__("sxtab16 %0, %0, %1, ror #8" : "+r"(sums) : "r"(word));
    return sums;
#else
    return sums + ((word ^ 0x80808080) >> 8 & 0x00ff00ff) - 0x00800080;
#endif
}

/* The sum of the bytes that lay `place` bytes into their words, in either byte order. */
static inline int32_t tinycc_byte_sum(uint32_t even, uint32_t odd, int place) {
    const uint32_t ranks = 0x03020100, rank = ((const uint8_t *)&ranks)[place];
    return (int32_t)((rank & 1 ? odd : even) >> rank / 2 * 16 & 0xffff) - 0x8000;
}

#endif
