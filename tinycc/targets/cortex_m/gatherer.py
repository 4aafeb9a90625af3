"""Makes a pixel's window one run of inputs that starts on a word."""

import math
from dataclasses import dataclass

from tinycc.kernel.contract import Routine, c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import block, lines
from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.windows import Image


@dataclass(frozen=True)
class Gatherer:
    image: Image
    depth: int
    """The channels that it takes of each tap."""
    must_copy: bool
    """Even a window that is such a run where it lies."""

    @classmethod
    def of(cls, layer: Contraction, *, must_copy: bool = False) -> "Gatherer":
        return cls(Image.of(layer), layer.weights.shape[3], must_copy)

    @property
    def is_needless(self) -> bool:
        """Whether each window is its own pixel, in whole words."""
        window = self.image.window
        is_pointwise = window.size == window.strides == (1, 1) and not window.is_padded
        return is_pointwise and self.depth % 4 == 0 and not self.must_copy

    @property
    def _tap_bytes(self) -> int:
        return self.depth * self.image.dtype.itemsize

    @property
    def _has_whole_rows(self) -> bool:
        """Whether the taps of a window's row lie side by side."""
        return self.depth == self.image.depth and self.image.window.dilations[1] == 1

    @property
    def _can_point(self) -> bool:
        """Whether a window with no padding in it can be read where it lies."""
        window = self.image.window
        rows_join = window.size[0] == 1 or (window.size[1] == self.image.shape[1] and window.dilations[0] == 1)
        return self._has_whole_rows and rows_join and self.depth % 4 == 0 and not self.must_copy

    def _edge_share(self, axis: int) -> float:
        """Of the windows, those that reach the padding along an axis."""
        window = self.image.window
        return min(sum(window.pads[axis]) / window.strides[axis] / self.image.output_size[axis], 1)

    def cycles(self, core: Core) -> float:
        """For the average pixel."""
        rows, columns = self.image.window.size
        per_tap = 14 * self._edge_share(1) + (0 if self._has_whole_rows else 4)
        copying = rows * (20 + (columns - 1) * per_tap) + 0.8 * rows * columns * self._tap_bytes
        if not self._can_point:
            return core.operations(copying)
        return core.operations(20 + copying * (1 - math.prod(1 - self._edge_share(axis) for axis in (0, 1))))

    def routine(self) -> Routine:
        image, window, depth, size = self.image, self.image.window, self.depth, self._tap_bytes
        (height, width, channels), type = image.shape, c_type(image.dtype)
        (rows, columns), pixels = window.size, image.output_size[1]
        copy = "memcpy" if size % 4 or size <= 8 else "tinycc_move"
        at = f"x + ((down - first) * {width} + across) * {channels}"
        each_tap = f"for (int j = 0; j < {columns}; j++, across += {window.dilations[1]}, to += {depth})"
        stored = f"down >= 0 && down < {height} && across >= 0"
        checked = block(
            each_tap,
            f"if ({stored} && across < {width}) {copy}(to, {at}, {size});",
            f"else memset(to, {image.zero_point}, {size});",
        )
        if self._has_whole_rows:
            unchecked = [f"{copy}(to, {at}, {columns * size});", f"to += {columns * depth};"]
        else:
            unchecked = [f"{each_tap} {copy}(to, {at}, {size});"]
        row_is_stored = f"{stored} && across <= {width - window.extent(1)}"
        source = block(
            f"static const {type} *$self(const {type} *x, int first, int row, int pixel, void *patch)",
            f"{type} *to = patch;",
            f"const int left = pixel % {pixels} * {window.strides[1]} - {window.pads[1][0]};",
            f"int down = (row + pixel / {pixels}) * {window.strides[0]} - {window.pads[0][0]}, across = left;",
            f"if ({row_is_stored} && down <= {height - rows}) return {at};" * self._can_point,
            block(
                f"for (int i = 0; i < {rows}; i++, down += {window.dilations[0]}, across = left)",
                block(f"if ({row_is_stored})", unchecked, "continue;") if 1 < window.extent(1) <= width else "",
                checked,
            ),
            "return patch;",
        )
        comment = "/* The window of the output `pixel` places on from the start of `row`. `x` is row `first`. */"
        return Routine.named_by_content("gather", lines(comment, source))
