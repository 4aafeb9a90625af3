"""Sound files as clips of the length that a model takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from tinycc.audio import AudioSpec, MicroSpec
from tinycc.audio.files import open_sound, read_samples
from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

SPARE_SHARE = 0.05
"""A sound may be this much longer than a clip: frames seldom fill a whole second."""
REMEMBERED_FILES = 64


def is_about_one_clip(samples: int, clip_samples: int) -> bool:
    return samples <= clip_samples * (1 + SPARE_SHARE)


@dataclass(frozen=True)
class Sounds:
    """`hop` is the samples from one clip of a long sound to the next. Without it, a long sound is refused."""

    port: Value
    audio: AudioSpec | None
    hop: int | None
    file_at_rate: dict[int, Path] = field(default_factory=dict)
    """Of all the folders that were read for this model."""

    @property
    def clip_samples(self) -> int:
        return self.audio.clip_samples if self.audio else self.port.type.size

    def starts(self, path: Path) -> Sequence[int]:
        """Where the file's clips start. Every file is checked here, since calibration reads only some."""
        if not self.audio and max(self.port.type.shape, default=1) < self.port.type.size:
            raise TinyccError(
                f"input {self.port.name!r} is {self.port.type}, not a waveform; say how it is made with --audio"
            )
        with open_sound(path) as sound:
            rate, length = sound.samplerate, len(sound)
        self._check_rate(path, rate)
        if is_about_one_clip(length, self.clip_samples):
            return [0]
        if not self.hop:
            raise TinyccError(
                f"{path} lasts {length / rate:.3g} s, and the model takes {self.clip_samples / rate:.3g} s; trim it to "
                f"the part that matters, or give --data-hop {self.clip_samples} to make a sample of every part"
            )
        return range(0, length - self.clip_samples + 1, self.hop)

    def read(self, path: Path, start: int) -> Array:
        """Features, or else the waveform from -1 to 1. A short sound ends in silence."""
        if start and isinstance(self.audio, MicroSpec):
            # The noise estimate carries on from the sound before, as it does on the device.
            first, phase = divmod(start, self.audio.step * self.audio.factor)
            features = self._features_of_file(path, phase)[first : first + self.audio.frames]
            return features.T if self.audio.time_last else features
        with open_sound(path) as sound:
            sound.seek(start)
            samples = read_samples(path, sound, self.clip_samples)
        return self.audio.features(samples) if self.audio else np.pad(samples, (0, self.clip_samples - len(samples)))

    @cached_property
    def _features_of_file(self) -> Callable[[Path, int], Array]:
        """Of all its frames from a first sample on."""
        assert self.audio
        spec = replace(self.audio, frames=0, clip=0, time_last=False)
        return lru_cache(REMEMBERED_FILES)(lambda path, start: spec.features(spec.read(path)[start:]))

    def _check_rate(self, path: Path, rate: int) -> None:
        if self.audio:
            self.audio.check_rate(path, rate)
        self.file_at_rate.setdefault(rate, path)
        if len(self.file_at_rate) > 1:
            files = " and ".join(f"{file} is at {hertz} Hz" for hertz, file in self.file_at_rate.items())
            raise TinyccError(f"{files}; resample all the files to the rate that the model was trained at")
