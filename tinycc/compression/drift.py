"""How far compression moved a model's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array
from tinycc.data.dataset import Dataset
from tinycc.data.heads import class_axis, predicted_classes, squashing_node


@dataclass
class ErrorSums:
    """Running totals over pairs of tensors."""

    squared_error: float = 0.0
    squared_size: float = 0.0
    largest: float = 0.0

    def add(self, original: Array, changed: Array) -> None:
        error = np.subtract(changed.reshape(-1), original.reshape(-1), dtype=np.float64)
        self.squared_error += float(error @ error)
        self.squared_size += float(np.square(original, dtype=np.float64).sum())
        self.largest = max(self.largest, float(abs(error).max()))

    @property
    def relative(self) -> float:
        """The error's root mean square, as a share of the original's."""
        return float((self.squared_error / (self.squared_size or 1)) ** 0.5)


@dataclass(frozen=True)
class Drift:
    """Errors are those of the output that moved most. `agreement` is the share of classes that stayed the same."""

    samples: int
    source: str
    relative_error: float
    largest_error: float
    agreement: float | None

    @property
    def share(self) -> float:
        """Of the samples whose class changed; with no classes, the relative error."""
        return self.relative_error if self.agreement is None else 1 - self.agreement


class DriftMeter:
    """Takes the real outputs of a graph, and of its compressed form, for one sample after another."""

    def __init__(self, graph: Graph) -> None:
        self._sums = [ErrorSums() for _ in graph.outputs]
        self._width = class_axis(graph) if squashing_node(graph, graph.outputs[0]) else None
        self._count, self._agreeing = 0, 0.0

    def add(self, original: Sequence[Array], changed: Sequence[Array]) -> None:
        for total, before, after in zip(self._sums, original, changed, strict=True):
            total.add(before, after)
        if self._width:
            same = predicted_classes(original[0], self._width) == predicted_classes(changed[0], self._width)
            self._agreeing += float(same.mean())
        self._count += 1

    def drift(self, data: Dataset) -> Drift:
        worst = max(self._sums, key=lambda total: total.relative)
        agreement = self._agreeing / self._count if self._width else None
        return Drift(self._count, PurePath(data.name).name, worst.relative, worst.largest, agreement)
