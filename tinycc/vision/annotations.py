"""The true boxes of a picture, and how a detector's compare with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinycc.compiler.types import Array
from tinycc.errors import TinyccError
from tinycc.vision.boxes import Box, overlaps
from tinycc.vision.feed import Region

LEAST_OVERLAP = 0.5
"""The intersection over union at which a box has found a true one."""
MOST_BYTES = 1 << 20


def annotation_file(picture: Path) -> Path | None:
    """As YOLO keeps them: beside the picture, or in a folder `labels` beside its folder `images`."""
    parts = picture.with_suffix(".txt").parts
    moved = (Path(*parts[:index], "labels", *parts[index + 1 :]) for index, x in enumerate(parts) if x == "images")
    return next((path for path in (Path(*parts), *moved) if path.is_file()), None)


def true_boxes(picture: Path, seen: Region) -> Array:
    """Rows of class, x, y, width and height, in the part that the model sees. With no file there is no object."""
    if not (path := annotation_file(picture)):
        return np.zeros((0, 5))
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MOST_BYTES + 1)
    try:
        if len(text) > MOST_BYTES:
            raise ValueError
        rows = np.array(
            [np.asarray_chkfinite(line.split(), float).reshape(5) for line in text.splitlines() if line.split()]
        )
    except ValueError:
        raise TinyccError(f"{path} must have a line for each object: its class, x, y, width and height") from None
    rows = checked_boxes(rows, path)
    rows[:, 1:3], rows[:, 3:] = (rows[:, 1:3] - 0.5) / seen + 0.5, rows[:, 3:] / seen
    return np.asarray(rows[(np.abs(rows[:, 1:3] - 0.5) <= 0.5).all(axis=1)])


def checked_boxes(labels: Array, source: object) -> Array:
    """Without the rows of a negative class, which pad an array."""
    if labels.size % 5 or labels.dtype.kind not in "iuf":
        raise TinyccError(f"the labels of {source} are not boxes; give rows of class, x, y, width and height")
    rows = labels.reshape(-1, 5).astype(np.float64)
    rows = rows[~(rows[:, 0] < 0)]
    if not ((rows[:, 1:] >= 0) & (rows[:, 1:] <= 1.01)).all():
        raise TinyccError(f"the boxes of {source} lie outside the picture; give centres and sizes from 0 to 1")
    return rows


@dataclass
class Matches:
    """Counts over a data set."""

    by_centre: bool
    """For a detector that gives only places: it is enough that one lies in the true box."""
    found: int = 0
    true: int = 0
    right: int = 0

    def add(self, boxes: Sequence[Box], truth: Array) -> None:
        """The best boxes choose first, and each true one is found once."""
        self.found, self.true = self.found + len(boxes), self.true + len(truth)
        for box in boxes:
            if self.by_centre:
                fits = 1.0 * (np.abs(truth[:, 1:3] - box[:2]) <= truth[:, 3:] / 2 + np.divide(box[2:4], 4)).all(axis=1)
            else:
                fits = overlaps(truth[:, 1:], box)
            fits = np.where(truth[:, 0] == box.label, fits, 0)
            if fits.max(initial=0) >= LEAST_OVERLAP:
                self.right, truth = self.right + 1, np.delete(truth, fits.argmax(), axis=0)

    @property
    def metrics(self) -> dict[str, float]:
        return {"precision": self.right / max(self.found, 1), "recall": self.right / max(self.true, 1)}
