/* The parts of libc and libgcc that compiled C calls. Debian has neither for this core. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define tinycc_OWN_DIVISION
#include "../../../runtime_c/tinycc_math.h"

typedef uint32_t __attribute__((may_alias)) word;

void *memcpy(void *destination, const void *source, size_t count) {
    uint8_t *out = destination, *end = out + count;
    const uint8_t *in = source;
    if (((uintptr_t)out | (uintptr_t)in) % 4 == 0) {
#pragma clang loop unroll_count(4)
        for (uint8_t *words_end = end - count % 4; out != words_end; out += 4, in += 4) *(word *)out = *(const word *)in;
    }
    while (out != end) *out++ = *in++;
    return destination;
}

void *memmove(void *destination, const void *source, size_t count) {
    if ((uintptr_t)destination - (uintptr_t)source >= count) return memcpy(destination, source, count);
    for (size_t i = count; i > 0; i--) ((uint8_t *)destination)[i - 1] = ((const uint8_t *)source)[i - 1];
    return destination;
}

void *memset(void *destination, int byte, size_t count) {
    uint8_t *out = destination, *end = out + count;
    while (out != end && (uintptr_t)out % 4) *out++ = (uint8_t)byte;
    for (uint32_t bytes = 0x01010101u * (byte & 255); end - out >= 4; out += 4) *(word *)out = bytes;
    while (out != end) *out++ = (uint8_t)byte;
    return destination;
}

int memcmp(const void *left, const void *right, size_t count) {
    const uint8_t *a = left, *b = right;
    for (size_t i = 0; i < count; i++)
        if (a[i] != b[i]) return a[i] - b[i];
    return 0;
}

/* 64-bit integers. */

typedef union {
    uint64_t whole;
    struct {
        uint32_t low, high;
    };
} halves;

uint64_t __ashldi3(uint64_t value, int bits) {
    halves x = {value};
    if (bits & 32) x.high = x.low, x.low = 0;
    if (bits &= 31) x.high = x.high << bits | x.low >> (32 - bits), x.low <<= bits;
    return x.whole;
}

uint64_t __lshrdi3(uint64_t value, int bits) {
    halves x = {value};
    if (bits & 32) x.low = x.high, x.high = 0;
    if (bits &= 31) x.low = x.low >> bits | x.high << (32 - bits), x.high >>= bits;
    return x.whole;
}

int64_t __ashrdi3(int64_t value, int bits) { return value < 0 ? ~__lshrdi3(~value, bits) : __lshrdi3(value, bits); }

uint64_t __udivdi3(uint64_t dividend, uint64_t divisor) {
    if (!((dividend | divisor) >> 32)) return (uint32_t)dividend / (uint32_t)divisor;
    uint64_t rest = 0;
    for (int i = 0; i < 64; i++) { /* the quotient's bits enter as the dividend's leave */
        rest = rest << 1 | dividend >> 63;
        dividend <<= 1;
        if (rest >= divisor) rest -= divisor, dividend++;
    }
    return dividend;
}

static uint64_t magnitude(int64_t value) { return value < 0 ? -(uint64_t)value : (uint64_t)value; }

int64_t __divdi3(int64_t dividend, int64_t divisor) {
    uint64_t quotient = __udivdi3(magnitude(dividend), magnitude(divisor));
    return (dividend ^ divisor) < 0 ? -quotient : quotient;
}

uint64_t __umoddi3(uint64_t dividend, uint64_t divisor) { return dividend - __udivdi3(dividend, divisor) * divisor; }

int64_t __moddi3(int64_t dividend, int64_t divisor) { return dividend - __divdi3(dividend, divisor) * divisor; }

/* Floats, rounded to nearest even. */

float __divsf3(float dividend, float divisor) { return tinycc_divide(dividend, divisor); }

float sqrtf(float value) {
    if (!tinycc_is_finite_and_positive(value)) return value < 0 ? tinycc_nan() : value;
    int32_t exponent;
    uint32_t root = 0;
    uint64_t square = (uint64_t)tinycc_unpack(value, &exponent) << 37;
    if (exponent % 2 == 0) square <<= 1;
    for (uint32_t bit = 1u << 30; bit; bit >>= 1)
        if ((uint64_t)(root | bit) * (root | bit) <= square) root |= bit;
    return tinycc_pack((exponent + 127) / 2, root | ((uint64_t)root * root != square));
}

float __floatundisf(uint64_t value) {
    if (!value) return 0;
    int zeros = __builtin_clzll(value);
    value = __ashldi3(value, zeros);
    return tinycc_pack(127 + 63 - zeros, (uint32_t)(value >> 33) | (value << 31 != 0));
}

float __floatdisf(int64_t value) { return value < 0 ? -__floatundisf(magnitude(value)) : __floatundisf(value); }

int64_t __fixsfdi(float value) { return tinycc_to_int64(value); }
