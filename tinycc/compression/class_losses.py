"""The recall that each class loses. Accuracy alone would hide a rare class, such as a wake word."""

import math
from collections import Counter
from dataclasses import dataclass

from tinycc.compiler.types import Array

FEWEST_SAMPLES = 5
"""Classes with fewer samples than this are judged together."""
RARE_SHARE = 0.5
"""A class is rare if it has under this share of the samples that an even split would give it."""


@dataclass(frozen=True)
class ClassLoss:
    """Of a class's `samples`, how many each model recognizes. With no `label`, it is all the smallest classes."""

    label: int | None
    samples: int
    hits_before: int
    hits_after: int
    by_chance: int
    """The hits that near ties alone could cost. None are excused in a rare class."""

    @property
    def lost(self) -> int:
        return max(self.hits_before - self.hits_after - self.by_chance, 0)

    @property
    def lost_recall(self) -> float:
        return self.lost / self.samples

    def __str__(self) -> str:
        name = "the rarest classes" if self.label is None else f"class {self.label}"
        before, after = self.hits_before / self.samples, self.hits_after / self.samples
        return f"the recall of {name} fell from {before:.0%} to {after:.0%}"


class ClassMeter:
    """Counts the classes that two models choose."""

    def __init__(self) -> None:
        self._samples, self._hits_before, self._hits_after = Counter[int](), Counter[int](), Counter[int]()
        self._agreeing = 0

    def add(self, true: Array, before: Array, after: Array) -> None:
        self._samples.update(true.tolist())
        self._hits_before.update(true[before == true].tolist())
        self._hits_after.update(true[after == true].tolist())
        self._agreeing += int((before == after).sum())

    @property
    def agreement(self) -> float:
        return self._agreeing / self._samples.total()

    def worst(self) -> ClassLoss | None:
        """The class that lost most recall, if any lost some."""
        losses = [self._loss(label, [label]) for label, count in self._samples.items() if count >= FEWEST_SAMPLES]
        if smallest := [label for label, count in self._samples.items() if count < FEWEST_SAMPLES]:
            losses.append(self._loss(smallest[0] if len(smallest) == 1 else None, smallest))
        return max((loss for loss in losses if loss.lost), key=lambda loss: loss.lost_recall, default=None)

    def _loss(self, name: int | None, labels: list[int]) -> ClassLoss:
        samples, before, after = (
            sum(counts[label] for label in labels) for counts in (self._samples, self._hits_before, self._hits_after)
        )
        is_rare = samples / len(labels) < RARE_SHARE * self._samples.total() / len(self._samples)
        return ClassLoss(name, samples, before, after, 0 if is_rare else math.ceil(samples**0.5 / 2))
