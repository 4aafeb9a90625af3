"""Stages and transforms the inputs of a Winograd convolution.

The window's rows are taken in triples that are one stride apart. For a tile of four rows of output, a triple reads
six rows of input, one for each point. A strip holds those as planes, point by point and then triple by triple.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, call, let, loop, when
from tinycc.kernel.expressions import Expr, Var, all_of, minimum
from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.geometry import hidden
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder
from tinycc.targets.xtensa.staging import fill
from tinycc.targets.xtensa.strips import ORIGIN, STRIP, TOP, Strips
from tinycc.targets.xtensa.table import WORD
from tinycc.targets.xtensa.weights import Arrays, padded

TAPS, TILE, POINTS = 3, 4, 6

BOTTOM = Var("bottom")
"""The row after the last of the band's input. A tile can reach past it."""


@lru_cache(REMEMBERED_ROUTINES)
def _transform(words: int) -> Assembly:
    """Adding 0x8000 keeps the low half's sign out of the high half, and an exclusive or takes it away again."""
    asm = builder("int16_t *strip", may_alias=True)
    arrays = Arrays(asm, "strip", POINTS, WORD * words)
    asm.constant("lift", 0x8000)

    def keep(point: int, name: str) -> None:
        asm(f"xor {name}, {name}, lift")
        arrays.store(name, point)

    for _ in asm.repeat(words):
        for row in (2, 4, 0, 1, 3):
            arrays.load(f"d{row}", row)
        asm("subx4 even, d2, d4", "sub d0, d0, d2", "sub d4, d4, d2")
        arrays.load("d5", 5)
        asm("addx4 d0, d0, d4", "addx2 d0, d0, d0", "addx2 d0, d0, lift")
        keep(4, "d0")
        asm("subx4 odd, d1, d3", "sub d1, d1, d3", "sub d5, d5, d3", "add sum, even, odd", "addx4 sum, sum, lift")
        keep(0, "sum")
        asm("sub even, even, odd", "addx4 even, even, lift")
        keep(1, "even")
        asm("addx4 d5, d1, d5", "addx2 d5, d5, d5", "addx8 d5, d5, lift")
        keep(5, "d5")
        asm("add d4, d4, lift", "addx2 d1, d1, d4", "subx2 d4, d4, d1")
        keep(2, "d4")
        keep(3, "d1")
        arrays.advance()
    return asm.finish("winograd_inputs", f"Transforms {POINTS} rows of {2 * words} halfwords, in place.")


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

    @cached_property
    def column(self) -> int:
        return self.run + self.run % 2 if self.even else self.run

    @property
    def plane(self) -> int:
        """In halfwords, as `point` is."""
        return super()._halfwords(self.columns)

    @property
    def point(self) -> int:
        return len(self.triples) * self.plane

    @property
    def pitch(self) -> int:
        return self._halfwords(self.columns)

    def _halfwords(self, outputs: int) -> int:
        return POINTS * len(self.triples) * super()._halfwords(outputs)

    @property
    def window(self) -> list[int]:
        """Of the first point. To make it a multiple of four, the word before the last may be read again."""
        first = super().window
        if len(first) % 2:
            first.append(first[-1] + 1)
        window = [plane * self.plane + index for plane in range(len(self.triples)) for index in first]
        return window + window[-4:-2] if len(window) % 4 else window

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
        planes = padded(padded(triples, self.column).reshape(channels, TAPS, len(self.triples), -1), 2)
        return padded(planes.reshape(channels, TAPS, -1), 4)

    @cached_property
    def _rows_read(self) -> Body:
        down = self.down
        bottom = minimum(down.start(ROW + ROWS - 1) + down.span(1), hidden(down.length))
        return [let(ORIGIN, down.first_stored(ROW)), let(BOTTOM, bottom)]

    def _holds(self, row: Expr) -> Expr:
        return all_of(row >= 0, row < BOTTOM) if self.down.pad else row < BOTTOM

    def _stage_strip(self) -> Body:
        plane, triple, point, row = map(Var, ("plane", "triple", "point", "input_row"))
        stride = self.down.stride
        is_inside = all_of(self._holds(TOP), TOP + self.triples[-1].start + (POINTS - 1) * stride < BOTTOM)
        sides = loop(plane, POINTS * len(self.triples), self._pad_sides(STRIP + plane * self.plane))
        first_row = TOP + triple // stride * (TAPS * stride) + triple % stride
        stage = self._stage_input_row(STRIP + point * self.point + triple * self.plane, row)
        return [
            when(is_inside, sides, otherwise=fill(STRIP, self.padding, self.pitch)),
            loop(triple, len(self.triples), loop(point, POINTS, let(row, first_row + point * stride), stage)),
            call(_transform(self.point // 2), STRIP),
        ]
