/* The spectrum of a real signal, through a complex FFT of half its length. */
#ifndef TINYCC_FFT_H
#define TINYCC_FFT_H

#include "tinycc_float.h"

/* Joins four transforms of `span` floats each, at z, whose first elements are already rotated into b, c and d. */
#define TINYCC_BUTTERFLY(z, span, br, bi, cr, ci, dr, di)                                   \
    do {                                                                                    \
        const float sr = z[0] + br, si = z[1] + bi, tr = z[0] - br, ti = z[1] - bi;         \
        const float ur = cr + dr, ui = ci + di, vr = cr - dr, vi = ci - di;                 \
        z[0] = sr + ur, z[1] = si + ui, z[span] = tr + vi, z[span + 1] = ti - vr;           \
        z[2 * span] = sr - ur, z[2 * span + 1] = si - ui;                                   \
        z[3 * span] = tr - vi, z[3 * span + 1] = ti + vr;                                   \
    } while (0)

/* In place, on `floats` / 2 complex numbers in bit-reversed order. `turns` holds exp(-2 pi i k / floats). */
static inline void tinycc_fft(float *data, int floats, const float *turns) {
    float *const end = data + floats;
    int span = 2;
    if (floats & 0x55555555) { /* An odd power of two of points needs one pass of radix 2. */
        for (float *z = data; z != end; z += 4) {
            const float ar = z[0], ai = z[1], br = z[2], bi = z[3];
            z[0] = ar + br, z[1] = ai + bi, z[2] = ar - br, z[3] = ai - bi;
        }
        span = 4;
    }
    for (int stride = floats / span; span < floats; span *= 4, stride /= 4) {
        for (float *z = data; z != end; z += 4 * span) {
            const float *b = z + span, *c = b + span, *d = c + span;
            TINYCC_BUTTERFLY(z, span, b[0], b[1], c[0], c[1], d[0], d[1]);
        }
        for (int first = 2; first < span; first += 2) {
            const int turn = first / 2 * stride;
            const float *once = turns + turn, *twice = once + turn, *thrice = twice + turn;
            const float r1 = once[0], i1 = once[1], r2 = twice[0], i2 = twice[1], r3 = thrice[0], i3 = thrice[1];
            for (float *group = data; group != end; group += 4 * span) {
                float *z = group + first;
                const float *b = z + span, *c = b + span, *d = c + span;
                const float br = b[0] * r2 - b[1] * i2, bi = b[0] * i2 + b[1] * r2;
                const float cr = c[0] * r1 - c[1] * i1, ci = c[0] * i1 + c[1] * r1;
                const float dr = d[0] * r3 - d[1] * i3, di = d[0] * i3 + d[1] * r3;
                TINYCC_BUTTERFLY(z, span, br, bi, cr, ci, dr, di);
            }
        }
    }
}

/* Four times the squared magnitude of a bin of the real signal, for 0 < bin < floats / 2. */
static inline float tinycc_bin_power(const float *data, int floats, const float *turns, int bin) {
    const float *z = data + 2 * bin, *mirror = data + floats - 2 * bin, *turn = turns + 2 * bin;
    const float odd_real = z[1] + mirror[1], odd_imaginary = mirror[0] - z[0];
    const float real = z[0] + mirror[0] + odd_real * turn[0] - odd_imaginary * turn[1];
    const float imaginary = z[1] - mirror[1] + odd_real * turn[1] + odd_imaginary * turn[0];
    return real * real + imaginary * imaginary;
}

/* The square root of a finite power to five digits, at half the cost of tinycc_sqrt. */
static inline float tinycc_magnitude(float power) {
    const float half = 0.5f * power;
    float inverse = tinycc_from_bits(0x5f376000 - (tinycc_bits(power) >> 1));
    inverse *= 1.5f - half * inverse * inverse;
    return power * inverse * (1.5f - half * inverse * inverse);
}

#endif
