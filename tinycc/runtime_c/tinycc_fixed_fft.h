/* The spectrum of real int16 samples, with the roundings of KISS FFT and so TFLM's bits.
   A complex number is a pair of int16. Each pass divides by its radix, so that the result is divided by the length. */
#ifndef TINYCC_FIXED_FFT_H
#define TINYCC_FIXED_FFT_H

#include "tinycc_fixed_point.h"

/* With their sizes and shifts known, these compile to much less. */
#ifdef __GNUC__
#define TINYCC_SIGNAL_INLINE static inline __attribute__((always_inline))
#else
#define TINYCC_SIGNAL_INLINE static inline
#endif

TINYCC_SIGNAL_INLINE int32_t tinycc_q15_round(int32_t product) { return (product + 16384) >> 15; }
TINYCC_SIGNAL_INLINE int32_t tinycc_q15_half(int32_t x) { return tinycc_q15_round(x * 16383); }
TINYCC_SIGNAL_INLINE int32_t tinycc_q15_quarter(int32_t x) { return tinycc_q15_round(x * 8191); }

TINYCC_SIGNAL_INLINE void tinycc_q15_store(int16_t *z, int32_t real, int32_t imaginary) {
    TINYCC_ALONE(int16_t, z[0]) = (int16_t)real;
    TINYCC_ALONE(int16_t, z[1]) = (int16_t)imaginary;
}

/* A transform of four points, whose results go `span` numbers apart. */
TINYCC_SIGNAL_INLINE void tinycc_q15_butterfly(int16_t *z, int span, int32_t ar, int32_t ai, int32_t br, int32_t bi,
                                               int32_t cr, int32_t ci, int32_t dr, int32_t di) {
    const int32_t sr = ar + cr, si = ai + ci, tr = ar - cr, ti = ai - ci;
    const int32_t ur = br + dr, ui = bi + di, vr = br - dr, vi = bi - di;
    tinycc_q15_store(z, sr + ur, si + ui), tinycc_q15_store(z + 2 * span, sr - ur, si - ui);
    tinycc_q15_store(z + span, tr + vi, ti - vr), tinycc_q15_store(z + 3 * span, tr - vi, ti + vr);
}

/* The same for points that need no turn: multiplying by 32,767 would change no number of their size. */
TINYCC_SIGNAL_INLINE void tinycc_q15_join_unturned(int16_t *z, int span, const int16_t *a, int apart) {
    const int16_t *b = a + apart, *c = b + apart, *d = c + apart;
    tinycc_q15_butterfly(z, span, tinycc_q15_quarter(a[0]), tinycc_q15_quarter(a[1]), tinycc_q15_quarter(b[0]),
                         tinycc_q15_quarter(b[1]), tinycc_q15_quarter(c[0]), tinycc_q15_quarter(c[1]),
                         tinycc_q15_quarter(d[0]), tinycc_q15_quarter(d[1]));
}

TINYCC_SIGNAL_INLINE void tinycc_q15_turn_quarter(int32_t *real, int32_t *imaginary, const int16_t *z, const int16_t *turn) {
    const int32_t r = tinycc_q15_quarter(z[0]), i = tinycc_q15_quarter(z[1]);
    *real = tinycc_q15_round(r * turn[0] - i * turn[1]), *imaginary = tinycc_q15_round(r * turn[1] + i * turn[0]);
}

/* Joins transforms of `span` numbers in fours. */
TINYCC_SIGNAL_INLINE void tinycc_q15_join(int16_t *data, int length, int span, const int16_t *turns) {
    const int stride = length / span / 2;
    for (int16_t *group = data; group != data + length; group += 4 * span) {
        tinycc_q15_join_unturned(group, span, group, span);
        const int16_t *once = turns, *twice = turns, *thrice = turns;
        for (int16_t *z = group + 2; z != group + span; z += 2) {
            int32_t br, bi, cr, ci, dr, di;
            tinycc_q15_turn_quarter(&br, &bi, z + span, once += stride);
            tinycc_q15_turn_quarter(&dr, &di, z + 3 * span, thrice += 3 * stride);
            tinycc_q15_turn_quarter(&cr, &ci, z + 2 * span, twice += 2 * stride);
            tinycc_q15_butterfly(z, span, tinycc_q15_quarter(z[0]), tinycc_q15_quarter(z[1]), br, bi, cr, ci, dr, di);
        }
    }
}

/* Makes the bins of the real signal from the transform of its pairs of samples. */
TINYCC_SIGNAL_INLINE void tinycc_q15_split(int16_t *data, int length, const int16_t *turn) {
    const int32_t even = tinycc_q15_half(data[0]), odd = tinycc_q15_half(data[1]);
    tinycc_q15_store(data, even + odd, 0), tinycc_q15_store(data + length, even - odd, 0);
    for (int16_t *z = data + 2, *mirror = data + length - 2; z <= mirror; z += 2, mirror -= 2, turn += 2) {
        const int32_t ar = tinycc_q15_half(z[0]), ai = tinycc_q15_half(z[1]);
        const int32_t br = tinycc_q15_half(mirror[0]), bi = tinycc_q15_half((int16_t)-mirror[1]);
        const int32_t sr = ar + br, si = ai + bi, dr = ar - br, di = ai - bi;
        const int32_t tr = (int16_t)tinycc_q15_round(dr * turn[0] - di * turn[1]);
        const int32_t ti = (int16_t)tinycc_q15_round(dr * turn[1] + di * turn[0]);
        tinycc_q15_store(z, (sr + tr) >> 1, (si + ti) >> 1), tinycc_q15_store(mirror, (sr - tr) >> 1, (ti - si) >> 1);
    }
}

/* `length` is a power of two from 8 to 8,192, and `spectrum` has two numbers more. `sources` is where each transform of
   the first pass starts among the samples. `turns` has three quarters of a circle, and then the turns of the split. */
TINYCC_SIGNAL_INLINE void tinycc_signal_fft(int16_t *spectrum, const int16_t *samples, const int16_t *turns,
                                            const uint16_t *sources, int length) {
    const int is_power_of_four = (length & 0x5555) != 0, span = is_power_of_four ? 4 : 8;
    for (int16_t *z = spectrum; z != spectrum + length; z += span) {
        const int16_t *a = samples + *sources++;
        if (is_power_of_four) {
            const int32_t ar = tinycc_q15_half(a[0]), ai = tinycc_q15_half(a[1]);
            const int32_t br = tinycc_q15_half(a[length / 2]), bi = tinycc_q15_half(a[length / 2 + 1]);
            tinycc_q15_store(z, ar + br, ai + bi), tinycc_q15_store(z + 2, ar - br, ai - bi);
        } else {
            tinycc_q15_join_unturned(z, 2, a, length / 4);
        }
    }
    /* Written out, so that each pass has constant offsets. */
    if (length > span) tinycc_q15_join(spectrum, length, span, turns);
    if (length > 4 * span) tinycc_q15_join(spectrum, length, 4 * span, turns);
    if (length > 16 * span) tinycc_q15_join(spectrum, length, 16 * span, turns);
    for (int wide = 64 * span; wide < length; wide *= 4) tinycc_q15_join(spectrum, length, wide, turns);
    tinycc_q15_split(spectrum, length, turns + length / 4 * 3);
}

#endif
