"""The loops that convolutions and pools share: over strips of rows, groups of 16 lanes, and chunks of pixels.

A group's weights serve a whole strip before the next group's are read, so flash is read once for each strip.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinycc.compiler.graph import Node
from tinycc.compiler.types import Array
from tinycc.kernel.band import CHANNEL, CHANNELS, ROW, ROWS, operand, result, scratch
from tinycc.kernel.build import Body, call, function, let, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Operand, Var, lift, maximum, minimum
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT8
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.esp32s3.guard import PIE_GUARD
from tinycc.targets.esp32s3.staging import Fetch, Layout, fetches, staged_byte, stager
from tinycc.targets.esp32s3.vectors import LANES, PRICES, Piece, aligned_to, repeated_byte
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import ceil_divide, channel_tiles, even_width

TILINGS = ((3, 0), (18, 2048), (64, 8192))
"""The most pixels in a chunk, and the most bytes in a staged strip, from thrifty to fast."""
CACHED_WEIGHT_BYTES = 24 << 10
"""A layer with more weights is also offered with its whole band as one strip."""
GROUP = Var("group")
"""16 times the group's number."""
FIRST = Var("first_channel")
TOP, HEIGHT = Var("top"), Var("height")
"""Of the strip, within the band."""


class Tile(NamedTuple):
    """The rows of a strip, and the rows and the columns of a chunk."""

    strip: int
    rows: int
    columns: int


class Chunk(NamedTuple):
    """Pixels whose outputs follow one another."""

    x: Expr
    y: Expr
    slots: Expr
    columns: Operand = 1
    rows: Operand = 1
    plane_bytes: int = 0
    """Of an int16 layer: how far behind the high bytes and their slots the low ones are."""

    @property
    def pixels(self) -> Expr:
        return lift(self.columns) * self.rows

    @property
    def planes(self) -> list["Chunk"]:
        low = self._replace(x=self.x + self.plane_bytes, slots=self.slots + self.plane_bytes)
        return [self, low] if self.plane_bytes else [self]


class Route(NamedTuple):
    """How a routine walks over a chunk."""

    window: tuple[Fetch, ...]
    row_step: int | None
    """None where one row of windows runs on into the next."""

    def pixels(self, asm: Builder) -> Iterator[None]:
        """A loop whose body reads a window through the pointer `pixel`."""
        asm.add("x", "x", self.window[0].piece.lead)
        for _ in [None] if self.row_step is None else asm.count_down("rows"):
            asm("mov pixel, x", "mov left, columns")
            yield from asm.count_down("left", "columns")
            asm.add("x", "x", self.row_step or 0)

    @property
    def parameters(self) -> str:
        return "const int8_t *x, int columns" if self.row_step is None else "const int8_t *x, int columns, int rows"

    def call(self, routine: Assembly, chunk: Chunk, *first: Operand) -> Body:
        return call(routine, *first, x=chunk.x, columns=chunk.columns, rows=chunk.rows)


@dataclass(frozen=True, eq=False)
class Windows:
    node: Node
    image: Image
    channels: int
    layout: Layout
    fold: int = 1
    """So many neighbouring pixels share the lanes, if there are few channels."""
    groups_of: tuple[int, int] = (1, 1)
    """So many output channels read each run of so many input channels."""

    @cached_property
    def lanes(self) -> Array:
        """The channel in each lane of each group. The last group steps back to be whole."""
        return np.tile(channel_tiles(self.channels, LANES // self.fold), self.fold)

    @property
    def itemsize(self) -> int:
        return self.node.output.type.dtype.itemsize

    @property
    def step(self) -> int:
        """Between the outputs of one slot and the next."""
        return self.channels * self.fold

    @property
    def output(self) -> Piece:
        return Piece(min(self.step, LANES), aligned_to(self.step))

    @cached_property
    def _columns(self) -> int:
        return self.image.across.outputs // self.fold

    @cached_property
    def _steps(self) -> tuple[int, int | None]:
        """From one window to the next, and from one row of them to the next unless that follows."""
        across = self.image.across.stride * self.layout.pixel * self.fold
        down = self.image.down.stride * self.layout.row
        if self._columns == 1:
            return down, None
        return across, None if down == across * self._columns else down

    def route(self, offsets: Sequence[int], sizes: Sequence[int]) -> Route:
        across, down = self._steps
        period = aligned_to(self.layout.alignment, across, down or 0)
        return Route(fetches(offsets, sizes, period, self.layout.origin, across), down)

    def kernels(
        self, name: str, encoding: str, work: Callable[[Chunk], Body], padding: int, slot_bytes: int = 0
    ) -> Iterator[Kernel]:
        """`work` has `slot_bytes` of scratch for each pixel."""
        tilings = list(TILINGS)
        if sum(x.type.nbytes for x in self.node.inputs if x.is_constant) > CACHED_WEIGHT_BYTES:
            tilings.append((TILINGS[-1][0], self.layout.row * self.image.down.span(self.image.down.outputs)))
        sizes = (self._tile(pixels if slot_bytes else 1 << 30, staged) for pixels, staged in tilings)
        for tile in dict.fromkeys(sizes):
            body = self._driver(tile, work, padding, slot_bytes)
            driver = function(name, f"{encoding.capitalize()}.", body)
            yield Kernel.of(driver, self.node, PRICES, encoding, guard=PIE_GUARD, channel_multiple=self._multiple)

    @property
    def _multiple(self) -> int:
        """Of a band's first channel. A last group that steps back must not step out of its band."""
        half = ceil_divide(self.channels, 2 * LANES) * LANES
        if self.channels % LANES == 0:
            return LANES
        return half if self.channels - half >= LANES else 0

    def _tile(self, pixels: int, staged_bytes: int) -> Tile:
        down, strip = self.image.down, self.image.down.outputs
        if self.layout.copy:
            strip = even_width(strip, max((staged_bytes // self.layout.row - down.span(1)) // down.stride + 1, 1))
        if self._steps[1] is None:
            return Tile(strip, 1, even_width(strip * self._columns, pixels))
        return Tile(strip, even_width(strip, max(pixels // self._columns, 1)), even_width(self._columns, pixels))

    def _driver(self, tile: Tile, work: Callable[[Chunk], Body], padding: int, slot_bytes: int) -> Body:
        """Scratch holds the slots and then the staged strip, for each plane."""
        layout, down, (outputs, inputs) = self.layout, self.image.down, self.groups_of
        slots_bytes = tile.rows * tile.columns * slot_bytes
        plane_bytes = slots_bytes + (down.span(tile.strip) * layout.row if layout.copy else 0)
        memory = scratch(self.itemsize * plane_bytes, LANES).viewed_as(INT8)
        group_start = FIRST // outputs * inputs if outputs < self.channels else lift(0)
        x, staged = operand(self.node, 0, LANES), memory + slots_bytes

        staging: Body = None
        if not layout.copy:
            source = x + TOP * (down.stride * layout.row) + group_start
        elif layout.is_per_group:
            source, staging = staged, self._stage(staged, plane_bytes, x + group_start, padding)
        else:
            source, staging = staged + layout.origin + group_start, self._stage(staged, plane_bytes, x, padding)
        first = Chunk(source, result(self.node, LANES) + TOP * (self._columns * self.step) + FIRST, memory)
        chunks = self._chunks(tile, first._replace(plane_bytes=plane_bytes * (self.itemsize - 1)), work)

        start, count = (CHANNEL, CHANNELS) if self._multiple else (lift(0), lift(self.channels))
        steps_back = let(FIRST, minimum(GROUP, max(self.channels - LANES, 0)) if self.channels % LANES else GROUP)
        before, within = (None, staging) if layout.is_per_group else (staging, None)
        groups = loop(GROUP, start + count, steps_back, within, chunks, start=start, step=LANES)
        return _in_chunks(TOP, HEIGHT, ROWS if down.outputs > 1 else 1, down.outputs, tile.strip, before, groups)

    def _chunks(self, tile: Tile, first: Chunk, work: Callable[[Chunk], Body]) -> Body:
        """Of one group in one strip, which starts where `first` does."""
        row, rows, column, columns = (Var(f"chunk_{x}") for x in ("row", "rows", "column", "columns"))
        (across, down), width = self._steps, self._columns
        chunk = first._replace(x=first.x + column * across, y=first.y + column * self.step, columns=columns)
        if down is None:
            return _in_chunks(column, columns, HEIGHT * width, tile.strip * width, tile.columns, work(chunk))
        chunk = chunk._replace(x=chunk.x + row * down, y=chunk.y + row * (width * self.step), rows=rows)
        in_row = _in_chunks(column, columns, width, width, tile.columns, work(chunk))
        return _in_chunks(row, rows, HEIGHT, tile.strip, tile.rows, in_row)

    def _stage(self, to: Expr, plane_bytes: int, x: Expr, padding: int) -> Iterator[Body]:
        assert self.layout.copy
        image, start, above, below = self.image, Var("start"), Var("above"), Var("below")
        count, vectors = image.down.reach(HEIGHT), self.layout.row // LANES
        split, stored = image.down.split(start, count), x + image.offset(maximum(start, 0) - image.first_row, 0)
        yield let(start, image.down.start(ROW + TOP)), let(above, split.before), let(below, split.after)
        for plane in range(self.itemsize):
            routine, fill = stager(self.layout.copy, plane), repeated_byte(staged_byte(padding, self.itemsize, plane))
            rows = above * vectors, count - above - below, below * vectors
            yield call(routine, to + plane * plane_bytes, stored, *rows, fill)


def _in_chunks(start: Var, size: Var, stop: Operand, limit: int, most: int, *body: Body) -> Body:
    """As `chunked`, for a `stop` that is at most `limit`."""
    return [let(start, 0), let(size, stop), *body] if limit <= most else chunked(start, size, stop, most, *body)


def folds(channels: int, width: int) -> list[int]:
    """How many pixels may share a vector."""
    fold = LANES // channels
    return [1, fold] if fold > 1 and LANES % channels == 0 and width % fold == 0 else [1]
