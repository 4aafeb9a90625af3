"""How far compression moved a model's outputs: each of them, and each channel or class within it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array
from tinycc.compression.channel_errors import ChannelError, ChannelMeter
from tinycc.compression.class_losses import ClassLoss, ClassMeter
from tinycc.data.heads import Labels, class_axis, predicted_classes, probability_mask, squashing_node

OUTPUT_LIMIT, CHANNEL_LIMIT, CHANGED_CLASS_LIMIT, RECALL_LIMIT = 0.05, 0.07, 0.1, 0.2
"""Past these a model is harmed: RMS errors, the share of samples that change class, and a class's lost recall."""
FEWEST_LOST = 3
"""Fewer lost samples than this do not show that a class is harmed."""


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
class Loss:
    """One way in which an output got worse, as a share and in words."""

    amount: float
    text: str


@dataclass(frozen=True)
class Harm(Loss):
    """A loss that is acceptable up to `limit`."""

    limit: float

    @property
    def severity(self) -> float:
        """1 at the limit."""
        return self.amount / self.limit


@dataclass(frozen=True)
class OutputDrift:
    """An output that chooses classes has `agreement`, the share of them that stayed the same. Others have channels."""

    name: str
    relative_error: float
    largest_error: float
    agreement: float | None
    worst_class: ClassLoss | None
    worst_channel: ChannelError | None

    @property
    def overall_harm(self) -> Harm:
        if self.agreement is None:
            return Harm(self.relative_error, f"{self.name} moved by {self.relative_error:.1%} RMS", OUTPUT_LIMIT)
        changed = 1 - self.agreement
        return Harm(changed, f"{changed:.1%} of the classes in {self.name} changed", CHANGED_CLASS_LIMIT)

    @property
    def channel_harms(self) -> list[Harm]:
        if not (channel := self.worst_channel):
            return []
        text = f"channel {channel.index} (axis {channel.axis}) of {self.name} moved by {channel.error:.1%} RMS"
        return [Harm(channel.error, text, CHANNEL_LIMIT)]

    @property
    def class_harms(self) -> list[Harm]:
        """The lost recall is a share of what the original had, so that a fall from 15% to 0 counts."""
        if not (loss := self.worst_class) or loss.lost < FEWEST_LOST:
            return []
        return [Harm(loss.lost / loss.hits_before, f"in {self.name} {loss}", RECALL_LIMIT)]

    @property
    def harms(self) -> list[Harm]:
        return [self.overall_harm, *self.channel_harms, *self.class_harms]


@dataclass(frozen=True)
class Drift:
    """The errors are those of the output that moved most, and `agreement` is the first output's."""

    samples: int
    source: str
    relative_error: float
    largest_error: float
    agreement: float | None
    outputs: tuple[OutputDrift, ...]


class _OutputMeter:
    def __init__(self, graph: Graph, index: int, is_classifier: bool) -> None:
        output = graph.outputs[index]
        self._name = f"output {index}" if len(graph.outputs) > 1 else "the output"
        self._width, self._sums = class_axis(graph, index), ErrorSums()
        self._holds_classes = not (is_classifier or output.type.quant or output.type.dtype.is_float)  # as from argmax
        chooses = is_classifier or self._holds_classes or squashing_node(graph, output)
        self._classes = ClassMeter() if chooses else None
        self._channels = None if chooses else ChannelMeter(probability_mask(graph, output))

    def add(self, original: Array, changed: Array, true_classes: Array | None) -> None:
        is_finite = np.isfinite(original)
        original, changed = np.where(is_finite, original, 0), np.where(is_finite, changed.reshape(original.shape), 0)
        self._sums.add(original, changed)
        if self._channels:
            self._channels.add(original, changed)
        if self._classes:
            before, after = self._chosen(original), self._chosen(changed)
            self._classes.add(before if true_classes is None else true_classes, before, after)

    def _chosen(self, output: Array) -> Array:
        return output.reshape(-1).astype(np.int64) if self._holds_classes else predicted_classes(output, self._width)

    def drift(self) -> OutputDrift:
        agreement, worst_class = (self._classes.agreement, self._classes.worst()) if self._classes else (None, None)
        worst_channel = self._channels.worst() if self._channels else None
        return OutputDrift(self._name, self._sums.relative, self._sums.largest, agreement, worst_class, worst_channel)


class DriftMeter:
    """Takes the real outputs of a graph, and of its compressed form, for one sample after another.

    Class `labels` show that the first output is a classifier's, even if it has no softmax.
    """

    def __init__(self, graph: Graph, labels: Labels | None = None) -> None:
        self._classes = labels.values if labels and labels.width else None
        self._count, is_labelled = 0, self._classes is not None
        self._meters = [_OutputMeter(graph, index, is_labelled and index == 0) for index in range(len(graph.outputs))]

    def add(self, original: Sequence[Array], changed: Sequence[Array], row: int | None = None) -> None:
        """`row` is the sample's row in the labels. Without it, the original's classes are taken to be right."""
        for index, (meter, before, after) in enumerate(zip(self._meters, original, changed, strict=True)):
            true_classes = None
            if index == 0 and self._classes is not None and row is not None:
                true_classes = self._classes[row]
            meter.add(before, after, true_classes)
        self._count += 1

    def outputs(self) -> tuple[OutputDrift, ...]:
        return tuple(meter.drift() for meter in self._meters)

    def drift(self, source: str) -> Drift:
        outputs = self.outputs()
        worst = max(outputs, key=lambda output: output.relative_error)
        name = PurePath(source).name
        return Drift(self._count, name, worst.relative_error, worst.largest_error, outputs[0].agreement, outputs)
