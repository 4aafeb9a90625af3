/* The spectrum of a real signal, through a complex FFT of half its length. Complex numbers are pairs of floats. */
#ifndef TINYCC_FFT_H
#define TINYCC_FFT_H

#include "tinycc_float.h"

/* With their sizes known, these address everything by constant offsets. */
#ifdef __GNUC__
#define TINYCC_FFT_INLINE static inline __attribute__((always_inline))
#else
#define TINYCC_FFT_INLINE static inline
#endif

/* A transform of four points, given in bit-reversed order, whose results go `span` floats apart. */
TINYCC_FFT_INLINE void tinycc_butterfly(float *z, int span, float ar, float ai, float br, float bi, float cr, float ci,
                                        float dr, float di) {
    const float sr = ar + br, si = ai + bi, tr = ar - br, ti = ai - bi;
    const float ur = cr + dr, ui = ci + di, vr = cr - dr, vi = ci - di;
    z[0] = sr + ur, z[1] = si + ui, z[span] = tr + vi, z[span + 1] = ti - vr;
    z[2 * span] = sr - ur, z[2 * span + 1] = si - ui, z[3 * span] = tr - vi, z[3 * span + 1] = ti + vr;
}

/* Windows `floats` samples into transforms of four points. `places` is where each goes, in bit-reversed order. */
TINYCC_FFT_INLINE void tinycc_fft_load(float *data, int floats, const int16_t *samples, const float *window,
                                       const uint16_t *places) {
    const int quarter = floats / 4;
    for (const int16_t *end = samples + quarter; samples != end; samples += 2, window += 8)
        tinycc_butterfly(data + *places++, 2, samples[0] * window[0], samples[1] * window[1],
                         samples[2 * quarter] * window[2], samples[2 * quarter + 1] * window[3],
                         samples[quarter] * window[4], samples[quarter + 1] * window[5],
                         samples[3 * quarter] * window[6], samples[3 * quarter + 1] * window[7]);
}

/* Joins transforms of `span` floats in fours. `turns` holds exp(-2 pi i k / floats). */
TINYCC_FFT_INLINE void tinycc_fft_join4(float *data, int floats, int span, const float *turns) {
    for (float *z = data; z != data + floats; z += 4 * span)
        tinycc_butterfly(z, span, z[0], z[1], z[span], z[span + 1], z[2 * span], z[2 * span + 1], z[3 * span],
                         z[3 * span + 1]);
    const int stride = floats / span;
    const float *once = turns, *twice = turns, *thrice = turns;
    for (float *first = data + 2; first != data + span; first += 2) {
        once += stride, twice += 2 * stride, thrice += 3 * stride;
        const float r1 = once[0], i1 = once[1], r2 = twice[0], i2 = twice[1], r3 = thrice[0], i3 = thrice[1];
        for (int group = 0; group < floats; group += 4 * span) {
            float *z = first + group;
            const float *b = z + span, *c = b + span, *d = c + span;
            tinycc_butterfly(z, span, z[0], z[1], b[0] * r2 - b[1] * i2, b[0] * i2 + b[1] * r2, c[0] * r1 - c[1] * i1,
                             c[0] * i1 + c[1] * r1, d[0] * r3 - d[1] * i3, d[0] * i3 + d[1] * r3);
        }
    }
}

/* Joins the two halves: the last pass where the points are an odd power of two. */
TINYCC_FFT_INLINE void tinycc_fft_join2(float *data, int floats, const float *turns) {
    for (float *a = data, *b = data + floats / 2; b != data + floats; a += 2, b += 2, turns += 4) {
        const float real = b[0] * turns[0] - b[1] * turns[1], imaginary = b[0] * turns[1] + b[1] * turns[0];
        const float ar = a[0], ai = a[1];
        a[0] = ar + real, a[1] = ai + imaginary, b[0] = ar - real, b[1] = ai - imaginary;
    }
}

/* Four times the squared magnitude of a bin of the real signal, from that bin of the transform and its mirror image. */
TINYCC_FFT_INLINE float tinycc_bin_power(const float *z, const float *mirror, const float *turn) {
    const float odd_real = z[1] + mirror[1], odd_imaginary = mirror[0] - z[0];
    const float real = z[0] + mirror[0] + odd_real * turn[0] - odd_imaginary * turn[1];
    const float imaginary = z[1] - mirror[1] + odd_real * turn[1] + odd_imaginary * turn[0];
    return real * real + imaginary * imaginary;
}

/* The square root of a finite power to five digits, at half the cost of tinycc_sqrt. */
TINYCC_FFT_INLINE float tinycc_magnitude(float power) {
    const float inverse = tinycc_from_bits(0x5f376000 - (tinycc_bits(power) >> 1)), root = power * inverse;
    const float error = 1 - root * inverse;
    return root * (1 + error * (0.5f + error * (0.375f + error * 0.3125f)));
}

/* The logarithm of a positive, normal float to five places, with no branch and no division. */
TINYCC_FFT_INLINE float tinycc_log_of_level(float level) {
    const int32_t octave = (int32_t)(tinycc_bits(level) - 0x3f3504f3) >> 23;
    const float x = tinycc_from_bits(tinycc_bits(level) - ((uint32_t)octave << 23)) - 1, square = x * x;
    const float tail = (0.3322400f + x * -0.2548761f) + square * (0.2232778f + x * -0.1423203f);
    return (float)octave * 0.693147181f + x * ((1.0000144f + x * -0.4998438f) + square * tail);
}

#endif
