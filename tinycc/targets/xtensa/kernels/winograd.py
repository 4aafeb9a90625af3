"""Convolutions by Winograd's F(4, 3) down the window: four rows of output from six sums in place of twelve.

Inputs and weights are transformed at the points 1, -1, 2, -2, 0 and infinity, in that order. All factors are whole
numbers, so the outputs are exact multiples of the direct sums. Both transforms work on two halfwords to a register.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.geometry import Axis
from tinycc.targets.xtensa.instructions import WORD, advance, offset
from tinycc.targets.xtensa.kernels.convolution import LONGEST_WINDOW, dot_product
from tinycc.targets.xtensa.kernels.winograd_inputs import POINTS, TAPS, TILE, Arrays, TileStrips
from tinycc.targets.xtensa.loops import Lines, countdown, repeated
from tinycc.targets.xtensa.plan import Plan
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.streams import multiply, streamed

DENOMINATOR = 24
"""That the transforms have in common."""

WIDENING_BITS = (4, 3)
"""Weights are shifted up by 4, or by 3 if the sums need the room."""

LEAST_CHANNELS, LEAST_PRODUCTS, LEAST_TILES = 4, 8, 3
MOST_WORK = 0.8
"""As a share of the direct products."""

LONGEST_UNROLLED = 48

OUT, STRIP, RECORD, COLUMNS, ROWS, FRAME_BYTES = range(0, 6 * WORD, WORD)
"""Places in the frame."""


@dataclass(frozen=True)
class Sweep:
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

    def _transformed_pair(self, arrays: Arrays, rows: int, second: bool) -> list[str]:
        """From unsigned bytes. Each high half has a spare one at its bottom, which absorbs any borrow."""
        start, bits = WORD * len(self.epilogue.fields), self.bits
        shift, distance = ("slli", bits) if second else ("srli", 8 - bits)
        bytes_, middle, clean = 0x00FF00FF << bits, (0x00800080 << bits) - 0x10000, ~((1 << bits) - 1 << 16)

        def keep(point: int, name: str, spare: str = "") -> list[str]:
            return [f"and {spare or name}, {name}, #{clean}", f"s32i {spare or name}, {arrays.place(point, second)}"]

        return [
            *(f"l32i g{row}, record, {start + WORD * row}" for row in range(rows)),
            *(f"{shift} g{row}, g{row}, {distance}" for row in range(rows)),
            *(f"and g{row}, g{row}, #{bytes_}" for row in range(rows)),
            *(f"sub g{row}, g{row}, #{middle}" for row in range(rows)),
            *(f"mov g{row}, ={0x10000}" for row in range(rows, TAPS)),
            *keep(4, "g0", "sum"),
            *keep(5, "g2", "sum") * (rows == TAPS or self.stored_rows[0] < TAPS),
            *("add sum, g0, g2", "addx4 g2, g2, g0", "add g0, sum, g1", "sub sum, sum, g1"),
            *("addx2 g1, g1, g2", "subx2 g2, g2, g1"),
            *(*keep(0, "g0"), *keep(1, "sum"), *keep(2, "g1"), *keep(3, "g2")),
        ]

    def _weight_transform(self) -> Lines:
        arrays = Arrays("to", 2 * len(self.window))
        lines: Lines = [*offset("to", "staged", -self.below), *arrays.setup()]
        for rows, words in itertools.groupby(self.stored_rows):
            pairs = [line for second in (False, True) for line in self._transformed_pair(arrays, rows, second)]
            lines = [*lines, *repeated(len(list(words)), [*pairs, *advance("record", WORD * rows), *arrays.advance(2)])]
        return lines

    def _chained(self) -> list[str]:
        """Each sum's weights are turned by one, so its last comes first. That moves on to the start of the next sum's.

        The last weight of a sum that was cut short is zero.
        """
        stride, is_whole = 2 * len(self.window), self._lengths[-1] == len(self.window)
        lines = [*offset("at", "base", -stride), "l16ui end0, at, 0"] if is_whole else ["movi end0, 0"]
        lines += offset("at", "base", -self.below)
        for point in range(POINTS):
            lines += [*advance("at", stride * bool(point)), f"l16ui end{point + 1}, at, 0", f"s16i end{point}, at, 0"]
        return lines

    def _start(self) -> list[str]:
        """Counts the strips, and finds the `last` output."""
        fields = [] if self.epilogue.affine else ["bias", "factor", "shift"]
        return [
            *(f"l32i rows, a1, {ROWS}", f"l32i columns, a1, {COLUMNS}", f"l32i y, a1, {OUT}"),
            *(f"l32i head, a1, {RECORD}", "addi last, rows, -1", f"mull last, last, ={self.width}"),
            *("add last, last, columns", "addi last, last, -1", f"mull last, last, ={self.channels}"),
            *("add last, last, y", f"addi rows, rows, {TILE - 1}", "srli rows, rows, 2"),
            *self.epilogue.load("head", *fields),
            *self.epilogue.start(),
        ]

    def function(self) -> tuple[Function, int]:
        """With its reach. In a layer one pixel wide, the strips take the place of the columns."""
        lengths, is_column, row_bytes = self._lengths, self.width == 1, self.width * self.channels
        positions = [point * self.point + at for point, count in enumerate(lengths) for at in self.window[:count]]
        inputs, x = streamed("x", ("m0", "m1"), positions, (self.pitch if is_column else self.step) // 2)
        weights, w = streamed("w", ("m2", "m3"), [(index + 1) % len(x) for index in range(len(x))], 0)
        products = map(multiply, x, w)
        sums = [dot_product(list(itertools.islice(products, count)), LONGEST_UNROLLED) for count in lengths]
        tile = [*_tile(sums, self.epilogue, row_bytes), *advance("y", self.channels * (TILE if is_column else 1))]
        arguments = {"out": OUT, "staged": STRIP, "record": RECORD, "count": COLUMNS, "height": ROWS}
        body: Lines = [
            *(f"s32i {name}, a1, {place}" for name, place in arguments.items()),
            *self._weight_transform(),
            f"l32i base, a1, {STRIP}",
            *self._chained(),
            *weights.prime("base", -self.below),
            *self._start(),
        ]
        if is_column:
            body = [*body, *inputs.prime("base"), countdown("rows", tile, lambda counts: counts["lines"])]
        else:
            strip: Lines = [
                *(f"l32i strip, a1, {STRIP}", f"l32i left, a1, {COLUMNS}", *inputs.prime("strip")),
                *(*advance("strip", 2 * self.pitch), f"s32i strip, a1, {STRIP}"),
                countdown("left", tile, lambda counts: counts["count"]),
                *(f"l32i strips, a1, {ROWS}", *advance("y", (TILE - 1) * row_bytes)),
                *("addi fewer, strips, -1", f"s32i fewer, a1, {ROWS}"),
            ]
            body = [*body, f"s32i rows, a1, {ROWS}", countdown("strips", strip, lambda counts: counts["lines"])]
        parameters = "int8_t *out, int16_t *staged, const uint32_t *record, int count, int height"
        summary = f"One channel, {TILE} rows from {POINTS} sums. Inputs are in m0 and m1, and weights in m2 and m3."
        return Function("winograd", parameters, summary, body, FRAME_BYTES), WORD * inputs.reach


_function = cache(Sweep.function)


def _tile(sums: Sequence[Lines], epilogue: Epilogue, row_bytes: int) -> Lines:
    """The sums follow one another in the accumulator, and the outputs come from differences of its readings.

    Rows past the chunk's end are stored at its `last` output, before that is.
    """
    outputs, recall, stores = ("even", "second", "third", "odd"), [], []
    if not epilogue.affine:  # There are too few registers to keep its constants.
        recall = [f"l32i constants, a1, {RECORD}", f"l32i next, constants, {WORD * epilogue.fields.index('bias')}"]
        stores = [f"mov inverse, ={pow(3, -1, 1 << 32)}", *epilogue.load("constants", "above", "below")]
        stores += [f"mull {name}, {name}, inverse" for name in outputs]
    for row in range(TILE)[::-1]:
        *steps, store = epilogue.finish("rounding" if row else "y", 0, outputs[row])
        place = [*offset("rounding", "y", row * row_bytes), "minu rounding, rounding, last"]
        stores += [*steps, *place * bool(row), store]
    after = [
        ["rsr odd, acclo"],
        ["rsr even, acclo", "subx2 odd, odd, even"],
        ["rsr second, acclo", "sub second, second, even"],
        ["rsr third, acclo", "sub third, third, even", "subx2 second, second, third", "addx4 third, third, even"],
        ["rsr even, acclo", "addx8 fourth, second, odd", "wsr fourth, acclo", "addx2 second, second, odd"],
        ["rsr odd, acclo", f"wsr {'next' if recall else 'bias'}, acclo", *stores],
    ]
    before = [[], [], [], [], recall[:1], recall[1:]]
    return [line for parts in zip(before, sums, after, strict=True) for part in parts for line in part]


def _strips(layer: Contraction) -> TileStrips | None:
    """Unless the direct sums would be as fast."""
    (rows, width, channels), (down, across) = layer.output_shape, Axis.both(layer)
    if layer.output.dtype != DType.INT8 or down.dilation > 1 or rows < TAPS or channels < LEAST_CHANNELS * layer.groups:
        return None
    starts_on_words = across.dilation == 1 and (width == 1 or across.stride % 2 == 0)
    strips = TileStrips(layer, down, across, layer.input_shape[2], width, even=not starts_on_words)
    length = len(strips.taps)
    products = (POINTS - 1) * length + np.count_nonzero(strips.taps == TAPS)
    pays = length >= LEAST_PRODUCTS and products <= min(MOST_WORK * TILE * layer.reduction, LONGEST_WINDOW)
    return strips if pays else None


def winograd_kernels(direct: Requantizer) -> Iterator[Kernel]:
    if not (strips := _strips(direct.layer)):
        return
    requantizers = (Requantizer.narrow(direct.layer, DENOMINATOR << bits) for bits in WIDENING_BITS)
    if not (requantizer := next(filter(None, requantizers), None)):
        return
    chunks = [chunk for chunk in strips.chunks() if chunk.strips * chunk.columns >= LEAST_TILES]
    # Each width of chunk takes a function of its own, so those that are tried differ by a factor of two.
    limit = strips.width
    for columns, alike in itertools.groupby(reversed(chunks), lambda chunk: chunk.columns):
        if columns <= limit:
            limit, plan = ceil_divide(columns, 2), _plan(replace(strips, columns=columns), requantizer)
            yield from map(plan.kernel, alike) if plan.function.spare_registers >= 0 else ()


def _plan(strips: TileStrips, requantizer: Requantizer) -> Plan:
    channels, stored_rows = len(requantizer.weights), np.roll(strips.taps, 1).reshape(-1, 4).max(axis=1).clip(1)

    def weights() -> Array:
        """Unsigned, and a triple's rows take turns by words."""
        rows = np.roll(strips.in_window_order(requantizer.weights), 1, axis=2).astype(np.uint8) ^ 128
        words = rows.reshape(channels, TAPS, -1, 4).swapaxes(1, 2)
        return words[:, np.arange(TAPS) < stored_rows[:, None]].reshape(channels, -1)

    sweep = Sweep(
        window=tuple(strips.window),
        stored_rows=tuple(stored_rows.tolist()),
        point=strips.point,
        step=strips.across.stride * strips.column,
        pitch=strips.pitch,
        width=strips.width,
        channels=channels,
        bits=(requantizer.scale // DENOMINATOR).bit_length() - 1,
        epilogue=requantizer.epilogue,
    )
    stored = 4 * sum(sweep.stored_rows)
    return Plan("MAC16 Winograd", strips, requantizer, weights, stored, sweep.below, *_function(sweep))
