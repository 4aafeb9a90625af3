"""Where a window lies in a band's input. Positions are in the whole image, and negative in the padding before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tinycc.compiler.operators import Window
from tinycc.kernel import operators as op
from tinycc.kernel.band import ROW
from tinycc.kernel.expressions import Expr, Operand, all_of, apply, clamp, lift, maximum, minimum, number
from tinycc.kernel.types import UINT32

FAR_REACH = 256
"""A window that reaches so far adds constants that can crash clang for Xtensa: see `tinycc_shift_left`."""
LONGEST_TABLED_AXIS = 4
"""Along so short an axis, clang for Xtensa can merge the bounds tests of a window's taps into a jump table, and then
misplaces the next function's literals."""


def hidden(index: Operand) -> Expr:
    """From clang for Xtensa, at no cost to other compilers."""
    return apply(op.OPAQUE, index)


def within(position: Operand, length: int) -> Expr:
    """The condition that a position is inside an axis, as one unsigned comparison."""
    if length <= 0:
        return lift(0)
    is_at_risk = length <= LONGEST_TABLED_AXIS and number(position) is None
    return (hidden(position) if is_at_risk else lift(position)).cast(UINT32) < length


class Split(NamedTuple):
    """How many of a run of positions lie in the padding before the image, in the image, and after it."""

    before: Expr
    inside: Expr
    after: Expr


@dataclass(frozen=True)
class Axis:
    """How a window of `size` taps moves along one axis of the input."""

    length: int = 1
    size: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    """The padding before the image."""
    outputs: int = 1

    def span(self, outputs: int) -> int:
        """The positions that so many neighbouring outputs read, padding included."""
        return (outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1

    @property
    def pad_after(self) -> int:
        """As much of it as the last window reaches."""
        return max(self.span(self.outputs) - self.pad - self.length, 0)

    @property
    def overhangs(self) -> bool:
        """Whether some window reaches into the padding."""
        return bool(self.pad or self.pad_after)

    def start(self, output: Operand) -> Expr:
        """The position of an output's first tap."""
        return self._strides_and(output, -self.pad)

    def reach(self, outputs: Operand) -> Expr:
        """`span`, of a count that is known only when the kernel runs."""
        return self._strides_and(outputs, self.span(0))

    def first_stored(self, output: Operand) -> Expr:
        """The first position in the image that an output reads."""
        return maximum(self.start(output), 0) if self.pad else self.start(output)

    def holds(self, position: Operand, count: int = 1) -> Expr:
        """The condition that so many positions from one that a window reads are all in the image."""
        return within(position, self.length - count + 1) if self.overhangs else lift(1)

    def stored_taps(self, start: Expr) -> tuple[Expr, Expr]:
        """Of the window at `start`: the first tap that is in the image, and the one after the last."""
        before, until = ((edge + self.dilation - 1 - start) // self.dilation for edge in (0, self.length))
        first = maximum(before, 0) if self.pad else lift(0)
        return first, minimum(until, self.size) if self.pad_after else lift(self.size)

    def split(self, start: Expr, count: Operand) -> Split:
        before = clamp(-start, 0, count) if self.pad else lift(0)
        after = clamp(start + count - self.length, 0, count) if self.pad_after else lift(0)
        return Split(before, count - before - after, after)

    def _strides_and(self, count: Operand, distance: int) -> Expr:
        moved = lift(count) * self.stride
        if max(self.span(1), self.pad) < FAR_REACH or number(moved) is not None:
            return moved + distance
        return hidden(hidden(moved) + distance)


@dataclass(frozen=True)
class Image:
    """The input of a convolution or a pool, as its windows see it."""

    down: Axis
    across: Axis
    depth: int

    @classmethod
    def of(cls, window: Window, input_shape: Sequence[int], output_shape: Sequence[int]) -> "Image":
        """Both shapes are (height, width, channels)."""
        down, across = (
            Axis(input_shape[i], window.size[i], window.strides[i], window.dilations[i], window.pads[i][0], outputs)
            for i, outputs in enumerate(output_shape[:2])
        )
        return cls(down, across, input_shape[2])

    @property
    def row_length(self) -> int:
        """In elements."""
        return self.across.length * self.depth

    @property
    def is_padded(self) -> bool:
        return self.down.overhangs or self.across.overhangs

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just the input pixel at its own place."""
        return not self.is_padded and all(axis.size == axis.stride == 1 for axis in (self.down, self.across))

    @property
    def first_row(self) -> Expr:
        """The row that the band's input starts with."""
        return self.down.first_stored(ROW)

    def corner(self, pixel: Expr) -> tuple[Expr, Expr]:
        """The top and the left of the window for a pixel that counts from the band's first."""
        width = self.across.outputs
        return self.down.start(ROW + pixel // width), self.across.start(pixel % width)

    def holds(self, down: Operand, across: Operand, columns: int = 1) -> Expr:
        """The condition that so many pixels from that one are in the image."""
        return all_of(self.down.holds(down), self.across.holds(across, columns))

    def offset(self, rows_down: Operand, across: Operand) -> Expr:
        """The elements from the start of the band's input to a pixel."""
        return lift(rows_down) * self.row_length + lift(across) * self.depth
