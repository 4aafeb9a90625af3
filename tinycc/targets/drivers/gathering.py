"""Makes a pixel's window one run of inputs that starts on a word, as a dense layer's inner loop wants it."""

from dataclasses import dataclass
from functools import cached_property

from tinycc.kernel.build import Body, assign, call, function, let, loop, stage, when
from tinycc.kernel.expressions import Expr, Operand, Var, all_of, lift
from tinycc.kernel.statements import Function
from tinycc.kernel.types import Type
from tinycc.targets.drivers.geometry import Image

WORD = 4


@dataclass(frozen=True)
class Gatherer:
    """Pixels count from the band's first. `x` is the band's input, moved on to the first channel that is wanted."""

    image: Image
    element: Type
    depth: int
    """The channels that it takes at each tap: all of them, or one group's."""
    padding: int

    @property
    def is_needless(self) -> bool:
        """Whether each window is its own pixel, in whole words."""
        return self.image.is_pointwise and self._has_whole_words

    def copy(self, x: Expr, pixel: Operand, patch: Expr) -> Body:
        return call(self._copier, source=x, patch=patch.viewed_as(self.element), pixel=pixel)

    def point(self, pointer: Var, x: Expr, pixel: Operand, patch: Expr) -> Body:
        """Declares `pointer`, at the window: where it lies if it is one run there, and otherwise copied to `patch`."""
        image, (down, across) = self.image, (self.image.down, self.image.across)
        if self.is_needless:
            return let(pointer, x + lift(pixel) * image.depth)
        copied = self.copy(x, pixel, patch)
        rows_join = down.size == 1 or (across.size == across.length and down.dilation == 1)
        if self._has_whole_rows and rows_join and self._has_whole_words:
            top, left = image.corner(lift(pixel))
            is_stored = all_of(down.holds(top, down.size), across.holds(left, across.size))
            copied = when(is_stored, assign(pointer, x + image.offset(top - image.first_row, left)), otherwise=copied)
        return [let(pointer, patch.viewed_as(self.element)), copied]

    @property
    def _has_whole_words(self) -> bool:
        return self.depth * self.element.itemsize % WORD == 0

    @property
    def _has_whole_rows(self) -> bool:
        """Whether the taps of a window's row lie side by side."""
        return self.depth == self.image.depth and self.image.across.dilation == 1

    @cached_property
    def _copier(self) -> Function:
        image, depth, columns = self.image, self.depth, self.image.across.size
        source, patch = Var("source", self.element.pointer()), Var("patch", self.element.pointer(writable=True))
        top, left, down, i, j = map(Var, ("top", "left", "down", "i", "j"))
        to, across = patch + i * (columns * depth), left + j * image.across.dilation
        copy_tap = stage(to + j * depth, source + image.offset(down - image.first_row, across), depth)
        pad_tap = stage(to + j * depth, self.padding, depth)
        copy_row = loop(j, columns, when(image.holds(down, across), copy_tap, otherwise=pad_tap))
        if self._has_whole_rows and columns > 1:
            at_once = stage(to, source + image.offset(down - image.first_row, left), columns * depth)
            copy_row = when(image.holds(down, left, columns), at_once, otherwise=copy_row)
        return function(
            "gather_window",
            "Copies the window of one of the band's pixels, with its padding.",
            map(let, (top, left), image.corner(Var("pixel"))),
            loop(i, image.down.size, let(down, top + i * image.down.dilation), copy_row),
        )
