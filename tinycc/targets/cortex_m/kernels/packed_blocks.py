"""How the packed convolution cuts a band into blocks, each of three equally long lanes of pixels.

The lanes advance together, so a block is a number of *triples* of pixels. Where its pixels do not divide by three the
lanes overlap, and a few outputs are computed twice. A *strip* is the rows of the band that some blocks lie in.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, let, loop
from tinycc.kernel.expressions import Expr, Operand, Var, minimum
from tinycc.targets.cortex_m.driver import COUNT, LINE, LINES, PIXEL
from tinycc.targets.cortex_m.lanes import ACROSS, DOWN
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import ceil_divide

LANES = 3
FIRST, TRIPLES = Var("first"), Var("triples")


class Block(NamedTuple):
    """It starts at the pixel `FIRST` of the band's row `LINE`."""

    lines: Operand
    """The rows of its strip."""
    triples: Expr
    second: Operand
    third: Operand
    """The pixels from the first lane to the other two."""


@dataclass(frozen=True)
class Blocks:
    """With no `axis`, a block is consecutive pixels, over the ends of rows.

    Otherwise lanes keep to a column or a row, so that each window overlaps the one before it. Three columns or rows
    then go abreast, and one that is left over is cut in three.
    """

    width: int
    triples: int
    """The most in a block."""
    axis: int | None

    def rows_touched(self, rows: int) -> int:
        """The most that a strip has."""
        if self.axis == ACROSS:
            return LANES if rows >= LANES else 1
        if self.axis == DOWN:
            return min(self._tallest, rows)
        pixels = LANES * self.triples
        return min(ceil_divide(pixels + self.width - math.gcd(pixels, self.width), self.width), rows)

    def loops(self, each_strip: Callable[[Operand], Body], each_block: Callable[[Block], Body]) -> Body:
        """`each_strip` is told how many rows the strip has."""
        width, pixels = self.width, LANES * self.triples

        def in_thirds(lines: Operand, length: Expr, onwards: int) -> Body:
            second, third = minimum(TRIPLES, length - TRIPLES) * onwards, (length - TRIPLES) * onwards
            return [let(TRIPLES, (length + 2) // LANES), each_block(Block(lines, TRIPLES, second, third))]

        if self.axis == ACROSS:
            abreast = chunked(FIRST, COUNT, width, self.triples, each_block(Block(LANES, COUNT, width, 2 * width)))
            alone = chunked(FIRST, COUNT, width, pixels, in_thirds(1, COUNT, 1))
            return [
                loop(LINE, ROWS - 2, each_strip(LANES), abreast, step=LANES),
                loop(LINE, ROWS, each_strip(1), alone, start=ROWS - ROWS % LANES),
            ]
        if self.axis == DOWN:
            whole = width - width % LANES
            abreast = loop(FIRST, whole, each_block(Block(LINES, LINES, 1, 2)), step=LANES)
            alone = loop(FIRST, width, in_thirds(LINES, LINES, width), start=whole)
            return chunked(LINE, LINES, ROWS, self._tallest, each_strip(LINES), abreast, alone)
        place = [let(LINE, PIXEL // width), let(FIRST, PIXEL % width)]
        lines = (FIRST + COUNT + (width - 1)) // width
        return chunked(PIXEL, COUNT, ROWS * width, pixels, place, each_strip(lines), in_thirds(lines, COUNT, 1))

    @property
    def _tallest(self) -> int:
        """Of a block whose lanes run down."""
        return self.triples if self.width >= LANES else LANES * self.triples
