"""Cuts a convolution's band into *chunks* of output pixels, and stages each so that its windows are easy to stream.

A chunk has one *strip* for each of its rows of output. For each input column, a strip holds the pixels under the
window, top to bottom. So for a 3x3 window on the rows a, b and c, a strip is `a0 b0 c0 a1 b1 c1 a2 b2 c2 a3 ...`: the
first window is its first nine pixels, and the next starts three on.

A layer that is pointwise, or one pixel wide, has a single strip that runs along its band.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel.band import ROW, ROWS, operand
from tinycc.kernel.build import Body, let, loop, when
from tinycc.kernel.expressions import Expr, Operand, Var, all_of, lift
from tinycc.kernel.types import INT16
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.geometry import Axis, Image
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import ceil_divide, even_width
from tinycc.targets.xtensa.staging import UNSIGNED, Staging, fill

CHUNK_PIXELS = (2, 4, 8, 12, 18, 26, 36, 48, 64, 96, 144, 256, 512)
LARGEST_STAGING_BYTES = 32 << 10

STAGED, STRIP = (Var(name, INT16.pointer(writable=True)) for name in ("staged", "strip"))
FIRST_ROW, HEIGHT, FIRST_COLUMN, COLUMNS = map(Var, ("first_row", "height", "first_column", "columns"))
"""A chunk's outputs, counted from the band's first."""
GROUP = Var("group")
LEFT, SPAN, BEFORE, INSIDE, AFTER = map(Var, ("left", "span", "before", "inside", "after"))
"""The input columns that a chunk reads, and how many of them lie before the image, inside it and after it."""
ORIGIN, LINE, TOP = map(Var, ("origin", "line", "top"))
"""Where the band's input starts; a strip's first row of output; and the input row that its windows start at."""


class Chunk(NamedTuple):
    """Several strips are staged together only if each is a whole row."""

    strips: int
    columns: int


@dataclass(frozen=True)
class Strips:
    tile: ClassVar[int] = 1
    """The rows of output that one strip serves."""

    layer: Contraction
    down: Axis
    across: Axis
    source_step: int
    """The input's elements from one staged column to the next."""
    along_band: bool = False
    even: bool = False
    """Whether a staged column is rounded up to whole words."""

    @classmethod
    def of(cls, layer: Contraction) -> "Strips":
        image = Image.of(layer.window, layer.input_shape, layer.output_shape)
        down, across, depth = image.down, image.across, image.depth
        if image.is_pointwise:
            pixels = down.length * across.length
            return cls(layer, Axis(), Axis(pixels, outputs=pixels), depth, along_band=True)
        along_band = across.span(across.outputs) == across.length == 1 and not across.overhangs
        if along_band:
            down, across = Axis(), down
        if across.size == 1 and not across.overhangs:  # The columns that the stride skips need no staging.
            return cls(layer, down, Axis(across.outputs, outputs=across.outputs), across.stride * depth, along_band)
        return cls(layer, down, across, depth, along_band)

    @property
    def width(self) -> int:
        """The outputs in one row of a band."""
        return self.layer.output_shape[1]

    @property
    def run(self) -> int:
        """The inputs of one pixel that one output reads."""
        return int(self.layer.weights.shape[3])

    @cached_property
    def column(self) -> int:
        """In halfwords."""
        filled = self.down.size * self.run
        return filled + filled % 2 if self.even else filled

    @property
    def step(self) -> int:
        """The halfwords from one window to the next."""
        return self.across.stride * self.column

    @property
    def pitch(self) -> int:
        """The halfwords from one strip to the next."""
        return self._halfwords(self.width)

    def _halfwords(self, outputs: int) -> int:
        return 2 * ceil_divide(self.across.span(outputs) * self.column, 2)

    @cached_property
    def staging(self) -> Staging:
        dtype = self.layer.input.dtype
        return Staging(dtype, UNSIGNED if dtype == DType.INT8 else 0, self.run, self.source_step, self.column)

    @property
    def padding(self) -> int:
        """What the input's zero point is staged as."""
        return self.layer.input.zero_point + self.staging.added

    @property
    def window(self) -> list[int]:
        """The halfwords that the first output reads."""
        step = self.across.dilation * self.column
        return [tap * step + index for tap in range(self.across.size) for index in range(self.column)]

    def in_window_order(self, weights: Array) -> Array:
        """[channels, height, width, depth] as [channels, window]."""
        by_column = weights[..., self.staging.order].reshape(len(weights), self.down.size, self.across.size, -1)
        columns = by_column.swapaxes(1, 2).reshape(len(weights), self.across.size, -1)
        return np.pad(columns, ((0, 0), (0, 0), (0, self.column - columns.shape[2]))).reshape(len(weights), -1)

    def staged_bytes(self, chunk: Chunk) -> int:
        return 2 * chunk.strips * self._halfwords(chunk.columns)

    def chunks(self) -> Iterator[Chunk]:
        """From the smallest up, in sizes that split the whole layer evenly."""
        rows, found = self.layer.output_shape[0], set[Chunk]()
        for pixels in CHUNK_PIXELS:
            if self.along_band:
                chunk = Chunk(1, even_width(rows * self.width, pixels))
            else:
                strips = even_width(ceil_divide(rows, self.tile), max(pixels // self.width, 1))
                chunk = Chunk(strips, even_width(self.width, pixels))
            if found and self.staged_bytes(chunk) > LARGEST_STAGING_BYTES:
                return
            if chunk not in found:
                found.add(chunk)
                yield chunk

    def each_chunk(self, chunk: Chunk, body: Body) -> Body:
        """Loops over the band. In `body` a chunk starts at `first_pixel`, and has `HEIGHT` rows of `COLUMNS`."""
        if self.along_band:
            pixels = lift(1) if self.layer.banding.accumulates else ROWS * self.width
            origin = let(ORIGIN, self.across.first_stored(ROW * self.width))
            return [origin, chunked(FIRST_COLUMN, COLUMNS, pixels, chunk.columns, self._columns_read, body)]
        columns = chunked(FIRST_COLUMN, COLUMNS, self.width, chunk.columns, self._columns_read, body)
        return [self._rows_read, chunked(FIRST_ROW, HEIGHT, ROWS, chunk.strips * self.tile, columns)]

    @property
    def first_pixel(self) -> Expr:
        return FIRST_COLUMN if self.along_band else FIRST_ROW * self.width + FIRST_COLUMN

    @cached_property
    def _rows_read(self) -> Body:
        return let(ORIGIN, self.down.first_stored(ROW))

    @cached_property
    def _columns_read(self) -> Body:
        before, _, after = self.across.split(LEFT, SPAN)
        first = ROW * self.width + FIRST_COLUMN if self.along_band else FIRST_COLUMN
        extent = [let(LEFT, self.across.start(first)), let(SPAN, self.across.reach(COLUMNS))]
        return [extent, let(BEFORE, before), let(AFTER, after), let(INSIDE, SPAN - BEFORE - AFTER)]

    def stage_chunk(self) -> Body:
        """At `STAGED`, for the channels of one `GROUP`."""
        if self.along_band:
            return [self._pad_sides(STAGED), self._stage_row(STAGED, (LEFT + BEFORE - ORIGIN) * self.source_step)]
        strip = let(STRIP, STAGED + LINE // self.tile * self.pitch)
        top = let(TOP, self.down.start(ROW + FIRST_ROW + LINE))
        return loop(LINE, HEIGHT, strip, top, self._stage_strip(), step=self.tile)

    def _stage_strip(self) -> Body:
        down, tap = self.down, Var("tap")
        is_inside = all_of(self._holds(TOP), self._holds(TOP + down.span(1) - 1))
        return [
            when(is_inside, self._pad_sides(STRIP), otherwise=fill(STRIP, self.padding, SPAN * self.column)),
            loop(tap, down.size, self._stage_input_row(STRIP + tap * self.run, TOP + tap * down.dilation)),
        ]

    def _holds(self, row: Expr) -> Expr:
        """The condition that the band's input has that row."""
        return self.down.holds(row)

    def _stage_input_row(self, strip: Expr, row: Expr) -> Body:
        _, length, depth = self.layer.input_shape
        start = (row - ORIGIN) * (length * depth) + (LEFT + BEFORE) * self.source_step
        return when(self._holds(row), self._stage_row(strip, start))

    def _stage_row(self, strip: Expr, start: Operand) -> Body:
        x = operand(self.layer.node) + start + GROUP * self.run
        return self.staging.call(strip + BEFORE * self.column, x=x, pixels=INSIDE)

    def _pad_sides(self, strip: Expr) -> Body:
        if not self.across.overhangs:
            return None
        right = strip + (BEFORE + INSIDE) * self.column
        return [
            when(BEFORE, fill(strip, self.padding, BEFORE * self.column)),
            when(AFTER, fill(right, self.padding, AFTER * self.column)),
        ]
