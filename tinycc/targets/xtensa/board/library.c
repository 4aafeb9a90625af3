/* The parts of libc and libgcc that compiled C calls. Debian has neither for this core. */
#include <math.h>
#include <stdint.h>
#include <string.h>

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

#define SIGN 0x80000000u
#define INFINITE 0x7f800000u
#define NOT_A_NUMBER 0x7fc00000u
#define HIDDEN_BIT 0x800000u

typedef union {
    float real;
    uint32_t bits;
} single;

/* The 24-bit significand of a finite magnitude other than 0, with its biased exponent. */
static uint32_t unpack(uint32_t bits, int *exponent) {
    int subnormal = bits < HIDDEN_BIT ? __builtin_clz(bits) - 8 : 0;
    *exponent = (int)((bits << subnormal) >> 23) - subnormal;
    return (bits << subnormal) % HIDDEN_BIT | HIDDEN_BIT;
}

/* `significand` has its leading one in bit 30, and any bits that were lost before gathered in bit 0. */
static float pack(uint32_t sign, int exponent, uint32_t significand) {
    if (exponent > 254) return (single){.bits = sign | INFINITE}.real;
    for (; exponent < 1; exponent++) significand = significand >> 1 | (significand & 1);
    uint32_t rounded = (significand + 63 + (significand >> 7 & 1)) >> 7;
    return (single){.bits = sign | (((uint32_t)(exponent - 1) << 23) + rounded)}.real;
}

float __divsf3(float dividend, float divisor) {
    uint32_t a = (single){dividend}.bits, b = (single){divisor}.bits, sign = (a ^ b) & SIGN;
    a &= ~SIGN, b &= ~SIGN;
    if (a > INFINITE || b > INFINITE || (a == b && (a == 0 || a == INFINITE))) return (single){.bits = NOT_A_NUMBER}.real;
    if (a == INFINITE || b == 0) return (single){.bits = sign | INFINITE}.real;
    if (a == 0 || b == INFINITE) return (single){.bits = sign}.real;
    int above, below;
    a = unpack(a, &above), b = unpack(b, &below);
    if (a < b) a <<= 1, above--;
    uint32_t quotient = 0;
    for (int digit = 0; digit < 4; digit++) quotient = quotient << 7 | (a << 7) / b, a = (a << 7) % b;
    return pack(sign, above - below + 127, quotient << 2 | (a != 0));
}

float sqrtf(float value) {
    uint32_t bits = (single){value}.bits;
    if (!(bits & ~SIGN) || bits == INFINITE) return value;
    if (bits > INFINITE) return (single){.bits = NOT_A_NUMBER}.real;
    int exponent;
    uint32_t root = 0;
    uint64_t square = (uint64_t)unpack(bits, &exponent) << 37;
    if (exponent % 2 == 0) square <<= 1;
    for (uint32_t bit = 1u << 30; bit; bit >>= 1)
        if ((uint64_t)(root | bit) * (root | bit) <= square) root |= bit;
    return pack(0, (exponent + 127) / 2, root | ((uint64_t)root * root != square));
}

float __floatundisf(uint64_t value) {
    if (!value) return 0;
    int zeros = __builtin_clzll(value);
    value = __ashldi3(value, zeros);
    return pack(0, 127 + 63 - zeros, (uint32_t)(value >> 33) | (value << 31 != 0));
}

float __floatdisf(int64_t value) { return value < 0 ? -__floatundisf(magnitude(value)) : __floatundisf(value); }

int64_t __fixsfdi(float value) {
    uint32_t bits = (single){value}.bits;
    if (bits << 1 < 127u << 24) return 0;
    int exponent;
    uint64_t whole = unpack(bits & ~SIGN, &exponent);
    whole = exponent > 150 ? __ashldi3(whole, exponent - 150) : __lshrdi3(whole, 150 - exponent);
    return bits & SIGN ? -whole : whole;
}
