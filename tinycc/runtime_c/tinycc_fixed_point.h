/* Integer arithmetic with TensorFlow Lite Micro's rounding. Nothing here needs a compiler's support library. */
#ifndef TINYCC_FIXED_POINT_H
#define TINYCC_FIXED_POINT_H

#include "tinycc_memory.h"

static inline int32_t tinycc_opaque(int32_t x) {
    TINYCC_PIN(x);
    return x;
}

/* It wraps. clang for Xtensa crashes on (x << 1, 2 or 3) + 256 * k, which it also makes by moving a sum out of a shift
   and by merging shifts. So it is shown neither what goes in nor what comes out. */
static inline int32_t tinycc_shift_left(int32_t x, int bits) {
    return tinycc_opaque((int32_t)((uint32_t)tinycc_opaque(x) << bits));
}

static inline int32_t tinycc_min(int32_t a, int32_t b) { return a < b ? a : b; }

static inline int32_t tinycc_max(int32_t a, int32_t b) { return a > b ? a : b; }

/* Compilers seldom find the single instructions that saturate. */
static inline int32_t tinycc_clamp(int32_t x, int32_t low, int32_t high) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SAT)
    if (low == INT8_MIN && high == INT8_MAX) return (int32_t)__builtin_arm_ssat(x, 8);
    if (low == INT16_MIN && high == INT16_MAX) return (int32_t)__builtin_arm_ssat(x, 16);
    if (low == 0 && high == UINT8_MAX) return (int32_t)__builtin_arm_usat(x, 8);
#elif defined(__XTENSA__) && defined(__clang__) && !defined(__XTENSA_CALL0_ABI__)
    if (low == INT8_MIN && high == INT8_MAX) {
        __asm__("clamps %0, %1, 7" : "=r"(x) : "r"(x));
        return x;
    }
    if (low == INT16_MIN && high == INT16_MAX) {
        __asm__("clamps %0, %1, 15" : "=r"(x) : "r"(x));
        return x;
    }
#endif
    return tinycc_min(tinycc_max(x, low), high);
}

/* a * b / 2^32, rounded down. Rounding works on the two words, since many chips have no add with carry. */
static inline int32_t tinycc_high_word(int32_t a, int32_t b) { return (int32_t)((int64_t)a * b >> 32); }

/* a * b / 2^32, rounded half up. */
static inline int32_t tinycc_rounded_high_word(int32_t a, int32_t b) {
    const int64_t product = (int64_t)a * b;
    return (int32_t)(product >> 32) + (int32_t)((uint32_t)product >> 31);
}

/* a * b / 2^31, rounded half up. One of the two must be above INT32_MIN. */
static inline int32_t tinycc_high_multiply(int32_t a, int32_t b) {
    const int64_t product = (int64_t)a * b;
    return (int32_t)(2 * (uint32_t)(product >> 32) + ((((uint32_t)product >> 30) + 1) >> 1));
}

/* x / 2^bits for bits in [0, 31], rounded half away from zero. */
static inline int32_t tinycc_rounding_shift(int32_t x, int bits) {
    const uint32_t mask = ((uint32_t)1 << bits) - 1;
    return (x >> bits) + (((uint32_t)x & mask) > (mask >> 1) + (x < 0));
}

/* x * mantissa * 2^(shift - 31), rounded twice. */
static inline int32_t tinycc_rescale(int32_t x, int32_t mantissa, int shift) {
    if (shift <= 0) return tinycc_rounding_shift(tinycc_high_multiply(x, mantissa), -shift);
    return shift > 31 ? 0 : tinycc_high_multiply(tinycc_shift_left(x, shift), mantissa);
}

/* The same for shift = -1 - bits, when |x| < 2^30: the first rounding is then a product's high word. */
static inline int32_t tinycc_rescale_down(int32_t x, int32_t mantissa, int bits) {
    const int32_t high = tinycc_rounded_high_word(tinycc_shift_left(x, 1), mantissa);
    return (((high + (high >> 31)) >> bits) + 1) >> 1;
}

/* The same again, when negative results are clamped and so may be rounded any way. */
static inline int32_t tinycc_rescale_positive(int32_t x, int32_t mantissa, int bits) {
    return ((tinycc_rounded_high_word(tinycc_shift_left(x, 1), mantissa) >> bits) + 1) >> 1;
}

/* The low word of x * mantissa / 2^bits for bits in [1, 63], rounded half up. */
static inline int32_t tinycc_rescale_wide(int64_t x, int32_t mantissa, int bits) {
    uint64_t product = (uint64_t)x * (uint32_t)mantissa;
    if (bits > 32) return (int32_t)(((int64_t)((int32_t)(product >> 32) >> (bits - 33)) + 1) >> 1);
    product += (uint32_t)1 << (bits - 1);
    return (int32_t)((uint32_t)(product >> 32) << (32 - bits) | (uint32_t)product >> 1 >> (bits - 1));
}

/* sum / count, rounded half away from zero. */
static inline int32_t tinycc_average(int32_t sum, uint32_t count) {
    const int32_t magnitude = (int32_t)(((sum < 0 ? 0 - (uint32_t)sum : (uint32_t)sum) + count / 2) / count);
    return sum < 0 ? -magnitude : magnitude;
}

/* C's a / b, but 0 for b = 0 and wrapping on overflow. */
static inline int32_t tinycc_quotient(int32_t a, int32_t b) {
    return b == 0 ? 0 : b == -1 ? (int32_t)(0 - (uint32_t)a) : a / b;
}

static inline int64_t tinycc_quotient64(int64_t a, int64_t b) {
    const uint64_t divisor = b < 0 ? 0 - (uint64_t)b : (uint64_t)b;
    uint64_t bits = a < 0 ? 0 - (uint64_t)a : (uint64_t)a, remainder = 0;
    if (b == 0) return 0;
    for (int step = 0; step < 64; step++) {
        remainder = remainder << 1 | bits >> 63;
        bits <<= 1;
        if (remainder >= divisor) {
            remainder -= divisor;
            bits |= 1;
        }
    }
    return (int64_t)((a < 0) != (b < 0) ? 0 - bits : bits);
}

#endif
