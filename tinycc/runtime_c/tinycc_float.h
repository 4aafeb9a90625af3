/* Single-precision conversions and functions, so that generated code needs no libm. Every input has a result. */
#ifndef tinycc_FLOAT_H
#define tinycc_FLOAT_H

#include <stdint.h>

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

static inline float tinycc_infinity(void) { return tinycc_from_bits(0x7f800000); }

static inline float tinycc_nan(void) { return tinycc_from_bits(0x7fc00000); }

static inline float tinycc_abs(float x) { return tinycc_from_bits(tinycc_bits(x) & 0x7fffffff); }

/* Whether |x| < limit. */
static inline int tinycc_within(float x, float limit) { return tinycc_bits(x) << 1 < tinycc_bits(limit) << 1; }

static inline int tinycc_is_finite(float x) { return tinycc_within(x, tinycc_infinity()); }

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

/* A running maximum, which skips an x that is NaN. */
static inline float tinycc_larger(float best, float x) {
#if defined(__GNUC__) && defined(__ARM_ARCH_7EM__) && defined(__ARM_FP) && (__ARM_FP & 8) /* A Cortex-M7. */
    __asm__("vmaxnm.f32 %0, %0, %1" : "+t"(best) : "t"(x));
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
    const uint32_t bits = tinycc_bits(tinycc_abs(x));
    const int32_t subnormal = bits < 0x800000 ? __builtin_clz(bits) - 8 : 0;
    *exponent = (int32_t)(bits << subnormal >> 23) - subnormal;
    return (bits << subnormal & 0x7fffff) | 0x800000;
}

/* Rounds to nearest even. `significand` has its leading one in bit 30, and any bits lost before gathered in bit 0. */
static inline float tinycc_pack(int32_t exponent, uint32_t significand) {
    if (exponent > 254) return tinycc_infinity();
    for (; exponent < 1; exponent++) significand = significand >> 1 | (significand & 1);
    return tinycc_from_bits(((uint32_t)(exponent - 1) << 23) + ((significand + 63 + (significand >> 7 & 1)) >> 7));
}

/* LLVM's own release calls a support library to divide, and has none for this core. */
static inline __attribute__((noinline)) float tinycc_divide(float a, float b) {
    if (tinycc_is_zero(b)) return tinycc_signed(a * tinycc_infinity(), b);
    if (!tinycc_is_finite(b)) return tinycc_is_nan(b) ? b : tinycc_signed(a * 0, b);
    if (tinycc_is_zero(a) || !tinycc_is_finite(a)) return tinycc_signed(a, b);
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
static inline float tinycc_divide(float a, float b) { return a / b; }
#endif

/* 2^n for n in [-126, 127]. */
static inline float tinycc_power_of_two(int32_t n) { return tinycc_from_bits((uint32_t)(n + 127) << 23); }

static inline float tinycc_from_half(uint32_t half) {
    const uint32_t sign = half >> 15 << 31, rest = half & 0x7fff;
    if (rest - 0x400 < 0x7800) return tinycc_from_bits(sign | ((rest << 13) + (112 << 23)));
    return tinycc_from_bits(sign | (rest < 0x400 ? tinycc_bits((float)rest * 0x1p-24f) : rest << 13 | 0x7f800000));
}

/* Faster, for weights. An FPU that is set to flush subnormals may take those below 2^-14 for 0. */
static inline float tinycc_from_finite_half(uint16_t half) {
#if defined(__GNUC__) && defined(__ARM_ARCH_7EM__) && defined(__ARM_FP)
    float real;
    __asm__("vcvtb.f32.f16 %0, %1" : "=t"(real) : "t"(tinycc_from_bits(half)));
    return real;
#else
    return tinycc_from_bits((uint32_t)(int16_t)half << 13 & 0x8fffe000) * 0x1p112f;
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

/* tinycc_nearest(x / scale) where that is within 1024, and something as far out elsewhere. `fine` is 1024 / scale.
   A product is within a step of 1024 times the quotient, so only one that is next to a tie needs the division. */
static inline int32_t tinycc_quantize(float x, float scale, float fine) {
    const float product = x * fine;
    if (tinycc_within(product, 0x1p30f)) {
        const int32_t raised = (int32_t)product + 513;
        if ((raised & 1023) > 2) return raised >> 10;
    }
    return tinycc_nearest(tinycc_divide(x, scale));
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

/* Exact, with the sign of a. */
static inline float tinycc_fmod(float a, float b) {
    const float divisor = tinycc_abs(b);
    float rest = tinycc_abs(a), multiple = divisor;
    if (!tinycc_is_finite(a) || !tinycc_greater(divisor, 0)) return tinycc_nan();
    while (!tinycc_within(rest, multiple + multiple)) multiple += multiple;
    for (; !tinycc_within(rest, divisor); multiple *= 0.5f) {
        if (!tinycc_within(rest, multiple)) rest -= multiple;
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
    if (!tinycc_is_finite_and_positive(x)) return tinycc_less(x, 0) ? tinycc_nan() : x;
    const int tiny = tinycc_within(x, 0x1p-100f);
    if (tiny) x *= 0x1p64f;
    /* Halving and negating the exponent guesses 1 / sqrt(x) within 9%. Newton's steps need no division. */
    float inverse = tinycc_from_bits(0x5f400000 - (tinycc_bits(x) >> 1));
    for (int step = 0; step < 3; step++) inverse *= 1.5f - 0.5f * x * inverse * inverse;
    const float half = 0.5f * x * inverse, root = 2 * (half + (0.25f * x - half * half) * inverse);
    return tiny ? root * 0x1p-32f : root;
}

/* e^r - 1 for |r| up to ln(2) / 2. */
static inline float tinycc_exp_series(float r) {
    return r + r * r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)))));
}

static inline float tinycc_exp(float x) {
    if (!tinycc_within(x, 104)) return tinycc_less(x, 0) ? 0 : x + tinycc_infinity();
    /* ln(2) comes in two parts, of which the first multiplies exactly. */
    const int32_t n = (int32_t)(x * 1.44269504f + 256.5f) - 256;
    const float r = x - (float)n * 0.693359375f + (float)n * 2.12194440e-4f;
    return (1 + tinycc_exp_series(r)) * tinycc_power_of_two(n >> 1) * tinycc_power_of_two(n - (n >> 1));
}

static inline float tinycc_log(float x) {
    if (tinycc_is_zero(x)) return -tinycc_infinity();
    if (!tinycc_is_finite_and_positive(x)) return tinycc_less(x, 0) ? tinycc_nan() : x;
    const int tiny = tinycc_within(x, 0x1p-126f);
    /* x = 2^n * m with m within a factor of sqrt(2) of 1, and ln(m) = 2 atanh((m - 1) / (m + 1)). */
    const uint32_t bits = tinycc_bits(tiny ? x * 0x1p24f : x);
    const int32_t n = (int32_t)(bits - 0x3f3504f3) >> 23;
    const float m = tinycc_from_bits(bits - ((uint32_t)n << 23)), s = tinycc_divide(m - 1, m + 1), q = s * s;
    const float series = 2 * s + s * q * (2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9))));
    return (float)(n - 24 * tiny) * 0.693147181f + series;
}

static inline float tinycc_tanh(float x) {
    const float twice = 2 * tinycc_abs(x);
    if (tinycc_greater(twice, 20)) return tinycc_signed(1, x);
    const float less_one = tinycc_within(twice, 0.34f) ? tinycc_exp_series(twice) : tinycc_exp(twice) - 1;
    return tinycc_signed(tinycc_divide(less_one, less_one + 2), x);
}

/* Taylor's series near 0, and formula 7.1.26 of Abramowitz and Stegun elsewhere. */
static inline float tinycc_erf(float x) {
    const float q = x * x;
    if (tinycc_within(x, 0.5f)) {
        const float tail = 1.0f / 10 + q * (-1.0f / 42 + q * (1.0f / 216 - q * (1.0f / 1320)));
        return 1.12837917f * x * (1 + q * (-1.0f / 3 + q * tail));
    }
    const float t = tinycc_divide(1, 1 + 0.3275911f * tinycc_abs(x));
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
