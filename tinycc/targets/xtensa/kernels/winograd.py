"""Convolutions by Winograd's F(4, 3) down the window: four rows of output from six sums in place of twelve.

Three rows of weights g0, g1, g2 are a polynomial, which is evaluated at six *points*: 1, -1, 2, -2, 0 and infinity. So
the first two transformed weights are `g0 + g1 + g2` and `g0 - g1 + g2`. Six rows of input are transformed to match.
Each point gives one sum, and a few additions of the six sums give the four outputs.

All factors are whole numbers, so the outputs are exactly 24 times the direct sums. Both transforms work on two
halfwords to a register, and the weights' is done at run time, so flash holds only the weights themselves.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.machine import Builder, OutOfRegisters
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.kernels.convolution import LONGEST_WINDOW
from tinycc.targets.xtensa.kernels.staged import StagedConvolution
from tinycc.targets.xtensa.kernels.winograd_inputs import POINTS, TAPS, TILE, TileStrips
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, dot_product, hold
from tinycc.targets.xtensa.streams import multiply, streamed
from tinycc.targets.xtensa.table import WORD
from tinycc.targets.xtensa.weights import Arrays, Records

DENOMINATOR = 24
WIDENING_BITS = (4, 3)
"""Weights are shifted up by 4, or by 3 if the sums need the room."""

LEAST_CHANNELS, LEAST_PRODUCTS, LEAST_TILES = 4, 8, 3
MOST_WORK = 0.8
"""As a share of the direct products."""
LONGEST_UNROLLED = 48


@dataclass(frozen=True)
class WinogradSweep:
    """One channel's pass over a chunk. Distances in the staged inputs are in halfwords."""

    window: tuple[int, ...]
    stored_rows: tuple[int, ...]
    """For each four halfwords of the window, the rows of weights that the record has. The others are zero."""
    point: int
    step: int
    pitch: int
    width: int
    channels: int
    bits: int
    epilogue: Epilogue

    @property
    def below(self) -> int:
        """The bytes of transformed weights, which lie under the staged inputs."""
        return 2 * POINTS * len(self.window)

    @property
    def _lengths(self) -> list[int]:
        """Of the six sums. At infinity, only a triple's third row counts."""
        return [*[len(self.window)] * (POINTS - 1), 4 * max(self.stored_rows.count(TAPS), 1)]

    def routine(self) -> tuple[Assembly, int]:
        """With its reach in bytes. In a layer one pixel wide, the strips take the place of the columns."""
        lengths, is_column = self._lengths, self.width == 1
        positions = [point * self.point + at for point, count in enumerate(lengths) for at in self.window[:count]]
        inputs, x = streamed("x", ("m0", "m1"), positions, (self.pitch if is_column else self.step) // 2)
        weights, w = streamed("w", ("m2", "m3"), [(index + 1) % len(x) for index in range(len(x))], 0)
        products = map(multiply, x, w)
        sums = [list(itertools.islice(products, count)) for count in lengths]

        parameters = "int8_t *y, int16_t *staged, const uint32_t *record, int shift, int columns, int height"
        asm = builder(parameters)
        asm("ssr shift")
        asm.save_all("y", "staged", "columns", "height")
        self._transform_weights(asm)
        asm(*weights.prime("staged", -self.below))
        if is_column:
            asm(*inputs.prime("staged"))
        self._start(asm)
        for _ in asm.count_down("strips", lambda given: ceil_divide(int(given["height"]), TILE), spill=not is_column):
            if is_column:
                self._tile(asm, sums)
                asm.advance("y", TILE * self.channels)
                continue
            asm.restore("left", "columns")
            asm.restore("staged")
            asm(*inputs.prime("staged"))
            asm.advance("staged", 2 * self.pitch)
            asm.save("staged")
            for _ in asm.count_down("left", "columns"):
                self._tile(asm, sums)
                asm.advance("y", self.channels)
            asm.advance("y", (TILE - 1) * self.width * self.channels)
        summary = f"One channel, {TILE} rows from {POINTS} sums. Inputs are in m0 and m1, and weights in m2 and m3."
        return asm.finish("winograd_channel", summary), WORD * inputs.reach()

    def _transform_weights(self, asm: Builder) -> None:
        bits = self.bits
        asm.add("to", "staged", -self.below)
        hold(asm, bytes=0x00FF00FF << bits, middle=(0x00800080 << bits) - 0x10000, clean=~((1 << bits) - 1 << 16))
        arrays = Arrays(asm, "to", POINTS, 2 * len(self.window))
        for rows, words in itertools.groupby(self.stored_rows):
            for _ in asm.repeat(len(list(words))):
                for is_second in (False, True):
                    self._transform_pair(asm, arrays, rows, is_second)
                    arrays.advance()
                asm.advance("record", WORD * rows)
        asm.restore("staged")
        arrays.chain("staged", -self.below, last_is_whole=self._lengths[-1] == len(self.window))

    def _transform_pair(self, asm: Builder, arrays: Arrays, rows: int, is_second: bool) -> None:
        """From unsigned bytes. Each high half has a spare one at its bottom, which absorbs any borrow from the low."""
        bits = self.bits

        def keep(point: int, name: str) -> None:
            asm(f"and pair, {name}, clean")
            arrays.store("pair", point)

        for row in range(rows):
            asm.load("l32i", f"g{row}", "record", WORD * row)
            asm(f"slli g{row}, g{row}, {bits}" if is_second else f"srli g{row}, g{row}, {8 - bits}")
            asm(f"and g{row}, g{row}, bytes", f"sub g{row}, g{row}, middle")
        asm(*(f"mov g{row}, ={0x10000}" for row in range(rows, TAPS)))
        keep(4, "g0")
        if rows == TAPS or self.stored_rows[0] < TAPS:
            keep(5, "g2")
        asm("add sum, g0, g2", "addx4 g2, g2, g0", "add g0, sum, g1", "sub sum, sum, g1")
        asm("addx2 g1, g1, g2", "subx2 g2, g2, g1")
        for point, name in enumerate(("g0", "sum", "g1", "g2")):
            keep(point, name)

    def _start(self, asm: Builder) -> None:
        """Finds the `last` output, and counts the strips."""
        epilogue = self.epilogue
        asm.save("record")
        epilogue.load(asm, "record", "bias", "factor")
        asm(*epilogue.start())
        for name in ("height", "columns", "y"):
            asm.restore(name)
        asm("addi last, height, -1", f"mull last, last, ={self.width}", "add last, last, columns")
        asm("addi last, last, -1", f"mull last, last, ={self.channels}", "add last, last, y")
        asm(f"addi strips, height, {TILE - 1}", "srli strips, strips, 2")

    def _tile(self, asm: Builder, sums: Sequence[Sequence[Sequence[str]]]) -> None:
        """The sums follow one another in the accumulator, and the outputs come from differences of its readings.

        Rows past the chunk's end are stored at its `last` output, before that is.
        """
        epilogue, outputs = self.epilogue, ("first", "second", "third", "fourth")
        after = [
            ["rsr odd, acclo"],
            ["rsr even, acclo"],
            ["rsr second, acclo", "subx2 odd, odd, even"],
            ["rsr third, acclo", "sub second, second, even"],
            [
                *("rsr first, acclo", "sub third, third, even", "subx2 second, second, third"),
                *("addx8 fourth, second, odd", "wsr fourth, acclo"),
                *("addx4 third, third, even", "addx2 second, second, odd"),
            ],
            ["rsr fourth, acclo"],
        ]
        for products, lines in zip(sums, after, strict=True):
            dot_product(asm, products, LONGEST_UNROLLED)
            asm(*lines)
        if epilogue.rounds_in_bias:
            asm(*epilogue.start())
        else:  # There are too few registers to keep its constants. Its sums must lose their factor of 3.
            asm.restore("record")
            epilogue.load(asm, "record", "bias")
            asm(*epilogue.start(), *(f"mull {name}, {name}, ={pow(3, -1, 1 << 32)}" for name in outputs))
            epilogue.load(asm, "record", "above", "below")
        for row in range(TILE - 1, 0, -1):
            asm(*epilogue.rescale(outputs[row]))
            asm.add("place", "y", row * self.width * self.channels)
            asm("minu place, place, last", f"s8i {outputs[row]}, place, 0")
        asm(*epilogue.rescale("first"), "s8i first, y, 0")


@lru_cache(REMEMBERED_ROUTINES)
def _routine(sweep: WinogradSweep) -> tuple[Assembly, int] | None:
    with suppress(OutOfRegisters):
        return sweep.routine()
    return None


def winograd_kernels(direct: Requantizer) -> Iterator[Kernel]:
    if not (strips := _strips(direct.layer)):
        return
    requantizers = (Requantizer.narrow(direct.layer, DENOMINATOR << bits) for bits in WIDENING_BITS)
    if not (requantizer := next(filter(None, requantizers), None)):
        return
    chunks = [chunk for chunk in strips.chunks() if chunk.strips * chunk.columns >= LEAST_TILES]
    # Each width of chunk takes a routine of its own, so those that are tried differ by a factor of two.
    limit = strips.width
    for columns, alike in itertools.groupby(reversed(chunks), lambda chunk: chunk.columns):
        if columns <= limit:
            limit = ceil_divide(columns, 2)
            if way := _convolution(replace(strips, columns=columns), requantizer):
                yield from way.kernels(alike)


def _strips(layer: Contraction) -> TileStrips | None:
    """Unless the direct sums would be as fast."""
    (rows, width, channels), image = layer.output_shape, Image.of(layer.window, layer.input_shape, layer.output_shape)
    is_large_enough = rows >= TAPS and channels >= LEAST_CHANNELS * layer.groups
    if layer.output.dtype != DType.INT8 or image.down.dilation > 1 or not is_large_enough:
        return None
    starts_on_words = image.across.dilation == 1 and (width == 1 or image.across.stride % 2 == 0)
    strips = TileStrips(layer, image.down, image.across, image.depth, even=not starts_on_words)
    length = len(strips.taps)
    products = (POINTS - 1) * length + np.count_nonzero(strips.taps == TAPS)
    pays = length >= LEAST_PRODUCTS and products <= min(MOST_WORK * TILE * layer.reduction, LONGEST_WINDOW)
    return strips if pays else None


def _convolution(strips: TileStrips, requantizer: Requantizer) -> StagedConvolution | None:
    channels, stored_rows = len(requantizer.weights), np.roll(strips.taps, 1).reshape(-1, 4).max(axis=1).clip(1)

    def weights() -> Array:
        """Unsigned, and a triple's rows take turns by words."""
        rows = np.roll(strips.in_window_order(requantizer.weights), 1, axis=2).astype(np.uint8) ^ 128
        words = rows.reshape(channels, TAPS, -1, 4).swapaxes(1, 2)
        return words[:, np.arange(TAPS) < stored_rows[:, None]].reshape(channels, -1)

    sweep = WinogradSweep(
        window=tuple(strips.window),
        stored_rows=tuple(stored_rows.tolist()),
        point=strips.point,
        step=strips.step,
        pitch=strips.pitch,
        width=strips.width,
        channels=channels,
        bits=(requantizer.scale // DENOMINATOR).bit_length() - 1,
        epilogue=requantizer.epilogue,
    )
    if not (found := _routine(sweep)):
        return None
    records = Records(requantizer, strips.padding, 4 * sum(sweep.stored_rows), weights)
    return StagedConvolution("MAC16 Winograd", strips, records, sweep.below, *found)
