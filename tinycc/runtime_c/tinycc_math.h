/* The functions of libm that models use, in single precision. Every input has a result. */
#ifndef TINYCC_MATH_H
#define TINYCC_MATH_H

#include "tinycc_float.h"

/* Exact, with the sign of a. */
static inline float tinycc_fmod(float a, float b) {
    const float divisor = tinycc_abs(b);
    float rest = tinycc_abs(a), multiple = divisor;
    if (!tinycc_is_finite(a) || !tinycc_greater(divisor, 0)) return tinycc_nan();
    while (!tinycc_within(rest, multiple + multiple)) multiple += multiple;
    for (; !tinycc_within(rest, divisor); multiple *= 0.5f) {
        if (!tinycc_within(rest, multiple)) rest = tinycc_fenced(rest - multiple);
    }
    return tinycc_signed(rest, a);
}

/* Whether a remainder is of the other sign than its divisor. */
static inline int tinycc_opposes(float rest, float b) {
    return !tinycc_is_zero(rest) && (tinycc_bits(rest) ^ tinycc_bits(b)) >> 31;
}

/* With the sign of b. */
static inline float tinycc_mod(float a, float b) {
    const float rest = tinycc_fmod(a, b);
    return tinycc_opposes(rest, b) ? rest + b : rest;
}

static inline float tinycc_floor_divide(float a, float b) {
    if (tinycc_is_zero(b)) return tinycc_divide(a, b);
    const float rest = tinycc_fmod(a, b);
    const float nearly = tinycc_divide(a - rest, b) - (float)tinycc_opposes(rest, b), below = tinycc_floor(nearly);
    return tinycc_greater(nearly - below, 0.5f) ? below + 1 : below;
}

static inline int tinycc_is_finite_and_positive(float x) { return tinycc_bits(x) - 1 < 0x7f7fffff; }

static inline float tinycc_sqrt(float x) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & 4)
    __asm__("vsqrt.f32 %0, %1" : "=t"(x) : "t"(x));
    return x;
#else
    if (!tinycc_is_finite_and_positive(x)) return tinycc_less(x, 0) ? tinycc_nan() : x;
    const int tiny = tinycc_within(x, 0x1p-100f);
    if (tiny) x = tinycc_fenced(x * 0x1p64f);
    /* Halving and negating the exponent guesses 1 / sqrt(x) within 9%. Newton's steps need no division. */
    float inverse = tinycc_from_bits(0x5f400000 - (tinycc_bits(x) >> 1));
    for (int step = 0; step < 3; step++) inverse *= 1.5f - tinycc_fenced(0.5f * x * inverse) * inverse;
    const float half = tinycc_fenced(0.5f * x * inverse);
    const float root = 2 * (half + tinycc_fenced(0.25f * x - half * half) * inverse);
    return tiny ? root * 0x1p-32f : root;
#endif
}

/* 2^n for n in [-126, 127]. */
static inline float tinycc_power_of_two(int32_t n) { return tinycc_from_bits((uint32_t)(n + 127) << 23); }

/* x = n * ln(2) + rest, for |x| up to 104. ln(2) comes in two parts, of which the first multiplies exactly. */
static inline int32_t tinycc_octaves(float x, float *rest) {
    x = tinycc_fenced(x);
    const int32_t n = (int32_t)(x * 1.44269504f + 256.5f) - 256;
    *rest = tinycc_fenced(x - (float)n * 0.693359375f) + (float)n * 2.12194440e-4f;
    return n;
}

static inline float tinycc_exp(float x) {
    if (TINYCC_RARELY(!tinycc_within(x, 104))) return tinycc_less(x, 0) ? 0 : x + tinycc_infinity();
    float r;
    const int32_t n = tinycc_octaves(x, &r);
    const float q = r * r, tail = (0.5f + r * (1.0f / 6)) + q * ((1.0f / 24 + r * (1.0f / 120)) + q * (1.0f / 720));
    return tinycc_fenced((1 + (r + q * tail)) * tinycc_power_of_two(n >> 1)) * tinycc_power_of_two(n - (n >> 1));
}

/* e^x = power * (even + odd) / (even - odd) for |x| up to 87, by Pade's approximant of degree 3. */
typedef struct {
    float power, even, odd;
} tinycc_exp_ratio;

static inline tinycc_exp_ratio tinycc_exp_as_ratio(float x) {
    tinycc_exp_ratio e;
    float r;
    e.power = tinycc_power_of_two(tinycc_octaves(x, &r));
    e.even = 1 + r * r * 0.1f;
    e.odd = r * (0.5f + r * r * (1.0f / 120));
    return e;
}

/* a / b to the last place or so, for b from 2^-126 to 2^126. */
static inline float tinycc_ratio(float a, float b) {
#if defined(__XTENSA__) && !defined(__XTENSA_SOFT_FLOAT__)
    /* No one instruction divides. Negating the exponent guesses 1 / b within 6%. */
    float inverse = tinycc_from_bits(0x7ef31000 - tinycc_bits(b));
    inverse *= 2 - b * inverse;
    inverse *= 2 - b * inverse;
    const float rough = a * inverse;
    return rough + (a - b * rough) * inverse;
#else
    return a / b;
#endif
}

static inline float tinycc_logistic(float x) {
    if (TINYCC_RARELY(!tinycc_within(x, 86))) return tinycc_is_nan(x) ? x : 0.5f + tinycc_signed(0.5f, x);
    const tinycc_exp_ratio e = tinycc_exp_as_ratio(x);
    const float above = e.power * (e.even + e.odd);
    return tinycc_ratio(above, above + (e.even - e.odd));
}

static inline float tinycc_tanh(float x) {
    if (TINYCC_RARELY(!tinycc_within(x, 10))) return tinycc_is_nan(x) ? x : tinycc_signed(1, x);
    const tinycc_exp_ratio e = tinycc_exp_as_ratio(x + x);
    const float less = tinycc_fenced(e.power - 1), more = e.power + 1;
    return tinycc_ratio(e.even * less + e.odd * more, e.even * more + e.odd * less);
}

static inline float tinycc_log(float x) {
    if (tinycc_is_zero(x)) return -tinycc_infinity();
    if (!tinycc_is_finite_and_positive(x)) return tinycc_less(x, 0) ? tinycc_nan() : x;
    const int tiny = tinycc_within(x, 0x1p-126f);
    /* x = 2^n * m with m within a factor of sqrt(2) of 1, and ln(m) = 2 atanh((m - 1) / (m + 1)). */
    const uint32_t bits = tinycc_bits(tiny ? x * 0x1p24f : x);
    const int32_t n = (int32_t)(bits - 0x3f3504f3) >> 23;
    const float m = tinycc_from_bits(bits - ((uint32_t)n << 23)), s = tinycc_ratio(tinycc_fenced(m - 1), m + 1), q = s * s;
    const float series = 2 * s + s * q * (2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9))));
    return (float)(n - 24 * tiny) * 0.693147181f + series;
}

/* Taylor's series near 0, and formula 7.1.26 of Abramowitz and Stegun elsewhere. */
static inline float tinycc_erf(float x) {
    const float q = x * x;
    if (tinycc_within(x, 0.5f)) {
        const float tail = 1.0f / 10 + q * (-1.0f / 42 + q * (1.0f / 216 - q * (1.0f / 1320)));
        return 1.12837917f * x * (1 + q * (-1.0f / 3 + q * tail));
    }
    if (!tinycc_within(x, 4)) return tinycc_is_nan(x) ? x : tinycc_signed(1, x);
    const float t = tinycc_ratio(1, 1 + 0.3275911f * tinycc_abs(x));
    const float sum = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    return tinycc_signed(1 - t * sum * tinycc_exp(-q), x);
}

/* sin(r + quarters * pi / 2) for |r| up to pi / 4. */
static inline float tinycc_sine_series(float r, uint32_t quarters) {
    const float q = r * r;
    const float size = quarters & 1
        ? 1 + q * (-0.5f + q * (1.0f / 24 + q * (-1.0f / 720 + q * (1.0f / 40320))))
        : r + r * q * (-1.0f / 6 + q * (1.0f / 120 + q * (-1.0f / 5040 + q * (1.0f / 362880))));
    return quarters & 2 ? -size : size;
}

/* sin(|x| + quarters * pi / 2). Whole turns are dropped in integers, so a large x loses nothing. */
static inline float tinycc_sine(float x, uint32_t quarters) {
    static const uint32_t turns_per_radian[] = {
        0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410,
    };
    const uint32_t bits = tinycc_bits(x) & 0x7fffffff;
    if (bits < 0x3f490000) return tinycc_sine_series(tinycc_abs(x), quarters);
    if (bits >= 0x7f800000) return tinycc_nan();
    const uint32_t mantissa = (bits & 0x7fffff) | 0x800000, first = (bits >> 23) - 118, skip = first % 32;
    const uint32_t *word = turns_per_radian + first / 32;
    const uint32_t high = word[0] << skip | word[1] >> 1 >> (31 - skip);
    const uint32_t low = word[1] << skip | word[2] >> 1 >> (31 - skip);
    const uint32_t turn = mantissa * high + (uint32_t)((uint64_t)mantissa * low >> 32);
    const float r = (float)(int32_t)(turn << 2) * (1.57079633f * 0x1p-32f);
    return tinycc_sine_series(r, quarters + ((turn + (1 << 29)) >> 30));
}

static inline float tinycc_sin(float x) { return tinycc_signed(tinycc_sine(x, 0), x); }

static inline float tinycc_cos(float x) { return tinycc_sine(x, 1); }

static inline float tinycc_power(float x, float y) {
    const float size = tinycc_abs(x);
    const int whole = tinycc_equal(tinycc_trunc(y), y);
    if (whole && tinycc_within(y, 17)) {
        float result = 1, factor = tinycc_less(y, 0) ? tinycc_divide(1, x) : x;
        for (int32_t n = (int32_t)tinycc_abs(y); n; n >>= 1, factor *= factor) {
            if (n & 1) result *= factor;
        }
        return result;
    }
    if (tinycc_equal(x, 1)) return 1;
    if (tinycc_is_finite_and_positive(-x) && !whole) return tinycc_nan();
    const float result = tinycc_equal(size, 1) && whole ? 1 : tinycc_exp(y * tinycc_log(size));
    return whole && (tinycc_to_int32(y) & 1) ? tinycc_signed(result, x) : result;
}

#endif
