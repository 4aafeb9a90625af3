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

#endif
