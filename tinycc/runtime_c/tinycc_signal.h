/* The steps of TFLM's integer audio front end, to the bit. Each writes `count` results at `y`, which may be `x`. */
#ifndef TINYCC_SIGNAL_H
#define TINYCC_SIGNAL_H

#include "tinycc_fixed_fft.h"
#include "tinycc_fixed_point.h"

/* Before a loop whose body is hardly longer than its branch. */
#if defined(__clang__)
#define TINYCC_IN_FOURS _Pragma("unroll 4")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define TINYCC_IN_FOURS _Pragma("GCC unroll 4")
#else
#define TINYCC_IN_FOURS
#endif

/* Of a number above 0. */
TINYCC_SIGNAL_INLINE int tinycc_bit_length(uint32_t x) {
#ifdef __GNUC__
    return 32 - __builtin_clz(x);
#else
    int bits = 0;
    for (; x; x >>= 1) bits++;
    return bits;
#endif
}

/* The low word of x >> bits, for 0 to 31 bits, with no library call. */
TINYCC_SIGNAL_INLINE uint32_t tinycc_word_at(uint64_t x, int bits) {
    return (uint32_t)x >> bits | (uint32_t)(x >> 32) << 1 << (31 - bits);
}

TINYCC_SIGNAL_INLINE void tinycc_signal_window(int16_t *y, const int16_t *x, const int16_t *weights, int shift, int count) {
    TINYCC_IN_FOURS for (int i = 0; i < count; i++)
        TINYCC_ALONE(int16_t, y[i]) = (int16_t)tinycc_clamp(x[i] * weights[i] >> shift, -32768, 32767);
}

/* The bits by which the samples can be scaled up. TFLM mistakes a sample of -32,768, and models have learnt from that:
   its micro-frontend overlooks one, and in its Signal library the peak overflows and starts again. */
TINYCC_SIGNAL_INLINE int32_t tinycc_signal_headroom(const int16_t *x, int as_signal_library, int count) {
    int32_t peak = 0;
    TINYCC_IN_FOURS for (int i = 0; i < count; i++) peak |= x[i] < 0 ? -x[i] : x[i];
    if (as_signal_library && TINYCC_RARELY(peak > 32767)) {
        peak = 0;
        for (int i = 0; i < count; i++) peak = x[i] > peak || x[i] == -32768 ? x[i] : tinycc_max(peak, -x[i]);
        if (peak < 0) return 0;
    }
    peak &= 32767;
    return peak ? 15 - tinycc_bit_length((uint32_t)peak) : 0;
}

TINYCC_SIGNAL_INLINE void tinycc_signal_scale_up(int16_t *y, const int16_t *x, int32_t bits, int count) {
    const int32_t gain = 1 << (bits & 15);
    TINYCC_IN_FOURS for (int i = 0; i < count; i++) TINYCC_ALONE(int16_t, y[i]) = (int16_t)(x[i] * gain);
}

TINYCC_SIGNAL_INLINE void tinycc_signal_energies(tinycc_word *y, const int16_t *x, int count) {
    TINYCC_IN_FOURS for (int i = 0; i < count; i++, x += 2) y[i] = (uint32_t)(x[0] * x[0]) + (uint32_t)(x[1] * x[1]);
}

/* `spans` has a first bin and a count for each gap between two bands' centres, from the gap below the first band.
   `weights` has a pair for each of those bins: for the band below, and the band above. */
TINYCC_SIGNAL_INLINE void tinycc_signal_band_sums(uint64_t *y, const tinycc_word *x, const uint16_t *spans,
                                                  const uint16_t *weights, int count) {
    uint64_t below = 0;
    for (int gap = 0; gap <= count; gap++, spans += 2) {
        uint64_t above = 0;
        for (const tinycc_word *bin = x + spans[0], *end = bin + spans[1]; bin != end; bin++, weights += 2) {
            const uint32_t energy = *bin;
            below += (uint64_t)energy * weights[0], above += (uint64_t)energy * weights[1];
        }
        if (gap) y[gap - 1] = below;
        below = above;
    }
}

/* Rounded down, of a number above 0. Newton's steps come from above, and the first needs no division. */
TINYCC_SIGNAL_INLINE uint32_t tinycc_root32(uint32_t x) {
    const int half = tinycc_bit_length(x) / 2;
    uint32_t root = ((1u << half) + (x >> half)) >> 1;
    root = (root + x / root) >> 1;
    root = (root + x / root) >> 1;
    root = root < 0xffff ? root : 0xffff;
    return root - (root * root > x);
}

/* The nearest, unless that would outgrow half the bits of a 32-bit or a 64-bit number. */
TINYCC_SIGNAL_INLINE uint32_t tinycc_nearest_root(uint64_t x) {
    if (!x) return 0;
    /* The root of the top word gives the upper digits, and one division the lower ones or one too many. */
    const int digits = x >> 32 ? (tinycc_bit_length((uint32_t)(x >> 32)) + 1) / 2 : 0;
    const uint32_t top = digits == 16 ? (uint32_t)(x >> 32) : tinycc_word_at(x, 2 * digits);
    uint32_t root = tinycc_root32(top);
    if (digits) {
        const uint32_t mask = (1u << digits) - 1;
        const uint32_t lower = ((top - root * root) << (digits - 1) | ((uint32_t)x >> digits & mask) >> 1) / root;
        root = root << digits | (lower < mask ? lower : mask);
        root -= (uint64_t)root * root > x;
    }
    return root + (x - (uint64_t)root * root > root && root != (digits ? 0xffffffff : 0xffff));
}

TINYCC_SIGNAL_INLINE void tinycc_signal_roots(uint32_t *y, const uint64_t *x, int32_t shift, int count) {
    for (int i = 0; i < count; i++) y[i] = tinycc_nearest_root(x[i]) >> (shift & 31);
}

/* A running mean with `extra_bits` places. `smoothing` weighs the new and the old in even bands, then in odd ones. */
TINYCC_SIGNAL_INLINE void tinycc_signal_noise(uint32_t *y, const uint32_t *x, const uint32_t *noise,
                                              const uint32_t *smoothing, int extra_bits, int bits, int clamps, int count) {
    for (int i = 0; i < count; i++) {
        const uint32_t *weights = smoothing + 2 * (i & 1), scaled = x[i] << extra_bits;
        const uint32_t mean = tinycc_word_at((uint64_t)scaled * weights[0] + (uint64_t)noise[i] * weights[1], bits);
        y[i] = clamps && mean > scaled ? scaled : mean;
    }
}

TINYCC_SIGNAL_INLINE void tinycc_signal_without_noise(uint32_t *y, const uint32_t *x, const uint32_t *noise,
                                                      uint32_t least_share, int extra_bits, int bits, int count) {
    for (int i = 0; i < count; i++) {
        const uint32_t scaled = x[i] << extra_bits, least = tinycc_word_at((uint64_t)x[i] * least_share, bits);
        const uint32_t rest = scaled > noise[i] ? (scaled - noise[i]) >> extra_bits : 0;
        y[i] = rest > least ? rest : least;
    }
}

/* For each octave of noise, `gains` has a parabola's three coefficients and a spare. */
TINYCC_SIGNAL_INLINE int16_t tinycc_gain(uint32_t noise, const int16_t *gains) {
    if (noise <= 2) return gains[noise];
    const int octave = tinycc_bit_length(noise);
    const int16_t *curve = gains + (4 * octave - 6);
    const int32_t place = (int32_t)(noise << (32 - octave) >> 21 & 0x3ff);
    const uint32_t rise = (uint32_t)((curve[2] * place >> 5) + curve[1] * 32) * (uint32_t)place;
    return (int16_t)(((rise + 16384) >> 15) + (uint32_t)curve[0]);
}

/* Per-channel amplitude normalization: the ratio r to the noise, with 12 binary places, gives r * r / 4 up to 2 and
   r - 1 from there, with 6. */
TINYCC_SIGNAL_INLINE void tinycc_signal_gain_control(uint32_t *y, const uint32_t *x, const uint32_t *noise,
                                                     const int16_t *gains, int shift, int count) {
    for (int i = 0; i < count; i++) {
        const uint32_t ratio = tinycc_word_at((uint64_t)x[i] * (uint32_t)tinycc_gain(noise[i], gains), shift);
        y[i] = ratio < 2 << 12 ? ratio * ratio >> 20 : (ratio >> 6) - 64;
    }
}

/* `scale` times the natural logarithm of x << shift. `corrections` is log2(1 + f) - f at 129 points, in 16 bits. */
TINYCC_SIGNAL_INLINE void tinycc_signal_logarithms(int16_t *y, const uint32_t *x, const uint16_t *corrections, int shift,
                                                   uint32_t scale, int count) {
    enum { LN_2 = 45426 };
    for (int i = 0; i < count; i++) {
        const uint32_t level = x[i] << shift ? x[i] << shift : 1;
        const int octave = tinycc_bit_length(level) - 1;
        const int32_t fraction = (int32_t)(level << (31 - octave) >> 15 & 0xffff);
        const uint16_t *segment = corrections + (fraction >> 9);
        const int32_t binary = (octave << 16) + fraction + segment[0] + ((segment[1] - segment[0]) * (fraction & 511) >> 16);
        const uint32_t natural = (uint32_t)(((uint64_t)(uint32_t)binary * LN_2 + 32768) >> 16);
        TINYCC_ALONE(int16_t, y[i]) = (int16_t)tinycc_min((int32_t)((scale * natural + 32768) >> 16), 32767);
    }
}

#endif
