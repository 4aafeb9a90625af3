"""Audio features from one specification: here in Python, and in `codegen.audio` as streaming C."""

import math
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, get_type_hints

import numpy as np
from msgspec import Meta
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from tinycc.arguments import NAME_OR_PATH, Expected
from tinycc.audio.files import open_sound, read_samples
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError
from tinycc.toml_file import as_record, read_toml

FULL_SCALE = 32768
FILTER_BITS = 14
TAPS_PER_FACTOR = 16
CUTOFF = 0.9
"""Of the low-pass filter, as a share of the new Nyquist rate."""
MEL_CORNER_HZ = 700
MOST_FRAMES, LARGEST_FACTOR, LONGEST_CLIP, MOST_CHANNELS = 4096, 48, 1 << 24, 8
FFT_SIZES = [1 << bits for bits in range(5, 14)]
SETTING_KINDS = {
    int: Expected("a whole number of 0 or more", Annotated[int, Meta(ge=0, lt=10**9)]),
    float: Expected("a number of 0 or more", Annotated[float, Meta(ge=0, lt=1e9)]),
    bool: Expected("true or false", bool),
}


@dataclass(frozen=True)
class FeatureSpec:
    """Log-mel spectra or MFCCs, as `tf.signal` defines them: a periodic Hann window and HTK's mel scale."""

    sample_rate: int
    window: int
    """In samples, like `step`."""
    step: int
    fft: int
    mel_bands: int
    frames: int
    """In one input of the model."""
    coefficients: int = 0
    """With 0 there is no DCT, and the features are the bands."""
    low_hz: float = 20.0
    high_hz: float = 4000.0
    power: bool = False
    """Whether the bands sum squared magnitudes."""
    log_offset: float = 1e-6
    normalize: bool = False
    """Whether the clip is divided by its greatest sample, not by 32,768."""
    lead_in: bool = False
    """Whether silence comes before the clip, so that the first frame ends after one step."""
    time_last: bool = False
    """Whether the features are [coefficients, frames]."""
    input_rate: int = 0
    """The microphone's rate, if it is a whole multiple of `sample_rate`."""

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(FeatureSpec).items():
            SETTING_KINDS[kind].check(f"the audio setting {name}", getattr(self, name))
        rules = [
            (self.fft in FFT_SIZES, f"fft must be a power of two from {FFT_SIZES[0]} to {FFT_SIZES[-1]}"),
            (1 < self.step <= self.window <= self.fft, "step must be from 2 to window, and window at most fft"),
            (0 < self.frames <= MOST_FRAMES, f"frames must be from 1 to {MOST_FRAMES}"),
            (0 < self.mel_bands <= self.fft // 2, "mel_bands must be from 1 to half of fft"),
            (self.coefficients <= self.mel_bands, "coefficients cannot outnumber mel_bands"),
            (self.low_hz < self.high_hz <= self.sample_rate / 2, "high_hz must be from low_hz to half of sample_rate"),
            (self.log_offset > 1e-30, "log_offset must be above 0"),
        ]
        for holds, rule in rules:
            if not holds:
                raise TinyccError(f"in the audio settings, {rule}")
        if self.input_rate % self.sample_rate or self.factor > LARGEST_FACTOR:
            raise TinyccError(
                f"audio at {self.input_rate} Hz is not {self.sample_rate} Hz times a whole number up to "
                f"{LARGEST_FACTOR}; record or resample it at such a rate"
            )
        if self.clip_samples > LONGEST_CLIP:
            raise TinyccError(f"in the audio settings, the frames may span at most {LONGEST_CLIP:,} samples")

    @property
    def factor(self) -> int:
        return self.input_rate // self.sample_rate or 1

    @property
    def width(self) -> int:
        """The features of one frame."""
        return self.coefficients or self.mel_bands

    @property
    def shape(self) -> tuple[int, int]:
        return (self.width, self.frames) if self.time_last else (self.frames, self.width)

    @property
    def silence(self) -> int:
        """The samples of lead-in."""
        return (self.window - self.step) * self.lead_in

    @property
    def clip_samples(self) -> int:
        """At the input rate: the whole steps that fill one input of the model."""
        first_frame_steps = math.ceil((self.window - self.silence) / self.step)
        return (first_frame_steps + self.frames - 1) * self.step * self.factor

    @cached_property
    def low_pass(self) -> Array:
        """A windowed sinc with `FILTER_BITS` binary places."""
        taps = TAPS_PER_FACTOR * self.factor + 1
        response = np.sinc((np.arange(taps) - taps // 2) * CUTOFF / self.factor) * np.hamming(taps)
        return np.asarray(np.round(response / response.sum() * (1 << FILTER_BITS)), np.int16)

    @cached_property
    def hann(self) -> Array:
        period = self.window - self.window % 2
        return np.asarray(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self.window) / period))

    @cached_property
    def mel_positions(self) -> Array:
        """Where each FFT bin lies among the bands, whose centres are at 1, 2 and so on."""
        low, high = np.log1p([self.low_hz / MEL_CORNER_HZ, self.high_hz / MEL_CORNER_HZ])
        mels = np.log1p(np.fft.rfftfreq(self.fft, 1 / self.sample_rate) / MEL_CORNER_HZ)
        return np.asarray((mels - low) / (high - low) * (self.mel_bands + 1))

    @cached_property
    def mel_weights(self) -> Array:
        """[bins, bands]."""
        weights = 1 - np.abs(self.mel_positions[:, None] - np.arange(1, self.mel_bands + 1))
        return np.asarray(np.where(weights > 1e-9, weights, 0))

    @cached_property
    def dct(self) -> Array:
        """[bands, coefficients]."""
        angles = np.outer(np.arange(self.mel_bands) + 0.5, np.arange(self.coefficients)) * np.pi / self.mel_bands
        return np.asarray(np.cos(angles) * np.sqrt(2 / self.mel_bands))

    def features(self, audio: ArrayLike) -> Array:
        """What the generated C computes, before quantization, for a clip or a first axis of clips."""
        clips = self.clips(audio)
        result = np.empty((*clips.shape[:-1], *self.shape), np.float32)
        for index in np.ndindex(clips.shape[:-1]):
            result[index] = self._features_of_clip(clips[index])
        return result

    def clips(self, audio: ArrayLike) -> Array:
        """int16 samples, or floats in [-1, 1], as int16 clips of `clip_samples`. A short clip ends in silence."""
        samples = _as_int16(audio)
        if (missing := self.clip_samples - samples.shape[-1]) < 0:
            raise TinyccError(f"a clip has {samples.shape[-1]:,} samples; cut it to {self.clip_samples:,}")
        padding = [(0, 0)] * (samples.ndim - 1) + [(0, missing)]
        return np.pad(samples, padding)

    def read(self, path: str | os.PathLike[str]) -> Array:
        """A sound file at the input rate as int16 samples, with its channels averaged."""
        with open_sound(path) as sound:
            self.check_rate(path, sound.samplerate)
            return _as_int16(read_samples(path, sound, len(sound)))

    def check_rate(self, path: str | os.PathLike[str], rate: int) -> None:
        if rate != (expected := self.sample_rate * self.factor):
            way_out = "resample it" if rate % self.sample_rate else f"give --audio-rate {rate}, or resample it"
            raise TinyccError(f"{path} is at {rate} Hz, not {expected}; {way_out}")

    def _features_of_clip(self, clip: Array) -> Array:
        samples = clip.astype(np.float64)
        if self.factor > 1:
            sums = np.convolve(samples, self.low_pass)[self.factor - 1 : len(clip) : self.factor]
            samples = np.clip(np.floor(sums / (1 << FILTER_BITS) + 0.5), -FULL_SCALE, FULL_SCALE - 1)
        samples = np.pad(samples / (max(samples.max(), 1) if self.normalize else FULL_SCALE), (self.silence, 0))
        frames = sliding_window_view(samples, self.window)[:: self.step]
        spectra = np.abs(np.fft.rfft(frames * self.hann, self.fft)) ** (2 if self.power else 1)
        bands = np.log(spectra @ self.mel_weights + self.log_offset)
        features = bands @ self.dct if self.coefficients else bands
        return np.asarray(features.T if self.time_last else features)


PRESETS = {
    "mlperf-kws": FeatureSpec(16000, 480, 320, 512, mel_bands=40, frames=49, coefficients=10, normalize=True),
    "kws-8khz": FeatureSpec(
        8000, 200, 160, 256, mel_bands=20, frames=50, coefficients=13, lead_in=True, time_last=True
    ),
}


def spec(source: FeatureSpec | str | os.PathLike[str], input_rate: int | None = None) -> FeatureSpec:
    """A preset by name, or a TOML file of `FeatureSpec`'s fields."""
    if not isinstance(source, FeatureSpec):
        NAME_OR_PATH.check("audio", source)
        source = PRESETS.get(str(source).lower()) or _read_spec(Path(source))
    return replace(source, input_rate=input_rate) if input_rate else source


def _read_spec(path: Path) -> FeatureSpec:
    if not os.path.lexists(path):
        raise TinyccError(f"--audio takes {', '.join(PRESETS)} or a TOML file, and {path} is neither")
    try:
        return as_record(read_toml(path, "audio settings file"), FeatureSpec)
    except ValueError as error:
        raise TinyccError(f"cannot use the audio settings file {path}: {error}; docs/audio.md has an example") from None


def _as_int16(audio: ArrayLike) -> Array:
    try:
        samples = np.asarray(audio)
    except ValueError:
        raise TinyccError("the audio clips differ in length; pass them one at a time") from None
    if samples.dtype.kind not in "iuf" or samples.ndim not in (1, 2):
        raise TinyccError("audio is a list of samples, or a first axis of such clips")
    if samples.ndim == 2 and samples.shape[1] <= MOST_CHANNELS < len(samples):
        raise TinyccError(f"audio of shape {list(samples.shape)} has an axis of channels; average over it")
    is_other_format = samples.dtype.kind == "u" or samples.dtype == np.int8
    steps = np.round(samples.astype(np.float64) * FULL_SCALE) if samples.dtype.kind == "f" else samples
    if is_other_format or not -FULL_SCALE <= steps.min(initial=0) <= steps.max(initial=0) <= FULL_SCALE:
        raise TinyccError("audio samples must be int16, or floats between -1 and 1")
    return np.asarray(np.minimum(steps, FULL_SCALE - 1), np.int16)
