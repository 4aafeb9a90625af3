"""The loops that multiply a patch by weights in each format: dense, compressed and bitmap."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from tinycc.codegen.plain.kernels import table
from tinycc.codegen.plain.weighted.accumulation import Accumulation
from tinycc.codegen.plain.weighted.streams import WeightStream, field, fields_per_cycle
from tinycc.codegen.plain.weighted.tiles import (
    DenseTile,
    input_pointer,
    multiply_add,
    multiply_add_cost,
    over_tiles,
    weights_by_tile,
    written_tiles,
)
from tinycc.codegen.plain.windows import FIRST_CHANNEL
from tinycc.compiler.formats import Format, Level
from tinycc.compiler.types import Array
from tinycc.kernel import band
from tinycc.kernel.analysis import LOOP_OPERATIONS, OPERATION_BYTES
from tinycc.kernel.build import Body, add_to, let, loop, walk, when
from tinycc.kernel.expressions import Buffer, Expr, Var
from tinycc.kernel.types import INDEX, INT32, UINT8, UINT32
from tinycc.targets.arithmetic.sparse import Blocks, compressed_format, pack_bits
from tinycc.targets.tiling import ceil_divide


class WeightLayout(Protocol):
    """Weights in some format, and the loop that multiplies them by a patch, whose pixels are interleaved."""

    @property
    def format(self) -> Format | None: ...

    @property
    def channels(self) -> int:
        """Of a tile."""

    @property
    def constants(self) -> tuple[Buffer | None, ...]: ...

    def rewind(self) -> Body:
        """Declares the position of the first tile's weights."""

    def multiply(self, patch: Expr, pixels: int, channels: int) -> Body:
        """Adds up the tile at `FIRST_CHANNEL`, and moves on to the next one's weights."""

    def cost(self, pixels: int) -> float:
        """Of multiplying all the tiles."""

    def code_bytes(self, pixels: int) -> float: ...


@dataclass(frozen=True)
class DenseLayout:
    accumulation: Accumulation
    stream: WeightStream
    channels: int

    @property
    def format(self) -> Format | None:
        return self.stream.dense_format

    @cached_property
    def constants(self) -> tuple[Buffer, Buffer | None]:
        weights = self.accumulation.layer.weights
        rows = weights.reshape(len(weights), 1, -1)
        return weights_by_tile(rows, self.stream, width=self.channels), self.stream.codebook

    def rewind(self) -> Body:
        return let(self.stream.pointer, self.constants[0])

    def multiply(self, patch: Expr, pixels: int, channels: int) -> Body:
        products = self._tile(pixels, channels).multiply(self.accumulation.layer.reduction)
        return let(input_pointer(self.accumulation), patch), products

    def cost(self, pixels: int) -> float:
        layer = self.accumulation.layer
        return over_tiles(len(layer.weights), lambda n: 8 + self._tile(pixels, n).cost(layer.reduction), self.channels)

    def code_bytes(self, pixels: int) -> float:
        layer = self.accumulation.layer
        widths = written_tiles(len(layer.weights), self.channels)
        return sum(self._tile(pixels, width).code_bytes(layer.reduction) for width in widths)

    def _tile(self, pixels: int, channels: int) -> DenseTile:
        return DenseTile(self.accumulation, self.stream, pixels, channels, interleaved=True)


_DELTA = Var("delta", UINT8.pointer())


@dataclass(frozen=True)
class CompressedLayout:
    """Only the blocks that are not zero, each with its distance from the one before.

    The row 0, 5, 0, 0, 7 has the values 5, 7 and the deltas 1, 3. A trip round the loop takes a few such entries, so
    that its deltas and its values both end on a whole byte.
    """

    accumulation: Accumulation
    stream: WeightStream
    blocks: Blocks
    index_bits: int

    @property
    def format(self) -> Format:
        return self.stream.describe(compressed_format(self.index_bits, self.blocks.block))

    @property
    def channels(self) -> int:
        return self.blocks.block[0]

    @cached_property
    def constants(self) -> tuple[Buffer, Buffer, Buffer, Buffer | None]:
        entries = cache(lambda: self.blocks.entries(self.index_bits, self._per_trip))
        length = self.stream.length(self._entries * math.prod(self.blocks.block))
        weights = self.stream.buffer(length, lambda: self.stream.coding.pack(entries().values.ravel()))
        delta_bytes = self._entries * self.index_bits // 8
        deltas = band.packed_constant(
            "deltas", UINT8, delta_bytes, lambda: pack_bits(entries().deltas, self.index_bits)
        )
        return weights, deltas, table("trips", self._counts // self._per_trip), self.stream.codebook

    def rewind(self) -> Body:
        weights, deltas, *_ = self.constants
        return let(self.stream.pointer, weights), let(_DELTA, deltas)

    def multiply(self, patch: Expr, pixels: int, channels: int) -> Body:
        width, at, trip = self.blocks.block[1], input_pointer(self.accumulation), []
        for entry in range(self._per_trip):
            trip.append(add_to(at, field(_DELTA, entry, self.index_bits) * (width * pixels)))
            for column in range(width):
                inputs = [at[column * pixels + pixel] for pixel in range(pixels)]
                weights = [self.stream.read((entry * channels + row) * width + column) for row in range(channels)]
                trip.append(multiply_add(self.accumulation, inputs, weights))
        values = self.stream.length(self._per_trip * channels * width)
        steps = {_DELTA: self._per_trip * self.index_bits // 8, self.stream.pointer: values}
        return let(at, patch), walk(self.constants[2][FIRST_CHANNEL // channels].cast(INDEX), steps, trip)

    def cost(self, pixels: int) -> float:
        return self._entries * self._entry_cost(pixels) + 10 * len(self._counts)

    def code_bytes(self, pixels: int) -> float:
        outputs = pixels * self.channels * self.accumulation.output_cost
        return OPERATION_BYTES * (self._per_trip * self._entry_cost(pixels) + outputs)

    @property
    def _per_trip(self) -> int:
        size = math.prod(self.blocks.block)
        cycles = fields_per_cycle(self.index_bits), fields_per_cycle(size * self.stream.coding.bits)
        return max(4 if size == 1 else 2, *cycles)

    @cached_property
    def _counts(self) -> Array:
        """The entries in each row of blocks."""
        return self.blocks.counts(self.index_bits, self._per_trip)

    @property
    def _entries(self) -> int:
        return int(self._counts.sum())

    def _entry_cost(self, pixels: int) -> float:
        products = self.blocks.block[1] * multiply_add_cost(self.accumulation, self.stream, pixels, self.channels)
        return products + 2 + self.index_bits / 8 + (LOOP_OPERATIONS + 2) / self._per_trip


_USED = Var("weights_used", UINT32)


@dataclass(frozen=True)
class BitmapLayout:
    """Only the weights that are not zero, and a bit for each weight that says whether it is one of them.

    The row 0, 5, 0, 0, 7 has the values 5, 7 and the byte 0b10010. Narrow values must not straddle bytes.
    """

    accumulation: Accumulation
    stream: WeightStream
    blocks: Blocks

    channels = 1

    @property
    def format(self) -> Format:
        return self.stream.describe(Format((Level.DENSE, Level.BITMAP)))

    @cached_property
    def constants(self) -> tuple[Buffer, Buffer, Buffer | None]:
        matrix, stored = self.blocks.matrix, self.blocks.stored
        weights = self.stream.buffer(self.stream.length(self._entries), lambda: self.stream.coding.pack(matrix[stored]))
        bitmap = band.packed_constant("bitmap", UINT8, len(matrix) * self._row_bytes, lambda: pack_bits(stored, 1))
        return weights, bitmap, self.stream.codebook

    def rewind(self) -> Body:
        return let(_USED, 0)

    def multiply(self, patch: Expr, pixels: int, channels: int) -> Body:
        k, mask, at = Var("k"), Var("mask", UINT32), input_pointer(self.accumulation)

        def bit(index: int) -> Body:
            inputs = [at[index * pixels + pixel] for pixel in range(pixels)]
            products = multiply_add(self.accumulation, inputs, [self._next_weight()])
            return when(mask & 1 << index, products, add_to(_USED, 1))

        eight = let(at, patch + k * (8 * pixels)), let(mask, self.constants[1][FIRST_CHANNEL * self._row_bytes + k])
        return loop(k, self._row_bytes, eight, map(bit, range(min(8, self.accumulation.layer.reduction))))

    def cost(self, pixels: int) -> float:
        return self._entries * self._entry_cost(pixels) + len(self.blocks.matrix) * (6 + self._row_bytes * 26)

    def code_bytes(self, pixels: int) -> float:
        return OPERATION_BYTES * (8 * (2 + self._entry_cost(pixels)) + pixels * self.accumulation.output_cost)

    @cached_property
    def _entries(self) -> int:
        return int(np.count_nonzero(self.blocks.stored))

    @property
    def _row_bytes(self) -> int:
        return ceil_divide(self.accumulation.layer.reduction, 8)

    def _next_weight(self) -> Expr:
        weights, bits = self.constants[0], self.stream.coding.bits
        if bits in (0, 8):
            return self.stream.decoded(weights[_USED])
        per_byte, sign = 8 // bits, 1 << bits - 1
        code = weights[_USED // per_byte] >> _USED % per_byte * bits & (1 << bits) - 1
        return (code.cast(INT32) ^ sign) - sign if self.stream.codebook is None else self.stream.decoded(code)

    def _entry_cost(self, pixels: int) -> float:
        unpacking = 5 if self.stream.coding.bits % 8 else 1
        return multiply_add_cost(self.accumulation, self.stream, pixels, 1) + unpacking
