"""Cuts a convolution's band into chunks, and stages each so that every window is a few contiguous runs.

A strip serves one line of outputs. For each input column it holds the rows under the window, one after another.
A layer that is pointwise, or one pixel wide, has a single strip that runs along its band.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import block, lines
from tinycc.targets.clang_faults import LONGEST_TABLED_AXIS
from tinycc.targets.tiling import ceil_divide, cut, even_width
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.geometry import Axis
from tinycc.targets.xtensa.staging import FILL, UNSIGNED, Staging, widener

CHUNK_PIXELS = (2, 4, 8, 12, 18, 26, 36, 48, 64, 96, 144, 256, 512)
LARGEST_STAGING_BYTES = 32 << 10

# Instructions of the C around the assembly.
CHUNK_COST, STRIP_COST, ROW_COST = 25, 15, 8


class Chunk(NamedTuple):
    """Several strips are staged together only if each is a whole line."""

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
    """The elements from one staged column to the next."""
    width: int
    """The outputs in one row of a band."""
    along_band: bool = False
    even: bool = False
    """Whether a column is rounded up to whole words."""

    @classmethod
    def of(cls, layer: Contraction) -> "Strips":
        (height, width, depth), columns = layer.input_shape, layer.output_shape[1]
        down, across = Axis.both(layer)
        if across == Axis(width) and down == Axis(height):
            return cls(layer, Axis(), Axis(height * width), depth, columns, along_band=True)
        along_band = across.span(columns) == width == 1 and not across.overhangs
        down, across = (Axis(), down) if along_band else (down, across)
        if across.size == 1 and not across.overhangs:
            return cls(
                layer, down, Axis(ceil_divide(across.length, across.stride)), across.stride * depth, columns, along_band
            )
        return cls(layer, down, across, depth, columns, along_band)

    @property
    def run(self) -> int:
        return int(self.layer.weights.shape[3])

    @property
    def column(self) -> int:
        """In halfwords."""
        return self.down.size * self.run + self.even * (self.down.size * self.run % 2)

    @property
    def pitch(self) -> int:
        """The halfwords from one strip to the next."""
        return self._halfwords(self.width)

    def _halfwords(self, outputs: int) -> int:
        return (self.across.span(outputs) * self.column + 1) // 2 * 2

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

    def pieces(self, chunk: Chunk, rows: int) -> Iterator[tuple[int, Chunk]]:
        """The sizes of chunk that a band is cut into, each with how many there are."""
        rows = 1 if self.layer.banding.accumulates else rows
        strips, columns = (1, rows * self.width) if self.along_band else (ceil_divide(rows, self.tile), self.width)
        for down, height in cut(strips, chunk.strips):
            for across, width in cut(columns, chunk.columns):
                yield down * across * self.layer.groups, Chunk(height, width)

    @property
    def _overhangs(self) -> bool:
        return self.down.overhangs or self.across.overhangs

    @property
    def functions(self) -> list[Function]:
        return [widener(self.staging), *[FILL] * self._overhangs]

    def _padding_columns(self, chunk: Chunk) -> float:
        """On average."""
        whole = self.across.span(self.layer.output_shape[0] if self.along_band else self.width)
        return self.across.span(chunk.columns) * max(1 - self.across.length / whole, 0) * self.across.overhangs

    def cost(self, chunk: Chunk) -> float:
        """Of staging it."""
        span, padding = self.across.span(chunk.columns), self._padding_columns(chunk)
        fills = self._overhangs * (2 * FILL.cost(count=0) + padding * self.column * 1.2)
        rows = self.down.size * (ROW_COST + self.staging.cost(round(span - padding)))
        return CHUNK_COST + chunk.strips * (STRIP_COST + fills + rows)

    def by_group(self, size: int) -> str:
        """In C, what adds that much for each group of channels before the one at hand."""
        return f" + group * {size}" * (self.layer.groups > 1)

    def code(self, chunk: Chunk, work: str) -> str:
        """C that stages each chunk of the band at `staged`, and then does `work`.

        That sees its `count` columns, its `height` in rows, and `out`, where its first result goes.
        """
        layer, channels = self.layer, self.layer.output_shape[2]
        columns, first = (f"rows * {self.width}", f"row * {self.width} + c") if self.along_band else (self.width, "c")
        columns = 1 if layer.banding.accumulates else columns
        pixel = "c" if self.along_band else f"(r * {self.width} + c)"
        out = f"{c_type(layer.output.dtype)} *out = y + {pixel} * {channels}{self.by_group(channels // layer.groups)};"
        work = lines(self._staging_code(), out, work)
        text = block(
            f"for (int c = 0; c < {columns}; c += {chunk.columns})",
            f"const int count = tinycc_min({columns} - c, {chunk.columns});",
            self.across.split(first, "count"),
            block(f"for (int group = 0; group < {layer.groups}; group++)", work) if layer.groups > 1 else work,
        )
        if self.along_band:
            return lines(f"const int origin = tinycc_max({self.across.start(f'row * {self.width}')}, 0);", text)
        down, rows = self.down, chunk.strips * self.tile
        height = f"tinycc_opaque({down.length})" if down.length <= LONGEST_TABLED_AXIS else down.length
        return lines(
            f"const int origin = tinycc_max({down.start('row')}, 0);",
            f"const int bottom = tinycc_min({down.start('row + rows - 1')} + {down.span(1)}, {height});",
            block(
                f"for (int r = 0; r < rows; r += {rows})",
                f"const int height = tinycc_min(rows - r, {rows}), first = {down.start('row + r')};",
                text,
            ),
        )

    def _fill(self, start: str, columns: str) -> str:
        return f"{FILL.name}({start}, {self.padding}, {columns} * {self.column});"

    def _sides(self, start: str) -> str:
        if not self.across.overhangs:
            return ""
        return lines(
            f"if (before) {self._fill(start, 'before')}",
            f"if (after) {self._fill(f'{start} + (before + inside) * {self.column}', 'after')}",
        )

    def _staging_code(self) -> str:
        if self.along_band:
            source = f"x0 + (start + before - origin) * {self.source_step}{self.by_group(self.run)}"
            return lines(self._sides("staged"), self.staging.call(f"staged + before * {self.column}", source, "inside"))
        return block(
            f"for (int line = 0; line * {self.tile} < height; line++)",
            f"const int top = first + line * {self.tile * self.down.stride};",
            f"int16_t *strip = staged + line * {self.pitch};",
            self._strip_code(),
        )

    @property
    def _source(self) -> str:
        """In C, where the input row `at` enters the chunk."""
        row = math.prod(self.layer.input_shape[1:])
        return f"x0 + (at - origin) * {row} + (start + before) * {self.source_step}{self.by_group(self.run)}"

    def _strip_code(self) -> str:
        """C that stages the `strip` whose windows start at the row `top`."""
        sides = self._sides("strip")
        edge = f"if (top < 0 || top + {self.down.span(1)} > bottom) {self._fill('strip', 'span')}"
        return lines(
            lines(edge, block("else", sides) if sides else "") if self.down.overhangs else sides,
            block(
                f"for (int tap = 0, at = top; tap < {self.down.size}; tap++, at += {self.down.dilation})",
                "if (at < 0 || at >= bottom) continue;",
                self.staging.call(f"strip + before * {self.column} + tap * {self.run}", self._source, "inside"),
            ),
        )
