"""The integer arithmetic of TFLM's audio front end, to the bit, along the last axis. runtime_c has it in C."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tinycc.compiler.types import Array

INT16_MAX, WORD_MASK = 0x7FFF, 0xFFFF_FFFF
FFT_LENGTHS = [1 << bits for bits in range(3, 14)]
SNR_BITS, SHRUNK_BITS = 12, 6
"""The binary places of a signal-to-noise ratio, and of what gain control makes of it."""
GAIN_TABLE_LENGTH = 125
LOG_BITS, LOG_SEGMENTS, LN_2 = 16, 128, 45426

Span = tuple[int, int]
"""A first bin, and a count of bins."""


def windowed(samples: Array, weights: Array, shift: int) -> Array:
    return np.asarray(np.clip(samples.astype(np.int32) * weights >> shift, -INT16_MAX - 1, INT16_MAX), np.int16)


def headroom(samples: Array) -> Array:
    """The bits by which the samples can be scaled up. As in the micro-frontend, -32,768 goes unseen."""
    peaks = (np.abs(samples.astype(np.int32)) & INT16_MAX).max(axis=-1, keepdims=True)
    return np.where(peaks, 15 - _bit_length(peaks), 0)


def signal_headroom(samples: Array) -> Array:
    """The same as the Signal library finds it, whose int16 peak overflows at -32,768 and starts again from there."""
    bits = headroom(samples)
    for index in map(tuple, np.argwhere((samples < -INT16_MAX).any(axis=-1))):
        peak = 0
        for sample in samples[index].tolist():
            if sample > peak or sample < -INT16_MAX:
                peak = sample
            elif -sample > peak:
                peak = -sample
        bits[index] = 15 - peak.bit_length() if peak > 0 else 0
    return bits


def scaled_up(samples: Array, bits: Array) -> Array:
    return np.asarray(samples.astype(np.int32) << (bits & 15)).astype(np.int16)


@cache
def fft_turns(length: int) -> Array:
    """Cosines and sines with 15 binary places: those of the complex FFT, then those that split its result."""
    points = length // 2
    angles = [-2 * np.pi * np.arange(points * 3 // 4) / points, -np.pi * (np.arange(1, points // 2 + 1) / points + 0.5)]
    turns = np.exp(1j * np.concatenate(angles)).view(np.float64)
    return np.asarray(np.floor(0.5 + INT16_MAX * turns), np.int16)


@cache
def fft_sources(length: int) -> Array:
    """The first sample of each transform in the first pass, which has 2 or 4 points: in digit-reversed order."""
    digits = ((length // 2).bit_length() - 2) // 2
    return np.asarray(2 * np.arange(4**digits).reshape([4] * digits).T.ravel(), np.uint16)


def real_fft(samples: Array) -> Array:
    """Pairs of a real and an imaginary part, divided by the length and rounded at each step as in KISS FFT."""
    points = samples.shape[-1] // 2
    turns = fft_turns(2 * points).reshape(-1, 2).astype(np.int32)
    z = _complex_fft(samples.reshape(*samples.shape[:-1], points, 2).astype(np.int32), turns, 1)
    bins = np.arange(1, points // 2 + 1)
    ahead = _divided(z[..., bins, :], 2)
    mirrored = _divided(_wrapped(z[..., points - bins, :] * [1, -1]), 2)
    even, odd = ahead + mirrored, _turned(ahead - mirrored, turns[-len(bins) :])
    spectrum = np.zeros((*z.shape[:-2], points + 1, 2), np.int16)
    spectrum[..., bins, :] = (even + odd) >> 1
    spectrum[..., points - bins, :] = (even - odd) * [1, -1] >> 1
    spectrum[..., [0, points], 0] = _divided(z[..., 0, :], 2) @ [[1, 1], [1, -1]]
    return spectrum.reshape(*z.shape[:-2], 2 * points + 2)


def _complex_fft(z: Array, turns: Array, stride: int) -> Array:
    """Of [..., points, 2]."""
    if (points := z.shape[-2]) == 1:
        return z
    radix = min(points, 4)
    strands = z.reshape(*z.shape[:-2], points // radix, radix, 2).swapaxes(-2, -3)
    parts = _divided(_complex_fft(strands, turns, stride * radix), radix)
    steps = np.arange(points // radix) * stride
    a, b, *rest = parts[..., 0, :, :], *(_turned(parts[..., k, :, :], turns[k * steps]) for k in range(1, radix))
    if not rest:
        return _wrapped(np.concatenate([a + b, a - b], axis=-2))
    c, d = rest
    quarter_turn = (b - d)[..., ::-1] * [1, -1]
    return _wrapped(np.concatenate([a + c + b + d, a - c + quarter_turn, a + c - b - d, a - c - quarter_turn], axis=-2))


def _wrapped(x: Array) -> Array:
    return x.astype(np.int16).astype(np.int32)


def _rounded(product: Array) -> Array:
    return _wrapped((product + (1 << 14)) >> 15)


def _divided(x: Array, divisor: int) -> Array:
    return _rounded(x * (INT16_MAX // divisor))


def _turned(z: Array, turns: Array) -> Array:
    (real, imaginary), (cosine, sine) = np.moveaxis(z, -1, 0), turns.T
    return _rounded(np.stack([real * cosine - imaginary * sine, real * sine + imaginary * cosine], axis=-1))


def energies(spectrum: Array) -> Array:
    squares = spectrum.astype(np.int64) ** 2
    return np.asarray(squares[..., ::2] + squares[..., 1::2], np.uint32)


def band_sums(bins: Array, spans: Sequence[Span], weights: Array) -> Array:
    """Each span lies between two bands' centres. `weights` has a pair for each bin, one for each of those."""
    pairs, matrix = iter(weights.reshape(-1, 2)), np.zeros((bins.shape[-1], len(spans) + 1), np.uint64)
    for band, (first, count) in enumerate(spans):
        for index in range(first, first + count):
            matrix[index, band : band + 2] += next(pairs).astype(np.uint64)
    return np.asarray(bins.astype(np.uint64) @ matrix[:, 1:-1])


def roots(sums: Array, shift: Array) -> Array:
    """The nearest square roots, shifted down. None is rounded up out of half the bits of its 32-bit or 64-bit sum."""
    root = np.minimum(np.sqrt(sums.astype(np.float64)), WORD_MASK).astype(np.uint64)
    root -= root * root > sums
    root += sums - root * root > root
    greatest = np.where(sums > WORD_MASK, WORD_MASK, 0xFFFF)
    return np.asarray(np.minimum(root.astype(np.int64), greatest) >> (shift & 31), np.uint32)


def noise_estimate(
    levels: Array, noise: Array, smoothing: Array, extra_bits: int, bits: int, clamps: bool = False
) -> Array:
    """A running mean with `extra_bits` places. `smoothing` weighs the new and the old in even bands, then odd ones."""
    new, old = np.resize(smoothing.astype(np.uint64), (levels.shape[-1], 2)).T
    scaled = levels << extra_bits
    mean = np.asarray((scaled * new + noise * old) >> bits).astype(np.uint32)
    return np.minimum(mean, scaled) if clamps else mean


def without_noise(levels: Array, noise: Array, least_share: int, extra_bits: int, bits: int) -> Array:
    scaled = levels << extra_bits
    least = (levels.astype(np.uint64) * least_share >> bits).astype(np.uint32)
    return np.asarray(np.maximum((scaled - np.minimum(noise, scaled)) >> extra_bits, least))


def gain_controlled(levels: Array, noise: Array, gains: Array, shift: int) -> Array:
    """Per-channel amplitude normalization. For each octave of noise, `gains` has a parabola's three coefficients."""
    noise, table = noise.astype(np.int64), gains.astype(np.int64)
    octave = np.maximum(_bit_length(noise), 2)
    constant, linear, square = (table[4 * octave - 6 + power] for power in range(3))
    place = (noise << 11 >> octave) & 0x3FF
    curve = ((((square * place >> 5) + (linear << 5)) * place + (1 << 14)) >> 15) + constant
    gain = np.where(noise <= 2, table[np.minimum(noise, 2)], curve).astype(np.int16).astype(np.uint32)
    ratio = (levels.astype(np.uint64) * gain >> shift).astype(np.uint32)
    parabola = ratio * ratio >> (2 + 2 * SNR_BITS - SHRUNK_BITS)
    return np.where(ratio < 2 << SNR_BITS, parabola, (ratio >> (SNR_BITS - SHRUNK_BITS)) - (1 << SHRUNK_BITS))


@cache
def log_corrections() -> Array:
    """How far log2(1 + x) lies above x, at the ends of each segment."""
    x = np.arange(LOG_SEGMENTS + 1) / LOG_SEGMENTS
    return np.asarray(np.round((np.log2(1 + x) - x) * (1 << LOG_BITS)), np.uint16)


def logarithms(levels: Array, shift: int, scale: int) -> Array:
    """Of the levels shifted up, times `scale`."""
    x, half = np.maximum(levels << shift, 1).astype(np.int64), 1 << (LOG_BITS - 1)
    octave = _bit_length(x) - 1
    fraction = (x << LOG_BITS >> octave) - (1 << LOG_BITS)
    segment, place = np.divmod(fraction, (1 << LOG_BITS) // LOG_SEGMENTS)
    start, end = (log_corrections()[segment + side].astype(np.int64) for side in (0, 1))
    binary = (octave << LOG_BITS) + fraction + start + ((end - start) * place >> LOG_BITS)
    natural = (LN_2 * binary + half) >> LOG_BITS
    return np.asarray(np.minimum(((scale * natural + half) & WORD_MASK) >> LOG_BITS, INT16_MAX), np.int16)


def _bit_length(x: Array) -> Array:
    return np.asarray(np.frexp(x.astype(np.float64))[1], np.int64)
