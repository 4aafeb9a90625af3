"""Scores a model's first output against labels, one sample at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array
from tinycc.compression.channel_errors import by_channel, channel_axes
from tinycc.compression.drift import Loss
from tinycc.data.heads import Labels, predicted_classes


class ClassScore(NamedTuple):
    label: int
    samples: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Classification:
    """`counts[true, predicted]`. Precision, recall and F1 are means over the classes that are given or predicted."""

    counts: Counter[tuple[int, int]]

    @property
    def labels(self) -> list[int]:
        return sorted({label for pair in self.counts for label in pair})

    @property
    def confusion(self) -> list[list[int]]:
        """A row for each true class among `labels`, and a column for each predicted one."""
        labels = self.labels
        return [[self.counts[true, predicted] for predicted in labels] for true in labels]

    @property
    def classes(self) -> list[ClassScore]:
        given, chosen = Counter[int](), Counter[int]()
        for (true, predicted), count in self.counts.items():
            given[true] += count
            chosen[predicted] += count
        scores = []
        for label in self.labels:
            hits, samples, choices = self.counts[label, label], given[label], chosen[label]
            precision, recall = hits / (choices or 1), hits / (samples or 1)
            scores.append(ClassScore(label, samples, precision, recall, f1=2 * hits / (samples + choices)))
        return scores

    @property
    def accuracy(self) -> float:
        return sum(count for (true, predicted), count in self.counts.items() if true == predicted) / self.counts.total()

    @property
    def metrics(self) -> dict[str, float]:
        precision, recall, f1 = np.mean([(x.precision, x.recall, x.f1) for x in self.classes], axis=0).tolist()
        return {"accuracy": self.accuracy, "precision": precision, "recall": recall, "f1": f1}


@dataclass(frozen=True)
class Regression:
    """`element_maes` has the mean absolute error of each element, in the output's shape."""

    mae: float
    mse: float
    element_maes: Array = field(compare=False, repr=False)

    @property
    def metrics(self) -> dict[str, float]:
        return {"mae": self.mae, "mse": self.mse}


Score = Classification | Regression


class Scorer:
    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self._counts: Counter[tuple[int, int]] = Counter()
        self._samples, self._absolute_errors, self._squared_errors = 0, np.zeros(()), 0.0

    def add(self, row: int, outputs: Sequence[Array]) -> None:
        wanted, width = self.labels.values[row], self.labels.width
        if width:
            self._counts.update(zip(wanted.tolist(), predicted_classes(outputs[0], width).tolist(), strict=True))
        else:
            error = np.subtract(outputs[0].reshape(-1), wanted, dtype=np.float64)
            self._absolute_errors = self._absolute_errors + abs(error).reshape(outputs[0].shape)
            self._squared_errors += float((error * error).mean())
        self._samples += 1

    @property
    def score(self) -> Score:
        if self.labels.width:
            return Classification(self._counts)
        maes = self._absolute_errors / self._samples
        return Regression(float(maes.mean()), self._squared_errors / self._samples, maes)


def drop(original: Score, compiled: Score) -> float:
    """In percent: the points of accuracy lost, or how much the mean absolute error grew."""
    if isinstance(original, Classification) and isinstance(compiled, Classification):
        return 100 * (original.accuracy - compiled.accuracy)
    return 100 * (compiled.metrics["mae"] - original.metrics["mae"]) / (original.metrics["mae"] or 1e-30)


def channel_losses(original: Regression, compiled: Regression) -> Iterator[Loss]:
    """How much the mean absolute error of the worst channel grew, along each axis that may hold channels."""
    for axis in channel_axes(original.element_maes.shape):
        before, after = (by_channel(score.element_maes, axis) for score in (original, compiled))
        growth = (after - before) / np.where(before > 0, before, original.mae or 1e-30)
        worst = growth.argmax()
        yield Loss(float(growth[worst]), f"the error of channel {worst} (axis {axis}) grew by {growth[worst]:.1%}")
