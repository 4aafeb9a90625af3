/* Integer arithmetic with TensorFlow Lite Micro's rounding. Nothing here needs a compiler's support library. */
#ifndef TINYCC_FIXED_POINT_H
#define TINYCC_FIXED_POINT_H

#include "tinycc_memory.h"

/* An element of one or two bytes, to be stored by itself. Where a core allows it, compilers join neighbouring stores
   into one that is unaligned, which faults in SDRAM. */
#ifdef __ARM_FEATURE_UNALIGNED
#define TINYCC_ALONE(type, element) (*(volatile type *)&(element))
#else
#define TINYCC_ALONE(type, element) (element)
#endif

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

/* x * mantissa * 2^(shift - 31), rounded twice. x * 2^shift must fit 32 bits. */
static inline int32_t tinycc_rescale(int32_t x, int32_t mantissa, int shift) {
    if (shift <= 0) return tinycc_rounding_shift(tinycc_high_multiply(x, mantissa), -shift);
    return tinycc_high_multiply(tinycc_shift_left(x, shift), mantissa);
}

/* x, held from -limit to limit. */
static inline int64_t tinycc_hold(int64_t x, int64_t limit) { return x > limit ? limit : x < -limit ? -limit : x; }

/* The same as tinycc_rescale for any x, saturated to 32 bits. Shifting 64 bits by a variable would call a library. */
TINYCC_OUT_OF_LINE int32_t tinycc_rescale_any(int64_t x, int32_t mantissa, int shift) {
    for (; shift > 0; shift--) x = 2 * tinycc_hold(x, INT64_MAX >> 2);
    x = tinycc_hold(x, INT64_MAX >> 1);
    x = (int64_t)(int32_t)(x >> 31) * mantissa + tinycc_high_multiply((int32_t)(x & INT32_MAX), mantissa);
    if (shift < 0) {
        for (x -= x < 0; shift < -1; shift++) x >>= 1;
        x = (x + 1) >> 1;
    }
    return x < INT32_MIN ? INT32_MIN : x > INT32_MAX ? INT32_MAX : (int32_t)x;
}

/* The same, for an x that could overflow tinycc_rescale but seldom does. */
static inline int32_t tinycc_rescale_long(int64_t x, int32_t mantissa, int shift) {
    const int32_t most = INT32_MAX >> tinycc_max(shift, 0);
    if (TINYCC_RARELY(x > most || x < -most)) return tinycc_rescale_any(x, mantissa, shift);
    return tinycc_rescale((int32_t)x, mantissa, shift);
}

/* tinycc_rescale for shift = -1 - bits, when |x| < 2^30: the first rounding is then a product's high word. */
static inline int32_t tinycc_rescale_down(int32_t x, int32_t mantissa, int bits) {
    const int32_t high = tinycc_rounded_high_word(tinycc_shift_left(x, 1), mantissa);
    return (((high + (high >> 31)) >> bits) + 1) >> 1;
}

/* The same again, when negative results are clamped and so may be rounded any way. */
static inline int32_t tinycc_rescale_positive(int32_t x, int32_t mantissa, int bits) {
    return ((tinycc_rounded_high_word(tinycc_shift_left(x, 1), mantissa) >> bits) + 1) >> 1;
}

/* x * mantissa / 2^bits for bits in [1, 63], rounded half up. The result must fit 32 bits, and x 49. */
static inline int32_t tinycc_rescale_wide(int64_t x, int32_t mantissa, int bits) {
    uint64_t product = (uint64_t)x * (uint32_t)mantissa;
    if (bits > 32) return (int32_t)(((int64_t)((int32_t)(product >> 32) >> (bits - 33)) + 1) >> 1);
    product += (uint32_t)1 << (bits - 1);
    return (int32_t)((uint32_t)(product >> 32) << (32 - bits) | (uint32_t)product >> 1 >> (bits - 1));
}

/* The same for any x. A result far outside 16 bits is only sure to stay outside them. */
static inline int32_t tinycc_rescale_wide_saturating(int64_t x, int32_t mantissa, int bits) {
    const int64_t limit = bits > 32 ? (int64_t)1 << 48 : (int64_t)((uint32_t)1 << (bits - 1)) << 16;
    return tinycc_rescale_wide(tinycc_hold(x, limit), mantissa, bits);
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
