"""Mel spectra and MFCCs in floating point, as `tf.signal`, librosa and torchaudio define them."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tinycc.audio.framing import FULL_SCALE, AudioSpec, Rule
from tinycc.compiler.types import Array

MEL_CORNER_HZ = 700
SLANEY_KNEE_HZ, SLANEY_SLOPE = 1000, 27 / (15 * np.log(6.4))
"""His scale is linear up to the knee, at 15 mels. Above it, every 27 mels are a factor of 6.4."""
LEAST_POWER = 1e-10
"""What a band is raised to before it is given in decibels."""
FFT_SIZES = {
    size
    for twos in range(3, 14)
    for threes in range(7)
    for fives in range(5)
    if 32 <= (size := 2**twos * 3**threes * 5**fives) <= 8192
}


@dataclass(frozen=True)
class FeatureSpec(AudioSpec):
    """By default, log-mel spectra or MFCCs as in `tf.signal`."""

    coefficients: int = 0
    """With 0 there is no DCT, and the features are the bands."""
    low_hz: float = 20.0
    high_hz: float = 4000.0
    """With 0, half of `sample_rate`."""
    power: bool = False
    """Whether the bands sum squared magnitudes."""
    log_offset: float = 1e-6
    normalize: bool = False
    """Whether the clip is divided by its greatest sample, not by 32,768."""
    _: KW_ONLY
    mel_scale: Literal["tensorflow", "htk", "slaney"] = "tensorflow"
    """TensorFlow's is HTK's, but its triangles are straight in mels and not in hertz."""
    equal_areas: bool = False
    """Whether each triangle has an area of 1, and not a height."""
    scale: Literal["log", "db", "linear"] = "log"
    top_db: float = 0.0
    """If not 0, how far below the clip's loudest band the others may lie."""
    db_from_peak: bool = False
    """Whether that band is 0 dB."""
    orthonormal: bool = False
    """Whether the DCT's first coefficient is divided by the root of 2."""

    def _rules(self) -> list[Rule]:
        return [
            (self.fft in FFT_SIZES, "fft must be from 32 to 8192: a power of two, or 8 times twos, threes and fives"),
            *super()._rules(),
            (self.coefficients <= self.mel_bands, "coefficients cannot outnumber mel_bands"),
            (self.low_hz < self.top_hz <= self.sample_rate / 2, "high_hz must be from low_hz to half of sample_rate"),
            (self.log_offset > 1e-30, "log_offset must be above 0"),
            (self.scale == "db" or not self.follows_loudest_band, 'top_db and db_from_peak need scale = "db"'),
        ]

    @property
    def width(self) -> int:
        return self.coefficients or self.mel_bands

    @property
    def top_hz(self) -> float:
        return self.high_hz or self.sample_rate / 2

    @property
    def follows_loudest_band(self) -> bool:
        return bool(self.top_db or self.db_from_peak)

    @property
    def needs_whole_clip(self) -> bool:
        return self.normalize or self.follows_loudest_band

    @property
    def decibels_per_decade(self) -> int:
        return 10 if self.power else 20

    @property
    def least_level(self) -> float:
        """Of a band in decibels."""
        return float(LEAST_POWER ** (10 / self.decibels_per_decade))

    @cached_property
    def hann(self) -> Array:
        """Periodic, except that `tf.signal` makes an odd one symmetric."""
        period = self.window - self.window % 2 if self.mel_scale == "tensorflow" else self.window
        return np.asarray(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self.window) / period))

    @cached_property
    def mel_positions(self) -> Array:
        """Where each FFT bin lies among the bands, whose centres are at 1, 2 and so on."""
        hertz, corners = np.fft.rfftfreq(self.fft, 1 / self.sample_rate), self._corners
        if self.mel_scale == "tensorflow":
            return np.asarray(np.interp(self._mels(hertz), self._mels(corners), range(len(corners))))
        return np.asarray(np.interp(hertz, corners, range(len(corners))))

    @cached_property
    def band_heights(self) -> Array:
        return 2 / (self._corners[2:] - self._corners[:-2]) if self.equal_areas else np.ones(self.mel_bands)

    @cached_property
    def mel_weights(self) -> Array:
        """[bins, bands]."""
        weights = 1 - np.abs(self.mel_positions[:, None] - np.arange(1, self.mel_bands + 1))
        return np.asarray(np.where(weights > 1e-9, weights, 0) * self.band_heights)

    @cached_property
    def dct(self) -> Array:
        """[bands, coefficients]."""
        angles = np.outer(np.arange(self.mel_bands) + 0.5, np.arange(self.coefficients)) * np.pi / self.mel_bands
        cosines = np.cos(angles) * np.sqrt(2 / self.mel_bands)
        if self.orthonormal:
            cosines[:, :1] /= np.sqrt(2)
        return np.asarray(cosines)

    @cached_property
    def _corners(self) -> Array:
        """In hertz: the bands' centres, and one more at each end."""
        mels = np.linspace(self._mels(self.low_hz), self._mels(self.top_hz), self.mel_bands + 2)
        if self.mel_scale == "slaney":
            return np.asarray(SLANEY_KNEE_HZ * np.where(mels < 1, mels, np.exp((mels - 1) / SLANEY_SLOPE)))
        return np.asarray(MEL_CORNER_HZ * np.expm1(mels))

    def _mels(self, hertz: ArrayLike) -> Array:
        """In any unit, since only their even spacing matters."""
        if self.mel_scale == "slaney":
            knees = np.divide(hertz, SLANEY_KNEE_HZ)
            return np.asarray(np.minimum(knees, 1) + np.log(np.maximum(knees, 1)) * SLANEY_SLOPE)
        return np.asarray(np.log1p(np.divide(hertz, MEL_CORNER_HZ)))

    def _features_of_frames(self, frames: Array, clip: Array) -> Array:
        window = self.hann / (max(int(clip.max()), 1) if self.normalize else FULL_SCALE)
        spectra = np.abs(np.fft.rfft(frames * window, self.fft)) ** (2 if self.power else 1)
        bands = self._on_scale(spectra @ self.mel_weights)
        return np.asarray(bands @ self.dct) if self.coefficients else bands

    def _on_scale(self, bands: Array) -> Array:
        if self.scale != "db":
            return bands if self.scale == "linear" else np.log(bands + self.log_offset)
        decibels = self.decibels_per_decade * np.log10(np.maximum(bands, self.least_level))
        if self.top_db:
            decibels = np.maximum(decibels, decibels.max() - self.top_db)
        return np.asarray(decibels - decibels.max() if self.db_from_peak else decibels)
