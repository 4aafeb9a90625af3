"""Turns a stream of scores into detections, as the generated `NAME_audio_detect` does."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

MOST_SMOOTHING, LONGEST_HOLD_OFF, LARGEST_THRESHOLD = 256, 3600, 1e9


class Detection(NamedTuple):
    seconds: float
    class_index: int
    score: float
    """Smoothed."""


@dataclass(frozen=True)
class Detector:
    """A class is detected when the mean of its last `smoothing` scores is the highest, and above the threshold."""

    threshold: float
    smoothing: int = 1
    hold_off: float = 1.0
    """The least seconds from one detection to the next."""
    background: tuple[int, ...] = ()
    """Classes such as silence, which are never detected."""

    def __post_init__(self) -> None:
        if not abs(self.threshold) < LARGEST_THRESHOLD:
            raise TinyccError(f"--audio-threshold takes a score such as 0.85, not {self.threshold}")
        if not 1 <= self.smoothing <= MOST_SMOOTHING:
            raise TinyccError(f"--audio-smoothing takes from 1 to {MOST_SMOOTHING} scores, not {self.smoothing}")
        if not 0 <= self.hold_off <= LONGEST_HOLD_OFF:
            raise TinyccError(f"--audio-hold-off takes from 0 to {LONGEST_HOLD_OFF} seconds, not {self.hold_off}")

    def keywords(self, classes: int) -> list[int]:
        """The classes that can be detected."""
        keywords = [index for index in range(classes) if index not in self.background]
        if not keywords or not all(index in range(classes) for index in self.background):
            raise TinyccError(f"--audio-background takes some of the model's classes, from 0 to {classes - 1}, not all")
        return keywords

    def runs_held_off(self, period: float) -> int:
        """Those after a detection that cannot give another, if a run comes every `period` seconds."""
        return max(math.ceil(round(self.hold_off / period, 6)) - 1, 0)

    def sums(self, scores: Array) -> Array:
        """Each keyword's last `smoothing` scores, added up in the C's order, for every run that has so many."""
        keywords, runs = self.keywords(scores.shape[1]), max(len(scores) - self.smoothing + 1, 0)
        sums = np.zeros((runs, len(keywords)), np.float32)
        for age in range(self.smoothing):
            sums += scores[age : age + runs, keywords]
        return sums

    def detections(self, scores: ArrayLike, period: float, start: float = 0.0) -> list[Detection]:
        """From real scores of [runs, classes], which come every `period` seconds from `start`."""
        table = np.asarray(scores, np.float32)
        if not len(table):
            return []
        table = table.reshape(len(table), -1)
        keywords, sums = self.keywords(table.shape[1]), self.sums(table)
        found, earliest = [], 0
        for run in np.flatnonzero(sums.max(axis=1) > np.float32(self.threshold) * np.float32(self.smoothing)).tolist():
            if run >= earliest:
                seconds, best = start + (run + self.smoothing - 1) * period, sums[run].argmax()
                found.append(Detection(seconds, keywords[best], float(sums[run, best]) / self.smoothing))
                earliest = run + 1 + self.runs_held_off(period)
        return found
