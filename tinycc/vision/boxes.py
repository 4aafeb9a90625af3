"""Turns a detector's outputs into boxes, as templates/boxes.c.jinja does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import dequantize, quantize
from tinycc.compiler.graph import Graph
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError
from tinycc.vision.heads import Coding, Field, Head, heads_of
from tinycc.vision.pictures import PictureShape

USUAL_THRESHOLD, MOST_BOXES = 0.5, 100
MOST_OVERLAP, MOST_CELL_OVERLAP = 0.45, 0.01
"""The intersection over union from which the weaker of two boxes of one class goes. Neighbouring cells exceed it."""


class Box(NamedTuple):
    """Its centre and its size are shares of the input's width and height."""

    x: float
    y: float
    width: float
    height: float
    score: float
    label: int


@dataclass(frozen=True, eq=False)
class BoxDecoder:
    heads: Sequence[Head]

    @classmethod
    def of(cls, graph: Graph, family: str, anchors: Array | str | None) -> "BoxDecoder":
        if not graph.inputs:
            raise TinyccError("the model has no input, so it is no detector; leave out --boxes")
        picture = PictureShape.of(graph.inputs[0], "what --boxes looks at")
        blank = [quantize(np.zeros(x.type.shape), x.type) for x in graph.inputs]
        outputs = [
            dequantize(x, port.type) for x, port in zip(Interpreter(graph).run(blank), graph.outputs, strict=True)
        ]
        return cls(heads_of(family.lower(), outputs, picture, anchors))

    @property
    def classes(self) -> int | None:
        """With any background. It is not known where the model chooses each box's class itself."""
        head = self.heads[0]
        return None if head.labels else head.first_label + head.classes

    @property
    def gives_only_places(self) -> bool:
        return self.heads[0].coding == Coding.CELL

    @property
    def most_overlap(self) -> float:
        return MOST_CELL_OVERLAP if self.gives_only_places else MOST_OVERLAP

    def boxes(self, outputs: Sequence[Array], threshold: float = USUAL_THRESHOLD, most: int = MOST_BOXES) -> list[Box]:
        """From one sample's real outputs, best first."""
        with np.errstate(all="ignore"):
            rows = np.concatenate([_candidates(head, [np.ravel(x) for x in outputs]) for head in self.heads])
        rows = rows[(rows[:, 4] >= np.float32(threshold)) & (rows[:, 2] > 0) & (rows[:, 3] > 0)]
        rows, found = rows[np.argsort(-rows[:, 4], kind="stable")], list[Box]()
        while len(rows) and len(found) < most:
            found.append(Box._make([*rows[0, :5].tolist(), int(rows[0, 5])]))
            rows = rows[1:][(rows[1:, 5] != rows[0, 5]) | ~(overlaps(rows[1:], rows[0]) > self.most_overlap)]
        return found


def overlaps(boxes: Array, box: Sequence[float] | Array) -> Array:
    """The intersection over union. Each starts with x, y, width and height."""
    centres, sizes, centre, size = boxes[:, :2], boxes[:, 2:4], np.asarray(box[:2]), np.asarray(box[2:4])
    sides = np.minimum(centres + sizes / 2, centre + size / 2) - np.maximum(centres - sizes / 2, centre - size / 2)
    common = np.maximum(sides, 0).prod(axis=1)
    return np.asarray(common / (sizes.prod(axis=1) + size.prod() - common))


def _candidates(head: Head, outputs: Sequence[Array]) -> Array:
    """A row for each, with the fields of `Box`."""
    index = np.arange(head.count)

    def read(field: Field, count: int = 1) -> Array:
        return np.asarray(
            outputs[field.output][field.start + index[:, None] * field.step + np.arange(count) * field.stride]
        )

    def probability(x: Array) -> Array:
        return _logistic(x) if head.logits else x

    scores = read(head.scores, head.classes)
    label = read(head.labels)[:, 0] if head.labels else scores.argmax(axis=1) + head.first_label
    score = probability(scores.max(axis=1)) * (probability(read(head.objectness)[:, 0]) if head.objectness else 1)
    numbers = read(head.box, 4) if head.box else np.zeros((head.count, 4))
    return np.column_stack([*_places(head, index, numbers), score, label]).astype(np.float32)


def _places(head: Head, index: Array, numbers: Array) -> tuple[Array, Array]:
    """The centres and the sizes."""
    first, last = numbers[:, :2], numbers[:, 2:]
    if head.coding == Coding.CENTRE:
        return first * head.units, last * head.units
    if head.coding == Coding.CORNERS:
        return (first + last)[:, ::-1] / 2, (last - first)[:, ::-1]
    if head.anchors is None:
        return (_cells(head, index) + 0.5) * head.units, (last + 2) * head.units
    if head.coding == Coding.GRID:
        cell, anchor = np.divmod(index, len(head.anchors))
        return (_cells(head, cell) + _logistic(first)) * head.units, np.exp(last) * head.anchors[anchor]
    centres, sizes = head.anchors[:, :2], head.anchors[:, 2:]
    return (centres + first / 10 * sizes)[:, ::-1], (np.exp(last / 5) * sizes)[:, ::-1]


def _cells(head: Head, cell: Array) -> Array:
    return np.column_stack([cell % head.columns, cell // head.columns])


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))
