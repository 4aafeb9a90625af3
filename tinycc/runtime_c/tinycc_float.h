/* Comparing, dividing, converting and rounding floats, with no libm. Every input has a result.
   With -ffast-math, results stay right for finite inputs, and for the infinities that a model uses as a mask. */
#ifndef TINYCC_FLOAT_H
#define TINYCC_FLOAT_H

#include "tinycc_fixed_point.h"

typedef union {
    uint32_t bits;
    float real;
} tinycc_float_bits;

static inline float tinycc_from_bits(uint32_t bits) {
    tinycc_float_bits both;
    both.bits = bits;
    return both.real;
}

static inline uint32_t tinycc_bits(float real) {
    tinycc_float_bits both;
    both.real = real;
    return both.bits;
}

static inline float tinycc_opaque_float(float x) {
    return tinycc_from_bits((uint32_t)tinycc_opaque((int32_t)tinycc_bits(x)));
}

/* The kind of register that holds a float, as inline assembly names it. */
#if defined(__arm__) && defined(__ARM_FP)
#define TINYCC_FLOAT_REGISTER "+t"
#elif defined(__aarch64__)
#define TINYCC_FLOAT_REGISTER "+w"
#elif defined(__SSE__)
#define TINYCC_FLOAT_REGISTER "+x"
#elif defined(__XTENSA__) && !defined(__XTENSA_SOFT_FLOAT__) && !defined(__clang__)
#define TINYCC_FLOAT_REGISTER "+f"
#else
#define TINYCC_FLOAT_REGISTER "+r"
#endif

/* clang for Xtensa has no name for them, and a trip through an integer register takes time. So it makes the trip only
   under -ffast-math. The parts of that option that no macro reveals are turned off instead. */
#if defined(__XTENSA__) && defined(__clang__) && !defined(__FAST_MATH__) && !__FINITE_MATH_ONLY__
#pragma clang fp reassociate(off)
#if __clang_major__ >= 18
#pragma clang fp reciprocal(off)
#endif
#define TINYCC_FENCE(...) (void)0
#elif defined(__GNUC__)
#define TINYCC_FENCE(...) __asm__("" : __VA_ARGS__)
#else
#define TINYCC_FENCE(...) (void)0
#endif

/* x, as a number that the compiler knows nothing of. -ffast-math then cannot regroup the arithmetic around it. */
static inline float tinycc_fenced(float x) {
    TINYCC_FENCE(TINYCC_FLOAT_REGISTER(x));
    return x;
}

/* -ffast-math deletes code in which it sees an infinity or a NaN, so it must not see these bits. */
static inline float tinycc_non_finite(uint32_t bits) {
#ifdef __GNUC__
    __asm__("" : "+r"(bits));
#endif
    return tinycc_from_bits(bits);
}

static inline float tinycc_infinity(void) { return tinycc_non_finite(0x7f800000); }

static inline float tinycc_nan(void) { return tinycc_non_finite(0x7fc00000); }

static inline float tinycc_abs(float x) { return tinycc_from_bits(tinycc_bits(x) & 0x7fffffff); }

/* Whether |x| < limit. */
static inline int tinycc_within(float x, float limit) { return tinycc_bits(x) << 1 < tinycc_bits(limit) << 1; }

static inline int tinycc_is_finite(float x) { return tinycc_bits(x) << 1 < 0xff000000; }

static inline int tinycc_is_nan(float x) { return tinycc_bits(x) << 1 > 0xff000000; }

static inline int tinycc_is_zero(float x) { return tinycc_bits(x) << 1 == 0; }

static inline int tinycc_equal(float a, float b) {
    return tinycc_is_zero(b) ? tinycc_is_zero(a) : tinycc_bits(a) == tinycc_bits(b) && !tinycc_is_nan(b);
}

#ifdef __arm__
/* Comparing the bits spares a wait for the FPU's flags, or a library call. It is shortest when b is a constant. */
static inline int tinycc_bits_less(uint32_t a, uint32_t b) {
    if (b - 1 < 0x7f800000) return a < b || a - 0x80000000 <= 0x7f800000;
    b |= 0x80000000;
    return b <= 0xff800000 && a - b - 1 < 0xff800000 - b;
}

static inline int tinycc_less(float a, float b) { return tinycc_bits_less(tinycc_bits(a), tinycc_bits(b)); }

static inline int tinycc_greater(float a, float b) {
    return tinycc_bits_less(tinycc_bits(a) ^ 0x80000000, tinycc_bits(b) ^ 0x80000000);
}
#else
static inline int tinycc_less(float a, float b) { return a < b; }

static inline int tinycc_greater(float a, float b) { return a > b; }
#endif

/* NaN in either gives NaN. */
static inline float tinycc_maximum(float a, float b) { return tinycc_less(a, b) || tinycc_is_nan(b) ? b : a; }

static inline float tinycc_minimum(float a, float b) { return tinycc_greater(a, b) || tinycc_is_nan(b) ? b : a; }

/* tinycc_maximum for a negative `least` that x is seldom below. */
static inline float tinycc_at_least(float x, float least) {
    const uint32_t beyond = tinycc_bits(x) - tinycc_bits(least);
    return tinycc_fenced(TINYCC_RARELY(beyond <= 0xff800000 - tinycc_bits(least)) ? least : x);
}

/* A running maximum, which skips an x that is NaN. */
static inline float tinycc_larger(float best, float x) {
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FP) && (__ARM_FP & 4)
#if (defined(__ARM_ARCH_7EM__) && (__ARM_FP & 8)) || (defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2))
    __asm__("vmaxnm.f32 %0, %0, %1" : "+t"(best) : "t"(x)); /* A Cortex-M7, M55 or M85. */
#else
    __asm__("vcmp.f32 %1, %0\n\tvmrs APSR_nzcv, fpscr\n\tit gt\n\tvmovgt.f32 %0, %1" : "+t"(best) : "t"(x) : "cc");
#endif
    return best;
#else
    return tinycc_greater(x, best) ? x : best;
#endif
}

/* x, negated if `sign` is negative. */
static inline float tinycc_signed(float x, float sign) {
    return tinycc_from_bits(tinycc_bits(x) ^ (tinycc_bits(sign) & 0x80000000));
}

#if defined(tinycc_OWN_DIVISION) || (defined(__XTENSA__) && defined(__clang__) && !defined(ESP_PLATFORM))
/* The 24-bit significand of a finite x other than 0. `exponent` gets the biased exponent. */
static inline uint32_t tinycc_unpack(float x, int32_t *exponent) {
    uint32_t bits = tinycc_bits(x) & 0x7fffffff;
    *exponent = (int32_t)(bits >> 23);
    if (TINYCC_RARELY(*exponent == 0)) {
        for (*exponent = 1; bits < 0x800000; --*exponent) bits <<= 1;
    }
    return (bits & 0x7fffff) | 0x800000;
}

/* Rounds to nearest even. `significand` has its leading one in bit 30, and any bits lost before gathered in bit 0. */
static inline float tinycc_pack(int32_t exponent, uint32_t significand) {
    if (TINYCC_RARELY(exponent > 254)) return tinycc_infinity();
    for (; TINYCC_RARELY(exponent < 1); exponent++) significand = significand >> 1 | (significand & 1);
    return tinycc_from_bits(((uint32_t)(exponent - 1) << 23) + ((significand + 63 + (significand >> 7 & 1)) >> 7));
}

/* LLVM's own release calls a support library to divide, and has none for this core. */
TINYCC_OUT_OF_LINE float tinycc_divide(float a, float b) {
    if (TINYCC_RARELY(tinycc_is_zero(b))) return tinycc_signed(a * tinycc_infinity(), b);
    if (TINYCC_RARELY(!tinycc_is_finite(b))) return tinycc_is_nan(b) ? b : tinycc_signed(a * 0, b);
    if (TINYCC_RARELY(tinycc_is_zero(a) || !tinycc_is_finite(a))) return tinycc_signed(a, b);
    int32_t above, below;
    uint32_t rest = tinycc_unpack(a, &above), divisor = tinycc_unpack(b, &below), quotient = 0;
    if (rest < divisor) rest <<= 1, above--;
    for (int digit = 0; digit < 4; digit++) {
        quotient = quotient << 7 | (rest << 7) / divisor;
        rest = (rest << 7) % divisor;
    }
    return tinycc_signed(tinycc_pack(above - below + 127, quotient << 2 | (rest != 0)), tinycc_signed(a, b));
}
#else
/* -ffast-math would multiply by the reciprocal of a divisor that it has seen before, and 21 / 7 would miss 3. */
static inline float tinycc_divide(float a, float b) {
    TINYCC_FENCE(TINYCC_FLOAT_REGISTER(a), TINYCC_FLOAT_REGISTER(b));
    return tinycc_fenced(a / b);
}
#endif

static inline float tinycc_from_half(uint32_t half) {
    const uint32_t sign = half >> 15 << 31, rest = half & 0x7fff;
    if (rest - 0x400 < 0x7800) return tinycc_from_bits(sign | ((rest << 13) + (112 << 23)));
    return tinycc_from_bits(sign | (rest < 0x400 ? tinycc_bits((float)rest * 0x1p-24f) : rest << 13 | 0x7f800000));
}

/* Faster, for weights. */
static inline float tinycc_from_finite_half(uint16_t half) {
#if defined(__GNUC__) && defined(__ARM_ARCH_7EM__) && defined(__ARM_FP)
    float real;
    __asm__("vcvtb.f32.f16 %0, %1" : "=t"(real) : "t"(tinycc_from_bits(half)));
    return real;
#elif defined(__SSE__) || defined(__aarch64__) /* -ffast-math has these take the subnormals below for 0. */
    return tinycc_from_half(half);
#else
    return tinycc_fenced(tinycc_from_bits((uint32_t)(int16_t)half << 13 & 0x8fffe000) * 0x1p112f);
#endif
}

/* Rounds to nearest, ties to even. */
static inline uint16_t tinycc_to_half(float x) {
    const uint32_t sign = tinycc_bits(x) >> 31 << 15, rest = tinycc_bits(x) & 0x7fffffff;
    if (rest >= 0x47800000) return (uint16_t)(sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00));
    /* Adding a half leaves a subnormal's steps of 2^-24 in the lowest bits. */
    if (rest < 0x38800000) return (uint16_t)(sign | (tinycc_bits(tinycc_abs(x) + 0.5f) & 0x7ff));
    return (uint16_t)(sign | (rest - (112 << 23) + 0xfff + (rest >> 13 & 1)) >> 13);
}

/* Drops the fraction. What does not fit gives the least integer. */
static inline int32_t tinycc_to_int32(float x) { return tinycc_within(x, 0x1p31f) ? (int32_t)x : INT32_MIN; }

static inline int64_t tinycc_to_int64(float x) {
    const float size = tinycc_abs(x);
    if (!tinycc_within(x, 0x1p63f)) return INT64_MIN;
    const uint32_t high = (uint32_t)(size * 0x1p-32f), low = (uint32_t)(size - (float)high * 0x1p32f);
    const int64_t whole = (int64_t)high << 32 | low;
    return tinycc_less(x, 0) ? -whole : whole;
}

static inline float tinycc_from_int64(int64_t x) {
    uint64_t size = x < 0 ? 0 - (uint64_t)x : (uint64_t)x;
    float unit = 1;
    for (; size >> 32; unit *= 2) size = size >> 1 | (size & 1); /* The lowest bit remembers that more was lost. */
    const float magnitude = (float)(uint32_t)size * unit;
    return x < 0 ? -magnitude : magnitude;
}

/* The nearest integer to x, with ties away from zero. Past 2^29, and for NaN, it is 2^29 with the sign of x. */
static inline int32_t tinycc_nearest(float x) {
    if (!tinycc_within(x, 0x1p29f)) return tinycc_bits(x) >> 31 ? -(1 << 29) : 1 << 29;
    const int32_t halves = (int32_t)(x + x);
    return (halves + (halves >= 0)) >> 1;
}

TINYCC_OUT_OF_LINE int32_t tinycc_nearest_quotient(float x, float scale) {
    return tinycc_nearest(tinycc_divide(x, scale));
}

/* tinycc_nearest(x / scale) + zero_point, held from `low` to `high`. `fine` is 2^places / scale, and 2^places times
   the width of that range stays below 2^21.

   Adding a large number rounds x * fine to an integer, and leaves it in the sum's lowest bits. That is less than 1 from
   2^places times the quotient, so only one that lands on a tie needs the division. */
static inline int32_t tinycc_quantize(float x, float scale, float fine, int places, int32_t zero_point, int32_t low,
                                      int32_t high) {
    const int32_t one = (int32_t)1 << places, large = 0x4b400000, zero = large + one / 2;
    const int32_t sum = (int32_t)tinycc_bits(tinycc_fenced(x) * fine + tinycc_from_bits((uint32_t)(zero + zero_point * one)));
    int32_t held = tinycc_clamp(sum, zero + low * one, zero + high * one);
    if (TINYCC_RARELY((uint32_t)held << (32 - places) == 0))
        held = zero + tinycc_clamp(tinycc_nearest_quotient(x, scale) + zero_point, low, high) * one;
    return (held >> places) - (large >> places);
}

static inline float tinycc_trunc(float x) { return tinycc_within(x, 0x1p23f) ? (float)(int32_t)x : x; }

static inline float tinycc_floor(float x) {
    const float whole = tinycc_trunc(x);
    return tinycc_greater(whole, x) ? whole - 1 : whole;
}

static inline float tinycc_round_half_away(float x) {
    return tinycc_within(x, 0x1p23f) ? (float)tinycc_nearest(x) : x;
}

/* Ties go to the even neighbour. */
static inline float tinycc_round(float x) {
    const float away = tinycc_round_half_away(x);
    return tinycc_equal(tinycc_abs(away - x), 0.5f) && ((int32_t)away & 1) ? tinycc_trunc(x) : away;
}

#endif
