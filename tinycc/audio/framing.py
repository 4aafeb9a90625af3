"""What all audio features share: how sound is read, brought to their rate, and cut into frames."""

import math
import os
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, Self, get_args, get_type_hints

import numpy as np
from msgspec import Meta
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from tinycc.arguments import Expected
from tinycc.audio.files import open_sound, read_samples
from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

FULL_SCALE = 32768
FILTER_BITS = 14
TAPS_PER_FACTOR = 16
CUTOFF = 0.9
"""Of the low-pass filter, as a share of the new Nyquist rate."""
MOST_FRAMES, LARGEST_FACTOR, LONGEST_CLIP, MOST_CHANNELS = 4096, 48, 1 << 24, 8
SETTING_KINDS = {
    int: Expected("a whole number of 0 or more", Annotated[int, Meta(ge=0, lt=10**9)]),
    float: Expected("a number of 0 or more", Annotated[float, Meta(ge=0, lt=1e9)]),
    bool: Expected("true or false", bool),
}

Rule = tuple[bool, str]
"""Whether it holds, and what it says."""


@dataclass(frozen=True)
class AudioSpec:
    """docs/audio.md describes each setting."""

    sample_rate: int
    window: int
    """In samples, like `step`."""
    step: int
    fft: int
    mel_bands: int
    frames: int = 0
    """In one input of the model. With 0, as many as the model takes, or as the sound has."""
    _: KW_ONLY
    lead_in: bool = False
    """Whether silence comes before the clip, so that the first frame ends after one step."""
    center: Literal["no", "zeros", "reflect"] = "no"
    """What pads both ends of the clip, so that each frame is centred on a multiple of the step."""
    clip: int = 0
    """The samples of a centred clip, which the frames do not fix. With 0, the roundest number that gives them."""
    time_last: bool = False
    """Whether the features are [width, frames]."""
    input_rate: int = 0
    """The microphone's rate, if it is a whole multiple of `sample_rate`."""

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(type(self)).items():
            if kind is not KW_ONLY:
                expected = SETTING_KINDS.get(kind) or Expected(" or ".join(map(repr, get_args(kind))), kind)
                expected.check(f"the audio setting {name}", getattr(self, name))
        for holds, rule in self._rules():
            if not holds:
                raise TinyccError(f"in the audio settings, {rule}")
        if self.input_rate % self.sample_rate or self.factor > LARGEST_FACTOR:
            raise TinyccError(
                f"audio at {self.input_rate} Hz is not {self.sample_rate} Hz times a whole number up to "
                f"{LARGEST_FACTOR}; record or resample it at such a rate"
            )
        if self.clip_samples > LONGEST_CLIP:
            raise TinyccError(f"in the audio settings, the frames may span at most {LONGEST_CLIP:,} samples")
        if self.is_centred and self.frames and self.clip_samples < self.window * self.factor:
            raise TinyccError("in the audio settings, a centred clip must be at least a window long")

    def _rules(self) -> list[Rule]:
        clip_frames = 1 + self.clip // max(self.step, 1)
        return [
            (self.sample_rate > 0, "sample_rate must be above 0"),
            (1 < self.step <= self.window <= self.fft, "step must be from 2 to window, and window at most fft"),
            (self.frames <= MOST_FRAMES, f"frames must be at most {MOST_FRAMES}"),
            (0 < self.mel_bands <= self.fft // 2, "mel_bands must be from 1 to half of fft"),
            (not (self.lead_in and self.is_centred), "center takes the place of lead_in"),
            (self.center != "reflect" or self.window % 2 == 0, "a window must be even to be centred by reflection"),
            (self.is_centred or not self.clip, "clip needs center; without that, the frames fix a clip's length"),
            (not self.clip or self.frames in (0, clip_frames), f"clip gives {clip_frames} frames, not {self.frames}"),
        ]

    @property
    def factor(self) -> int:
        return self.input_rate // self.sample_rate or 1

    @property
    def is_centred(self) -> bool:
        return self.center != "no"

    @property
    def needs_whole_clip(self) -> bool:
        """Whether a frame's features change with the frames around it, so that none can be kept for later."""
        return False

    @property
    def width(self) -> int:
        """The features of one frame."""
        return self.mel_bands

    @property
    def shape(self) -> tuple[int, int]:
        return (self.width, self.frames) if self.time_last else (self.frames, self.width)

    @property
    def lead(self) -> int:
        """The samples of padding in the first frame."""
        if self.is_centred:
            return math.ceil(self.window / 2)
        return self.window - self.step if self.lead_in else 0

    @property
    def clip_samples(self) -> int:
        """At the input rate: those that fill one input of the model, in whole steps unless the frames are centred."""
        least = (max(self.frames, 1) - 1) * self.step
        if not self.is_centred:
            return (math.ceil((self.window - self.lead) / self.step) * self.step + least) * self.factor
        units = self.sample_rate, max(self.sample_rate // 10, 1), 1
        lengths = (math.ceil(least / unit) * unit for unit in units)
        return (self.clip or next(length for length in lengths if length < least + self.step)) * self.factor

    def seconds_to(self, frames: int) -> float:
        """The time at which so many frames are complete."""
        return (self.window - self.lead + (frames - 1) * self.step) / self.sample_rate

    @cached_property
    def low_pass(self) -> Array:
        """A windowed sinc with `FILTER_BITS` binary places."""
        taps = TAPS_PER_FACTOR * self.factor + 1
        response = np.sinc((np.arange(taps) - taps // 2) * CUTOFF / self.factor) * np.hamming(taps)
        return np.asarray(np.round(response / response.sum() * (1 << FILTER_BITS)), np.int16)

    def fitted_to(self, graph: Graph) -> Self:
        """With the frames that the model takes, if their number was left open."""
        if self.frames or not graph.inputs:
            return self
        return replace(self, frames=max(graph.inputs[0].type.size // self.width, 1))

    def features(self, audio: ArrayLike) -> Array:
        """What the generated C computes, before quantization, for a clip or a first axis of clips."""
        clips = self.clips(audio)
        if clips.ndim == 1:
            return self._features_of_clip(clips)
        if not len(clips):
            return np.empty((0, *self.shape), np.float32)
        return np.stack([self._features_of_clip(clip) for clip in clips])

    def clips(self, audio: ArrayLike) -> Array:
        """int16 samples, or floats in [-1, 1], as int16 clips of `clip_samples`. A short clip ends in silence."""
        samples = as_int16(audio)
        length = self.clip_samples
        if not (self.frames or self.clip):
            length = max(samples.shape[-1], self.window * self.factor)
        if (missing := length - samples.shape[-1]) < 0:
            raise TinyccError(f"a clip has {samples.shape[-1]:,} samples; cut it to {length:,}")
        padding = [(0, 0)] * (samples.ndim - 1) + [(0, missing)]
        return np.pad(samples, padding)

    def with_tail(self, samples: Array, factor: int = 1) -> Array:
        """With the padding that completes the last frames of a centred clip, at `factor` times `sample_rate`."""
        tail = (0, (self.window - self.lead) * factor if self.is_centred else 0)
        return np.pad(samples, tail, "reflect" if self.center == "reflect" else "constant")

    def read(self, path: str | os.PathLike[str]) -> Array:
        """A sound file at the input rate as int16 samples, with its channels averaged."""
        with open_sound(path) as sound:
            self.check_rate(path, sound.samplerate)
            return as_int16(read_samples(path, sound, len(sound)))

    def check_rate(self, path: str | os.PathLike[str], rate: int) -> None:
        if rate != (expected := self.sample_rate * self.factor):
            way_out = "resample it" if rate % self.sample_rate else f"give --audio-rate {rate}, or resample it"
            raise TinyccError(f"{path} is at {rate} Hz, not {expected}; {way_out}")

    def _features_of_clip(self, samples: Array) -> Array:
        if self.factor > 1:
            sums = np.convolve(samples.astype(np.float64), self.low_pass)[self.factor - 1 : len(samples) : self.factor]
            samples = np.clip(np.floor(sums / (1 << FILTER_BITS) + 0.5), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
        padded = np.pad(self.with_tail(samples), (self.lead, 0), "reflect" if self.center == "reflect" else "constant")
        features = self._features_of_frames(sliding_window_view(padded, self.window)[:: self.step], samples)
        return np.asarray(features.T if self.time_last else features, np.float32)

    def _features_of_frames(self, frames: Array, clip: Array) -> Array:
        """[frames, width] from int16 [frames, window]."""
        raise NotImplementedError


def as_int16(audio: ArrayLike) -> Array:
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
