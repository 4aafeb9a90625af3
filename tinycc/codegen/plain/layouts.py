"""The loops that multiply a patch by weights in each format: dense, compressed and bitmap."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.codegen.plain.arithmetic import Arithmetic
from tinycc.codegen.plain.source import LOOP_COST, linear, loop, narrowest, total_bytes
from tinycc.codegen.plain.streams import Values, field, fields_per_cycle
from tinycc.codegen.plain.tiles import (
    Tile,
    multiply_add,
    multiply_add_cost,
    over_tiles,
    packed_by_tile,
    written_tiles,
)
from tinycc.compiler.formats import Format, Level
from tinycc.compiler.types import Array
from tinycc.targets.arithmetic.sparse import Blocks, compressed_format, pack_bits
from tinycc.targets.c_text import block, lines
from tinycc.targets.tiling import ceil_divide


@dataclass(frozen=True)
class DenseLayout:
    arithmetic: Arithmetic
    values: Values
    channels: int

    @property
    def format(self) -> Format | None:
        return self.values.dense_format

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.arithmetic.layer.weights), self.arithmetic.layer.reduction

    @property
    def nbytes(self) -> int:
        outputs, run = self._shape
        stored = over_tiles(outputs, lambda count: self.values.nbytes(run * count), self.channels)
        return int(stored) + total_bytes(self.values.constants)

    def constants(self) -> dict[str, Array]:
        rows = self.arithmetic.layer.weights.reshape(self._shape[0], 1, -1)
        return {"weights": packed_by_tile(rows, self.values, width=self.channels)} | self.values.constants

    def rewind(self) -> str:
        return f"const {self.values.type} *w = weights;"

    def _tile(self, pixels: int, channels: int) -> Tile:
        return Tile(self.arithmetic, self.values, pixels, channels, interleaved=True)

    def multiply(self, pixels: int, channels: int) -> str:
        start = f"const {self.arithmetic.input_type} *a0 = patch;"
        return lines(start, self._tile(pixels, channels).multiply(self._shape[1]))

    def cost(self, pixels: int) -> float:
        outputs, run = self._shape
        return over_tiles(outputs, lambda count: 8 + self._tile(pixels, count).cost(run), self.channels)

    def code_bytes(self, pixels: int) -> float:
        outputs, run = self._shape
        return sum(self._tile(pixels, count).code_bytes(run) for count in written_tiles(outputs, self.channels))


@dataclass(frozen=True)
class CompressedLayout:
    """A trip round the loop takes a few entries, whose deltas and values both end on a whole byte."""

    arithmetic: Arithmetic
    values: Values
    blocks: Blocks
    index_bits: int

    @property
    def format(self) -> Format:
        return self.values.describe(compressed_format(self.index_bits, self.blocks.block))

    @property
    def channels(self) -> int:
        return self.blocks.block[0]

    @property
    def _per_trip(self) -> int:
        size = math.prod(self.blocks.block)
        cycles = fields_per_cycle(self.index_bits), fields_per_cycle(size * self.values.coding.bits)
        return max(4 if size == 1 else 2, *cycles)

    @cached_property
    def _trips(self) -> Array:
        return narrowest(self.blocks.counts(self.index_bits, self._per_trip) // self._per_trip)

    @cached_property
    def _entries(self) -> int:
        return int(self._trips.sum()) * self._per_trip

    @property
    def nbytes(self) -> int:
        stored = self.values.nbytes(self._entries * math.prod(self.blocks.block)) + total_bytes(self.values.constants)
        return stored + self._entries * self.index_bits // 8 + self._trips.nbytes

    def constants(self) -> dict[str, Array]:
        entries = self.blocks.entries(self.index_bits, self._per_trip)
        weights, deltas = self.values.coding.pack(entries.values.ravel()), pack_bits(entries.deltas, self.index_bits)
        return {"weights": weights, "deltas": deltas, "trips": self._trips} | self.values.constants

    def rewind(self) -> str:
        return lines(f"const {self.values.type} *w = weights;", "const uint8_t *d = deltas;")

    def multiply(self, pixels: int, channels: int) -> str:
        width, statements = self.blocks.block[1], []
        for entry in range(self._per_trip):
            statements.append(f"a += {linear((field('d', entry, self.index_bits), width * pixels))};")
            for column in range(width):
                inputs = [f"a[{column * pixels + pixel}]" for pixel in range(pixels)]
                weights = [self.values.read((entry * channels + row) * width + column) for row in range(channels)]
                statements.append(multiply_add(self.arithmetic, inputs, weights, "c"))
        step, length = self._per_trip * self.index_bits // 8, self.values.length(self._per_trip * channels * width)
        trips = "trips[c]" if channels == 1 else f"trips[c / {channels}]"
        head = f"for (const uint8_t *end = d + {linear((trips, step))}; d != end; d += {step}, w += {length})"
        return lines(f"const {self.arithmetic.input_type} *a = patch;", block(head, statements))

    def _entry_cost(self, pixels: int) -> float:
        products = self.blocks.block[1] * multiply_add_cost(self.arithmetic, self.values, pixels, self.channels)
        return products + 2 + self.index_bits / 8 + (LOOP_COST + 2) / self._per_trip

    def cost(self, pixels: int) -> float:
        return self._entries * self._entry_cost(pixels) + 10 * len(self._trips)

    def code_bytes(self, pixels: int) -> float:
        return 4 * (self._per_trip * self._entry_cost(pixels) + pixels * self.channels * self.arithmetic.output_cost)


@dataclass(frozen=True)
class BitmapLayout:
    """Each row's bits start a new byte. Narrow values must not straddle bytes, and `n` counts them."""

    arithmetic: Arithmetic
    values: Values
    blocks: Blocks

    channels = 1

    @property
    def format(self) -> Format:
        return self.values.describe(Format((Level.DENSE, Level.BITMAP)))

    @cached_property
    def _entries(self) -> int:
        return int(np.count_nonzero(self.blocks.stored))

    @property
    def _row_bytes(self) -> int:
        return ceil_divide(self.arithmetic.layer.reduction, 8)

    @property
    def nbytes(self) -> int:
        stored = self.values.nbytes(self._entries) + total_bytes(self.values.constants)
        return stored + len(self.blocks.matrix) * self._row_bytes

    def constants(self) -> dict[str, Array]:
        weights = self.values.coding.pack(self.blocks.matrix[self.blocks.stored])
        return {"weights": weights, "bitmap": pack_bits(self.blocks.stored, 1)} | self.values.constants

    def rewind(self) -> str:
        return "uint32_t n = 0;"

    def _next_weight(self) -> str:
        bits = self.values.coding.bits
        if bits in (0, 8):
            return self.values.decoded("weights[n]")
        code = f"(weights[n / {8 // bits}] >> n % {8 // bits} * {bits} & {(1 << bits) - 1})"
        sign = 1 << bits - 1
        return self.values.decoded(code) if self.values.constants else f"(({code} ^ {sign}) - {sign})"

    def multiply(self, pixels: int, channels: int) -> str:
        def bit(index: int) -> str:
            inputs = [f"a[{index * pixels + pixel}]" for pixel in range(pixels)]
            products = multiply_add(self.arithmetic, inputs, [self._next_weight()], "c")
            return block(f"if (mask & {1 << index})", products, "n++;")

        return loop(
            "k",
            self._row_bytes,
            f"const {self.arithmetic.input_type} *a = patch + k * {8 * pixels};",
            f"const uint32_t mask = bitmap[{linear(('c', self._row_bytes), 'k')}];",
            map(bit, range(min(8, self.arithmetic.layer.reduction))),
        )

    def _entry_cost(self, pixels: int) -> float:
        return multiply_add_cost(self.arithmetic, self.values, pixels, 1) + (5 if self.values.coding.bits % 8 else 1)

    def cost(self, pixels: int) -> float:
        return self._entries * self._entry_cost(pixels) + len(self.blocks.matrix) * (6 + self._row_bytes * 26)

    def code_bytes(self, pixels: int) -> float:
        return 4 * (8 * (2 + self._entry_cost(pixels)) + pixels * self.arithmetic.output_cost)
