"""How many keywords a model finds, and how many false alarms it raises, at each threshold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinycc.audio import Detector
from tinycc.compiler.types import Array
from tinycc.data.dataset import Dataset
from tinycc.data.heads import Labels

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The thresholds for probabilities. For other scores, their quantiles."""
BACKGROUND_NAMES = {"background", "background_noise", "noise", "silence", "unknown"}
NO_KEYWORD = -1


class ThresholdCurve:
    """A clip counts by its highest keyword score. For a streaming model, a clip is a file, and scores are smoothed."""

    def __init__(self, data: Dataset, labels: Labels, detector: Detector | None, names: Sequence[str]) -> None:
        assert labels.width
        named = tuple(index for index, name in enumerate(names) if name.strip("_").lower() in BACKGROUND_NAMES)
        self._chosen = [detector.threshold] if detector else []
        self._detector = detector or Detector(0, background=named if len(named) < labels.width > 1 else ())
        if data.recordings is None:
            self._detector = replace(self._detector, smoothing=1)
        self._keywords = self._detector.keywords(labels.width)
        self._recordings, self._labels = data.recordings, labels
        self._scores: defaultdict[int, list[Array]] = defaultdict(list)
        self._truths: dict[int, int] = {}

    def add(self, row: int, scores: Array) -> None:
        clip = row if self._recordings is None else int(self._recordings[row])
        label = int(self._labels.values[row, 0])
        if self._labels.width == 1:
            label -= 1  # A lone score is that of the label 1.
        self._truths[clip] = label if label in self._keywords else NO_KEYWORD
        self._scores[clip].append(scores.ravel())

    def as_dict(self) -> dict[str, Any]:
        peaks = np.array([self._peaks(scores) for scores in self._scores.values()])
        truths, highest = np.array(list(self._truths.values())), peaks.max(axis=1)
        is_keyword, is_right = truths != NO_KEYWORD, np.take(self._keywords, peaks.argmax(axis=1)) == truths
        finite = highest[np.isfinite(highest)]
        are_probabilities = finite.min(initial=0) >= 0 and finite.max(initial=0) <= 1
        thresholds = SHARES if are_probabilities else np.quantile(finite, SHARES).tolist()

        def point(threshold: float) -> dict[str, float | None]:
            fires = highest > np.float32(threshold)
            return {
                "threshold": threshold,
                "found": _share((fires & is_right)[is_keyword]),
                "confused": _share((fires & ~is_right)[is_keyword]),
                "false_alarms": _share(fires[~is_keyword]),
            }

        return {
            "keyword_clips": int(is_keyword.sum()),
            "other_clips": int((~is_keyword).sum()),
            "points": [point(threshold) for threshold in sorted({*thresholds, *self._chosen})],
        }

    def _peaks(self, scores: list[Array]) -> Array:
        """Of each keyword."""
        sums = self._detector.sums(np.stack(scores))
        return np.asarray(sums.max(axis=0, initial=-np.inf) / np.float32(self._detector.smoothing))


def _share(flags: Array) -> float | None:
    return float(flags.mean()) if len(flags) else None
