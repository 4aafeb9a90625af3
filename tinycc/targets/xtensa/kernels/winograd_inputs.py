"""Stages and transforms the inputs of a Winograd convolution.

The window's rows are taken in triples that are one stride apart. For a tile of four rows of output, a triple reads
six rows of input, one for each point. A strip holds those as planes, point by point and then triple by triple.
Where the input has few channels, a point has one plane, with the triples side by side in each column.
"""

import itertools
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.c_text import block, lines
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.instructions import WORD, WORD_REACH, advance, offset
from tinycc.targets.xtensa.loops import repeated
from tinycc.targets.xtensa.staging import FILL, widener
from tinycc.targets.xtensa.strips import CHUNK_COST, ROW_COST, STRIP_COST, Chunk, Strips
from tinycc.targets.xtensa.weights import padded

TAPS, TILE, POINTS = 3, 4, 6

LEAST_RUN_OF_A_PLANE = 4


@dataclass(frozen=True)
class Arrays:
    """One for each point, `stride` bytes apart from `base` on, with as few pointers as will reach them."""

    base: str
    stride: int

    @property
    def _served(self) -> int:
        return min((WORD_REACH - WORD) // self.stride + 1, POINTS)

    @property
    def _pointers(self) -> list[str]:
        return [f"{self.base}{number or ''}" for number in range(ceil_divide(POINTS, self._served))]

    def setup(self) -> list[str]:
        step = self._served * self.stride
        return [line for before, name in itertools.pairwise(self._pointers) for line in offset(name, before, step)]

    def place(self, point: int, word: int = 0) -> str:
        """The operands of a load or store."""
        pointer, index = divmod(point, self._served)
        return f"{self._pointers[pointer]}, {index * self.stride + WORD * word}"

    def advance(self, words: int) -> list[str]:
        return [line for name in self._pointers for line in advance(name, WORD * words)]


@cache
def _transform(words: int) -> Function:
    """Adding 0x8000 keeps the low half's sign out of the high half, and an exclusive or takes it away again."""
    arrays, lift = Arrays("strip", WORD * words), "#32768"

    def load(*rows: int) -> list[str]:
        return [f"l32i d{row}, {arrays.place(row)}" for row in rows]

    def keep(point: int, name: str) -> list[str]:
        return [f"xor {name}, {name}, {lift}", f"s32i {name}, {arrays.place(point)}"]

    pair = [
        *load(2, 4, 0, 1, 3),
        *("subx4 even, d2, d4", "sub d0, d0, d2", "sub d4, d4, d2"),
        *load(5),
        *("subx4 odd, d1, d3", "sub d1, d1, d3", "sub d5, d5, d3"),
        *("add sum, even, odd", f"addx4 sum, sum, {lift}", *keep(0, "sum")),
        *("sub even, even, odd", f"addx4 even, even, {lift}", *keep(1, "even")),
        *("addx4 d0, d0, d4", "addx2 d0, d0, d0", f"addx2 d0, d0, {lift}", *keep(4, "d0")),
        *("addx4 d5, d1, d5", "addx2 d5, d5, d5", f"addx8 d5, d5, {lift}", *keep(5, "d5")),
        *(f"add d4, d4, {lift}", "addx2 d1, d1, d4", "subx2 d4, d4, d1", *keep(2, "d4"), *keep(3, "d1")),
        *arrays.advance(1),
    ]
    summary = f"Transforms {POINTS} rows of {2 * words} halfwords."
    return Function("winograd_inputs", "int16_t *strip", summary, [*arrays.setup(), *repeated(words, pair)])


@dataclass(frozen=True)
class TileStrips(Strips):
    tile: ClassVar[int] = TILE

    columns: int = 1
    """The outputs that a plane has room for."""

    @cached_property
    def triples(self) -> list[range]:
        """Of the window's rows. The last ones may be short."""
        size, stride = self.down.size, self.down.stride
        return [range(first, size, stride)[:TAPS] for first in range(size) if first // stride % TAPS == 0]

    @property
    def _side_by_side(self) -> int:
        """The triples in one plane."""
        return len(self.triples) if self.run < LEAST_RUN_OF_A_PLANE else 1

    @property
    def _planes(self) -> int:
        """Of one point."""
        return len(self.triples) // self._side_by_side

    @property
    def column(self) -> int:
        filled = self._side_by_side * self.run
        return filled + self.even * (filled % 2)

    @property
    def plane(self) -> int:
        """In halfwords, as `point` is."""
        return super()._halfwords(self.columns)

    @property
    def point(self) -> int:
        return self._planes * self.plane

    @property
    def pitch(self) -> int:
        return self._halfwords(self.columns)

    def _halfwords(self, outputs: int) -> int:
        return POINTS * self._planes * super()._halfwords(outputs)

    @property
    def window(self) -> list[int]:
        """Of the first point. To make it a multiple of four, the word before the last may be read again."""
        first = super().window
        first += [first[-1] + 1] * (len(first) % 2)
        window = [plane * self.plane + index for plane in range(self._planes) for index in first]
        return window + window[-4:-2] * (len(window) % 4 // 2)

    @cached_property
    def taps(self) -> Array:
        """For each halfword of the window, the most rows that a triple has there or later."""
        present = self.in_window_order(np.ones_like(self.layer.weights[:1]))[0].sum(axis=0)
        return np.maximum.accumulate(present[::-1])[::-1]

    def in_window_order(self, weights: Array) -> Array:
        """[channels, height, width, depth] as [channels, `TAPS`, window]."""
        channels, _, width, _ = weights.shape
        triples = np.zeros((channels, TAPS, len(self.triples), width, self.run), weights.dtype)
        for number, triple in enumerate(self.triples):
            triples[:, : len(triple), number] = weights[:, triple][..., self.staging.order]
        by_column = triples.reshape(channels, TAPS, self._planes, -1, width, self.run).swapaxes(3, 4)
        columns = padded(by_column.reshape(channels, TAPS, self._planes, width, -1), self.column)
        planes = padded(columns.reshape(channels, TAPS, self._planes, -1), 2)
        return padded(planes.reshape(channels, TAPS, -1), 4)

    @property
    def functions(self) -> list[Function]:
        return [widener(self.staging), FILL, _transform(self.point // 2)]

    def cost(self, chunk: Chunk) -> float:
        span, padding = self.across.span(chunk.columns), self._padding_columns(chunk)
        sides = sum(map(bool, self.layer.window.pads[1])) * chunk.columns / self.width
        fills = sides and self._planes * sides * FILL.cost(count=round(padding * self.column / sides))
        rows = len(self.triples) * (ROW_COST + self.staging.cost(round(span - padding)))
        return CHUNK_COST + chunk.strips * (STRIP_COST + POINTS * (fills + rows) + _transform(self.point // 2).cost())

    def _strip_code(self) -> str:
        stride, spacing = self.down.stride, self.plane if self._planes > 1 else self.run
        first = f"triple / {stride} * {TAPS * stride} + triple % {stride}" if stride > 1 else f"triple * {TAPS}"
        height = self.triples[-1].start + (POINTS - 1) * stride + 1
        each_plane = f"for (int16_t *plane = strip; plane != strip + {self.pitch}; plane += {self.plane})"
        place = f"strip + point * {self.point} + triple * {spacing} + before * {self.column}"
        points = block(
            f"for (int point = 0, at = top + {first}; point < {POINTS}; point++, at += {stride})",
            "if (at < 0 || at >= bottom) continue;",
            self.staging.call(place, self._source, "inside"),
        )
        return lines(
            f"if (top < 0 || top + {height} > bottom) {FILL.name}(strip, {self.padding}, {self.pitch});",
            block(f"else {each_plane}", self._sides("plane")) * self.across.overhangs,
            block(f"for (int triple = 0; triple < {len(self.triples)}; triple++)", points),
            f"{_transform(self.point // 2).name}(strip);",
        )
