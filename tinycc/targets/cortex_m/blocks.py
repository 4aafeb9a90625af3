"""How the packed convolution cuts a band into blocks, each of three equally long lanes of pixels.

The C loops define, for each block: `line`, the row of the band in which it starts; `first`, its first pixel in that
row; `triples`, the length of its lanes; and `second` and `third`, the pixels from `first` to the other two lanes.
Lanes overlap where the pixels do not divide by three.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tinycc.targets.c_text import block
from tinycc.targets.tiling import ceil_divide, cut

LANES = 3
DOWN, ACROSS = 0, 1


class Tally(NamedTuple):
    """Of one band."""

    blocks: int
    triples: int
    strips: int
    """The runs of blocks that lie in the same rows."""


@dataclass(frozen=True)
class Stretches:
    """Consecutive pixels, over the ends of rows."""

    width: int
    triples: int

    @property
    def lines(self) -> str:
        """In C, how many rows a block lies in."""
        return f"(first + count + {self.width - 1}) / {self.width}"

    def rows_touched(self, rows: int) -> int:
        """The most that a block lies in."""
        pixels = LANES * self.triples
        return min(ceil_divide(pixels + self.width - math.gcd(pixels, self.width), self.width), rows)

    def tally(self, rows: int) -> Tally:
        blocks = ceil_divide(rows * self.width, LANES * self.triples)
        return Tally(blocks, ceil_divide(rows * self.width, LANES), blocks)

    def loop(self, each_strip: list[str], each_block: str) -> str:
        width, pixels = self.width, LANES * self.triples
        return block(
            f"for (int done = 0; done < rows * {width}; done += {pixels})",
            f"const int count = rows * {width} - done < {pixels} ? rows * {width} - done : {pixels};",
            f"const int line = done / {width}, first = done % {width};",
            "const int triples = (count + 2) / 3, third = count - triples, second = triples < third ? triples : third;",
            each_strip,
            each_block,
        )


@dataclass(frozen=True)
class Rectangles:
    """Lanes that keep to a row or a column, so that each window overlaps the one before it.

    Three rows or columns go abreast. One that is left over is cut in three.
    """

    width: int
    triples: int
    axis: int
    lines = "lines"

    def rows_touched(self, rows: int) -> int:
        if self.axis == ACROSS:
            return LANES if rows >= LANES else 1
        return min(self._tallest, rows)

    def tally(self, rows: int) -> Tally:
        count, length = (rows, self.width) if self.axis == ACROSS else (self.width, rows)
        abreast, alone = divmod(count, LANES)
        thirds = cut(length, LANES * self.triples if self.axis == ACROSS else self._tallest)
        pieces = ceil_divide(length, self.triples), sum(times for times, _ in thirds)
        return Tally(
            blocks=abreast * pieces[0] + alone * pieces[1],
            triples=abreast * length + alone * sum(times * ceil_divide(size, LANES) for times, size in thirds),
            strips=abreast + alone if self.axis == ACROSS else pieces[1],
        )

    def loop(self, each_strip: list[str], each_block: str) -> str:
        width, left = self.width, f"{self.width} - first"
        if self.axis == ACROSS:
            lines = "rows - line < 3 ? 1 : 3"
            columns = f"{left} < most ? {left} : most"
            each_strip = [f"const int most = lines == 3 ? {self.triples} : {LANES * self.triples};", *each_strip]
            (abreast, aside), (length, onwards) = ("lines", width), ("columns", 1)
        else:
            lines = f"rows - line < {self._tallest} ? rows - line : {self._tallest}"
            columns = f"{left} < 3 ? 1 : 3"
            (abreast, aside), (length, onwards) = ("columns", 1), ("lines", width)
        blocks = block(
            f"for (int first = 0, columns; first < {width}; first += columns)",
            f"columns = {columns};",
            f"int triples = {length}, second = {aside}, third = {2 * aside};",
            block(
                f"if ({abreast} == 1)",
                f"triples = ({length} + 2) / 3, third = ({length} - triples) * {onwards};",
                f"second = {length} > 1 ? triples * {onwards} : 0;",
            ),
            each_block,
        )
        return block("for (int line = 0, lines; line < rows; line += lines)", f"lines = {lines};", each_strip, blocks)

    @property
    def _tallest(self) -> int:
        """Of a block whose lanes run down."""
        return self.triples if self.width >= LANES else LANES * self.triples
