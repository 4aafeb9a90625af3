"""The geometry that convolutions and pools share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tinycc.compiler import limits
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import Banding, RowWindow, Signature, require
from tinycc.compiler.types import Shape

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """A window that slides over the height and width of an NHWC tensor. `pads` is ((top, bottom), (left, right))."""

    size: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: tuple[Pair, Pair] = ((0, 0), (0, 0))

    def extent(self, axis: int) -> int:
        """The input positions from the first tap to the last, along the height (0) or the width (1)."""
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    @property
    def is_padded(self) -> bool:
        return self.pads != ((0, 0), (0, 0))

    def output_size(self, shape: Shape) -> Pair:
        require(len(shape) == 4, f"its input must have 4 dimensions, not {len(shape)}")
        require(min(*self.size, *self.strides, *self.dilations) > 0, "its size, strides and dilations must be positive")
        require(min(*self.pads[0], *self.pads[1]) >= 0, "its padding cannot be negative")
        padded = [shape[1 + axis] + sum(self.pads[axis]) for axis in (0, 1)]
        limits.check_limit("the size of its padded input", shape[0] * math.prod(padded) * shape[3], limits.TENSOR_BYTES)
        height, width = ((padded[axis] - self.extent(axis)) // self.strides[axis] + 1 for axis in (0, 1))
        require(height > 0 and width > 0, f"its window of {self.size} is larger than its input of {shape[1:3]}")
        return height, width

    def taps(self, xp: Namespace, x: Tensor, shape: Shape, fill: float) -> Iterator[Tensor]:
        """For each tap in reading order, the input element that it sees at every output position."""
        height, width = self.output_size(shape)
        if self.is_padded:
            x = xp.pad(x, ((0, 0), *self.pads, (0, 0)), mode="constant", constant_values=fill)
        (down, across), (row_gap, column_gap) = self.strides, self.dilations
        for row, column in product(*map(range, self.size)):
            top, left = row * row_gap, column * column_gap
            yield x[:, top : top + (height - 1) * down + 1 : down, left : left + (width - 1) * across + 1 : across]

    def banding(self, signature: Signature) -> Banding:
        """Output rows of a single image. The back end loops over a batch."""
        rows = RowWindow(signature.input.shape[1], self.strides[0], self.extent(0), self.pads[0][0])
        return Banding(signature.output.shape[1], (rows, *[None] * (len(signature.inputs) - 1)))


POINTWISE = Window()
