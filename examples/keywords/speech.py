"""Clips of spoken words, split by speaker."""

from dataclasses import dataclass

import numpy as np

from examples.common.command import Arrays, Options
from tinycc import audio

SPEC = audio.spec("kws-8khz")
TEST_SHARE = 4
"""One speaker in so many is kept for testing."""
MOST_SHIFT = SPEC.sample_rate // 8
LOG_GAINS, LOG_HISS = (-1, 0.5), (-1, 4)
"""The ranges of their natural logarithms. Hiss is in steps of int16."""

Examples = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Clips:
    samples: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Clips":
        return Clips(self.samples[rows], self.labels[rows])

    def examples(self, variants: int = 0) -> Examples:
        """Features and labels: of the clips, and of so many variants of each that start and sound a little apart."""
        random, features = np.random.default_rng(0), [SPEC.features(self.samples)]
        for _ in range(variants):
            shifted = np.stack([np.roll(clip, random.integers(-MOST_SHIFT, MOST_SHIFT)) for clip in self.samples])
            gains = np.exp(random.uniform(*LOG_GAINS, (len(shifted), 1)))
            hiss = np.exp(random.uniform(*LOG_HISS, (len(shifted), 1)))
            varied = gains * shifted + hiss * random.standard_normal(shifted.shape, np.float32)
            features.append(SPEC.features(varied.clip(-32768, 32767).astype(np.int16)))
        return np.concatenate(features)[..., None].astype(np.float32), np.tile(self.labels, 1 + variants)


@dataclass(frozen=True)
class Speech:
    words: list[str]
    train: Clips
    test: Clips
    owner: Clips
    """The speaker with the most clips, who is in neither of the others."""


def load_speech(options: Options) -> Speech:
    keys = ["x", "y", "speaker", "classes"]
    arrays = options.load("speech_commands_8khz.npz", keys) if options.data else _synthetic()
    clips, speakers = Clips(arrays["x"], arrays["y"]), np.unique(arrays["speaker"], return_inverse=True)[1]
    is_owner, is_test = speakers == np.bincount(speakers).argmax(), speakers % TEST_SHARE == 0
    return Speech(arrays["classes"].tolist(), clips[~is_test & ~is_owner], clips[is_test & ~is_owner], clips[is_owner])


def _synthetic(count: int = 480) -> Arrays:
    """Whistles in noise. Each speaker has a pitch of their own."""
    random, glides = np.random.default_rng(0), {"level": 0, "rising": 1, "falling": -1, "soaring": 2.5}
    labels, speakers = np.arange(count) % len(glides), np.arange(count) // 40
    time = np.arange(SPEC.clip_samples) / SPEC.sample_rate - random.uniform(0.4, 0.6, (count, 1))
    pitch = (600 + 30 * speakers[:, None]) * np.exp(np.array([*glides.values()])[labels, None] * time)
    whistles = np.sin(2 * np.pi * pitch.cumsum(axis=1) / SPEC.sample_rate) * np.exp(-((time / 0.2) ** 2))
    samples = (6000 * whistles + random.normal(0, 200, whistles.shape)).astype(np.int16)
    return {"x": samples, "y": labels, "speaker": speakers, "classes": np.array([*glides])}
