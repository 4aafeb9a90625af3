"""Where a detector's outputs hold its candidate boxes, for each family of detector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array, Shape
from tinycc.errors import TinyccError
from tinycc.vision.pictures import PictureShape

SSD_PRESET = "ssd-mobilenet"


class Coding(StrEnum):
    """What a candidate's four numbers are."""

    CELL = "cell"
    """There are none: the box is two cells wide, around its own."""
    CENTRE = "centre"
    """x, y, width and height, in `units`."""
    CORNERS = "corners"
    """Top, left, bottom and right."""
    GRID = "grid"
    """The logits of x and y within the cell, and the logarithms of the size over the anchor's."""
    OFFSETS = "offsets"
    """Ten times y and x from the anchor in its sizes, and five times the logarithms of the height and width."""


class Field(NamedTuple):
    """Number `k` of candidate `i` is element `start + i * step + k * stride` of an output."""

    output: int
    start: int
    step: int
    stride: int = 1


@dataclass(frozen=True, eq=False)
class Head:
    coding: Coding
    count: int
    classes: int
    scores: Field
    first_label: int = 0
    """It is 1 where class 0 is the background."""
    box: Field | None = None
    objectness: Field | None = None
    labels: Field | None = None
    """Where the model has already chosen each candidate's class, and `scores` has one number."""
    logits: bool = False
    units: tuple[float, float] = (1, 1)
    """As shares of the input's width and height. For a grid, those of a cell."""
    columns: int = 1
    anchors: Array | None = None
    """For a grid, the width and height of each box in a cell. Otherwise y, x, height and width for each candidate."""


def heads_of(family: str, outputs: Sequence[Array], picture: PictureShape, anchors: Array | str | None) -> list[Head]:
    """`outputs` are real ones for some picture, which show their units."""
    if family == "yolo":
        shape = outputs[0].shape
        family = "yolov3" if len(shape) == 4 else "yolov8" if shape[-1] > shape[len(shape) - 2] else "yolov5"
    if family not in _FAMILIES:
        raise TinyccError(f"--boxes takes yolo, {', '.join(_FAMILIES)}, not {family!r}")
    heads = _FAMILIES[family](outputs, picture, anchors)
    if not heads:
        shapes = ", ".join(str(list(x.shape)) for x in outputs)
        raise TinyccError(f"the outputs, {shapes}, are not those of {family}; choose another kind of --boxes")
    if anchors is not None and heads[0].anchors is None:
        raise TinyccError("this model's boxes need no anchors; leave out --anchors")
    return heads


def _are_logits(scores: Array) -> bool:
    return bool(scores.min() < 0 or scores.max() > 1.01)


def _fomo(outputs: Sequence[Array], picture: PictureShape, anchors: Array | str | None) -> list[Head]:
    if outputs[0].ndim != 4 or outputs[0].shape[3] < 2 or _are_logits(outputs[0]):
        return []
    _, rows, columns, depth = outputs[0].shape
    cell = 1 / columns, 1 / rows
    return [Head(Coding.CELL, rows * columns, depth - 1, Field(0, 1, depth), 1, units=cell, columns=columns)]


def _decoded_yolo(outputs: Sequence[Array], picture: PictureShape, has_objectness: bool) -> list[Head]:
    table, first_score = outputs[0].squeeze(), 5 if has_objectness else 4
    if table.ndim != 2 or min(table.shape) <= first_score:
        return []
    # Version 5 has a row for each candidate, and later versions a column, unless they have been transposed.
    in_rows = has_objectness or table.shape[0] > table.shape[1]
    count, depth = table.shape if in_rows else table.shape[::-1]
    step, stride = (depth, 1) if in_rows else (1, count)
    box, objectness, scores = (Field(0, start * stride, step, stride) for start in (0, 4, first_score))
    in_pixels = (table[:, :2] if in_rows else table[:2]).max() > 2
    units = (1 / picture.width, 1 / picture.height) if in_pixels else (1, 1)
    return [
        Head(
            Coding.CENTRE,
            count,
            depth - first_score,
            scores,
            0,
            box,
            objectness if has_objectness else None,
            units=units,
        )
    ]


def _yolo_grids(outputs: Sequence[Array], picture: PictureShape, anchors: Array | str | None) -> list[Head]:
    if any(x.ndim != 4 for x in outputs):
        return []
    if not isinstance(anchors, np.ndarray) or anchors.size % (2 * len(outputs)):
        raise TinyccError(
            f"give --anchors as the model's .cfg has them: a width and a height in pixels for each, and as many for "
            f"each of the {len(outputs)} outputs"
        )
    sizes = anchors.reshape(len(outputs), -1, 2) / (picture.width, picture.height)
    finest_first = sorted(range(len(outputs)), key=lambda index: -outputs[index].size)
    heads = []
    for index, own in zip(finest_first, sizes, strict=True):
        _, rows, columns, channels = outputs[index].shape
        depth, rest = divmod(channels, len(own))
        if rest or depth < 6:
            return []
        box, objectness, scores = (Field(index, start, depth) for start in (0, 4, 5))
        head = Head(Coding.GRID, rows * columns * len(own), depth - 5, scores, 0, box, objectness, logits=True)
        heads.append(replace(head, units=(1 / columns, 1 / rows), columns=columns, anchors=own.astype(np.float32)))
    return heads


def _ssd(outputs: Sequence[Array], picture: PictureShape, anchors: Array | str | None) -> list[Head]:
    shapes: list[Shape] = [x.squeeze(0).shape if x.shape[:1] == (1,) else x.shape for x in outputs]
    boxes = [index for index, shape in enumerate(shapes) if len(shape) > 1 and shape[-1] == 4]
    if not boxes or len(outputs) not in (2, 4):
        return []
    if len(outputs) == 4:  # After TFLite's post-processing, in TensorFlow 1's order or in TensorFlow 2's.
        labels, scores = (Field(index, 0, 1) for index in ((1, 2) if boxes[0] == 0 else (3, 0)))
        count = outputs[boxes[0]].size // 4
        fits = outputs[labels.output].size == outputs[scores.output].size == count
        return [Head(Coding.CORNERS, count, 1, scores, 0, Field(boxes[0], 0, 4), labels=labels)] if fits else []
    # With three classes both outputs are four wide, but the scores' background is far from the rest.
    index = min(boxes, key=lambda index: np.ptp(outputs[index].reshape(-1, 4).mean(axis=0)))
    count, depth = outputs[index].size // 4, shapes[1 - index][-1]
    if outputs[1 - index].size != count * depth:
        return []
    anchors = mobilenet_anchors(picture) if isinstance(anchors, str) else anchors
    if anchors is None or anchors.size != 4 * count:
        raise TinyccError(
            f"give --anchors for the {count:,} boxes: a .npy file of y, x, height and width from 0 to 1, or "
            f"{SSD_PRESET} if the model was trained with those"
        )
    background, logits = int(depth > 1), _are_logits(outputs[1 - index])
    scores, box, table = (
        Field(1 - index, background, depth),
        Field(index, 0, 4),
        anchors.astype(np.float32).reshape(-1, 4),
    )
    return [Head(Coding.OFFSETS, count, depth - background, scores, background, box, logits=logits, anchors=table)]


def mobilenet_anchors(picture: PictureShape) -> Array:
    """Those of TensorFlow's object detection API: six grids from a stride of 16, with scales from 0.2 to 0.95."""
    scales, anchors = [*np.linspace(0.2, 0.95, 6), 1.0], []
    for level in range(6):
        kinds = [(scales[level], ratio) for ratio in (1, 2, 1 / 2, 3, 1 / 3)]
        kinds = [(0.1, 1), *kinds[1:3]] if not level else [*kinds, (math.sqrt(scales[level] * scales[level + 1]), 1)]
        rows, columns = (math.ceil(length / (16 << level)) for length in picture[:2])
        for row, column in np.ndindex(rows, columns):
            centre = (row + 0.5) / rows, (column + 0.5) / columns
            anchors += [(*centre, scale / math.sqrt(ratio), scale * math.sqrt(ratio)) for scale, ratio in kinds]
    return np.array(anchors)


_FAMILIES = {
    "fomo": _fomo,
    "yolov3": _yolo_grids,
    "yolov5": lambda outputs, picture, anchors: _decoded_yolo(outputs, picture, has_objectness=True),
    "yolov8": lambda outputs, picture, anchors: _decoded_yolo(outputs, picture, has_objectness=False),
    "ssd": _ssd,
}
