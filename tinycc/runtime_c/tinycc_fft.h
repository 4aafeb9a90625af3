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

/* Windows `floats` samples into transforms of four points. `places` is where each goes, in digit-reversed order. */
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

/* Joins transforms of `span` floats in pairs. */
TINYCC_FFT_INLINE void tinycc_fft_join2(float *data, int floats, int span, const float *turns) {
    for (float *group = data; group != data + floats; group += 2 * span) {
        const float *turn = turns;
        for (float *a = group, *b = group + span; a != group + span; a += 2, b += 2, turn += 2 * floats / span) {
            const float real = b[0] * turn[0] - b[1] * turn[1], imaginary = b[0] * turn[1] + b[1] * turn[0];
            const float ar = a[0], ai = a[1];
            a[0] = ar + real, a[1] = ai + imaginary, b[0] = ar - real, b[1] = ai - imaginary;
        }
    }
}

/* Turns two points that lie equally far from both ends of a transform, and gives their sum and their difference. */
TINYCC_FFT_INLINE void tinycc_fft_fold(float folded[4], const float *a, const float *a_turn, const float *b,
                                       const float *b_turn) {
    const float ar = a[0] * a_turn[0] - a[1] * a_turn[1], ai = a[0] * a_turn[1] + a[1] * a_turn[0];
    const float br = b[0] * b_turn[0] - b[1] * b_turn[1], bi = b[0] * b_turn[1] + b[1] * b_turn[0];
    folded[0] = ar + br, folded[1] = ai + bi, folded[2] = ar - br, folded[3] = ai - bi;
}

/* Writes two such results, from the first point and the folded ones, each with the cosine and sine of its angle. */
TINYCC_FFT_INLINE void tinycc_fft_unfold(float *a, float *b, const float *first, const float *outer, float cosine,
                                         float sine, const float *inner, float inner_cosine, float inner_sine) {
    const float real = first[0] + outer[0] * cosine + inner[0] * inner_cosine;
    const float imaginary = first[1] + outer[1] * cosine + inner[1] * inner_cosine;
    const float across = outer[3] * sine + inner[3] * inner_sine, up = outer[2] * sine + inner[2] * inner_sine;
    a[0] = real + across, a[1] = imaginary - up, b[0] = real - across, b[1] = imaginary + up;
}

/* Joins transforms of `span` floats in threes or fives. */
TINYCC_FFT_INLINE void tinycc_fft_join_odd(float *data, int floats, int span, int radix, const float *turns) {
    const float cos72 = 0.309016994f, sin72 = 0.951056516f, cos144 = -0.809016994f, sin144 = 0.587785252f;
    const int stride = 2 * floats / (radix * span), last = radix - 1;
    for (float *group = data; group != data + floats; group += radix * span)
        for (int at = 0; at < span; at += 2) {
            float *z = group + at, outer[4], inner[4] = {0, 0, 0, 0};
            const int angle = at * stride;
            tinycc_fft_fold(outer, z + span, turns + angle, z + last * span, turns + last * angle);
            if (radix == 5) {
                tinycc_fft_fold(inner, z + 2 * span, turns + 2 * angle, z + 3 * span, turns + 3 * angle);
                tinycc_fft_unfold(z + span, z + 4 * span, z, outer, cos72, sin72, inner, cos144, sin144);
                tinycc_fft_unfold(z + 2 * span, z + 3 * span, z, outer, cos144, sin144, inner, cos72, -sin72);
            } else {
                tinycc_fft_unfold(z + span, z + 2 * span, z, outer, -0.5f, 0.866025404f, inner, 0, 0);
            }
            z[0] += outer[0] + inner[0], z[1] += outer[1] + inner[1];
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
