"""TFLM's integer front end: mel bands, less their noise, under automatic gain control, on a logarithmic scale."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tinycc.audio.framing import AudioSpec, Rule
from tinycc.compiler import signal_math
from tinycc.compiler.types import Array

WEIGHT_BITS, SMOOTHING_BITS, NOISE_BITS, GAIN_BITS = 12, 14, 10, 21
"""The binary places of the window and the bands' weights, of smoothing factors, of the noise, and of gains."""
LOG_SCALE = 64
GREATEST_LOG = 1420
"""That of 2 ** 32."""
INT8_RANGE, INT8_LOGS = 26, 666
"""micro_speech spreads features from 0 to 26 over 256 steps. That is so many units of the logarithm."""
BLOCK_FRAMES = 256
"""Transformed at once, so that a long sound needs little memory."""

single = np.float32
"""TFLM makes its tables in this precision, and some entries would differ in another."""
LN_2_HIGH, LN_2_LOW = single(0.69313812256), single(9.0580006145e-6)
LOG_SERIES = np.array([0, 2 / 3, 2 / 5, 2 / 7, 0.22222198546, 0.18183572590, 0.15313838422, 0.14798198640], single)


class FilterBank(NamedTuple):
    """As `signal_math.band_sums` takes it."""

    spans: list[signal_math.Span]
    weights: Array


@dataclass(frozen=True)
class MicroSpec(AudioSpec):
    """The defaults are those of micro_speech and of microWakeWord."""

    _: KW_ONLY
    low_hz: float = 125.0
    high_hz: float = 7500.0
    even_smoothing: float = 0.025
    """The share of each frame in the noise estimate of an even band."""
    odd_smoothing: float = 0.06
    min_signal_remaining: float = 0.05
    pcan: bool = True
    pcan_strength: float = 0.95
    pcan_offset: float = 80.0
    output_scale: float = 1 / 25.6
    """From the integer logarithm to a feature."""
    int8_steps: bool = False
    """Whether the features are rounded to micro_speech's 256 steps."""
    signal_library: bool = False
    """Whether to round the tables, and to find a frame's peak, as TFLM's Signal operators do."""

    def _rules(self) -> list[Rule]:
        shares = self.even_smoothing, self.odd_smoothing, self.min_signal_remaining, self.pcan_strength
        is_least = self.window <= self.fft < 2 * self.window and self.fft in signal_math.FFT_LENGTHS
        return [
            (is_least and self.fft >= 64, "fft must be the least power of two that holds the window, from 64 to 8192"),
            *super()._rules(),
            (self.low_hz < self.high_hz < self.sample_rate / 2, "high_hz must lie between low_hz and half the rate"),
            ((self.high_hz - self.low_hz) * self.fft > 2 * self.sample_rate, "the bands must span two FFT bins"),
            (max(shares) <= 1, "the smoothings, min_signal_remaining and pcan_strength must be at most 1"),
            (self.pcan_offset > 0 and self.output_scale > 0, "pcan_offset and output_scale must be above 0"),
        ]

    @cached_property
    def hann(self) -> Array:
        precision: Any = np.float64 if self.signal_library else single
        middles = np.asarray(np.arange(self.window) + 0.5, precision)
        angles = middles * (precision(2 * np.pi) / precision(self.window))
        cosines = np.cos(angles, dtype=np.float64).astype(precision)
        return np.asarray(np.floor((0.5 - 0.5 * cosines) * (1 << WEIGHT_BITS) + 0.5), np.int16)

    @cached_property
    def filter_bank(self) -> FilterBank:
        low, high = _mels([self.low_hz, self.high_hz])
        centres = low + (high - low) / single(self.mel_bands + 1) * np.arange(self.mel_bands + 2, dtype=single)
        bin_hz = self.sample_rate / self.fft
        mels = _mels(np.arange(self.fft // 2 + 1) * bin_hz)
        # The bin nearest to the lowest frequency is left out.
        first = round(1 + self.low_hz / bin_hz) if self.signal_library else int(1.5 + self.low_hz / bin_hz)
        ends = np.maximum(np.searchsorted(mels, centres[1:], "right"), first)
        counts = np.diff(ends, prepend=first)
        above, below = np.repeat(centres[1:], counts), np.repeat(centres[:-1], counts)
        falling = (above - mels[first : ends[-1]]) / (above - below)
        weights = np.stack([falling, 1 - falling], axis=1) * (1 << WEIGHT_BITS)
        weights = np.floor(weights if self.signal_library else weights + 0.5)
        return FilterBank(list(zip((ends - counts).tolist(), counts.tolist(), strict=True)), weights.astype(np.uint16))

    @cached_property
    def smoothing(self) -> Array:
        even, odd = _fixed(self.even_smoothing), _fixed(self.odd_smoothing)
        return np.array([even, _fixed(1) - even, odd, _fixed(1) - odd], np.uint32)

    @property
    def least_share(self) -> int:
        return _fixed(self.min_signal_remaining)

    @property
    def correction_bits(self) -> int:
        """What the FFT divides by, less what the bands' weights add to their roots."""
        return self.fft.bit_length() - 1 - WEIGHT_BITS // 2

    @property
    def snr_shift(self) -> int:
        return GAIN_BITS - self.correction_bits - signal_math.SNR_BITS

    @cached_property
    def gains(self) -> Array:
        """For noise of 0 and 1, then a parabola through the ends and the middle of each octave."""
        octaves = 2.0 ** np.arange(1, 32)
        start, middle, end = (self._gain(octaves * place) for place in (1, 1.5, 2))
        linear = 4 * (middle - start) - (end - start)
        parabolas = np.stack([start, linear, end - start - linear, np.zeros_like(start)], axis=1)
        return np.append(self._gain(np.arange(2)), parabolas)[: signal_math.GAIN_TABLE_LENGTH].astype(np.int16)

    @cached_property
    def feature_of_log(self) -> Array:
        """For every integer logarithm."""
        logs = np.arange(GREATEST_LOG + 1)
        if self.int8_steps:
            return np.asarray(np.minimum((logs * 256 + INT8_LOGS // 2) // INT8_LOGS, 255) * INT8_RANGE / 256, single)
        return np.asarray(logs * self.output_scale, single)

    def _gain(self, noise: Array) -> Array:
        level = noise.astype(single) / (1 << (NOISE_BITS - self.correction_bits)) + single(self.pcan_offset)
        gain = np.power(level, -single(self.pcan_strength), dtype=np.float64).astype(single) * (1 << GAIN_BITS)
        return np.asarray(np.minimum(gain + 0.5, signal_math.INT16_MAX), np.int64)

    def _levels(self, frames: Array) -> Array:
        windowed = signal_math.windowed(frames, self.hann, WEIGHT_BITS)
        bits = signal_math.signal_headroom(windowed) if self.signal_library else signal_math.headroom(windowed)
        padded = np.pad(signal_math.scaled_up(windowed, bits), [(0, 0), (0, self.fft - self.window)])
        energies = signal_math.energies(signal_math.real_fft(padded))
        return signal_math.roots(signal_math.band_sums(energies, *self.filter_bank), bits)

    def _features_of_frames(self, frames: Array, clip: Array) -> Array:
        blocks = np.split(frames, range(BLOCK_FRAMES, len(frames), BLOCK_FRAMES))
        levels = np.concatenate([self._levels(block) for block in blocks])
        noise, latest = np.empty_like(levels), np.zeros(self.mel_bands, np.uint32)
        for index, frame in enumerate(levels):
            noise[index] = latest = signal_math.noise_estimate(
                frame, latest, self.smoothing, NOISE_BITS, SMOOTHING_BITS
            )
        levels = signal_math.without_noise(levels, noise, self.least_share, NOISE_BITS, SMOOTHING_BITS)
        if self.pcan:
            levels = signal_math.gain_controlled(levels, noise, self.gains, self.snr_shift)
        return np.asarray(self.feature_of_log[signal_math.logarithms(levels, self.correction_bits, LOG_SCALE)])


def _mels(hertz: ArrayLike) -> Array:
    return 1127 * _log1p(np.asarray(hertz, single) / 700)


def _log1p(x: Array) -> Array:
    """With the roundings of `log1pf` in newlib, and in glibc before 2.41. Its last bit decides some weights."""
    total = 1 + x
    octave = np.floor(np.log2(total, dtype=np.float64) + 0.5).astype(single)
    fraction = np.where(octave > 0, np.ldexp(total, -octave.astype(int)) - 1, x)
    lost = np.where(total >= 2, 1 - (total - x), x - (total - 1))
    small_terms = octave * LN_2_LOW + np.where(octave > 0, lost / total, 0)
    half_square, ratio = 0.5 * fraction * fraction, fraction / (2 + fraction)
    series = np.polynomial.polynomial.polyval(ratio * ratio, LOG_SERIES)
    return np.asarray(octave * LN_2_HIGH - ((half_square - (ratio * (half_square + series) + small_terms)) - fraction))


def _fixed(share: float) -> int:
    return int(single(share) * (1 << SMOOTHING_BITS))
