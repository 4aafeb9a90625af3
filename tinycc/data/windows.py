"""Cuts a sensor's log, which has a row for each time step, into the windows that a model takes."""

import logging
import math
import operator
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.types import Array
from tinycc.data.dataset import is_streaming
from tinycc.data.heads import squashing_node
from tinycc.errors import TinyccError

log = logging.getLogger("tinycc")


class Step(NamedTuple):
    numbers: Array
    labels: tuple[str, ...]
    times: tuple[float, ...]
    """One for each column of times, and NaN where it cannot be read."""


@dataclass(frozen=True)
class Windows:
    port: Value
    hop: int | None
    """Rows from the start of one window to the next. By default, windows do not overlap."""
    graph: Graph

    @property
    def widths(self) -> list[int]:
        """How many numbers a row may hold. A flat input hides its channels, so only `hop` makes it a window."""
        type, axes = self.port.type, self._axes
        if len(axes) == 2:
            return sorted({*axes, type.size})
        if len(axes) == 1 and self.hop:
            return [width for width in range(1, math.isqrt(type.size) + 1) if not type.size % width] + [type.size]
        return [1, type.size] if len(axes) == 1 and type.rank > 2 else [type.size]

    @property
    def _axes(self) -> list[int]:
        return [length for length in self.port.type.shape if length > 1]

    def _keeps_classes_apart(self, label_columns: int) -> bool:
        """If not, a window has its last row's label: a wanted output may change with each, and a stream has no gaps."""
        output = self.graph.outputs[0]
        is_class = label_columns < output.type.size or squashing_node(self.graph, output) is not None
        return is_class and not is_streaming(self.graph)

    def cut(self, path: Path, steps: Iterable[Step], channels: int, label_columns: int) -> Iterator[Step]:
        """Each window as one step, whose numbers are in the input's order."""
        length = self.port.type.size // channels
        hop, is_channels_first = self.hop or length, self._axes == [channels, length]
        if is_channels_first and channels == length:
            raise TinyccError(
                f"either axis of input {self.port.name!r}, a {self.port.type}, may be time; "
                f"cut {path} into windows, and give them as .npz"
            )
        keeps_classes_apart = self._keeps_classes_apart(label_columns)
        window, latest, label = deque[Array](maxlen=length), tuple[float, ...](), tuple[str, ...]()
        rows_in_stretch, count, untimed, labels_met, labels_used = 0, 0, 0, set(), set()
        for step in steps:
            # Time goes back where one recording follows another.
            if any(map(operator.lt, step.times, latest)) or (keeps_classes_apart and step.labels != label):
                rows_in_stretch = 0
            latest, label = step.times, step.labels
            untimed += bool(latest) and all(map(math.isnan, latest))
            window.append(step.numbers)
            rows_in_stretch += 1
            labels_met.add(label)
            if rows_in_stretch >= length and (rows_in_stretch - length) % hop == 0:
                count += 1
                labels_used.add(label)
                yield step._replace(numbers=np.stack(window, axis=1 if is_channels_first else 0).ravel())
        if not count:
            raise TinyccError(
                f"the model takes {length:,} time steps, and {path} never has as many rows in order of time with "
                "one label; give longer recordings, or --data-label none"
            )
        log.warning(f"{path}: {count:,} windows of {length:,} rows, one every {hop:,} rows")
        if untimed:
            log.warning(
                f"Warning: the time cannot be read in {untimed:,} rows of {path}, so a window may span two recordings. "
                "Write it as a plain number, or as 2024-03-14 10:00:00.5."
            )
        if keeps_classes_apart and (lost := sorted(map(" ".join, labels_met - labels_used))):
            log.warning(f"Warning: {path} has no {length:,} rows on end of {', '.join(lost[:8])}, so no such sample.")
